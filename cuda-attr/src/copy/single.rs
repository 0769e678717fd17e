//! One contiguous copy: between buffers, or from or to a slice.

use std::slice;

use bytemuck::Pod;

use super::dispatch::{Dispatch, Reach};
use super::queue::{Queue, Target};
use super::work::{Span, Work};
use crate::memory::lend_briefly;
use crate::storage::{Storage, StorageMut};
use crate::stream::{NOTHING, Tracked, TrackedMut, Tracker, track};
use crate::{Buffer, CopyAttributes, Error, Feature, MemoryKind, Result, Route};

#[inline]
fn check_lengths(source_len: usize, destination_len: usize) -> Result<()> {
    if source_len != destination_len {
        return Err(Error::LengthMismatch { source_len, destination_len });
    }
    Ok(())
}

#[inline]
fn copy<T: Pod>(
    source: &Buffer<T, impl Storage>,
    destination: &mut Buffer<T, impl StorageMut>,
    queue: &impl Queue,
    feature: Feature,
    attributes: CopyAttributes,
) -> Result<Route> {
    check_lengths(source.len(), destination.len())?;
    let span = Span {
        src: source.address_of(0),
        dst: destination.address_of(0),
        bytes: source.byte_len(),
    };
    let (source, destination) = (source.tracker(), destination.tracker_mut());
    // SAFETY: the span is exactly these two buffers.
    unsafe { copy_span(span, source, destination, queue.target(), feature, attributes) }
}

/// The path of a small copy, where nanoseconds count. That is why what it calls is
/// `#[inline(always)]`; it is not generic, so that all this is compiled once.
///
/// # Safety
///
/// The span must read the memory of `source`, and write that of `destination`.
unsafe fn copy_span(
    span: Span,
    source: &Tracker,
    destination: &mut Tracker,
    target: Target<'_>,
    feature: Feature,
    attributes: CopyAttributes,
) -> Result<Route> {
    let dispatch = Dispatch::open(target, feature)?;
    let work = Work::Single(span, dispatch.permit(attributes, source)?);
    // SAFETY: the caller's contract.
    unsafe { dispatch.tracked(slice::from_ref(source), slice::from_mut(destination), work) }
}

impl<T: Pod, S: Storage> Buffer<T, S> {
    /// Copies this buffer to another of the same length, on any driver. A copy from host memory to
    /// host memory may block.
    ///
    /// # Errors
    ///
    /// [`Error::LengthMismatch`].
    #[doc(alias = "cuMemcpyAsync", alias = "cuMemcpyPeerAsync")]
    pub fn copy_to(
        &self,
        destination: &mut Buffer<T, impl StorageMut>,
        queue: &impl Queue,
    ) -> Result<Route> {
        copy(self, destination, queue, Feature::Baseline, CopyAttributes::new())
    }

    /// Like [`copy_to`](Self::copy_to), with attributes. It needs [`Feature::CopyWithAttributes`].
    ///
    /// # Errors
    ///
    /// [`Error::LengthMismatch`].
    #[doc(alias = "cuMemcpyWithAttributesAsync")]
    pub fn copy_to_with(
        &self,
        destination: &mut Buffer<T, impl StorageMut>,
        queue: &impl Queue,
        attributes: CopyAttributes,
    ) -> Result<Route> {
        copy(self, destination, queue, Feature::CopyWithAttributes, attributes)
    }

    /// Copies this buffer to a slice of the same length, and waits for that.
    ///
    /// # Errors
    ///
    /// [`Error::LengthMismatch`]. If the wait fails, this ends as a
    /// [scope](crate::Stream::scope) does.
    #[doc(alias = "cuMemcpyDtoH")]
    pub fn copy_to_slice(&self, destination: &mut [T], queue: &impl Queue) -> Result<Route> {
        let (device, len) = (queue.target().stream.device(), destination.len());
        // SAFETY: the slice is this long, and the copy only writes it.
        unsafe { lend_briefly(device, destination.as_mut_ptr(), len, |it| self.copy_to(it, queue)) }
    }

