//! What a memory pool holds, and how it finds a block without waiting for the GPU.
//!
//! A drop makes no driver call: it puts the block on a list, with the fences of its queued work. The
//! next allocation takes a block of its size from there, if its stream is ordered after those fences.
//! Otherwise it hands such blocks to the driver's pool, which joins and splits them, and allocates from
//! that. Where there is no such pool, sizes come in classes and the blocks stay on the list.

#![allow(unsafe_code)]

use std::sync::Mutex;
use std::{mem, ptr};

use crate::device::{ActiveStream, Fence, Resource};
use crate::driver::{Handle, call};
use crate::sys::{
    CUdevice_attribute, CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationHandleType,
    CUmemAllocationType, CUmemLocation, CUmemLocationType, CUmemPool_attribute as Attribute,
    CUmemPoolHandle_st, CUmemPoolProps,
};
use crate::{Device, Error, Feature, MemoryKind, Result, lock};

/// Every size is a multiple of this.
const GRANULE: usize = 512;

/// What a [`MemoryPool`](crate::MemoryPool) holds, in bytes. Each buffer counts as rounded up: to 512
/// bytes, or without the driver's pools by less than a quarter.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// let pool = device.new_device_pool(1 << 20)?;
/// drop(pool.alloc::<u8>(1024, &stream)?);
/// let stats = pool.stats()?;
/// assert_eq!((stats.in_use, stats.peak_in_use, stats.allocations), (0, 1024, 1));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryPoolStats {
    /// In buffers that are alive.
    pub in_use: usize,
    /// The most that was ever in use.
    pub peak_in_use: usize,
    /// Taken from the system: what is in use, and what is kept for reuse.
    pub reserved: usize,
    /// How many buffers have been allocated.
    pub allocations: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Block {
    pub address: u64,
    bytes: usize,
}

pub(super) struct Store {
    pub device: Device,
    pub kind: MemoryKind,
    pub limit: usize,
    /// The driver's pool, if it has them.
    handle: Option<Handle<CUmemPoolHandle_st>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Oldest first, each with the work that may still use it.
    dropped: Vec<(Block, Vec<Fence>)>,
    /// Here `reserved` counts the blocks that are in use or dropped.
    stats: MemoryPoolStats,
}

impl Store {
    pub fn new(device: &Device, kind: MemoryKind, limit: usize) -> Result<Self> {
        let has_pool =
            match kind {
                _ if !device.releases().is_stream_ordered => false,
                MemoryKind::Device => true,
                _ => device.driver().supports(Feature::PinnedPool)
                    && device.attribute(
                        CUdevice_attribute::CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED,
                    )? != 0,
            };
        let mut store =
            Self { device: device.clone(), kind, limit, handle: None, state: Mutex::default() };
        if has_pool {
            store.create_drivers_pool()?;
        }
        Ok(store)
    }

    fn create_drivers_pool(&mut self) -> Result<()> {
        let (device, driver) = (&self.device, self.device.driver());
        let gpu = |id: usize| CUmemLocation {
            type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
            id: id as i32,
        };
        let properties = CUmemPoolProps {
            allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: match self.kind {
                MemoryKind::Device => gpu(device.ordinal()),
                _ => CUmemLocation {
                    type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA,
                    id: device.numa_node()?.unwrap_or(0).into(),
                },
            },
            reserved: [0; 9],
        };
        let flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let every_device = Vec::from_iter(
            (0..device.device_count()).map(|it| CUmemAccessDesc { location: gpu(it), flags }),
        );
        let (_entered, mut pool) = (device.context().enter_relaxed()?, ptr::null_mut());
        let (mut everything, mut never) = (u64::MAX, 0_i32);
        // SAFETY: `pool` is writable, and each value has its attribute's type.
        unsafe {
            call!(driver, cuMemPoolCreate(&mut pool, &properties))?;
            self.handle = Some(Handle(pool));
            let kept = Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            call!(driver, cuMemPoolSetAttribute(pool, kept, (&raw mut everything).cast()))?;
            // The driver would otherwise make a stream wait for another's work, to reuse its memory.
            let waits = Attribute::CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES;
            call!(driver, cuMemPoolSetAttribute(pool, waits, (&raw mut never).cast()))?;
            if self.kind == MemoryKind::Pinned {
                call!(driver, cuMemPoolSetAccess(pool, every_device.as_ptr(), every_device.len()))?;
            }
        }
        Ok(())
    }

