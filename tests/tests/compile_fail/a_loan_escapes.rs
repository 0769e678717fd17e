use cuda_attr::*;

fn returns_it<'a>(stream: &Stream, data: &'a [u8]) -> Result<View<'a, u8>> {
    stream.scope(|scope| scope.lend(data))
}

fn stores_it<'a>(stream: &Stream, data: &'a [u8], out: &mut Option<View<'a, u8>>) -> Result<()> {
    stream.scope(|scope| {
        *out = Some(scope.lend(data)?);
        Ok(())
    })
}

fn main() {}
