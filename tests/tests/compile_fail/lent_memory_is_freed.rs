use cuda_attr::*;

fn frees_it(stream: &Stream, gpu: &mut DeviceBuffer<u8>, data: Vec<u8>) -> Result<()> {
    stream.scope(|scope| {
        scope.lend(&data)?.copy_to(gpu, stream)?;
        drop(data);
        Ok(())
    })
}

fn lends_a_local(stream: &Stream, gpu: &DeviceBuffer<u8>) -> Result<Route> {
    stream.scope(|scope| {
        let mut local = vec![0; 8];
        gpu.copy_to(&mut scope.lend_mut(&mut local)?, stream)
    })
}

fn main() {}
