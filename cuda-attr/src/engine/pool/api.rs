//! The pool itself, and the user's own work on it.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Range, RangeBounds};
use std::sync::Arc;

use bytemuck::Pod;

use super::backing::PoolBacking;
use super::block_lock::BlockRange;
use super::blocks::BlockSet;
use super::claim::{BlockClaim, PoolUse};
use super::disk::BlockKeys;
use super::geometry::Geometry;
use super::ledger::Ledger;
use crate::engine::follow_up::FollowUpList;
#[cfg(feature = "convert")]
use crate::engine::packing::Packing;
use crate::error::ONLY_COPIES_CONVERT;
use crate::memory::{Encoding, resolve};
use crate::order::{Tracked, TrackedMut};
use crate::storage::OwnedStorage;
use crate::sys::{CUdeviceptr, CUstream};
use crate::{Buffer, Device, Error, Layout, Rejected, Result, Side, Stream};

/// With the layers, these are all the axes that one launch takes.
const MAX_PART_DIMENSIONS: usize = 7;

/// Buffers, cut into numbered blocks that threads and streams use side by side, such as a KV cache.
///
/// Work on different blocks, or on different [layers](Self::layers) of one, is independent. Other work runs in
/// the order of the calls, on whichever streams, except that reads may overlap. Calls that conflict are served in
/// the order that they came. Cloning is cheap, and dropping the last clone is like dropping the buffers.
///
/// ```
/// # use cuda_attr::{BlockPool, CopyAttributes, Driver, Geometry};
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let (up, down) = (device.new_stream()?, device.new_stream()?);
/// // Two layers of 8 blocks: a tensor for each layer on the GPU, and one for both on the host.
/// let tensors = vec![device.alloc::<f32>(8 * 16)?, device.alloc(8 * 16)?];
/// let gpu = BlockPool::new(tensors, Geometry::layer_major(1, 8, 16))?;
/// let host = BlockPool::new(vec![device.alloc_pinned(2 * 8 * 16)?], Geometry::block_major(2, 8, 16))?;
/// assert_eq!((gpu.layer_count(), gpu.block_count(), gpu.block_len()), (2, 8, 16));
///
/// host.write_block(3)?.layer_mut(1)?.fill(1.5);
/// host.copy_to(&gpu, &[(3, 0)], &up, CopyAttributes::new())?;
/// gpu.copy_to(&host, &[(0, 5)], &down, CopyAttributes::new())?;
/// assert_eq!(host.read_block(5)?.layer(1)?, [1.5; 16]);
/// # Ok::<(), cuda_attr::Error>(())
/// ```
pub struct BlockPool<T, S: OwnedStorage> {
    pub(super) shared: Arc<PoolState<S>>,
    pub(super) layers: Range<usize>,
    part: Option<Layout>,
    encoding: Option<Encoding>,
    pub(super) keys: Option<Arc<BlockKeys>>,
    element: PhantomData<fn() -> T>,
}

pub(crate) struct PoolState<S: OwnedStorage> {
    pub device: Device,
    pub backing: PoolBacking<S>,
    pub geometry: Geometry,
    /// Where block 0 of each layer starts: its address, or its offset in its file.
    pub addresses: Vec<u64>,
    pub foreign: bool,
    pub ledger: Ledger,
    /// Set if the rows are packed. They are then shorter than the geometry says.
    #[cfg(feature = "convert")]
    pub packing: Option<Arc<Packing>>,
}

