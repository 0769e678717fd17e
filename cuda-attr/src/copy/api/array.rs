//! Copies to and from CUDA arrays.

#![allow(unsafe_code)]

use std::slice;

#[cfg(doc)]
use crate::Error;
use crate::copy::check::{Shape, Strided, ValidatedCopy, check_fits};
use crate::copy::{ArrayHandle, Bases, Endpoint, Placement, Request};
use crate::driver::Handle;
use crate::error::require_count;
use crate::order::{BufferAccess, Tracked, TrackedMut, Tracker};
use crate::storage::{Storage, StorageMut};
use crate::{Array, ArrayElement, Buffer, Device, Layout};
use crate::{CopyAttributes, Feature, Queue, Result, Route, Side};

impl Device {
    /// Allocates a zeroed CUDA array.
    ///
    /// # Errors
    ///
    /// [`Error::Dimensions`], [`Error::TooSmall`] for an empty axis, [`Error::ArrayTooLarge`],
    /// [`Error::OutOfMemory`] or [`Error::Driver`].
    #[doc(alias = "cuArray3DCreate", alias = "cuArrayCreate")]
    pub fn alloc_array<T: ArrayElement>(&self, shape: &[usize]) -> Result<Array<T>> {
        let mut array = self.create_array(shape)?;
        // The driver has no fill for arrays, so a zeroed layer is copied over each of them.
        let ([_, height, width], skipped) = (array.extent, 3 - shape.len());
        let layer = Layout::new(shape, &[0, width as isize, 1][skipped..], 0)?;
        let (zeros, stream) = (self.alloc(height * width)?, self.zeroing_stream());
        array.copy_from(&zeros, layer, &[0; 3][skipped..], &stream, CopyAttributes::new())?;
        array.tracker_mut().mark_last_write_as_zeroing();
        Ok(array)
    }
}

impl<T: ArrayElement> Array<T> {
    /// Copies the elements that `from` picks in `source` into the box of that shape at `origin`.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let mut array = device.alloc_array::<u8>(&[2, 2])?;
    /// let mut text = device.register(b"ab..".to_vec())?;
    /// array.copy_from(&text, Layout::contiguous(&[1, 2])?, &[1, 0], &stream, CopyAttributes::new())?;
    /// array.copy_to(&mut text, &[0, 0], Layout::contiguous(&[2, 2])?, &stream, CopyAttributes::new())?;
    /// assert_eq!(text.as_slice()?, b"\0\0ab");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::CountMismatch`] unless the layout and the origin have the array's dimensions,
    /// [`Error::OutOfRange`], [`Error::TooLarge`] or [`Error::PartlySubmitted`].
    #[doc(alias = "cuMemcpy3DWithAttributesAsync", alias = "cuMemcpyHtoA")]
    pub fn copy_from(
        &mut self,
        source: &Buffer<T, impl Storage>,
        from: Layout,
        origin: &[usize],
        queue: &impl Queue,
        attributes: impl Into<CopyAttributes>,
    ) -> Result<Route> {
        let to = self.check_box(Side::Destination, origin, from.shape())?;
        check_fits(Side::Source, 0, from.end(), source.len())?;
        let endpoints = [Endpoint::of_buffer(source, queue.target().device()), self.endpoint()];
        let trackers = (source.tracker(), self.tracker_mut());
        // SAFETY: each layout was checked against its endpoint above, and each tracker is its endpoint's own.
        unsafe { copy::<T>(endpoints, [&from, &to], trackers, queue, attributes.into()) }
    }

