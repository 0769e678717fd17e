//! The host's access to single blocks.

#![allow(unsafe_code)]

use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::{fmt, slice};

use bytemuck::Pod;

use super::api::BlockPool;
use super::block_lock::BlockLock;
use super::blocks::BlockSet;
use super::call::PoolCall;
use super::work::QueuedWork;
#[cfg(doc)]
use crate::Error;
use crate::Result;
use crate::device::FollowUp;
use crate::order::Tracked;
use crate::storage::{HostStorage, OwnedStorage};
use crate::sync::atomic::Ordering;

/// A block that the host is reading, from [`BlockPool::read_block`]. Until it is dropped, writing the
/// block in one of the handle's layers is an [`Error::BlockInUse`].
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// let pool = BlockPool::new(vec![device.register(b"aabbcc".to_vec())?], Geometry::layer_major(1, 3, 2))?;
/// let block = pool.read_block(1)?;
/// assert!(matches!(pool.copy_to(&pool, &[(0, 1)], &stream, CopyAttributes::new()), Err(Error::BlockInUse { .. })));
/// assert_eq!(block.layer(0)?, b"bb");
/// # Ok::<(), Error>(())
/// ```
pub struct BlockRef<'a, T, S: OwnedStorage> {
    pool: &'a BlockPool<T, S>,
    block: usize,
    call: AssertUnwindSafe<Arc<PoolCall>>,
    /// The values in each of the handle's layers, if the pool is packed. Otherwise it is empty.
    unpacked: Vec<u16>,
}

/// A block that the host is writing, from [`BlockPool::write_block`]. Until it is dropped, any other
/// use of the block in one of the handle's layers is an [`Error::BlockInUse`].
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// let pool = BlockPool::new(vec![device.register(b"aabbcc".to_vec())?], Geometry::layer_major(1, 3, 2))?;
/// let mut block = pool.write_block(1)?;
/// block.layer_mut(0)?[0] = b'x';
/// assert!(pool.read_block(1).is_err() && block.layer(0)? == b"xb");
/// # Ok::<(), Error>(())
/// ```
pub struct BlockMut<'a, T, S: OwnedStorage>(BlockRef<'a, T, S>);

impl<T: Pod, S: OwnedStorage + HostStorage> BlockPool<T, S> {
    /// Waits for the queued writes to this block, and borrows it.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let pool = BlockPool::new(vec![device.register(b"aabbcc".to_vec())?], Geometry::layer_major(1, 3, 2))?;
    /// pool.copy_to(&pool, &[(2, 0)], &stream, CopyAttributes::new())?;
    /// assert_eq!(pool.read_block(0)?.layer(0)?, b"cc"); // This waits for the copy.
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::NoSuchBlock`], [`Error::BlockInUse`], [`Error::SpoiledBlock`] or [`Error::Driver`].
    pub fn read_block(&self, block: usize) -> Result<BlockRef<'_, T, S>> {
        self.guard(block, false, true).map(|guard| guard.expect("it waited"))
    }

    /// Waits for all queued work on this block, and borrows it to change it.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let pool = BlockPool::new(vec![device.register(b"aabbcc".to_vec())?], Geometry::layer_major(1, 3, 2))?;
    /// pool.copy_to(&pool, &[(2, 0)], &stream, CopyAttributes::new())?;
    /// pool.write_block(2)?.layer_mut(0)?.fill(0); // This waits until the copy has read it.
    /// assert_eq!(pool.read_block(0)?.layer(0)?, b"cc");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`read_block`](Self::read_block).
    pub fn write_block(&self, block: usize) -> Result<BlockMut<'_, T, S>> {
        self.guard(block, true, true).map(|guard| BlockMut(guard.expect("it waited")))
    }

    /// Like [`read_block`](Self::read_block), but gives `None` where that would wait.
    ///
    /// ```
    /// # use cuda_attr::{BlockPool, CopyAttributes, Driver, Geometry};
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// # let geometry = Geometry::layer_major(1, 2, 4);
    /// # let gpu = BlockPool::new(vec![device.alloc::<u8>(8)?], geometry)?;
    /// # let host = BlockPool::new(vec![device.alloc_pinned::<u8>(8)?], geometry)?;
    /// let eviction = gpu.copy_to(&host, &[(0, 1)], &stream, CopyAttributes::new())?;
    /// assert!(host.try_write_block(0)?.is_some());
    /// eviction.wait()?;
    /// assert!(host.try_read_block(1)?.is_some());
    /// # Ok::<(), cuda_attr::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`read_block`](Self::read_block).
    pub fn try_read_block(&self, block: usize) -> Result<Option<BlockRef<'_, T, S>>> {
        self.guard(block, false, false)
    }

    /// Like [`write_block`](Self::write_block), but gives `None` where that would wait.
    ///
    /// # Errors
    ///
    /// As for [`read_block`](Self::read_block).
    pub fn try_write_block(&self, block: usize) -> Result<Option<BlockMut<'_, T, S>>> {
        Ok(self.guard(block, true, false)?.map(BlockMut))
    }

    fn guard(
        &self,
        block: usize,
        writing: bool,
        may_wait: bool,
    ) -> Result<Option<BlockRef<'_, T, S>>> {
        self.require_plain().and(self.check_block(block))?;
        let side = usize::from(writing);
        let mut wanted = [(); 2].map(|()| self.uses(BlockSet::Listed(&[])).wanted);
        wanted[side].blocks = BlockSet::Listed(slice::from_ref(&block));
        let Some(mut lock) = BlockLock::take(wanted.each_ref(), may_wait)? else { return Ok(None) };
        if !may_wait && !lock.after[side].is_complete()? {
            return Ok(None);
        }
        lock.call.end(QueuedWork::Guard { is_held: true.into() });
        let guard = BlockRef {
            pool: self,
            block,
            call: AssertUnwindSafe(Arc::clone(&lock.call)),
            unpacked: Vec::new(),
        };
        lock.after[side].wait()?;
        self.follow_ups().all().result()?;
        wanted[side].require_unspoiled()?;
        #[cfg(feature = "convert")]
        let guard = guard.with_unpacked_values()?;
        Ok(Some(guard))
    }
}