impl<T: Pod, S: OwnedStorage> BlockPool<T, S> {
    /// Takes over buffers that each have this geometry. The pool's layers are theirs, in order. Work
    /// that is queued on them comes before any use of a block.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// let tensors = vec![device.alloc::<f32>(8 * 16)?, device.alloc(8 * 16)?];
    /// let too_many = BlockPool::new(tensors, Geometry::layer_major(1, 9, 16)).unwrap_err();
    /// assert_eq!(BlockPool::new(too_many.value, Geometry::layer_major(1, 8, 16))?.layer_count(), 2);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::GeometryTooLarge`], [`Error::GeometryOverlaps`], [`Error::TooSmall`] if there would be no
    /// element, [`Error::TooLarge`] for more than 2^24 layers in all, [`Error::DifferentDrivers`] or
    /// [`Error::OutOfMemory`], together with the buffers.
    pub fn new(
        mut buffers: Vec<Buffer<T, S>>,
        geometry: Geometry,
    ) -> Result<Self, Rejected<Vec<Buffer<T, S>>>> {
        let starts = buffers.iter().map(|buffer| (buffer.address_of(0), buffer.len()));
        let addresses = match require_one_driver(&buffers)
            .and_then(|()| geometry.locate_layers(starts, size_of::<T>()))
        {
            Ok(addresses) => addresses,
            Err(error) => return Err(Rejected { error, value: buffers }),
        };
        // Each buffer also keeps its own earlier work, for its drop.
        let ledger = Ledger::new(
            buffers.iter_mut().flat_map(|buffer| buffer.tracker_mut().fences()).cloned().collect(),
        );
        let (device, foreign) = (
            buffers[0].device().clone(),
            buffers.iter().any(|buffer| buffer.tracker().facts.foreign),
        );
        Ok(Self::of(PoolState {
            device,
            backing: PoolBacking::Buffers(buffers.into_iter().map(Buffer::retyped).collect()),
            geometry,
            addresses,
            foreign,
            ledger,
            #[cfg(feature = "convert")]
            packing: None,
        }))
    }

    pub(super) fn of(shared: PoolState<S>) -> Self {
        let (layers, shared) = (0..shared.addresses.len(), Arc::new(shared));
        Self { shared, layers, part: None, encoding: None, keys: None, element: PhantomData }
    }

    /// The number of layers.
    pub fn layer_count(&self) -> usize {
        self.layers.len()
    }

    /// The number of blocks.
    pub fn block_count(&self) -> usize {
        self.shared.geometry.blocks
    }

    /// The elements of one block in one layer.
    pub fn block_len(&self) -> usize {
        self.shared.geometry.block_len
    }

    /// A handle of the same pool that has only these layers, numbered from 0. Its copies, plans, guards and
    /// `enqueue` conflict only with work on the same layers, so a model can start on each layer as it lands.
    ///
    /// ```
    /// # use cuda_attr::{BlockPool, CopyAttributes, Driver, Geometry};
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let pool = BlockPool::new(vec![device.alloc_pinned::<u8>(24)?], Geometry::layer_major(3, 2, 4))?;
    /// pool.write_block(0)?.layers_mut().for_each(|layer| layer.fill(7));
    /// let last = pool.layers(2..)?;
    /// last.copy_to(&last, &[(0, 1)], &stream, CopyAttributes::new())?;
    /// assert!(pool.read_block(1)?.layers().eq([[0; 4], [0; 4], [7; 4]]));
    /// # Ok::<(), cuda_attr::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::LayerOutOfRange`].
    pub fn layers(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let Range { start, end } =
            resolve(range, self.layers.len()).map_err(|error| match error {
                Error::InvalidRange { start, end, len } => {
                    Error::LayerOutOfRange { start, end, layers: len }
                }
                other => other,
            })?;
        Ok(Self { layers: self.layers.start + start..self.layers.start + end, ..self.clone() })
    }

    /// A handle of the same pool whose copies take only these elements of each block, in each layer.
    /// The layout counts from the start of the block. The other side of a copy must have a part of
    /// the same shape, or whole blocks with as many elements.
    ///
    /// ```
    /// # use cuda_attr::{BlockPool, CopyAttributes, Driver, Geometry, Layout};
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// # let pool = |len| BlockPool::new(vec![device.alloc_pinned::<u8>(len).unwrap()], Geometry::layer_major(1, 1, len));
    /// // A block has 2 tokens of 4 heads, and this rank has the last 2 heads.
    /// let all = pool(8)?;
    /// let rank = pool(4)?;
    /// all.write_block(0)?.layer_mut(0)?.copy_from_slice(b"abcdefgh");
    /// let heads = all.part(Layout::contiguous(&[2, 4])?.slice(1, 2..)?)?;
    /// heads.copy_to(&rank, &[(0, 0)], &stream, CopyAttributes::new())?;
    /// assert_eq!(rank.read_block(0)?.layer(0)?, b"cdgh");
    /// # Ok::<(), cuda_attr::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::InvalidRange`] if it leaves the block, or [`Error::Dimensions`] for more than 7.
    pub fn part(&self, layout: Layout) -> Result<Self> {
        self.refuse_packed("has no parts")?;
        let (found, end, len) = (layout.shape().len(), layout.end(), self.block_len());
        if found > MAX_PART_DIMENSIONS {
            return Err(Error::Dimensions { found, min: 0, max: MAX_PART_DIMENSIONS });
        }
        if end > len {
            return Err(Error::InvalidRange { start: layout.offset(), end, len });
        }
        Ok(Self { part: Some(layout), ..self.clone() })
    }