    /// Says why the driver has no pool behind this one.
    pub fn require_drivers_pool(&self) -> Result<()> {
        if self.handle.is_some() {
            return Ok(());
        }
        if self.kind == MemoryKind::Pinned {
            self.device.driver().require(Feature::PinnedPool)?;
        }
        let what = "stream-ordered memory pools; allow an equivalent with Policy::Compatible";
        Err(Error::Unsupported { ordinal: self.device.ordinal(), what })
    }

    /// A block that `stream` may use from here on, and every other user only after that. The thread
    /// must be in relaxed capture mode.
    pub fn allocate(&self, stream: &ActiveStream<'_>, wanted: usize) -> Result<Block> {
        let class = if self.handle.is_some() { 1 } else { wanted.next_power_of_two() / 8 };
        let bytes = wanted.next_multiple_of(class.max(GRANULE));
        let found = match self.take_ready(stream, bytes)? {
            Some(block) => Ok(block.address),
            None => {
                self.make_room(stream, bytes)?;
                self.allocate_new(stream, bytes)
            }
        };
        let stats = &mut lock(&self.state).stats;
        if found.is_ok() {
            (stats.in_use, stats.allocations) = (stats.in_use + bytes, stats.allocations + 1);
            stats.peak_in_use = stats.peak_in_use.max(stats.in_use);
        } else {
            stats.reserved -= bytes;
        }
        found.map(|address| Block { address, bytes })
    }

    /// Takes a dropped block of this size. At the limit, the stream may have to wait for one.
    fn take_ready(&self, stream: &ActiveStream<'_>, bytes: usize) -> Result<Option<Block>> {
        let mut state = lock(&self.state);
        let is_full = bytes > self.limit - state.stats.reserved;
        let fitting = || state.dropped.iter().enumerate().filter(|(_, it)| it.0.bytes == bytes);
        let found = (fitting().rfind(|(_, it)| it.1.iter().all(|fence| stream.follows(fence))))
            .or_else(|| fitting().find(|(_, it)| is_ready(stream, &it.1)))
            .or_else(|| fitting().next().filter(|_| is_full && self.handle.is_none()));
        let Some((index, _)) = found else { return Ok(None) };
        let (block, fences) = state.dropped.remove(index);
        drop(state);
        self.follow(stream, block, fences).map(|()| Some(block))
    }

    /// Lets go of dropped blocks, and counts `bytes` more against the limit.
    fn make_room(&self, stream: &ActiveStream<'_>, bytes: usize) -> Result<()> {
        loop {
            let mut state = lock(&self.state);
            let (held, limit) = (state.stats.reserved, self.limit);
            let is_full = bytes > limit - held;
            let can_fit = bytes <= limit - state.stats.in_use;
            let wants_ready = self.handle.is_some() || is_full && can_fit;
            let ready = state.dropped.iter().position(|it| wants_ready && is_ready(stream, &it.1));
            // Only the driver's pool can free a block in stream order, behind its work.
            let must_wait =
                is_full && can_fit && self.handle.is_some() && !state.dropped.is_empty();
            let Some(index) = ready.or(must_wait.then_some(0)) else {
                if is_full {
                    return Err(Error::PoolLimit { bytes, held, limit });
                }
                state.stats.reserved += bytes;
                return Ok(());
            };
            let (block, fences) = state.dropped.remove(index);
            drop(state);
            if self.handle.is_some() {
                self.follow(stream, block, fences)?;
                lock(&self.state).stats.reserved -= block.bytes;
                // SAFETY: the stream is ordered after all work on the block.
                unsafe { call!(stream.driver(), cuMemFreeAsync(block.address, stream.raw())) }?;
            } else {
                lock(&self.state).stats.reserved -= block.bytes;
                self.release_own(block, fences);
            }
        }
    }

