//! Blocks between two pools, or within one.

#![allow(unsafe_code)]

use std::sync::Arc;

use bytemuck::Pod;

use super::api::BlockPool;
use super::background::{DescribeSide, PoolSide, defer_behind_files, submit_with_files};
use super::backing::PoolBacking;
use super::blocks::BlockSet;
use super::claim::BlockClaim;
use super::grid::BlockGrid;
use super::transfer::Transfer;
use crate::copy::check::{Blocks, Shape, ValidatedCopy};
use crate::copy::{Bases, Endpoint, Placement, QueueTarget, Sides};
use crate::engine::mover::route::SIDES_OUT_OF_REACH;
use crate::engine::submit::{DeviceEntries, Extras, submit_with_entries};
use crate::storage::OwnedStorage;
use crate::{CopyAttributes, Device, Error, Feature, Queue, Result};
#[cfg(feature = "convert")]
use crate::{copy::ResolvedCopy, engine::mover::MoverState, engine::packing::PackedSide};

impl<T: Pod, S: OwnedStorage> BlockPool<T, S> {
    /// Copies blocks in every layer. Each pair is a block here and a block of `destination`, which may
    /// be this pool. For less, see [`layers`](Self::layers) and [`part`](Self::part). It needs
    /// [`Feature::CopyBatch`].
    ///
    /// The call waits only for a copy from host to host, under
    /// [`DuringApiCall`](crate::AccessOrder::DuringApiCall), while the stream's own descriptors fill a
    /// mover's memory, and while another thread is inside a conflicting call on one of the blocks.
    ///
    /// If a transfer to or from files is still using some of the blocks, the copy is
    /// [deferred](crate::Method::Deferred): it joins that transfer in the background, and the call returns at once.
    /// Later uses of its blocks wait for it, but other work on the stream does not. A pool of another library's memory
    /// keeps the order of the stream instead, so there the call waits.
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
        attributes: impl Into<CopyAttributes>,
    ) -> Result<Transfer> {
        let (validated, target) =
            (self.check_copy(destination, pairs, attributes.into())?, queue.target());
        // SAFETY: the copy was checked for these pools and pairs.
        unsafe {
            self.sides(destination, BlockSet::of_pairs(pairs), target)
                .transfer(&validated, None, target)
        }
    }

    pub(crate) fn check_copy<'a>(
        &self,
        destination: &BlockPool<T, impl OwnedStorage>,
        pairs: &'a [(usize, usize)],
        attributes: CopyAttributes,
    ) -> Result<ValidatedCopy<'a>> {
        destination.require_plain()?;
        let is_whole =
            self.chosen_part().or(destination.chosen_part()).is_none() && self.encoding().is_none();
        if (self.is_packed() || destination.is_packed()) && !is_whole {
            return Err(Error::PackedPool {
                why: "is copied only in whole blocks, with no part and no conversion",
            });
        }
        if self.is_packed() {
            destination.refuse_packed("is copied only to or from a plain pool")?;
        }
        let (grids, within) =
            ([self.grid(), destination.grid()], self.shares_layers_with(destination));
        let blocks = Blocks::between_grids(grids, self.element_bytes(), pairs, within)?;
        Ok(ValidatedCopy::new(Shape::Blocks(blocks), Feature::CopyBatch, attributes))
    }

    pub(crate) fn sides<'a>(
        &'a self,
        destination: &'a BlockPool<T, impl OwnedStorage>,
        [reads, writes]: [BlockSet<'a>; 2],
        target: QueueTarget<'_>,
    ) -> Sides<'a, BlockClaim<'a>> {
        let endpoints = [self.endpoint(target.device()), destination.endpoint(target.device())];
        let claim = BlockClaim::new(self.uses(reads), destination.uses(writes));
        // SAFETY: each pool's ledger orders the claimed blocks and keeps their buffers alive. Whoever submits a copy on
        // these sides promises that it keeps to those blocks.
        unsafe { Sides::new(endpoints, self.element_bytes(), Some(claim)) }
    }

    fn endpoint(&self, device: &Device) -> Endpoint<'_> {
        let bases = Bases::Layers(self.layer_addresses());
        let endpoint = match &self.shared.backing {
            PoolBacking::Buffers(buffers) => Endpoint::of_all(buffers, device, bases),
            PoolBacking::Files(_) => Endpoint::new(Placement::Other, bases),
        };
        Endpoint { encoding: self.encoding(), ..endpoint }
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

impl<T: Pod, S: OwnedStorage> DescribeSide for BlockPool<T, S> {
    fn describe(&self, endpoint: &Endpoint<'_>) -> PoolSide {
        let BlockGrid { count, len, stride, layers, layer_stride, part } = self.grid();
        PoolSide {
            placement: endpoint.placement,
            bounds: endpoint.bounds,
            is_on_host: endpoint.is_on_host,
            encoding: endpoint.encoding,
            element_bytes: self.element_bytes(),
            grid: BlockGrid { count, len, stride, layers, layer_stride, part: None },
            part: part.copied().map(Box::new),
            addresses: self.layer_addresses().to_vec(),
            layers: self.layers.clone(),
            keys: self.keys.clone(),
            failures: Arc::clone(&self.shared.ledger.failures),
            counters: Arc::clone(&self.shared.ledger.jobs),
            #[cfg(feature = "convert")]
            packing: self.shared.packing.clone(),
        }
    }
}

impl Sides<'_, BlockClaim<'_>> {
    /// # Safety
    ///
    /// As for [`submit`](Self::submit): the copy must keep to the blocks of these sides.
    pub unsafe fn transfer(
        self,
        validated: &ValidatedCopy<'_>,
        entries: Option<DeviceEntries<'_>>,
        target: QueueTarget<'_>,
    ) -> Result<Transfer> {
        let (endpoints, claim) = self.into_parts();
        let mut claim = claim.expect("pools are ordered");
        if claim.uses.iter().any(|uses| uses.files.is_some()) {
            if entries.is_some() {
                return Err(Error::NeedsKernel { why: SIDES_OUT_OF_REACH });
            }
            // SAFETY: the caller promises that the copy keeps to the claimed blocks.
            return unsafe { submit_with_files(validated, &endpoints, &mut claim, target) };
        }
        #[cfg(feature = "convert")]
        let packed = PackedSide::among(claim.uses.each_ref().map(|uses| uses.packing));
        #[cfg(feature = "convert")]
        if let Some(packed) = packed {
            // A deferred copy must be refused now, and not when it runs.
            let mover = MoverState::behind(target).map(|mover| &**mover);
            packed.check(mover, &ResolvedCopy::new(validated, &endpoints, true), target.policy)?;
        }
        // SAFETY: the caller promises that the copy keeps to the claimed blocks.
        let deferred = unsafe { defer_behind_files(validated, &endpoints, &mut claim, target) }?;
        if let Some(transfer) = deferred {
            return Ok(transfer);
        }
        let extras = Extras {
            #[cfg(feature = "convert")]
            packed,
            ..Extras::NONE
        };
        // SAFETY: both pools are in memory, a packed one is named as such, and the caller promises that the copy and
        // its entries keep to their blocks.
        let route = unsafe {
            submit_with_entries(validated, &endpoints, &mut claim, (entries, extras), target)
        }?;
        claim.mend();
        Ok(Transfer::new(route, claim.fence(), target.device()))
    }
}