    /// The address of a block in a layer, for kernels that you launch inside
    /// [`enqueue`](Self::enqueue). It waits as [`Buffer::address`] does.
    ///
    /// # Errors
    ///
    /// [`Error::LayerOutOfRange`], [`Error::NoSuchBlock`] or [`Error::FilePool`].
    pub fn address(&self, layer: usize, block: usize) -> Result<CUdeviceptr> {
        self.refuse_packed("has no addresses of plain values")?;
        self.check_block(block)?;
        let (address, buffer) = self.locate(layer, block)?;
        buffer.tracker().wait_for_zeroing();
        Ok(address)
    }

    /// Like [`Stream::enqueue`], for your own work on these blocks, in this handle's layers. For work on several pools,
    /// or on a pool and buffers, nest the calls, in the same order on every thread. It waits on the host for earlier
    /// transfers between these blocks and files.
    ///
    /// ```
    /// # use cuda_attr::{BlockPool, Driver, Geometry};
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// # let memset = device.driver().functions().cuMemsetD8Async.unwrap();
    /// let pool = BlockPool::new(vec![device.alloc_pinned::<u8>(8)?], Geometry::layer_major(1, 2, 4))?;
    /// let address = pool.address(0, 1)?;
    /// // SAFETY: this writes only the block that it declares.
    /// let code = pool.enqueue(&stream, &[], &[1], |raw| unsafe { memset(address, 9, 4, raw) })?;
    /// device.driver().check("cuMemsetD8Async", code)?;
    /// assert_eq!(pool.read_block(1)?.layer(0)?, [9; 4]);
    /// # Ok::<(), cuda_attr::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::BlockOutOfRange`], where `reads` are the source, [`Error::BlockInUse`],
    /// [`Error::SpoiledBlock`], and those of [`Stream::enqueue`].
    pub fn enqueue<R>(
        &self,
        stream: &Stream,
        reads: &[usize],
        writes: &[usize],
        launch: impl FnOnce(CUstream) -> R,
    ) -> Result<R> {
        let blocks = self.block_count();
        for (side, list) in [(Side::Source, reads), (Side::Destination, writes)] {
            if let Some((entry, &block)) =
                list.iter().enumerate().find(|listed| *listed.1 >= blocks)
            {
                return Err(Error::BlockOutOfRange { side, entry, block, blocks });
            }
        }
        let [reads, writes] = [reads, writes].map(|blocks| self.uses(BlockSet::Listed(blocks)));
        stream.enqueue_on(&mut BlockClaim::new(reads, writes), launch)
    }

    /// The blocks must exist.
    pub(crate) fn uses<'a>(&'a self, blocks: BlockSet<'a>) -> PoolUse<'a> {
        let PoolState { device, backing, ledger, foreign, .. } = &*self.shared;
        PoolUse {
            driver: device.driver(),
            replaces: matches!(blocks, BlockSet::DestinationsOf(_)) && self.part.is_none(),
            files: backing.files(),
            pool: self,
            #[cfg(feature = "convert")]
            packing: self.shared.packing.as_deref(),
            buffers: backing,
            foreign: *foreign,
            wanted: BlockRange { ledger, layers: self.layers.clone(), blocks },
            count: blocks.count().unwrap_or(self.block_count()),
        }
    }

    pub(super) fn check_block(&self, block: usize) -> Result<()> {
        let blocks = self.block_count();
        if block < blocks { Ok(()) } else { Err(Error::NoSuchBlock { block, blocks }) }
    }

