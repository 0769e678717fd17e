use cuda_attr::*;

fn writes_it(
    mut shared: ReadOnlyBuffer<u8>,
    gpu: &DeviceBuffer<u8>,
    stream: &Stream,
) -> Result<Route> {
    gpu.copy_to(&mut shared, stream)
}

fn main() {}
