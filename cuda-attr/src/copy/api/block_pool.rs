//! Blocks between two pools, or within one.

#![allow(unsafe_code)]

use bytemuck::Pod;

#[cfg(doc)]
use crate::Error;
use crate::copy::check::{BlockGrid, Blocks, Checked, Shape};
use crate::copy::queue::Target;
use crate::copy::side::CopySide;
use crate::copy::sides::Sides;
use crate::copy::submit::DeviceEntries;
use crate::memory::{BlockSet, Claim};
use crate::storage::OwnedStorage;
use crate::{BlockPool, CopyAttributes, Feature, Queue, Result, Transfer};

impl<T: Pod, S: OwnedStorage> BlockPool<T, S> {
    /// Copies blocks in every layer. Each pair is a block here and a block of `destination`, which may
    /// be this pool. For less, see [`layers`](Self::layers) and [`part`](Self::part). It needs
    /// [`Feature::CopyBatch`].
    ///
    /// The call waits only for a copy from host to host, under
    /// [`DuringApiCall`](crate::AccessOrder::DuringApiCall), while the stream's own descriptors fill a
    /// mover's memory, and while another thread is inside a conflicting call on one of the blocks. A copy between
    /// two pools in memory also waits for earlier transfers between its blocks and files.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let pool = BlockPool::new(vec![device.register(b"aabbcc".to_vec())?], Geometry::layer_major(1, 3, 2))?;
    /// pool.copy_to(&pool, &[(0, 2)], &stream, CopyAttributes::new())?;
    /// assert_eq!(pool.read_block(2)?.layer(0)?, b"aa");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::UnlikePools`], [`Error::ShapeMismatch`], [`Error::BlockInUse`], [`Error::SpoiledBlock`]; with
    /// a pool in files [`Error::FilePool`], [`Error::FileAccess`] or [`Error::AppendingFile`]; and those of
    /// [`Buffer::copy_blocks_to`](crate::Buffer::copy_blocks_to). Within one pool, a block that is both
    /// read and written is an [`Error::Overlap`], unless the two handles share no layer.
    pub fn copy_to(
        &self,
        destination: &BlockPool<T, impl OwnedStorage>,
        pairs: &[(usize, usize)],
        queue: &impl Queue,
        attributes: CopyAttributes,
    ) -> Result<Transfer> {
        let (checked, target) = (self.check_copy(destination, pairs, attributes)?, queue.target());
        // SAFETY: the copy was checked for these pools and pairs.
        unsafe {
            self.sides(destination, BlockSet::of_pairs(pairs), target)
                .transfer(&checked, None, target)
        }
    }

    pub(crate) fn check_copy<'a>(
        &self,
        destination: &BlockPool<T, impl OwnedStorage>,
        pairs: &'a [(usize, usize)],
        attributes: CopyAttributes,
    ) -> Result<Checked<'a>> {
        destination.require_unconverted()?;
        let (grids, within) =
            ([self.grid(), destination.grid()], self.shares_layers_with(destination));
        let blocks = Blocks::check(grids, self.element_bytes(), pairs, within)?;
        Ok(Checked::new(Shape::Blocks(blocks), Feature::CopyBatch, attributes))
    }

    pub(crate) fn sides<'a>(
        &'a self,
        destination: &'a BlockPool<T, impl OwnedStorage>,
        [reads, writes]: [BlockSet<'a>; 2],
        target: Target<'_>,
    ) -> Sides<'a, Claim<'a>> {
        let device = target.device();
        Sides::new(CopySide::pool(self, reads, device), CopySide::pool(destination, writes, device))
    }

    fn grid(&self) -> BlockGrid<'_> {
        BlockGrid {
            count: self.block_count(),
            len: self.block_len(),
            stride: self.block_stride(),
            layers: self.layer_count(),
            layer_stride: self.layer_stride(),
            part: self.chosen_part(),
        }
    }
}

impl Sides<'_, Claim<'_>> {
    /// # Safety
    ///
    /// As for [`submit`](Self::submit): the copy must keep to the blocks of these sides.
    pub unsafe fn transfer(
        mut self,
        checked: &Checked<'_>,
        entries: Option<DeviceEntries<'_>>,
        target: Target<'_>,
    ) -> Result<Transfer> {
        #[cfg(feature = "mover")]
        if entries.is_none()
            && self.places.iter().any(|place| place.placement == crate::copy::Placement::File)
        {
            let why = "needs a mover; give the copy `mover.on(&stream)`";
            // SAFETY: the caller's contract.
            return unsafe {
                target
                    .accelerator
                    .ok_or(crate::Error::FilePool { why })?
                    .defer(checked, self, target)
            };
        }
        // SAFETY: the caller's contract.
        let route = unsafe { self.submit(checked, entries, target) }?;
        #[cfg(feature = "mover")]
        self.access.iter().for_each(Claim::mend);
        Ok(Transfer::new(route, self.access.and_then(|claim| claim.fence()), target.device()))
    }
}
