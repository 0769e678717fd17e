//! What a memory pool holds, and where each of its blocks comes from.
//!
//! Blocks come from the driver's pool and go straight back to it, in stream order. So the driver joins and
//! splits them, and can give their memory to other allocators. Only the bytes in use are counted here.

#![allow(unsafe_code)]

use std::sync::Arc;

use super::fallback::FallbackPool;
use crate::device::StreamLink;
use crate::order::{ActiveStream, Tracker};
use crate::reclaim::{DriverPool, Resource};
use crate::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use crate::sys::{CUdevice_attribute, CUresult};
use crate::{Device, Error, Feature, MemoryKind, Result, Version};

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

pub(crate) struct Block {
    pub address: u64,
    /// What counts against the limit.
    bytes: usize,
    origin: Origin,
}

enum Origin {
    /// The driver's pool, in the order of this stream.
    Driver(Arc<StreamLink>),
    /// An allocation of its own, of this many bytes.
    Fallback(usize),
}

pub(crate) struct PoolStore {
    pub device: Device,
    pub kind: MemoryKind,
    pub limit: usize,
    pool: Option<Arc<DriverPool>>,
    /// Whether the driver made the pool, and then would not allocate from it.
    is_refused: AtomicBool,
    fallback: FallbackPool,
    in_use: AtomicUsize,
    peak_in_use: AtomicUsize,
    allocations: AtomicU64,
}

/// Whether this is how a container that forbids placing memory on a NUMA node refuses a host pool. The code
/// differs from call to call, and from driver to driver.
fn is_refusal(kind: MemoryKind, error: &Error) -> bool {
    let refuses = |code: CUresult| code != CUresult::CUDA_ERROR_UNKNOWN && !code.is_context_fault();
    kind == MemoryKind::Pinned
        && !matches!(error, Error::OutOfMemory { .. })
        && error.code().is_some_and(refuses)
}

impl PoolStore {
    pub fn new(device: &Device, kind: MemoryKind, limit: usize) -> Result<Self> {
        let has_host_pools =
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED;
        // The attribute is newer than the pools. An older driver says no by refusing to create one.
        let can_be_asked = device.driver().version() >= Version::new(12, 9);
        let is_supported = device.releases().is_stream_ordered
            && (kind == MemoryKind::Device
                || device.driver().supports(Feature::PinnedPool)
                    && (!can_be_asked || device.attribute(has_host_pools)? != 0));
        let pool = match is_supported.then(|| DriverPool::create(device, kind, limit)) {
            Some(Err(error)) if is_refusal(kind, &error) => None,
            created => created.transpose()?,
        };
        Ok(Self {
            device: device.clone(),
            kind,
            limit,
            pool,
            is_refused: false.into(),
            fallback: FallbackPool::new(device, kind, limit),
            in_use: 0.into(),
            peak_in_use: 0.into(),
            allocations: 0.into(),
        })
    }

    fn drivers_pool(&self) -> Option<&DriverPool> {
        self.pool.as_deref().filter(|_| !self.is_refused.load(Relaxed))
    }

    /// Says why the driver has no pool behind this one.
    pub fn require_drivers_pool(&self) -> Result<()> {
        if self.drivers_pool().is_some() {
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
    pub fn allocate(
        &self,
        stream: &ActiveStream<'_>,
        wanted: usize,
        is_native: bool,
    ) -> Result<Block> {
        // The fallback pool cannot split blocks, so its sizes come in classes.
        let class = if self.drivers_pool().is_some() { 1 } else { wanted.next_power_of_two() / 8 };
        let (bytes, limit) = (wanted.next_multiple_of(class.max(GRANULE)), self.limit);
        let add = |held: usize| (bytes <= limit - held).then(|| held + bytes);
        let held = (self.in_use.fetch_update(Relaxed, Relaxed, add))
            .map_err(|held| Error::PoolLimit { bytes, held, limit })?;
        let block = (self.find(stream, bytes, is_native))
            .inspect_err(|_| _ = self.in_use.fetch_sub(bytes, Relaxed))?;
        if held + bytes > self.peak_in_use.load(Relaxed) {
            self.peak_in_use.fetch_max(held + bytes, Relaxed);
        }
        self.allocations.fetch_add(1, Relaxed);
        Ok(block)
    }

    fn find(&self, stream: &ActiveStream<'_>, bytes: usize, is_native: bool) -> Result<Block> {
        match self.drivers_pool().map(|pool| pool.allocate(stream, bytes)) {
            Some(Ok(address)) => {
                let origin = Origin::Driver(Arc::clone(stream.link()));
                return Ok(Block { address, bytes, origin });
            }
            Some(Err(error)) if is_refusal(self.kind, &error) => {
                self.is_refused.store(true, Relaxed);
                if is_native {
                    self.require_drivers_pool()?;
                }
            }
            // The buffers in use may have cut the pool into pieces that are each too small.
            Some(Err(Error::OutOfMemory { .. })) => self.trim()?,
            Some(Err(error)) => return Err(error),
            None => {}
        }
        let memory = self.fallback.allocate(stream, bytes)?;
        Ok(Block { address: memory.address(), bytes, origin: Origin::Fallback(memory.bytes()) })
    }

    /// # Safety
    ///
    /// The block must have come from this store, and the tracker must cover all work that may still use it.
    pub unsafe fn take_back(&self, Block { address, bytes, origin }: Block, tracker: &mut Tracker) {
        match origin {
            // SAFETY: the block came from the driver's pool on the stream `home`, and the caller promises that the
            // tracker covers its work.
            Origin::Driver(home) => unsafe {
                self.device.releases().frees.free_after(address, tracker.last_uses(), &home)
            },
            Origin::Fallback(bytes) => {
                let memory = Resource::Memory { kind: self.kind, address, bytes };
                let pending = tracker.last_uses().cloned().collect();
                // SAFETY: the block came from the fallback pool, and the caller promises that the tracker covers its
                // work.
                unsafe { self.fallback.take_back(memory, pending, self.drivers_pool().is_none()) };
            }
        }
        // Only now can the next allocation have the memory.
        self.in_use.fetch_sub(bytes, Relaxed);
    }

    pub fn trim(&self) -> Result<()> {
        self.fallback.trim();
        let Some(pool) = &self.pool else { return Ok(()) };
        self.device.releases().frees.settle()?;
        pool.trim()
    }

    pub fn stats(&self) -> Result<MemoryPoolStats> {
        let pooled = self.pool.as_deref().map_or(Ok(0), DriverPool::reserved_bytes)?;
        Ok(MemoryPoolStats {
            in_use: self.in_use.load(Relaxed),
            peak_in_use: self.peak_in_use.load(Relaxed),
            reserved: pooled + self.fallback.reserved_bytes(),
            allocations: self.allocations.load(Relaxed),
        })
    }
}

impl Drop for PoolStore {
    fn drop(&mut self) {
        self.pool.take().into_iter().for_each(|pool| self.device.releases().retire(pool));
    }
}