    /// Orders the stream after a dropped block's work, or else puts the block back.
    fn follow(&self, stream: &ActiveStream<'_>, block: Block, fences: Vec<Fence>) -> Result<()> {
        let followed = fences.iter().try_for_each(|fence| stream.follow(fence));
        followed.inspect_err(|_| lock(&self.state).dropped.push((block, fences)))
    }

    fn allocate_new(&self, stream: &ActiveStream<'_>, bytes: usize) -> Result<u64> {
        let (context, kind, mut address) = (self.device.context(), self.kind, 0);
        let mut allocate = || match &self.handle {
            None => Resource::allocate(context, kind, bytes),
            Some(pool) => {
                // SAFETY: both handles are alive, and `address` is writable.
                unsafe {
                    call!(
                        context.driver,
                        cuMemAllocFromPoolAsync(&mut address, bytes, pool.0, stream.raw())
                    )
                }
                .map(|()| address)
                .map_err(|error| error.allocating(bytes, kind))
            }
        };
        match allocate() {
            Err(Error::OutOfMemory { .. }) => {
                self.trim()?;
                self.device.trim();
                allocate()
            }
            result => result,
        }
    }

    pub fn take_back(&self, block: Block, fences: Vec<Fence>) {
        let mut state = lock(&self.state);
        state.stats.in_use -= block.bytes;
        state.dropped.push((block, fences));
    }

    pub fn trim(&self) -> Result<()> {
        let mut state = lock(&self.state);
        let idle = Vec::from_iter(
            state.dropped.extract_if(.., |it| it.1.iter().all(Fence::has_completed)),
        );
        state.stats.reserved -= idle.iter().map(|it| it.0.bytes).sum::<usize>();
        drop(state);
        let Some(pool) = &self.handle else {
            idle.into_iter().for_each(|(block, fences)| self.release_own(block, fences));
            return Ok(());
        };
        // SAFETY: the blocks are the pool's, and their work has finished.
        unsafe {
            self.device.releases().free_idle(&Vec::from_iter(idle.iter().map(|it| it.0.address)));
            let _entered = self.device.context().enter_relaxed()?;
            call!(self.device.driver(), cuMemPoolTrimTo(pool.0, 0))
        }
    }

    pub fn stats(&self) -> Result<MemoryPoolStats> {
        let mut stats = lock(&self.state).stats;
        if let Some(pool) = &self.handle {
            let (attribute, reserved) =
                (Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &raw mut stats.reserved);
            // SAFETY: the value has 64 bits, as `usize` has on every supported target.
            unsafe {
                call!(
                    self.device.driver(),
                    cuMemPoolGetAttribute(pool.0, attribute, reserved.cast())
                )
            }?;
        }
        Ok(stats)
    }

    /// For a block that is an allocation of its own.
    fn release_own(&self, Block { address, bytes }: Block, fences: Vec<Fence>) {
        // SAFETY: the fences cover all work on the block.
        unsafe {
            self.device
                .releases()
                .release(Resource::Memory { kind: self.kind, address, bytes }, fences)
        }
    }
}

/// Whether `stream` can use a block without waiting for another stream.
fn is_ready(stream: &ActiveStream<'_>, fences: &[Fence]) -> bool {
    fences.iter().all(|fence| stream.follows(fence) || fence.has_completed())
}

impl Drop for Store {
    fn drop(&mut self) {
        let dropped = mem::take(&mut lock(&self.state).dropped);
        let Some(handle) = self.handle.take() else {
            return dropped.into_iter().for_each(|(block, fences)| self.release_own(block, fences));
        };
        let allocations = dropped.iter().map(|it| it.0.address).collect();
        let fences = dropped.into_iter().flat_map(|it| it.1).collect();
        // SAFETY: each buffer holds the store, so these are all of its blocks and all of their work.
        unsafe { self.device.releases().release(Resource::Pool { handle, allocations }, fences) }
    }
}
