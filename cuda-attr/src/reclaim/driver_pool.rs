//! The driver's stream-ordered pools, and which devices can reach them.

#![allow(unsafe_code)]

use std::ptr;
use std::sync::{Arc, Weak};

use crate::device::Context;
use crate::driver::{Handle, call};
use crate::order::ActiveStream;
use crate::sync::{Mutex, lock};
use crate::sys::{
    CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationHandleType, CUmemAllocationType,
    CUmemLocation, CUmemLocationType, CUmemPool_attribute as Attribute, CUmemPoolHandle_st,
    CUmemPoolProps,
};
use crate::{Device, Error, MemoryKind, Result, Version};

/// The driver rounds a pool's size up further, to 32 MiB.
const SIZE_GRANULE: usize = 2 << 20;
/// A pinned pool's limit from here on is none. The driver cannot reserve addresses for just any size.
const UNLIMITED_HOST_BYTES: usize = 1 << 40;

/// Give it to `Releases::retire` once it has been used.
pub(crate) struct DriverPool {
    context: Arc<Context>,
    handle: Handle<CUmemPoolHandle_st>,
    kind: MemoryKind,
}

/// A device's pools, and the devices that have been given access to its memory. The driver's peer access
/// does not extend to pools.
#[derive(Default)]
pub(crate) struct PoolAccess(Mutex<Granted>);

#[derive(Default)]
struct Granted {
    pools: Vec<Weak<DriverPool>>,
    ordinals: Vec<usize>,
}

impl PoolAccess {
    pub fn grant(&self, ordinal: usize) -> Result<()> {
        let mut granted = lock(&self.0);
        if !granted.ordinals.contains(&ordinal) {
            granted.ordinals.push(ordinal);
        }
        let pools = granted.pools.clone();
        drop(granted);
        pools.iter().filter_map(Weak::upgrade).try_for_each(|pool| pool.grant([ordinal]))
    }

    fn add(&self, pool: &Arc<DriverPool>) -> Result<()> {
        let mut granted = lock(&self.0);
        if granted.pools.len() == granted.pools.capacity() {
            granted.pools.retain(|pool| pool.strong_count() > 0);
        }
        granted.pools.push(Arc::downgrade(pool));
        let ordinals = granted.ordinals.clone();
        drop(granted);
        pool.grant(ordinals)
    }
}

fn on_device(ordinal: usize) -> CUmemLocation {
    CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: ordinal as i32 }
}

impl DriverPool {
    /// A pool of device or pinned memory, which the driver lets grow to about `limit` bytes.
    pub fn create(device: &Device, kind: MemoryKind, limit: usize) -> Result<Arc<Self>> {
        let context = device.context();
        let (location, unlimited) = match kind {
            MemoryKind::Device => (on_device(device.ordinal()), context.memory_info()?.total),
            _ => {
                let type_ = CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA;
                let id = device.numa_node()?.unwrap_or(0).into();
                (CUmemLocation { type_, id }, UNLIMITED_HOST_BYTES)
            }
        };
        let mut properties = CUmemPoolProps {
            allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location,
            reserved: [0; 9],
        };
        if limit < unlimited && device.driver().version() >= Version::new(12, 2) {
            properties.reserved[CUmemPoolProps::MAX_SIZE] =
                limit.max(1).next_multiple_of(SIZE_GRANULE) as u64;
        }
        let mut raw = ptr::null_mut();
        let _entered = context.enter_relaxed()?;
        // SAFETY: `raw` is writable.
        unsafe { call!(context.driver, cuMemPoolCreate(&mut raw, &properties)) }?;
        let pool = Arc::new(Self { context: Arc::clone(context), handle: Handle(raw), kind });
        // SAFETY: the threshold has 64 bits.
        unsafe { pool.set(Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX) }?;
        pool.allow_waits(false)?;
        match kind {
            MemoryKind::Device => device.pool_access().add(&pool)?,
            _ => pool.grant(0..device.device_count())?,
        }
        Ok(pool)
    }

