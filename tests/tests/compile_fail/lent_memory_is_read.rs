use cuda_attr::*;

fn reads_it(stream: &Stream, gpu: &DeviceBuffer<u8>, mut data: Vec<u8>) -> Result<u8> {
    stream.scope(|scope| {
        gpu.copy_to(&mut scope.lend_mut(&mut data)?, stream)?;
        Ok(data[0])
    })
}

fn main() {}
