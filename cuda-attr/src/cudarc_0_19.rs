//! Safe use of [cudarc](https://docs.rs/cudarc/0.19) 0.19's contexts, streams and slices.
//!
//! | To | Use |
//! |---|---|
//! | Work in its context | `Device::try_from(&context)` |
//! | Copy on its stream | `Stream::try_from(&stream)` |
//! | Copy from or to a slice or a view, for a while | [`lend`], [`lend_mut`] |
//! | Keep a slice, or put it in a [`BlockPool`](crate::BlockPool) | `DeviceBuffer::try_from(slice)` |
//! | Run its kernels and libraries on a buffer | [`with_view`], [`with_view_mut`] |
//!
//! Your crate's own dependency on cudarc chooses its CUDA version and its way of linking. cudarc loads
//! the system's driver by itself, so these examples need a GPU.
//!
//! ```no_run
//! use cuda_attr::cudarc_0_19::lend;
//! use cuda_attr::{CopyAttributes, Stream};
//! use cudarc::driver::CudaContext;
//!
//! let theirs = CudaContext::new(0)?.new_stream()?;
//! let cache = theirs.clone_htod(&[1_u32, 2, 3, 4])?;
//!
//! let stream = Stream::try_from(&theirs)?;
//! let mut host = stream.device().alloc_pinned::<u32>(2)?;
//! stream.scope(|scope| {
//!     lend(&scope, cache.as_view())?.copy_blocks_to(&mut host, 2, &[(1, 0)], &stream, CopyAttributes::new())
//! })?;
//! assert_eq!(host.as_slice()?, [3, 4]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Ordering
//!
//! A slice that is lent or moved in is ordered, by an event of ours, after all that is queued on the
//! stream that it was allocated on, and after the work that cudarc tracks on other streams. Order the rest
//! yourself, as you must for cudarc's own slices:
//!
//! - With cudarc's tracking off, all work on other streams.
//! - The earlier of two reads on other streams, since cudarc remembers only the last.
//! - A copy to or from another context. cudarc records it on the wrong stream, or not at all.
//! - For [`lend`] alone, a write on another stream once cudarc has no stream left but the default ones.
//!
//! The per-thread stream is another stream on each thread, and a slice does not say which. So a slice of
//! that stream is ordered after the per-thread streams of all threads. Move in a slice that you copy
//! often, and that happens only once. Synchronize a thread's per-thread stream before the thread ends:
//! otherwise the CUDA 13.0 driver can hang as it exits, with or without this crate.
//!
//! Do not begin a graph capture on a stream while another thread is in one of our calls on it.

#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::panic::AssertUnwindSafe;
use std::slice;
use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::{
    CudaContext, CudaEvent, CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut,
    DeviceSlice, DriverError, SyncOnDrop,
};

use crate::device::{Context, Owner, RawStream};
use crate::memory::byte_len;
use crate::storage::{OnDevice, Storage, StorageMut};
use crate::stream::{Buffers, NOTHING, Tracked, Tracker};
use crate::sys::{CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, CUresult, CUstream};
use crate::{
    Buffer, Device, Driver, Error, MemoryKind, Rejected, Result, Scope, Stream, View, ViewMut,
};

fn owner(handle: impl Send + Sync + 'static) -> Owner {
    AssertUnwindSafe(Box::new(handle))
}

/// The device works in cudarc's context, primary or not, and keeps it alive. This loads the driver.
impl TryFrom<&Arc<CudaContext>> for Device {
    type Error = Error;

    fn try_from(theirs: &Arc<CudaContext>) -> Result<Self> {
        let driver = Driver::load()?;
        if theirs.is_primary() {
            let device = driver.device(theirs.ordinal())?;
            return require_context(&device, theirs).map(|()| device);
        }
        // SAFETY: the owner keeps the context alive.
        let mut context = unsafe { Context::borrow(&driver, theirs.cu_ctx().cast()) };
        context.owner = Some(owner(Arc::clone(theirs)));
        Self::in_context(context)
    }
}

/// The stream is cudarc's, and keeps it alive. Its default stream takes attributed and batched copies only
/// under [`Policy::Compatible`](crate::Policy::Compatible), or through a mover.
impl TryFrom<&Arc<CudaStream>> for Stream {
    type Error = Error;

    fn try_from(theirs: &Arc<CudaStream>) -> Result<Self> {
        let device = Device::try_from(theirs.context())?;
        // SAFETY: the stream is in this context, and the owner keeps it alive.
        let mut raw = unsafe { RawStream::borrow(device.context(), theirs.cu_stream().cast()) };
        raw.owner = Some(owner(Arc::clone(theirs)));
        Ok(Self::new(&device, Arc::new(raw)))
    }
}