    /// The thread must be in relaxed capture mode. The stream waits for others only if the pool is full.
    pub fn allocate(&self, stream: &ActiveStream<'_>, bytes: usize) -> Result<u64> {
        match self.try_allocate(stream, bytes) {
            Err(Error::OutOfMemory { .. }) => self.allocate_behind_frees(stream, bytes),
            result => result,
        }
    }

    #[cold]
    fn allocate_behind_frees(&self, stream: &ActiveStream<'_>, bytes: usize) -> Result<u64> {
        self.allow_waits(true)?;
        let allocated = self.try_allocate(stream, bytes);
        self.context.driver.report(self.allow_waits(false));
        let Err(Error::OutOfMemory { .. }) = allocated else { return allocated };
        // The driver joins no blocks that were freed on different streams, unless ours follows them.
        stream.device.releases().frees.follow_all(stream)?;
        self.try_allocate(stream, bytes)
    }

    fn try_allocate(&self, stream: &ActiveStream<'_>, bytes: usize) -> Result<u64> {
        let (driver, pool, mut address) = (&self.context.driver, self.handle.0, 0);
        // SAFETY: both handles are alive, and `address` is writable.
        unsafe { call!(driver, cuMemAllocFromPoolAsync(&mut address, bytes, pool, stream.raw())) }
            .map_err(|error| error.allocating(bytes, self.kind))?;
        Ok(address)
    }

    /// Gives back the memory whose frees the host has waited for.
    pub fn trim(&self) -> Result<()> {
        let _entered = self.context.enter_relaxed()?;
        // SAFETY: the pool is alive.
        unsafe { call!(self.context.driver, cuMemPoolTrimTo(self.handle.0, 0)) }
    }

    /// Tells the driver to give back unused memory at every later wait of the host. Returns whether the pool holds
    /// nothing.
    pub(super) fn drain(&self) -> Result<bool> {
        // SAFETY: the threshold has 64 bits.
        unsafe { self.set(Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, 0_u64) }?;
        self.trim()?;
        Ok(self.reserved_bytes()? == 0)
    }

    pub fn reserved_bytes(&self) -> Result<usize> {
        let (attribute, mut bytes) = (Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, 0_u64);
        let _entered = self.context.enter_relaxed()?;
        let (driver, value) = (&self.context.driver, (&raw mut bytes).cast());
        // SAFETY: the attribute has 64 bits.
        unsafe { call!(driver, cuMemPoolGetAttribute(self.handle.0, attribute, value)) }?;
        Ok(bytes as usize)
    }

    /// Whether the driver may make a stream wait for another's work, to reuse its memory.
    fn allow_waits(&self, allow: bool) -> Result<()> {
        let attribute = Attribute::CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES;
        // SAFETY: the attribute is an `int`.
        unsafe { self.set(attribute, i32::from(allow)) }
    }

    /// # Safety
    ///
    /// The value must have the attribute's type.
    unsafe fn set<T>(&self, attribute: Attribute, mut value: T) -> Result<()> {
        let _entered = self.context.enter_relaxed()?;
        let (driver, value) = (&self.context.driver, (&raw mut value).cast());
        // SAFETY: the caller promises that the value has the attribute's type, and `self` keeps the pool alive.
        unsafe { call!(driver, cuMemPoolSetAttribute(self.handle.0, attribute, value)) }
    }

    fn grant(&self, ordinals: impl IntoIterator<Item = usize>) -> Result<()> {
        let flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let describe = |ordinal| CUmemAccessDesc { location: on_device(ordinal), flags };
        let map = Vec::from_iter(ordinals.into_iter().map(describe));
        if map.is_empty() {
            return Ok(());
        }
        let (driver, _entered) = (&self.context.driver, self.context.enter_relaxed()?);
        // SAFETY: the map is this long.
        unsafe { call!(driver, cuMemPoolSetAccess(self.handle.0, map.as_ptr(), map.len())) }
    }
}

impl Drop for DriverPool {
    fn drop(&mut self) {
        // SAFETY: the pool is ours.
        self.context.release(|driver| unsafe { call!(driver, cuMemPoolDestroy(self.handle.0)) });
    }
}
