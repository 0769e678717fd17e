//! Safe use of [cudarc](https://docs.rs/cudarc/0.19) 0.19's contexts, streams and slices.
//!
//! | To | Use |
//! |---|---|
//! | Work in its context | `Device::try_from(&context)` |
//! | Copy on its stream | `Stream::try_from(&stream)` |
//! | Copy from or to a slice or a view, for a while | [`lend`], [`lend_mut`] |
//! | Do that and return at once | [`scope_without_waiting`] |
//! | Keep a slice, or put it in a [`BlockPool`](crate::BlockPool) | `DeviceBuffer::try_from(slice)` |
//! | Give that slice back | `CudaSlice::try_from(buffer)` |
//! | Run its kernels and libraries on our buffers | [`with_views`]; or for cudarc's own view type, [`with_view`] and [`with_view_mut`] |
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
//! stream that it was allocated on, and after the work that cudarc tracks on other streams. When it is handed
//! back, the same streams come after our work. Order the rest yourself, as you must for cudarc's own slices:
//!
//! - With cudarc's tracking off, all work on other streams.
//! - The earlier of two reads on other streams, since cudarc remembers only the last. A [`lend`] that is not
//!   waited for counts as a read on the slice's own stream.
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

mod loans;
mod slices;
mod view;
mod views;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::{CudaContext, CudaEvent, CudaStream, DevicePtr, DevicePtrMut, SyncOnDrop};
pub use loans::{lend, lend_mut, scope_without_waiting};
pub use view::{with_view, with_view_mut};
pub use views::{DeviceView, DeviceViewMut, Views, with_views};

use crate::device::{Context, Owner, RawStream};
use crate::driver::Handle;
use crate::order::{MemoryFacts, Tracked, Tracker};
use crate::storage::Storage;
use crate::sys::{CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, CUevent_st, CUstream};
use crate::{Buffer, Device, Driver, Error, MemoryKind, Result, Stream};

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

/// The event that cudarc would record, if it keeps one for the slice.
fn take_event(mut recorder: SyncOnDrop<'_>) -> Option<&CudaEvent> {
    let SyncOnDrop::Record(target) = &mut recorder else { return None };
    target.take().map(|(event, _)| event)
}

/// Makes `stream` wait for the slice's last read and write, and returns its address and its event for
/// writes. cudarc itself skips the wait once it has no stream but the default ones, even if one that was dropped still
/// has work.
fn join_all<T>(
    slice: &mut (impl DevicePtr<T> + DevicePtrMut<T>),
    stream: &CudaStream,
) -> (u64, Option<Handle<CUevent_st>>) {
    let wait_for = |event: &&CudaEvent| stream.context().record_err(stream.wait(event));
    take_event(slice.device_ptr(stream).1).inspect(wait_for);
    let (address, recorder) = slice.device_ptr_mut(stream);
    (address, take_event(recorder).inspect(wait_for).map(slices::handle_of))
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
    // SAFETY: the caller promises that `theirs` is in this context and outlives the result. The legacy stream always
    // exists.
    Stream::new(device, Arc::new(unsafe { RawStream::borrow(device.context(), raw) }))
}

/// Refuses a buffer that cudarc could not take for a slice in this context.
fn require_like_slice<T: Pod>(
    buffer: &Buffer<T, impl Storage>,
    context: &CudaContext,
) -> Result<()> {
    buffer.require_plain()?;
    let Tracker { device, facts: MemoryFacts { kind, in_other_context, .. }, .. } =
        buffer.tracker();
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
    require_context(device, context)
}
