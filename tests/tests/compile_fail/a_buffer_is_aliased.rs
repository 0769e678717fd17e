use cuda_attr::*;

fn keeps_a_slice(
    stream: &Stream,
    gpu: &DeviceBuffer<u8>,
    host: &mut PinnedBuffer<u8>,
) -> Result<u8> {
    let slice = host.as_slice()?;
    gpu.copy_to(host, stream)?;
    Ok(slice[0])
}

fn submits_it_on_both_sides(stream: &Stream, mut gpu: DeviceBuffer<u8>) -> Result<Route> {
    Batch::new().submit(&[gpu.as_bytes()], &mut [gpu.as_bytes_mut()], stream)
}

fn outlives_it(gpu: DeviceBuffer<u8>) -> usize {
    let view = gpu.as_bytes();
    drop(gpu);
    view.len()
}

fn main() {}
