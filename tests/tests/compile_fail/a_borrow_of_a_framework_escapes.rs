use cuda_attr::cudarc_0_19::{lend, scope_without_waiting, with_views};
use cuda_attr::*;
use cudarc::driver::CudaSlice;

fn returns_a_loan<'a>(stream: &Stream, slice: &'a CudaSlice<u8>) -> Result<View<'a, u8>> {
    scope_without_waiting(stream, |scope| lend(&scope, slice.as_view()))
}

fn frees_a_lent_slice(stream: &Stream, slice: CudaSlice<u8>) -> Result<()> {
    scope_without_waiting(stream, |scope| {
        lend(&scope, slice.as_view())?;
        drop(slice);
        Ok(())
    })
}

fn drops_a_viewed_buffer(stream: &Stream, buffer: DeviceBuffer<u8>) -> Result<()> {
    with_views(stream, |views| {
        views.read(&buffer)?;
        drop(buffer);
        Ok(())
    })
}

fn changes_a_wrapped_slice(device: &Device, stream: &Stream, bytes: &mut [u8]) -> Result<Vec<u8>> {
    let source = device.wrap_slice(bytes)?;
    bytes[0] = 1;
    source.to_vec(stream)
}

fn main() {}
