//! Strided copies between buffers.

use bytemuck::Pod;

use crate::copy::{Pattern, Sides};
use crate::storage::{Storage, StorageMut};
use crate::{Buffer, CopyAttributes, Feature, Layout, Queue, Result, Route};

impl<T: Pod, S: Storage> Buffer<T, S> {
    /// Copies the elements that `from` picks here to those that `to` picks in `destination`. The
    /// two layouts have one shape. It needs [`Feature::Copy3dWithAttributes`].
    ///
    /// Axes that continue each other are merged. A mover copies up to 8 that remain in one launch, at about
    /// the speed of a contiguous copy. More are cut into pieces of 8, of which there may be 2^20, and that is
    /// slower. On a plain stream a 2D or 3D box is one driver operation, and more go in batches of up to
    /// 65,536. A transpose is slow there.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let text = device.register(b"abcd".to_vec())?;
    /// let mut gpu = device.alloc::<u8>(4)?;
    /// let rows = Layout::contiguous(&[2, 2])?;
    /// text.copy_strided_to(&mut gpu, rows.permute(&[1, 0])?, rows, &stream, CopyAttributes::new())?;
    /// assert_eq!(gpu.to_vec(&stream)?, b"acbd");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::ShapeMismatch`](crate::Error::ShapeMismatch),
    /// [`Error::OutOfRange`](crate::Error::OutOfRange),
    /// [`Error::Overlap`](crate::Error::Overlap) if an element would be written twice,
    /// [`Error::TooLarge`](crate::Error::TooLarge) or
    /// [`Error::PartlySubmitted`](crate::Error::PartlySubmitted).
    #[doc(alias = "cuMemcpy3DWithAttributesAsync")]
    #[doc(alias = "cuMemcpy3DAsync", alias = "cuMemcpy2DAsync")]
    pub fn copy_strided_to(
        &self,
        destination: &mut Buffer<T, impl StorageMut>,
        from: Layout,
        to: Layout,
        queue: &impl Queue,
        attributes: impl Into<CopyAttributes>,
    ) -> Result<Route> {
        let pairs = [(from, to)];
        let pattern = Pattern::Layouts(&pairs);
        let sides = Sides::between(self, destination, queue.target().device());
        sides.copy(pattern, Feature::Copy3dWithAttributes, attributes.into(), queue)
    }

    /// Like [`copy_strided_to`](Self::copy_strided_to) for each pair of layouts, batched
    /// together. It needs [`Feature::Copy3dBatch`].
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let text = device.register(b"abcd".to_vec())?;
    /// let mut gpu = device.alloc::<u8>(4)?;
    /// let rows = Layout::contiguous(&[2, 2])?;
    /// let left = rows.index(1, 0)?;
    /// let right = rows.index(1, 1)?;
    /// text.copy_strided_batch_to(&mut gpu, &[(left, right), (right, left)], &stream, CopyAttributes::new())?;
    /// assert_eq!(gpu.to_vec(&stream)?, b"badc");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`copy_strided_to`](Self::copy_strided_to).
    #[doc(alias = "cuMemcpy3DBatchAsync")]
    pub fn copy_strided_batch_to(
        &self,
        destination: &mut Buffer<T, impl StorageMut>,
        pairs: &[(Layout, Layout)],
        queue: &impl Queue,
        attributes: impl Into<CopyAttributes>,
    ) -> Result<Route> {
        let pattern = Pattern::Layouts(pairs);
        let sides = Sides::between(self, destination, queue.target().device());
        sides.copy(pattern, Feature::Copy3dBatch, attributes.into(), queue)
    }
}

impl<T: Pod, S: StorageMut> Buffer<T, S> {
    /// Like [`copy_strided_to`](Self::copy_strided_to), inside this buffer. The elements have no order,
    /// so none may be both read and written.
    ///
    /// ```
    /// # use cuda_attr::{CopyAttributes, Driver, Layout};
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let (stream, mut grid) = (device.new_stream()?, device.alloc(6)?);
    /// grid.copy_from_slice(b"ab.cd.", &stream)?;
    /// let rows = Layout::contiguous(&[2, 3])?;
    /// grid.copy_strided_within(rows.index(1, 0)?, rows.index(1, 2)?, &stream, CopyAttributes::new())?;
    /// assert_eq!(grid.to_vec(&stream)?, b"abacdc");
    /// # Ok::<(), cuda_attr::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`copy_strided_to`](Self::copy_strided_to).
    pub fn copy_strided_within(
        &mut self,
        from: Layout,
        to: Layout,
        queue: &impl Queue,
        attributes: impl Into<CopyAttributes>,
    ) -> Result<Route> {
        let pairs = [(from, to)];
        let pattern = Pattern::Layouts(&pairs);
        let sides = Sides::within(self, queue.target().device());
        sides.copy(pattern, Feature::Copy3dWithAttributes, attributes.into(), queue)
    }
}
