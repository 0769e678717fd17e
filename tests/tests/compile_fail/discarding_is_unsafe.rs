use cuda_attr::*;

fn discards(stream: &Stream, managed: &mut ManagedBuffer<u8>) -> Result<Route> {
    stream.discard(&mut [managed.as_bytes_mut()])
}

fn main() {}
