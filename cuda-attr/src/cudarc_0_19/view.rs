//! Presents one of our buffers as a view of cudarc's own type.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::{CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtrMut};

use super::{borrow, join_all, require_like_slice, take_event};
#[cfg(doc)]
use crate::Error;
use crate::storage::{Storage, StorageMut};
use crate::{Buffer, Result, Stream};

/// Runs `enqueue` with a buffer of device memory as cudarc's view, for work on `stream` that reads it.
/// That work is ordered like a copy, within [cudarc's limits](super#ordering), so this does not block. For
/// several buffers, [`with_views`](super::with_views) is quicker.
///
/// For other kinds of memory, and for a block pool, give the address to the kernel inside
/// [`Stream::enqueue`] or [`BlockPool::enqueue`](crate::BlockPool::enqueue).
///
/// ```no_run
/// # use cuda_attr::{Device, cudarc_0_19::{with_view, with_view_mut}};
/// # let theirs = cudarc::driver::CudaContext::new(0)?.new_stream()?;
/// let mut ours = Device::try_from(theirs.context())?.alloc::<f32>(2)?;
/// with_view_mut(&mut ours, &theirs, |mut view| theirs.memcpy_htod(&[1.0, 2.0], &mut view))??;
/// assert_eq!(with_view(&ours, &theirs, |view| theirs.clone_dtoh(&view))??, [1.0, 2.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// [`Error::WrongMemoryKind`], [`Error::WrongContext`], [`Error::Capturing`] or [`Error::Driver`].
///
/// # Panics
///
/// cudarc panics if it cannot create the view's events.
pub fn with_view<T: Pod, R>(
    buffer: &Buffer<T, impl Storage>,
    stream: &Arc<CudaStream>,
    enqueue: impl FnOnce(CudaView<'_, T>) -> R,
) -> Result<R> {
    let (ours, address) = (ordering_stream(buffer, stream)?, buffer.address_of(0));
    ours.enqueue(&[buffer.as_bytes()], &mut [], |_| {
        // SAFETY: the buffer outlives this work, which only reads it.
        enqueue(unsafe { Disguised::new(stream, address, buffer.len()) }.0.as_view())
    })
}

/// Like [`with_view`], for work that reads and writes the buffer.
///
/// ```no_run
/// # use cuda_attr::*;
/// # let theirs = cudarc::driver::CudaContext::new(0)?.new_stream()?;
/// let mut ours = DeviceBuffer::try_from(theirs.clone_htod(&[1_u32, 2])?).map_err(|refused| refused.error)?;
/// cudarc_0_19::with_view_mut(&mut ours, &theirs, |mut view| theirs.memset_zeros(&mut view))??;
/// assert_eq!(ours.to_vec(&Stream::try_from(&theirs)?)?, [0, 0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// As for [`with_view`].
///
/// # Panics
///
/// As for [`with_view`].
pub fn with_view_mut<T: Pod, R>(
    buffer: &mut Buffer<T, impl StorageMut>,
    stream: &Arc<CudaStream>,
    enqueue: impl FnOnce(CudaViewMut<'_, T>) -> R,
) -> Result<R> {
    let (ours, address, len) =
        (ordering_stream(buffer, stream)?, buffer.address_of(0), buffer.len());
    ours.enqueue(&[], &mut [buffer.as_bytes_mut()], |_| {
        // SAFETY: the buffer outlives this work, and is borrowed exclusively.
        enqueue(unsafe { Disguised::new(stream, address, len) }.0.as_view_mut())
    })
}

/// Our memory as a slice of cudarc's, which it never frees.
struct Disguised<T>(ManuallyDrop<CudaSlice<T>>);

impl<T> Disguised<T> {
    /// # Safety
    ///
    /// The elements must be valid for all the work that `stream` has been given when this is dropped.
    unsafe fn new(stream: &Arc<CudaStream>, address: u64, len: usize) -> Self {
        // SAFETY: the caller keeps the elements valid for the slice's work, and `ManuallyDrop` keeps cudarc from
        // freeing them.
        let mut slice = ManuallyDrop::new(unsafe { stream.upgrade_device_ptr(address, len) });
        // This counts as a write, which cudarc then makes its other streams wait for.
        if let Some(write) = take_event(slice.device_ptr_mut(stream).1) {
            stream.context().record_err(write.record(stream));
        }
        Self(slice)
    }
}

impl<T> Drop for Disguised<T> {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let mut slice = unsafe { ManuallyDrop::take(&mut self.0) };
        let stream = Arc::clone(slice.stream());
        join_all(&mut slice, &stream);
        slice.leak();
    }
}

/// The stream that covers all that safe code can do with a view of this buffer on `theirs`. The caller
/// must drop it before `theirs`.
fn ordering_stream<T: Pod>(
    buffer: &Buffer<T, impl Storage>,
    theirs: &CudaStream,
) -> Result<Stream> {
    let (device, context) = (buffer.device(), theirs.context());
    require_like_slice(buffer, context)?;
    // Until it has made a stream, cudarc tracks nothing, though a view may go to another thread.
    let is_untracked = context.is_event_tracking() && !context.is_in_multi_stream_mode();
    // SAFETY: the context is the same, and the caller holds `theirs`.
    Ok(unsafe { borrow(device, theirs, is_untracked) })
}
