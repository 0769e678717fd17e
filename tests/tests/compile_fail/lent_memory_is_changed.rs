use cuda_attr::*;

fn changes_it(stream: &Stream, gpu: &mut DeviceBuffer<u8>, mut data: Vec<u8>) -> Result<()> {
    stream.scope(|scope| {
        scope.lend(&data)?.copy_to(gpu, stream)?;
        data[0] = 1;
        Ok(())
    })
}

fn main() {}
