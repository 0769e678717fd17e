//! Strided copies between buffers.

use std::slice;

use bytemuck::Pod;

use super::dispatch::Dispatch;
use super::lower::{Pool, Strided};
use super::queue::Queue;
use super::work::{BoxList, Work};
use crate::storage::{Storage, StorageMut};
use crate::{Buffer, CopyAttributes, Feature, Layout, Result, Route};

impl<T: Pod, S: Storage> Buffer<T, S> {
    /// Copies the elements that `from` picks here to those that `to` picks in `destination`. The
    /// two layouts have one shape. It needs [`Feature::Copy3dWithAttributes`].
    ///
    /// Axes are collapsed and reordered into the fewest driver operations. A 2D or 3D box is one;
    /// more go in one batch.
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

    /// Like [`copy_strided_to`](Self::copy_strided_to) for each pair of layouts, in one driver
    /// call. It needs [`Feature::Copy3dBatch`].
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
        let dispatch = Dispatch::open(queue.target(), feature)?;
        let strided = Strided {
            source: Pool { address: self.address_of(0), len: self.len() },
            destination: Pool { address: destination.address_of(0), len: destination.len() },
            element_bytes: size_of::<T>(),
            max_pitch: dispatch.lane.device.max_pitch(),
            may_alias: false,
        };
        BoxList::with_scratch(pairs.len(), |list| {
            strided.lower(pairs, list)?;
            let work = Work::Boxes(list, dispatch.permit(attributes, self)?);
            // SAFETY: every layout was found to lie in its buffer.
            unsafe { dispatch.tracked(slice::from_ref(self), slice::from_mut(destination), work) }
        })
    }
}
