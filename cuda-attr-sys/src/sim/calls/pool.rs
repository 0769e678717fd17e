//! Stream-ordered allocation.

use std::ffi::c_void;

use super::array;
use crate::sim::memory::{Kind, untagged};
use crate::sim::pool::Pool;
use crate::sim::schedule::{Clock, Work, merge};
use crate::sim::state::{Answer, INVALID_VALUE, State, answer, as_pointer, new_handle, require};
use crate::{CUdevice_attribute as Attribute, *};

const NOT_SUPPORTED: CUresult = CUresult::CUDA_ERROR_NOT_SUPPORTED;

impl State {
    fn pool(&mut self, pool: CUmemoryPool) -> Answer<&mut Pool> {
        if self.pools.get(&pool.addr()).is_none_or(|pool| pool.is_destroyed) {
            return Err(self.invalid_handle("memory pool"));
        }
        Ok(self.pools.get_mut(&pool.addr()).expect("it was just found"))
    }

    fn require_support(&self, device: usize, attribute: Attribute) -> Answer {
        if self.property(device, attribute).is_some_and(|value| value != 0) {
            Ok(())
        } else {
            Err(NOT_SUPPORTED)
        }
    }

    pub unsafe fn cuMemPoolCreate(
        &mut self,
        out: *mut CUmemoryPool,
        properties: *const CUmemPoolProps,
    ) -> Answer {
        // SAFETY: the real call's contract.
        let CUmemPoolProps { allocType, location, reserved, .. } =
            unsafe { array(properties, 1) }?[0];
        require(allocType == CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED)?;
        // There are as many NUMA nodes as devices.
        let device = self.device(location.id).or(Err(INVALID_VALUE))?;
        let (kind, attribute) = match location.type_ {
            CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE => {
                (Kind::Device, Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)
            }
            CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA => {
                (Kind::Pinned, Attribute::CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED)
            }
            _ => return Err(INVALID_VALUE),
        };
        self.require_support(device, attribute)?;
        let max_bytes = reserved[CUmemPoolProps::MAX_SIZE] as usize;
        require(max_bytes == 0 || self.config.version >= 12020)?;
        let (handle, max_bytes) =
            (new_handle(), if max_bytes == 0 { usize::MAX } else { max_bytes });
        self.pools.insert(handle, Pool::new(kind, device, max_bytes));
        // SAFETY: the real call's contract.
        unsafe { answer(out, as_pointer(handle)) }
    }

    pub fn cuMemPoolDestroy(&mut self, pool: CUmemoryPool) -> Answer {
        self.pool(pool)?.is_destroyed = true;
        self.learn_of_frees(&[]);
        Ok(())
    }

    pub unsafe fn cuMemPoolSetAttribute(
        &mut self,
        pool: CUmemoryPool,
        attribute: CUmemPool_attribute,
        value: *mut c_void,
    ) -> Answer {
        let pool = self.pool(pool)?;
        require(
            !value.is_null()
                && attribute != CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
        )?;
        if attribute == CUmemPool_attribute::CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES {
            // SAFETY: the real call's contract.
            pool.may_wait = unsafe { value.cast::<i32>().read() } != 0;
        }
        Ok(())
    }

    pub unsafe fn cuMemPoolGetAttribute(
        &mut self,
        pool: CUmemoryPool,
        attribute: CUmemPool_attribute,
        value: *mut c_void,
    ) -> Answer {
        require(attribute == CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?;
        // SAFETY: the real call's contract.
        unsafe { answer(value.cast(), self.pool(pool)?.reserved as u64) }
    }

    pub unsafe fn cuMemPoolSetAccess(
        &mut self,
        pool: CUmemoryPool,
        map: *const CUmemAccessDesc,
        count: usize,
    ) -> Answer {
        // SAFETY: the real call's contract.
        for access in unsafe { array(map, count) }? {
            self.check_location(access.location)?;
            self.pool(pool)?.accessors.insert(access.location.id as usize);
        }
        Ok(())
    }

    pub fn cuMemPoolTrimTo(&mut self, pool: CUmemoryPool, kept_bytes: usize) -> Answer {
        self.pool(pool).map(|pool| pool.trim(kept_bytes))
    }

    /// Finds idle bytes in the pool: by reusing frees that the stream follows or that have run, by growing,
    /// or by making the stream wait.
    fn find_room(&mut self, handle: usize, stream: usize, bytes: usize) -> bool {
        let (schedule, ours) = (&self.schedule, self.schedule.clock(stream));
        let mut pool = self.pools.remove(&handle).expect("the caller found it");
        let is_followed =
            |after: &Clock| after.iter().all(|(key, count)| ours.get(key) >= Some(count));
        pool.reclaim(bytes, |freed_on, after| {
            freed_on == stream || is_followed(after) || schedule.has_run(after)
        });
        let missing = bytes.saturating_sub(pool.idle_bytes());
        let unused = pool.reserved - pool.used;
        if missing <= pool.max_bytes - pool.reserved
            && self.make_room(missing.saturating_add(unused))
        {
            pool.reserved += missing;
        } else if pool.may_wait && missing <= pool.freeing_bytes() {
            let mut awaited = Clock::new();
            pool.reclaim(bytes, |_, after| {
                merge(&mut awaited, after);
                true
            });
            self.schedule.order_after(stream, &awaited);
        }
        let has_room = pool.idle_bytes() >= bytes;
        self.pools.insert(handle, pool);
        has_room
    }

    pub unsafe fn cuMemAllocFromPoolAsync(
        &mut self,
        out: *mut CUdeviceptr,
        bytes: usize,
        handle: CUmemoryPool,
        stream: CUstream,
    ) -> Answer {
        let stream = self.running_stream(stream)?;
        let pool = self.pool(handle)?;
        let (kind, device) = (pool.kind, pool.device);
        require(bytes > 0 && !pool.accessors.is_empty())?;
        let has_room = self.find_room(handle.addr(), stream, bytes);
        let address = has_room.then(|| self.memory.allocate(kind, device, bytes)).flatten();
        let address = address.ok_or(CUresult::CUDA_ERROR_OUT_OF_MEMORY)?;
        self.memory.set_pool(address, handle.addr());
        self.pool(handle)?.used += bytes;
        // Until the stream gets here the memory may be someone else's, so an earlier use is a race.
        let mut work = Work::default();
        work.writes.0.push(untagged(address)..untagged(address) + bytes as u64);
        self.enqueue(stream, work);
        // SAFETY: the real call's contract.
        unsafe { answer(out, address) }
    }

    pub fn cuMemFreeAsync(&mut self, address: CUdeviceptr, stream: CUstream) -> Answer {
        let stream = self.awaited_stream(stream)?;
        self.wait_implicitly(stream);
        self.require_support(
            self.streams[&stream].device,
            Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
        )?;
        let kinds: &[Kind] = match self.memory.find(address).map(|found| (found.kind, found.pool)) {
            Some((Kind::Managed, _)) if self.config.version < 13020 => return Err(NOT_SUPPORTED),
            Some((_, Some(_))) => &[Kind::Device, Kind::Pinned],
            _ => &[Kind::Device, Kind::Managed],
        };
        self.release_after(Some(stream), address, kinds)
    }
}
