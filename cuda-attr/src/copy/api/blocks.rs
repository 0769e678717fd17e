//! Blocks of one size, between two buffers or within one.

use bytemuck::Pod;

use crate::copy::{Pattern, Sides};
use crate::storage::{Storage, StorageMut};
use crate::{Buffer, CopyAttributes, Feature, Queue, Result, Route};

impl<T: Pod, S: Storage> Buffer<T, S> {
    /// Copies blocks of `block_len` elements as one batch. Each pair is the index of a block
    /// here and of a block in `destination`. It needs [`Feature::CopyBatch`].
    ///
    /// Consecutive pairs that are adjacent on both sides are merged. A lent slice takes a plain
    /// call for each pair instead.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let text = device.register(b"aabbcc".to_vec())?;
    /// let mut gpu = device.alloc::<u8>(4)?;
    /// text.copy_blocks_to(&mut gpu, 2, &[(2, 0), (0, 1)], &stream, CopyAttributes::new())?;
    /// assert_eq!(gpu.to_vec(&stream)?, b"ccaa");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::BlockOutOfRange`](crate::Error::BlockOutOfRange),
    /// [`Error::Overlap`](crate::Error::Overlap) if two pairs have one destination,
    /// [`Error::SizeOverflow`](crate::Error::SizeOverflow),
    /// [`Error::TooLarge`](crate::Error::TooLarge) or
    /// [`Error::PartlySubmitted`](crate::Error::PartlySubmitted).
    #[doc(alias = "cuMemcpyBatchAsync")]
    pub fn copy_blocks_to(
        &self,
        destination: &mut Buffer<T, impl StorageMut>,
        block_len: usize,
        pairs: &[(usize, usize)],
        queue: &impl Queue,
        attributes: impl Into<CopyAttributes>,
    ) -> Result<Route> {
        let pattern = Pattern::Blocks { block_len, pairs };
        let sides = Sides::between(self, destination, queue.target().device());
        sides.copy(pattern, Feature::CopyBatch, attributes.into(), queue)
    }
}

impl<T: Pod, S: StorageMut> Buffer<T, S> {
    /// Like [`copy_blocks_to`](Self::copy_blocks_to), inside this buffer. The copies have no order,
    /// so no block may be both read and written.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let mut text = device.register(b"aabbcc".to_vec())?;
    /// text.copy_blocks_within(2, &[(0, 2)], &stream, CopyAttributes::new())?;
    /// assert_eq!(text.as_slice()?, b"aabbaa");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`copy_blocks_to`](Self::copy_blocks_to).
    pub fn copy_blocks_within(
        &mut self,
        block_len: usize,
        pairs: &[(usize, usize)],
        queue: &impl Queue,
        attributes: impl Into<CopyAttributes>,
    ) -> Result<Route> {
        let pattern = Pattern::Blocks { block_len, pairs };
        let sides = Sides::within(self, queue.target().device());
        sides.copy(pattern, Feature::CopyBatch, attributes.into(), queue)
    }
}
