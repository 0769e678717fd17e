//! Blocks of one size, between two pools or within one.

use std::slice;

use bytemuck::Pod;

use super::check::check_blocks;
use super::dispatch::Dispatch;
use super::queue::Queue;
use super::work::{Blocks, Work};
use crate::memory::byte_len;
use crate::storage::{Storage, StorageMut};
use crate::stream::NOTHING;
use crate::{Buffer, CopyAttributes, Feature, Result, Route};

impl<T: Pod, S: Storage> Buffer<T, S> {
    /// Copies blocks of `block_len` elements in one driver call. Each pair is the index of a block
    /// here and of a block in `destination`. It needs [`Feature::CopyBatch`].
    ///
    /// Consecutive pairs that are adjacent on both sides are merged. A lent slice takes a plain
    /// call for each pair instead.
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
        attributes: CopyAttributes,
    ) -> Result<Route> {
        let blocks = self.blocks(destination, block_len, pairs, false)?;
        let dispatch = Dispatch::open(queue.target(), Feature::CopyBatch)?;
        let work = Work::Blocks(blocks, dispatch.permit(attributes, self)?);
        // SAFETY: every block was found to lie in its buffer.
        unsafe { dispatch.tracked(slice::from_ref(self), slice::from_mut(destination), work) }
    }

    fn blocks<'a>(
        &self,
        destination: &Buffer<T, impl Storage>,
        block_len: usize,
        pairs: &'a [(usize, usize)],
        one_pool: bool,
    ) -> Result<Blocks<'a>> {
        let bytes = byte_len::<T>(block_len)?;
        let [from, to] = [self.len(), destination.len()].map(|len| len / block_len.max(1));
        if block_len > 0 {
            check_blocks(pairs, from, to, one_pool)?;
        }
        let pool_blocks = from.max(to);
        let may_merge = self.is_one_allocation() && destination.is_one_allocation();
        Ok(Blocks {
            src: self.address_of(0),
            dst: destination.address_of(0),
            bytes,
            pairs,
            pool_blocks,
            may_merge,
        })
    }
}

impl<T: Pod, S: StorageMut> Buffer<T, S> {
    /// Like [`copy_blocks_to`](Self::copy_blocks_to), inside this buffer. The copies have no order,
    /// so no block may be both read and written.
    ///
    /// # Errors
    ///
    /// As for [`copy_blocks_to`](Self::copy_blocks_to).
    pub fn copy_blocks_within(
        &mut self,
        block_len: usize,
        pairs: &[(usize, usize)],
        queue: &impl Queue,
        attributes: CopyAttributes,
    ) -> Result<Route> {
        let blocks = self.blocks(self, block_len, pairs, true)?;
        let dispatch = Dispatch::open(queue.target(), Feature::CopyBatch)?;
        let work = Work::Blocks(blocks, dispatch.permit(attributes, self)?);
        // SAFETY: every block was found to lie in this buffer.
        unsafe { dispatch.tracked(NOTHING, slice::from_mut(self), work) }
    }
}