    /// The address of a block that exists, and its buffer.
    pub(super) fn locate(&self, layer: usize, block: usize) -> Result<(u64, &Buffer<u8, S>)> {
        let Some(address) = self.layer_addresses().get(layer) else {
            let (end, layers) = (layer.saturating_add(1), self.layer_count());
            return Err(Error::LayerOutOfRange { start: layer, end, layers });
        };
        let buffer = self
            .shared
            .backing
            .buffers()
            .get((self.layers.start + layer) / self.shared.geometry.layers);
        let buffer = buffer.ok_or(Error::FilePool { why: "has no addresses" })?;
        Ok((address + (block * self.block_stride() * self.element_bytes()) as u64, buffer))
    }

    pub(crate) fn follow_ups(&self) -> &FollowUpList {
        &self.shared.ledger.follow_ups
    }

    pub(crate) fn layer_addresses(&self) -> &[u64] {
        &self.shared.addresses[self.layers.clone()]
    }

    /// The size of an element as it is stored. A converted handle stores another type than `T`.
    pub(crate) fn element_bytes(&self) -> usize {
        self.encoding.map_or(size_of::<T>(), Encoding::stored_bytes)
    }

    pub(crate) fn encoding(&self) -> Option<Encoding> {
        self.encoding
    }

    pub(crate) fn require_plain(&self) -> Result<()> {
        self.encoding.map_or(Ok(()), |_| Err(ONLY_COPIES_CONVERT))
    }

    pub(crate) fn is_packed(&self) -> bool {
        #[cfg(feature = "convert")]
        return self.shared.packing.is_some();
        #[cfg(not(feature = "convert"))]
        false
    }

    pub(crate) fn refuse_packed(&self, why: &'static str) -> Result<()> {
        if self.is_packed() { Err(Error::PackedPool { why }) } else { Ok(()) }
    }

    pub(crate) fn chosen_part(&self) -> Option<&Layout> {
        self.part.as_ref()
    }

    pub(crate) fn block_stride(&self) -> usize {
        // With one block, the stride can be anything.
        let Geometry { blocks, block_len, block_stride, .. } = self.shared.geometry;
        if blocks > 1 { block_stride } else { block_len }
    }

    /// The elements between layers, if there are several plain ones and they lie in one buffer.
    pub(crate) fn layer_stride(&self) -> Option<usize> {
        let (Range { start, end }, Geometry { layers, layer_stride, .. }) =
            (self.layers.clone(), self.shared.geometry);
        (end - start > 1 && start / layers == (end - 1) / layers && !self.is_packed())
            .then_some(layer_stride)
    }

    /// Whether some layer is in both handles.
    pub(crate) fn shares_layers_with<D: OwnedStorage>(&self, other: &BlockPool<T, D>) -> bool {
        std::ptr::eq(&self.shared.ledger, &other.shared.ledger)
            && self.layers.start < other.layers.end
            && other.layers.start < self.layers.end
    }
}

fn require_one_driver<T: Pod>(buffers: &[Buffer<T, impl OwnedStorage>]) -> Result<()> {
    buffers
        .windows(2)
        .try_for_each(|pair| pair[0].device().driver().require_same(pair[1].device().driver()))
}

impl<S: OwnedStorage> Drop for PoolState<S> {
    fn drop(&mut self) {
        let mut work = self.ledger.all_work();
        work.wait_for_host();
        if let PoolBacking::Buffers(buffers) = &mut self.backing {
            buffers.iter_mut().for_each(|buffer| buffer.tracker_mut().inherit(work.fences.clone()));
        }
    }
}

impl<T, S: OwnedStorage> BlockPool<T, S> {
    /// Another handle, which must deliver elements of `U` with this conversion.
    pub(crate) fn with_encoding<U>(&self, encoding: Option<Encoding>) -> BlockPool<U, S> {
        let (shared, layers) = (Arc::clone(&self.shared), self.layers.clone());
        BlockPool {
            shared,
            layers,
            part: self.part,
            encoding,
            keys: self.keys.clone(),
            element: PhantomData,
        }
    }
}

impl<T, S: OwnedStorage> Clone for BlockPool<T, S> {
    fn clone(&self) -> Self {
        self.with_encoding(self.encoding)
    }
}

impl<T, S: OwnedStorage> fmt::Debug for BlockPool<T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlockPool")
            .field("buffers", &self.shared.backing.buffers().len())
            .field("geometry", &self.shared.geometry)
            .field("layers", &self.layers)
            .field("part", &self.part)
            .finish()
    }
}