    /// Copies the box at `origin` that has the shape of `to`, to the elements that `to` picks in
    /// `destination`.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let array = device.alloc_array::<u8>(&[8, 8])?;
    /// let mut text = device.register(b"abc".to_vec())?;
    /// array.copy_to(&mut text, &[4, 4], Layout::contiguous(&[2, 1])?, &stream, CopyAttributes::new())?;
    /// assert_eq!(text.as_slice()?, b"\0\0c");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Overlap`], and those of [`copy_from`](Self::copy_from).
    #[doc(alias = "cuMemcpyAtoH")]
    pub fn copy_to(
        &self,
        destination: &mut Buffer<T, impl StorageMut>,
        origin: &[usize],
        to: Layout,
        queue: &impl Queue,
        attributes: impl Into<CopyAttributes>,
    ) -> Result<Route> {
        let from = self.check_box(Side::Source, origin, to.shape())?;
        check_fits(Side::Destination, 0, to.end(), destination.len())?;
        let endpoints =
            [self.endpoint(), Endpoint::of_buffer(destination, queue.target().device())];
        let trackers = (self.tracker(), destination.tracker_mut());
        // SAFETY: each layout was checked against its endpoint above, and each tracker is its endpoint's own.
        unsafe { copy::<T>(endpoints, [&from, &to], trackers, queue, attributes.into()) }
    }

    /// Copies the box of `shape` at the origin `from` here, to the origin `to` in another array.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let atlas = device.alloc_array::<f32>(&[64, 64])?;
    /// let mut tile = device.alloc_array(&[8, 8])?;
    /// let route = atlas.copy_to_array(&mut tile, &[16, 32], &[0, 0], &[8, 8], &stream, CopyAttributes::new())?;
    /// assert_eq!(route.bytes(), 8 * 8 * 4);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::CountMismatch`] or [`Error::OutOfRange`].
    #[doc(alias = "cuMemcpyAtoA")]
    pub fn copy_to_array(
        &self,
        destination: &mut Self,
        from: &[usize],
        to: &[usize],
        shape: &[usize],
        queue: &impl Queue,
        attributes: impl Into<CopyAttributes>,
    ) -> Result<Route> {
        let from = self.check_box(Side::Source, from, shape)?;
        let to = destination.check_box(Side::Destination, to, shape)?;
        let endpoints = [self.endpoint(), destination.endpoint()];
        let trackers = (self.tracker(), destination.tracker_mut());
        // SAFETY: each layout was checked against its endpoint above, and each tracker is its endpoint's own.
        unsafe { copy::<T>(endpoints, [&from, &to], trackers, queue, attributes.into()) }
    }

    fn endpoint(&self) -> Endpoint<'static> {
        let handle = Handle(self.handle.0);
        let array = ArrayHandle { handle, extent: self.extent, element_bytes: size_of::<T>() };
        Endpoint::new(Placement::Array, Bases::Array(array))
    }

    /// Checks that a box lies in the array, and gives its layout there.
    fn check_box(&self, side: Side, origin: &[usize], shape: &[usize]) -> Result<Layout> {
        require_count("coordinates", self.shape().len(), origin.len())?;
        require_count("dimensions", self.shape().len(), shape.len())?;
        let mut layout = Layout::contiguous(self.shape())?;
        for (axis, (&start, &len)) in origin.iter().zip(self.shape()).enumerate() {
            let end = start.saturating_add(shape[axis]);
            check_fits(side, 0, end, len)?;
            layout = layout.slice(axis, start..end)?;
        }
        Ok(layout)
    }
}

/// # Safety
///
/// The layouts must have one shape, and each must fit in its endpoint. The trackers must be the endpoints' own.
unsafe fn copy<T>(
    endpoints: [Endpoint<'_>; 2],
    [from, to]: [&Layout; 2],
    (source, destination): (&Tracker, &mut Tracker),
    queue: &dyn Queue,
    attributes: CopyAttributes,
) -> Result<Route> {
    let shape = Shape::Strided(Strided::with_array(from, to, size_of::<T>())?);
    let validated = ValidatedCopy::new(shape, Feature::Copy3dWithAttributes, attributes);
    let access =
        &mut BufferAccess { reads: slice::from_ref(source), writes: slice::from_mut(destination) };
    // SAFETY: the caller has checked the bounds and supplied the trackers, and `with_array` has ruled out overlap.
    queue.submit(unsafe { Request::new(&validated, &endpoints, Some(access)) })
}
