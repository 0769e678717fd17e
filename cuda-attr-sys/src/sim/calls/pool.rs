//! Stream-ordered allocation.

use std::ffi::c_void;

use super::array;
use crate::sim::memory::{Kind, untagged};
use crate::sim::schedule::Work;
use crate::sim::state::{
    Answer, INVALID_VALUE, Pool, State, answer, as_pointer, new_handle, require,
};
use crate::{CUdevice_attribute as Attribute, *};

const NOT_SUPPORTED: CUresult = CUresult::CUDA_ERROR_NOT_SUPPORTED;

impl State {
    fn pool(&mut self, pool: CUmemoryPool) -> Answer<&mut Pool> {
        if !self.pools.contains_key(&pool.addr()) {
            return Err(self.invalid_handle("memory pool"));
        }
        Ok(self.pools.get_mut(&pool.addr()).expect("it was just found"))
    }

    fn require_support(&self, device: usize, attribute: Attribute) -> Answer {
        if self.attribute(device, attribute).is_ok_and(|it| it != 0) {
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
        let CUmemPoolProps { allocType, location, .. } = unsafe { array(properties, 1) }?[0];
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
        let (handle, is_accessible) = (new_handle(), kind == Kind::Device);
        self.pools.insert(handle, Pool { kind, device, is_accessible, used: 0, reserved: 0 });
        // SAFETY: the real call's contract.
        unsafe { answer(out, as_pointer(handle)) }
    }

    pub fn cuMemPoolDestroy(&mut self, pool: CUmemoryPool) -> Answer {
        self.pools.remove(&pool.addr()).map(drop).ok_or_else(|| self.invalid_handle("memory pool"))
    }

    pub fn cuMemPoolSetAttribute(
        &mut self,
        pool: CUmemoryPool,
        attribute: CUmemPool_attribute,
        value: *mut c_void,
    ) -> Answer {
        self.pool(pool)?;
        require(
            !value.is_null()
                && attribute != CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
        )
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
        unsafe { array(map, count) }?.iter().try_for_each(|it| self.check_location(it.location))?;
        self.pool(pool)?.is_accessible = true;
        Ok(())
    }

    pub fn cuMemPoolTrimTo(&mut self, pool: CUmemoryPool, kept_bytes: usize) -> Answer {
        let pool = self.pool(pool)?;
        pool.reserved = pool.reserved.min(kept_bytes.max(pool.used));
        Ok(())
    }

    pub unsafe fn cuMemAllocFromPoolAsync(
        &mut self,
        out: *mut CUdeviceptr,
        bytes: usize,
        handle: CUmemoryPool,
        stream: CUstream,
    ) -> Answer {
        let stream = self.running_stream(stream)?;
        let Pool { kind, device, is_accessible, .. } = *self.pool(handle)?;
        require(bytes > 0 && is_accessible)?;
        let address =
            self.memory.allocate(kind, device, bytes).ok_or(CUresult::CUDA_ERROR_OUT_OF_MEMORY)?;
        self.memory.set_pool(address, handle.addr());
        let pool = self.pool(handle)?;
        pool.used += bytes;
        pool.reserved = pool.reserved.max(pool.used);
        // Until the stream gets here the memory may be someone else's, so an earlier use is a race.
        let mut work = Work::default();
        work.writes.0.push(untagged(address)..untagged(address) + bytes as u64);
        self.enqueue(stream, work);
        // SAFETY: the real call's contract.
        unsafe { answer(out, address) }
    }

    pub fn cuMemFreeAsync(&mut self, address: CUdeviceptr, stream: CUstream) -> Answer {
        let stream = self.running_stream(stream)?;
        self.require_support(
            self.streams[&stream].device,
            Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
        )?;
        let kinds: &[Kind] = match self.memory.find(address).map(|it| (it.kind, it.pool)) {
            Some((Kind::Managed, _)) if self.config.version < 13020 => return Err(NOT_SUPPORTED),
            Some((_, Some(_))) => &[Kind::Device, Kind::Pinned],
            _ => &[Kind::Device, Kind::Managed],
        };
        self.release_after(&self.schedule.clock(stream), address, kinds)
    }
}
