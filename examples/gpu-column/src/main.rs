//! Sums two columns on your GPU, or else on the simulator: `cargo run -p gpu-column`.

use cuda_attr::sim::Config;
use cuda_attr::{Driver, ErrorKind, Result};
use gpu_column::{Column, simulated};

const LEN: usize = 1 << 20;

fn main() -> Result<()> {
    let driver = match Driver::load() {
        Err(error) if error.kind() == ErrorKind::Unavailable => {
            println!("Using the simulator: {error}");
            Driver::simulated(simulated::with_stand_ins(Config::default()))?
        }
        loaded => loaded?,
    };
    let device = driver.device(0)?;
    // The uploads and the kernels go on different streams, and nothing here orders them.
    let upload_stream = device.new_stream()?;
    let compute_stream = device.new_stream()?;

    let mut counts = Column::<u64>::zeroed(&device, LEN)?;
    counts.write(&Vec::from_iter(1..=LEN as u64), &upload_stream)?;
    let sum = counts.sum(&compute_stream)?;
    println!("1 + 2 + ... + {LEN} = {sum}, reduced {:?}", counts.reduction());
    assert_eq!(sum, (LEN * (LEN + 1) / 2) as u64);

    let mut halves = Column::<f32>::zeroed(&device, LEN)?;
    halves.write(&vec![0.5; LEN], &upload_stream)?;
    let sum = halves.sum(&compute_stream)?;
    println!("{LEN} times 0.5 = {sum}, reduced {:?}", halves.reduction());
    assert_eq!(sum, LEN as f32 / 2.0);
    Ok(())
}
