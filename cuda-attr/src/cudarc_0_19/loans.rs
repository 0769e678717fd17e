//! Lends cudarc's slices to copies for the length of a scope.

use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::{CudaStream, CudaView, CudaViewMut, DevicePtr, DeviceSlice};

use super::slices::{hand_back, handle_of, take_over};
use super::{borrow, join_all, require_context, take_event};
#[cfg(doc)]
use crate::Error;
use crate::driver::Handle;
use crate::sys::{CU_STREAM_PER_THREAD, CUevent_st};
use crate::{Device, Result, Scope, Stream, View, ViewMut};

/// Like [`Stream::scope`], but its end does not wait for the copies on cudarc's slices. Instead each slice's own
/// stream waits for them, on the GPU, and so do the streams that cudarc tracks. So cudarc's later work on a slice, and
/// its free, come after ours, within [its limits](super#ordering).
///
/// Ordinary slices that are lent in it are waited for, as ever. So is a slice of cudarc's that cannot be handed back,
/// as when its stream has begun a capture.
///
/// ```no_run
/// # use cuda_attr::*;
/// # let theirs = cudarc::driver::CudaContext::new(0)?.new_stream()?;
/// use cuda_attr::cudarc_0_19::{lend, scope_without_waiting};
///
/// let cache = theirs.clone_htod(&[1_u32, 2, 3])?;
/// let stream = Stream::try_from(&theirs)?;
/// let mut host = stream.device().alloc_pinned::<u32>(3)?;
/// scope_without_waiting(&stream, |scope| lend(&scope, cache.as_view())?.copy_to(&mut host, &stream))?;
/// drop(cache);
/// assert_eq!(host.as_slice()?, [1, 2, 3]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
///
/// Those of [`Stream::scope`], or [`Error::Capturing`].
pub fn scope_without_waiting<'env, R>(
    stream: &Stream,
    body: impl for<'scope> FnOnce(Scope<'scope, 'env>) -> Result<R>,
) -> Result<R> {
    stream.scope_that(true, body)
}

/// Lends a view of a slice, such as `slice.as_view()`, for copies to read until the scope ends. This does
/// not block. The end of the scope waits, unless that is a [`scope_without_waiting`].
///
/// ```no_run
/// # use cuda_attr::*;
/// # let theirs = cudarc::driver::CudaContext::new(0)?.new_stream()?;
/// let slice = theirs.clone_htod(&[1_u32, 2, 3])?;
/// let stream = Stream::try_from(&theirs)?;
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
    let join = || {
        let (address, recorder) = view.device_ptr(home);
        // Recording a read now would make cudarc forget its own last.
        (address, take_event(recorder).map(handle_of))
    };
    // SAFETY: the slice is borrowed for longer than the scope, so nothing writes it after this point.
    unsafe { lend_joined(scope, home, len, join) }.map(ViewMut::into_view)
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
    let join = || join_all(&mut view, &home);
    // SAFETY: the slice is borrowed exclusively for longer than the scope.
    unsafe { lend_joined(scope, &home, len, join) }
}

/// `join` makes `home` wait for the work that conflicts with the loan. It gives the slice's address, and the
/// event that cudarc would record for such a use.
///
/// # Safety
///
/// The slice must be borrowed for longer than the scope, and unless that is exclusive, the result only be read.
unsafe fn lend_joined<'scope, T: Pod>(
    scope: &Scope<'scope, '_>,
    home: &CudaStream,
    len: usize,
    join: impl FnOnce() -> (u64, Option<Handle<CUevent_st>>),
) -> Result<ViewMut<'scope, T>> {
    let (given, raw) = (scope.stream(), home.cu_stream().cast());
    let ours = match require_context(given.device(), home.context()) {
        // One stream needs no waits for its own work.
        Ok(()) if given.as_raw() == raw && raw != CU_STREAM_PER_THREAD => given.clone(),
        // SAFETY: the device is of `home`, which the slice keeps alive for longer than the scope.
        Ok(()) => unsafe { borrow(given.device(), home, true) },
        // SAFETY: the new device is that of `home`, which the slice keeps alive for longer than the scope.
        Err(_) => unsafe { borrow(&Device::try_from(home.context())?, home, true) },
    };
    let mut event = None;
    let (mut tracker, address) = take_over::<T>(&ours, home, len, || {
        let address;
        (address, event) = join();
        address
    })?;
    tracker.facts.must_release_at_drop = true;
    // SAFETY: the event is the slice's, which outlives the scope.
    let give_back = move |tracker: &mut _| unsafe { hand_back(&ours, tracker, event) };
    // SAFETY: the caller has borrowed the slice for longer than the scope, and the tracker starts after all conflicting
    // work.
    Ok(unsafe { scope.lend_raw(tracker, address, len, Some(Box::new(give_back))) })
}
