//! Copies to and from CUDA arrays.

#![allow(unsafe_code)]

use std::slice;

use crate::copy::Placement;
use crate::copy::check::{Checked, Shape, Strided, check_fits};
use crate::copy::exec::ArrayHandle;
use crate::copy::side::{Bases, CopySide, Place};
use crate::copy::sides::Sides;
use crate::driver::Handle;
use crate::storage::{Storage, StorageMut};
use crate::stream::{Access, Tracked, TrackedMut, Tracker};
use crate::{
    Array, ArrayElement, Buffer, CopyAttributes, Device, Error, Feature, Layout, Queue, Result,
    Route, Side,
};

impl Device {
    /// Allocates a zeroed CUDA array.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// assert_eq!(device.alloc_array::<f32>(&[480, 640])?.shape(), [480, 640]);
    /// # Ok::<(), Error>(())
    /// ```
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
    /// let (mut array, mut text) = (device.alloc_array::<u8>(&[2, 2])?, device.register(b"ab..".to_vec())?);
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
        attributes: CopyAttributes,
    ) -> Result<Route> {
        let to = self.check_box(Side::Destination, origin, from.shape())?;
        check_fits(Side::Source, 0, from.by_ref(), source.len())?;
        let sides = Sides::new(CopySide::reading(source, queue.target().device()), self.writing());
        // SAFETY: both layouts were found to fit.
        unsafe { copy::<T>(sides, &from, &to, queue, attributes) }
    }

    /// Copies the box at `origin` that has the shape of `to`, to the elements that `to` picks in
    /// `destination`.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let (array, mut text) = (device.alloc_array::<u8>(&[8, 8])?, device.register(b"abc".to_vec())?);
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
        attributes: CopyAttributes,
    ) -> Result<Route> {
        let from = self.check_box(Side::Source, origin, to.shape())?;
        check_fits(Side::Destination, 0, to.by_ref(), destination.len())?;
        let sides =
            Sides::new(self.reading(), CopySide::writing(destination, queue.target().device()));
        // SAFETY: both layouts were found to fit.
        unsafe { copy::<T>(sides, &from, &to, queue, attributes) }
    }

    /// Copies the box of `shape` at the origin `from` here, to the origin `to` in another array.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let (atlas, mut tile) = (device.alloc_array::<f32>(&[64, 64])?, device.alloc_array(&[8, 8])?);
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
        attributes: CopyAttributes,
    ) -> Result<Route> {
        let from = self.check_box(Side::Source, from, shape)?;
        let to = destination.check_box(Side::Destination, to, shape)?;
        // SAFETY: both layouts were found to fit.
        unsafe {
            copy::<T>(
                Sides::new(self.reading(), destination.writing()),
                &from,
                &to,
                queue,
                attributes,
            )
        }
    }

    fn place(&self) -> Place<'static> {
        let array = ArrayHandle {
            handle: Handle(self.handle.0),
            extent: self.extent,
            element_bytes: size_of::<T>(),
        };
        Place::new(Placement::Array, Bases::Array(array))
    }

    fn reading(&self) -> CopySide<'_, &[Tracker]> {
        // SAFETY: this is the array's own record.
        unsafe { CopySide::new::<T>(self.place(), slice::from_ref(self.tracker())) }
    }

    fn writing(&mut self) -> CopySide<'_, &mut [Tracker]> {
        // SAFETY: this is the array's own record.
        unsafe { CopySide::new::<T>(self.place(), slice::from_mut(self.tracker_mut())) }
    }

    /// Checks that a box lies in the array, and gives its layout there.
    fn check_box(&self, side: Side, origin: &[usize], shape: &[usize]) -> Result<Layout> {
        let expected = self.shape().len();
        for (what, found) in [("coordinates", origin.len()), ("dimensions", shape.len())] {
            if found != expected {
                return Err(Error::CountMismatch { what, expected, found });
            }
        }
        let mut layout = Layout::contiguous(self.shape())?;
        for (axis, (&start, &len)) in origin.iter().zip(self.shape()).enumerate() {
            let end = start.saturating_add(shape[axis]);
            layout = layout.slice(axis, start..end).or(Err(Error::OutOfRange {
                side,
                entry: 0,
                end,
                len,
            }))?;
        }
        Ok(layout)
    }
}

/// # Safety
///
/// Each layout must fit in its side, and they must have one shape.
unsafe fn copy<T>(
    mut sides: Sides<'_, impl Access>,
    from: &Layout,
    to: &Layout,
    queue: &impl Queue,
    attributes: CopyAttributes,
) -> Result<Route> {
    let shape = Shape::Strided(Strided::with_array(from, to, size_of::<T>())?);
    // SAFETY: the caller's contract.
    unsafe {
        sides.submit(
            &Checked::new(shape, Feature::Copy3dWithAttributes, attributes),
            None,
            queue.target(),
        )
    }
}