    /// Copies this buffer to a new `Vec`, and waits for that.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`]. If the wait fails, this ends as a [scope](crate::Stream::scope)
    /// does.
    pub fn to_vec(&self, queue: &impl Queue) -> Result<Vec<T>> {
        let (device, len, mut vec) = (queue.target().stream.device(), self.len(), Vec::new());
        vec.try_reserve_exact(len).map_err(|_| Error::OutOfMemory {
            bytes: self.byte_len(),
            kind: MemoryKind::Pageable,
        })?;
        // SAFETY: there is room for `len` elements, and a copy that succeeds has written them all.
        unsafe {
            lend_briefly(device, vec.as_mut_ptr(), len, |it| self.copy_to(it, queue))?;
            vec.set_len(len);
        }
        Ok(vec)
    }
}

impl<T: Pod, S: StorageMut> Buffer<T, S> {
    /// The mirror of [`copy_to`](Self::copy_to).
    ///
    /// # Errors
    ///
    /// [`Error::LengthMismatch`].
    pub fn copy_from(
        &mut self,
        source: &Buffer<T, impl Storage>,
        queue: &impl Queue,
    ) -> Result<Route> {
        source.copy_to(self, queue)
    }

    /// The mirror of [`copy_to_with`](Self::copy_to_with).
    ///
    /// # Errors
    ///
    /// [`Error::LengthMismatch`].
    pub fn copy_from_with(
        &mut self,
        source: &Buffer<T, impl Storage>,
        queue: &impl Queue,
        attributes: CopyAttributes,
    ) -> Result<Route> {
        source.copy_to_with(self, queue, attributes)
    }

    /// Copies a slice of the same length into this buffer, on any driver. The slice is free on
    /// return.
    ///
    /// The bytes go through the device's 16 MiB ring of pinned memory, and the call blocks while
    /// that is full.
    ///
    /// # Errors
    ///
    /// [`Error::LengthMismatch`], [`Error::OutOfMemory`] or [`Error::PartlySubmitted`].
    #[doc(alias = "cuMemcpyHtoDAsync")]
    pub fn copy_from_slice(&mut self, source: &[T], queue: &impl Queue) -> Result<Route> {
        self.upload(source, queue, Feature::Baseline, CopyAttributes::new())
    }

    /// Like [`copy_from_slice`](Self::copy_from_slice), with attributes. The slice is free on
    /// return under every access order. It needs [`Feature::CopyWithAttributes`].
    ///
    /// # Errors
    ///
    /// As for [`copy_from_slice`](Self::copy_from_slice).
    #[doc(alias = "cuMemcpyWithAttributesAsync")]
    pub fn copy_from_slice_with(
        &mut self,
        source: &[T],
        queue: &impl Queue,
        attributes: CopyAttributes,
    ) -> Result<Route> {
        self.upload(source, queue, Feature::CopyWithAttributes, attributes)
    }

    fn upload(
        &mut self,
        source: &[T],
        queue: &impl Queue,
        feature: Feature,
        attributes: CopyAttributes,
    ) -> Result<Route> {
        check_lengths(source.len(), self.len())?;
        let dispatch = Dispatch::open(queue.target(), feature)?;
        dispatch.check_hints(attributes)?;
        let src = source.as_ptr().expose_provenance() as u64;
        let span = Span { src, dst: self.address_of(0), bytes: self.byte_len() };
        let destination = slice::from_mut(self);
        if span.bytes == 0 {
            return dispatch.nothing(NOTHING, destination);
        }
        let to = Reach::of(&dispatch.lane, destination);
        // SAFETY: the span is exactly the slice and this buffer, which `track` looks after.
        track(&dispatch.lane, NOTHING, destination, || unsafe {
            dispatch.upload(span, attributes, to)
        })
    }
}
