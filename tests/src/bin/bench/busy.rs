//! A copy beside a kernel that fills the GPU: what the copy takes, and what the kernel takes.

use std::time::Duration;

use cuda_attr_tests::kernels::{Kernels, argument};

use crate::Result;
use crate::bench::Bench;
use crate::blocks::{Case, H2D};

/// Thread blocks of 1024 that an H100 holds at once.
const RESIDENT: u32 = 132 * 2;
const ITERATIONS: u32 = 1_500_000;

pub fn run(bench: &mut Bench) -> Result {
    let (kernels, compute) = (Kernels::load(&bench.device), bench.device.new_stream()?);
    let case = Case { direction: H2D, count: 4096, bytes: 16_384 };
    let (sink, pairs) =
        (bench.device.alloc::<f32>(1)?, case.pairs(&mut fastrand::Rng::with_seed(5)));
    let normal = bench.stream.clone();
    // The same work as one wave of long thread blocks, or as many waves of short ones.
    for (shape, waves, priority) in
        [("persistent", 1, -1), ("waves", 500, 0), ("waves-priority", 500, -1)]
    {
        let name = format!("busy-{shape}");
        if !bench.wants(&format!("{name}-copy")) && !bench.wants(&format!("{name}-kernel")) {
            continue;
        }
        bench.stream = bench.device.new_stream_with_priority(priority)?;
        let both = |contender: &str| -> Result<[Duration; 2]> {
            let (address, iterations, start) =
                (sink.address(), ITERATIONS / waves, compute.record_event()?);
            // SAFETY: these are the kernel's arguments, and it is waited for.
            unsafe {
                kernels.launch(
                    c"compute",
                    [RESIDENT * waves, 1024],
                    compute.as_raw(),
                    &mut [argument(&address), argument(&iterations)],
                )
            };
            let end = compute.record_event()?;
            std::thread::sleep(Duration::from_millis(1));
            let copy = if contender == "alone" {
                Duration::ZERO
            } else {
                case.time(bench, contender, &pairs)?
            };
            Ok([copy, end.duration_since(&start)?])
        };
        ["batch", "mover"]
            .into_iter()
            .try_for_each(|contender| case.verify(bench, contender, &pairs))?;
        bench.race(&format!("{name}-copy"), &["batch", "mover"], |contender| {
            Ok(both(contender)?[0])
        })?;
        bench.race(&format!("{name}-kernel"), &["alone", "batch", "mover"], |contender| {
            Ok(both(contender)?[1])
        })?;
    }
    bench.stream = normal;
    Ok(())
}