/// The buffer owns the slice, with no copy and no wait. Dropping it waits for its work, and then drops
/// the slice. The errors are those of [`lend`].
impl<T: Pod> TryFrom<CudaSlice<T>> for Buffer<T, OnDevice> {
    type Error = Rejected<CudaSlice<T>>;

    fn try_from(mut slice: CudaSlice<T>) -> Result<Self, Self::Error> {
        let (home, len) = (Arc::clone(slice.stream()), slice.len());
        let taken = Device::try_from(home.context())
            .and_then(|device| take_over::<T>(&device, &home, len, || join_all(&mut slice, &home)));
        match taken {
            Ok((tracker, address)) => {
                let owned = OwnedSlice { slice: Some(slice), device: tracker.device.clone() };
                // SAFETY: the slice is ours alone, and the tracker follows all earlier work on it.
                Ok(unsafe { Self::owning(owner(owned), tracker, address, len) })
            }
            Err(error) => Err(Rejected { error, value: slice }),
        }
    }
}

/// A slice is freed on its stream, which would ruin a capture there. It then stays until the next trim.
struct OwnedSlice<T: 'static> {
    slice: Option<CudaSlice<T>>,
    device: Device,
}

impl<T> Drop for OwnedSlice<T> {
    fn drop(&mut self) {
        let Some(slice) = self.slice.take() else { return };
        let (context, mut can_free) = (self.device.context(), false);
        context.release(|_| {
            // SAFETY: the slice keeps its stream alive, and the context is current.
            can_free = unsafe { context.takes_work_now(slice.stream().cu_stream().cast()) };
            Ok(())
        });
        if can_free {
            context.drop_inside(owner(slice));
        } else {
            let later = Box::new(Self { slice: Some(slice), device: self.device.clone() });
            self.device.returned().add(self.device.clone(), [later as _]);
        }
    }
}

/// The event that cudarc would record, if it keeps one for the slice.
fn take_event(mut recorder: SyncOnDrop<'_>) -> Option<&CudaEvent> {
    let SyncOnDrop::Record(target) = &mut recorder else { return None };
    target.take().map(|(event, _)| event)
}

/// Makes `stream` wait for the slice's last read and write, and returns its address. cudarc itself skips
/// that once it has no stream but the default ones, even if one that was dropped still has work.
fn join_all<T>(slice: &mut (impl DevicePtr<T> + DevicePtrMut<T>), stream: &CudaStream) -> u64 {
    let wait_for = |event: &CudaEvent| stream.context().record_err(stream.wait(event));
    take_event(slice.device_ptr(stream).1).into_iter().for_each(wait_for);
    let (address, recorder) = slice.device_ptr_mut(stream);
    take_event(recorder).into_iter().for_each(wait_for);
    address
}

/// Lends a view of a slice, such as `slice.as_view()`, for copies to read until the scope ends. This does
/// not block, and the end of the scope waits.
///
/// ```no_run
/// # use cuda_attr::*;
/// # let theirs = cudarc::driver::CudaContext::new(0)?.new_stream()?;
/// let (slice, stream) = (theirs.clone_htod(&[1_u32, 2, 3])?, Stream::try_from(&theirs)?);
/// assert_eq!(stream.scope(|scope| cudarc_0_19::lend(&scope, slice.slice(1..))?.to_vec(&stream))?, [2, 3]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// [`Error::Capturing`] if the slice's stream is, [`Error::UnsupportedElement`] or [`Error::Driver`].
pub fn lend<'scope, 'env, T: Pod>(
    scope: &Scope<'scope, 'env>,
    view: CudaView<'env, T>,
) -> Result<View<'scope, T>> {
    let (home, len) = (view.stream(), view.len());
    let (tracker, address) = take_over_loan::<T>(scope, home, len, || {
        let (address, recorder) = view.device_ptr(home);
        // The scope waits for our reads. Recording one would make cudarc forget its own last.
        take_event(recorder);
        address
    })?;
    // SAFETY: the slice is borrowed for longer than the scope, so nothing writes it after this point.
    Ok(unsafe { scope.lend_raw(tracker, address, len) }.into_view())
}