impl<T: Pod, S: OwnedStorage> BlockRef<'_, T, S> {
    /// The whole block in one layer, whatever [part](BlockPool::part) the pool's copies take.
    ///
    /// # Errors
    ///
    /// [`Error::LayerOutOfRange`].
    pub fn layer(&self, layer: usize) -> Result<&[T]> {
        let pointer = self.pointer(layer, self.unpacked.as_ptr().cast_mut())?;
        // SAFETY: no write to the block is queued, and the guard keeps it so.
        Ok(unsafe { slice::from_raw_parts(pointer, self.pool.block_len()) })
    }

    /// The block in each layer.
    pub fn layers(&self) -> impl ExactSizeIterator<Item = &[T]> {
        (0..self.pool.layer_count()).map(|layer| self.layer(layer).expect("the layer exists"))
    }

    /// A block's length of aligned, initialised elements, which no other block or layer shares.
    /// `unpacked` is the start of that field, which only a caller that has the guard to itself may write through.
    fn pointer(&self, layer: usize, unpacked: *mut u16) -> Result<*mut T> {
        let (address, buffer) = self.pool.locate(layer, self.block)?;
        Ok(match self.pool.is_packed() {
            true => unpacked.wrapping_add(layer * self.pool.block_len()).cast(),
            false => buffer.tracker().facts.host_pointer(address),
        })
    }

    /// The guard must have waited for the block's writes.
    #[cfg(feature = "convert")]
    fn with_unpacked_values(mut self) -> Result<Self> {
        if let Some(packing) = &self.pool.shared.packing {
            let len = self.pool.layer_count() * packing.row_values;
            crate::scratch::make_room(&mut self.unpacked, len)?;
            self.unpacked.resize(len, 0);
            for (layer, values) in
                self.pool.layers.clone().zip(self.unpacked.chunks_mut(packing.row_values))
            {
                // SAFETY: the guard borrows the pool, and keeps writes away from these rows.
                unsafe { packing.read_row(self.block, layer, values) };
            }
        }
        Ok(self)
    }
}

impl<T: Pod, S: OwnedStorage> BlockMut<'_, T, S> {
    /// Like [`layer`](BlockRef::layer), to change it.
    ///
    /// # Errors
    ///
    /// [`Error::LayerOutOfRange`].
    pub fn layer_mut(&mut self, layer: usize) -> Result<&mut [T]> {
        let unpacked = self.0.unpacked.as_mut_ptr();
        // SAFETY: nothing else uses the block, and the guard keeps it so.
        Ok(unsafe {
            slice::from_raw_parts_mut(self.pointer(layer, unpacked)?, self.pool.block_len())
        })
    }

    /// Like [`layers`](BlockRef::layers), to change them.
    pub fn layers_mut(&mut self) -> impl ExactSizeIterator<Item = &mut [T]> {
        let unpacked = self.0.unpacked.as_mut_ptr().expose_provenance();
        (0..self.pool.layer_count()).map(move |layer| {
            let pointer = self
                .pointer(layer, std::ptr::with_exposed_provenance_mut(unpacked))
                .expect("the layer exists");
            // SAFETY: as in `layer_mut`, and each layer is given once.
            unsafe { slice::from_raw_parts_mut(pointer, self.pool.block_len()) }
        })
    }
}

impl<'a, T, S: OwnedStorage> Deref for BlockMut<'a, T, S> {
    type Target = BlockRef<'a, T, S>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

#[cfg(feature = "convert")]
impl<T, S: OwnedStorage> Drop for BlockMut<'_, T, S> {
    fn drop(&mut self) {
        let BlockRef { pool, block, unpacked, .. } = &self.0;
        let Some(packing) = &pool.shared.packing else { return };
        for (layer, values) in pool.layers.clone().zip(unpacked.chunks(packing.row_values)) {
            // SAFETY: the guard borrows the pool, and has these rows to itself until its field is dropped.
            unsafe { packing.write_row(*block, layer, values) };
        }
    }
}

impl<T, S: OwnedStorage> Drop for BlockRef<'_, T, S> {
    fn drop(&mut self) {
        if let Some(QueuedWork::Guard { is_held }) = self.call.work() {
            is_held.store(false, Ordering::Release);
        }
    }
}

impl<T, S: OwnedStorage> fmt::Debug for BlockRef<'_, T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BlockRef").field(&self.block).finish()
    }
}

impl<T, S: OwnedStorage> fmt::Debug for BlockMut<'_, T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BlockMut").field(&self.block).finish()
    }
}
