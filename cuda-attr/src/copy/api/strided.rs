//! Strided copies between buffers.

#![allow(unsafe_code)]

use bytemuck::Pod;

use crate::copy::check::{Extent, Shape, Strided};
use crate::copy::with_buffers::submit_between;
use crate::storage::{Storage, StorageMut};
use crate::{Buffer, CopyAttributes, Feature, Layout, Queue, Result, Route};

impl<T: Pod, S: Storage> Buffer<T, S> {
    /// Copies the elements that `from` picks here to those that `to` picks in `destination`. The
    /// two layouts have one shape. It needs [`Feature::Copy3dWithAttributes`].
    ///
    /// Axes are collapsed and reordered into the fewest driver operations. A 2D or 3D box is one;
    /// more go in batches of up to 65,536.
    ///
    /// # Errors
    ///
    /// [`Error::ShapeMismatch`](crate::Error::ShapeMismatch),
    /// [`Error::OutOfRange`](crate::Error::OutOfRange),
    /// [`Error::Overlap`](crate::Error::Overlap) if an element would be written twice,
    /// [`Error::TooLarge`](crate::Error::TooLarge) or
    /// [`Error::PartlySubmitted`](crate::Error::PartlySubmitted).
    #[doc(
        alias = "cuMemcpy3DWithAttributesAsync",
        alias = "cuMemcpy3DAsync",
        alias = "cuMemcpy2DAsync"
    )]
    pub fn copy_strided_to(
        &self,
        destination: &mut Buffer<T, impl StorageMut>,
        from: Layout,
        to: Layout,
        queue: &impl Queue,
        attributes: CopyAttributes,
    ) -> Result<Route> {
        self.strided(destination, &[(from, to)], queue, Feature::Copy3dWithAttributes, attributes)
    }

    /// Like [`copy_strided_to`](Self::copy_strided_to) for each pair of layouts, batched
    /// together. It needs [`Feature::Copy3dBatch`].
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
        attributes: CopyAttributes,
    ) -> Result<Route> {
        self.strided(destination, pairs, queue, Feature::Copy3dBatch, attributes)
    }

    fn strided(
        &self,
        destination: &mut Buffer<T, impl StorageMut>,
        pairs: &[(Layout, Layout)],
        queue: &impl Queue,
        feature: Feature,
        attributes: CopyAttributes,
    ) -> Result<Route> {
        let extents = [self.len(), destination.len()].map(|len| Extent { start: 0, len });
        let copy =
            (Shape::Strided(Strided::check(pairs, extents, size_of::<T>(), false)?), feature);
        // SAFETY: every layout was found to lie in its buffer.
        unsafe {
            submit_between(Some(self.as_view()), destination, copy, queue.target(), attributes)
        }
    }
}