/// Like [`lend`], for copies to read and write.
///
/// ```no_run
/// # use cuda_attr::{Stream, cudarc_0_19::lend_mut};
/// # let theirs = cudarc::driver::CudaContext::new(0)?.new_stream()?;
/// # let stream = Stream::try_from(&theirs)?;
/// let mut tokens = theirs.alloc_zeros::<u32>(3)?;
/// stream.scope(|scope| lend_mut(&scope, tokens.slice_mut(1..))?.copy_from_slice(&[7, 8], &stream))?;
/// assert_eq!(theirs.clone_dtoh(&tokens)?, [0, 7, 8]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// As for [`lend`].
pub fn lend_mut<'scope, 'env, T: Pod>(
    scope: &Scope<'scope, 'env>,
    mut view: CudaViewMut<'env, T>,
) -> Result<ViewMut<'scope, T>> {
    let (home, len) = (Arc::clone(view.stream()), view.len());
    let (tracker, address) = take_over_loan::<T>(scope, &home, len, || join_all(&mut view, &home))?;
    // SAFETY: the slice is borrowed exclusively for longer than the scope.
    Ok(unsafe { scope.lend_raw(tracker, address, len) })
}

/// Runs `enqueue` with a buffer of device memory as cudarc's view, for work on `stream` that reads it.
/// That work is ordered like a copy, within [cudarc's limits](self#ordering), so this does not block. Nest
/// the calls for several buffers.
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
        // SAFETY: the caller's contract, and the slice is leaked.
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

fn require_context(device: &Device, theirs: &CudaContext) -> Result<()> {
    let is_same = device.as_raw() == theirs.cu_ctx().cast();
    if is_same { Ok(()) } else { Err(Error::WrongContext { what: "stream" }) }
}

/// The legacy stream waits for the per-thread stream of every thread, and they for it.
///
/// # Safety
///
/// The result must not outlive `theirs`, which must be in the device's context.
unsafe fn borrow(device: &Device, theirs: &CudaStream, covers_all_threads: bool) -> Stream {
    let raw: CUstream = theirs.cu_stream().cast();
    let raw =
        if raw == CU_STREAM_PER_THREAD && covers_all_threads { CU_STREAM_LEGACY } else { raw };
    // SAFETY: the caller's contract.
    Stream::new(device, Arc::new(unsafe { RawStream::borrow(device.context(), raw) }))
}

/// The stream that covers all that safe code can do with a view of this buffer on `theirs`. The caller
/// must drop it before `theirs`.
fn ordering_stream<T: Pod>(
    buffer: &Buffer<T, impl Storage>,
    theirs: &CudaStream,
) -> Result<Stream> {
    let (Tracker { device, kind, in_other_context, .. }, context) =
        (buffer.tracker(), theirs.context());
    if *kind != MemoryKind::Device {
        return Err(Error::WrongMemoryKind {
            entry: 0,
            expected: MemoryKind::Device,
            found: *kind,
        });
    }
    if *in_other_context {
        return Err(Error::WrongContext { what: "memory" });
    }
    require_context(device, context)?;
    // Until it has made a stream, cudarc tracks nothing, though a view may go to another thread.
    let is_untracked = context.is_event_tracking() && !context.is_in_multi_stream_mode();
    // SAFETY: the context is the same, and the caller holds `theirs`.
    Ok(unsafe { borrow(device, theirs, is_untracked) })
}

/// A record that starts after all work on a slice of `home`, and the slice's address. `join` gives that
/// address, and makes `home` wait for the work that cudarc tracks.
fn take_over<T>(
    device: &Device,
    home: &CudaStream,
    len: usize,
    join: impl FnOnce() -> u64,
) -> Result<(Tracker, u64)> {
    byte_len::<T>(len)?;
    let mut tracker = Tracker::new(device, MemoryKind::Device);
    let access = &mut Buffers { reads: NOTHING, writes: slice::from_mut(&mut tracker) };
    // SAFETY: the callers took the device from `home`, which outlives this statement.
    let address = unsafe { borrow(device, home, true) }.enqueue_on(access, |_| join())?;
    // cudarc keeps the error of a failed wait for later.
    let failed =
        |DriverError(code)| device.driver().check("cuStreamWaitEvent", CUresult(code as _));
    home.context().check_err().or_else(failed).map(|()| (tracker, address))
}

fn take_over_loan<T>(
    scope: &Scope<'_, '_>,
    home: &CudaStream,
    len: usize,
    join: impl FnOnce() -> u64,
) -> Result<(Tracker, u64)> {
    let device = match require_context(scope.device(), home.context()) {
        Ok(()) => scope.device().clone(),
        Err(_) => Device::try_from(home.context())?,
    };
    let (mut tracker, address) = take_over::<T>(&device, home, len, join)?;
    tracker.must_release_at_drop = true;
    Ok((tracker, address))
}
