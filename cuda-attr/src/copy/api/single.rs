//! One contiguous copy: between buffers, or from or to a slice.

use bytemuck::Pod;

#[cfg(doc)]
use crate::Error;
use crate::copy::{Pattern, Sides, try_submit_span};
use crate::memory::lend_briefly;
use crate::order::Tracked;
use crate::storage::{Storage, StorageMut};
use crate::{Buffer, CopyAttributes, Feature, Queue, Result, Route};

#[inline(always)]
fn copy<T: Pod>(
    source: &Buffer<T, impl Storage>,
    destination: &mut Buffer<T, impl StorageMut>,
    queue: &impl Queue,
    feature: Feature,
    attributes: CopyAttributes,
) -> Result<Route> {
    let target = queue.target();
    if target.extension.is_none()
        && let Some(result) =
            try_submit_span(source, destination, target.stream, feature, attributes)
    {
        return result;
    }
    let sides = Sides::between(source, destination, target.device());
    sides.copy(Pattern::Whole, feature, attributes, queue)
}

impl<T: Pod, S: Storage> Buffer<T, S> {
    /// Copies this buffer to another of the same length, on any driver. A copy from host memory to
    /// host memory may block.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let text = device.register(b"abcd".to_vec())?;
    /// let mut gpu = device.alloc::<u8>(4)?;
    /// text.copy_to(&mut gpu, &stream)?;
    /// assert_eq!(gpu.to_vec(&stream)?, b"abcd");
    /// # Ok::<(), Error>(())
    /// ```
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
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let text = device.register(b"abcd".to_vec())?;
    /// let mut gpu = device.alloc::<u8>(4)?;
    /// let early = CopyAttributes::new().src_access_order(AccessOrder::Any);
    /// assert_eq!(text.copy_to_with(&mut gpu, &stream, early)?.method(), Method::WithAttributes);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::LengthMismatch`].
    #[doc(alias = "cuMemcpyWithAttributesAsync")]
    pub fn copy_to_with(
        &self,
        destination: &mut Buffer<T, impl StorageMut>,
        queue: &impl Queue,
        attributes: impl Into<CopyAttributes>,
    ) -> Result<Route> {
        copy(self, destination, queue, Feature::CopyWithAttributes, attributes.into())
    }

    /// Copies this buffer to a slice of the same length, and waits for that.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let gpu = device.alloc::<u8>(4)?;
    /// let mut found = [9; 6];
    /// gpu.copy_to_slice(&mut found[..4], &stream)?;
    /// assert_eq!(found, [0, 0, 0, 0, 9, 9]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::LengthMismatch`]. If the wait fails, this ends as a
    /// [scope](crate::Stream::scope) does.
    #[doc(alias = "cuMemcpyDtoH")]
    pub fn copy_to_slice(&self, destination: &mut [T], queue: &impl Queue) -> Result<Route> {
        let route =
            lend_briefly(queue.target().device(), destination, |lent| self.copy_to(lent, queue))?;
        self.tracker().follow_up_result().map(|()| route)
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
        attributes: impl Into<CopyAttributes>,
    ) -> Result<Route> {
        source.copy_to_with(self, queue, attributes.into())
    }

    /// Copies a slice of the same length into this buffer, on any driver. The slice is free on
    /// return.
    ///
    /// The bytes go through the device's pinned memory. A stream can have 16 MiB queued there, and
    /// beyond that the call waits for the stream's own work. It does so too if no pinned memory is left.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let mut tokens = [1, 2, 3];
    /// let mut gpu = device.alloc::<u32>(3)?;
    /// gpu.copy_from_slice(&tokens, &stream)?;
    /// tokens.fill(0);
    /// assert_eq!(gpu.to_vec(&stream)?, [1, 2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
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
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let mut table = device.alloc_managed::<u32>(3)?;
    /// table.copy_from_slice_with(&[1, 2, 3], &stream, CopyAttributes::new().dst_location(Location::Device(0)))?;
    /// assert_eq!(table.as_slice()?, [1, 2, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`copy_from_slice`](Self::copy_from_slice).
    #[doc(alias = "cuMemcpyWithAttributesAsync")]
    pub fn copy_from_slice_with(
        &mut self,
        source: &[T],
        queue: &impl Queue,
        attributes: impl Into<CopyAttributes>,
    ) -> Result<Route> {
        self.upload(source, queue, Feature::CopyWithAttributes, attributes.into())
    }

    fn upload(
        &mut self,
        source: &[T],
        queue: &impl Queue,
        feature: Feature,
        attributes: CopyAttributes,
    ) -> Result<Route> {
        let sides = Sides::from_slice(source, self, queue.target().device());
        sides.copy(Pattern::Whole, feature, attributes, queue)
    }
}
