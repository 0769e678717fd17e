//! Allocating, registering and describing memory.

use std::ffi::{c_int, c_uint, c_void};

use super::array;
use crate::sim::memory::Kind;
use crate::sim::schedule::Clock;
use crate::sim::state::{
    Answer, Array, INVALID_VALUE, State, answer, as_pointer, new_handle, require,
};
use crate::sim::{Problem, host_pointer};
use crate::{
    CUarray_format as Format, CUdevice_attribute as Limit, CUpointer_attribute as Attribute, *,
};

/// For one, two and three dimensions, each set of limits that an array may keep to, width first.
const ARRAY_LIMITS: [&[Limit]; 4] = [
    &[Limit::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH],
    &[
        Limit::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_WIDTH,
        Limit::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_HEIGHT,
    ],
    &[
        Limit::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH,
        Limit::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT,
        Limit::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH,
    ],
    &[
        Limit::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH_ALTERNATE,
        Limit::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT_ALTERNATE,
        Limit::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH_ALTERNATE,
    ],
];

impl State {
    fn allocate(&mut self, kind: Kind, bytes: usize) -> Answer<u64> {
        let device = self.current()?;
        require(bytes > 0)?;
        let address = self.make_room(bytes).then(|| self.memory.allocate(kind, device, bytes));
        address.flatten().ok_or(CUresult::CUDA_ERROR_OUT_OF_MEMORY)
    }

    fn release(&mut self, address: u64, kinds: &[Kind]) -> Answer {
        self.release_after(None, address, kinds)
    }

    /// The earlier work of the stream may still use the memory.
    pub fn release_after(&mut self, stream: Option<usize>, address: u64, kinds: &[Kind]) -> Answer {
        self.current()?;
        let ordered = stream.map(|stream| self.schedule.clock(stream)).unwrap_or_default();
        let found = self.memory.find(address).filter(|found| kinds.contains(&found.kind));
        let found = found.map(|allocation| allocation.range());
        let found = found.filter(|range| range.start == host_pointer(address).addr() as u64);
        let range = found.ok_or_else(|| self.invalid_handle("allocation"))?;
        if let Some(user) = self.schedule.user_of(range.clone(), &ordered) {
            let problem = format!("{} released memory that {user} may still use", self.call);
            self.problems.push(Problem::UseAfterFree(problem));
        }
        let pool =
            self.memory.find(address).and_then(|allocation| self.pools.get_mut(&allocation.pool?));
        if let Some(pool) = pool {
            pool.free(stream.unwrap_or(0), ordered, (range.end - range.start) as usize);
        }
        self.memory.release(address, |range| self.schedule.user_of(range, &Clock::new()).is_some());
        Ok(())
    }

    pub fn array(&mut self, array: CUarray) -> Answer<Array> {
        self.arrays.get(&array.addr()).copied().ok_or_else(|| self.invalid_handle("array"))
    }

    pub unsafe fn cuMemGetInfo_v2(&mut self, free: *mut usize, total: *mut usize) -> Answer {
        self.current()?;
        // SAFETY: the real call's contract.
        unsafe { answer(free, self.free_bytes()).and(answer(total, self.config.memory_bytes)) }
    }

    pub unsafe fn cuMemAlloc_v2(&mut self, address: *mut CUdeviceptr, bytes: usize) -> Answer {
        // SAFETY: the real call's contract.
        unsafe { answer(address, self.allocate(Kind::Device, bytes)?) }
    }

    pub unsafe fn cuMemAllocManaged(
        &mut self,
        address: *mut CUdeviceptr,
        bytes: usize,
        _flags: c_uint,
    ) -> Answer {
        // SAFETY: the real call's contract.
        unsafe { answer(address, self.allocate(Kind::Managed, bytes)?) }
    }

    pub fn cuMemFree_v2(&mut self, address: CUdeviceptr) -> Answer {
        self.release(address, &[Kind::Device, Kind::Managed])
    }

    pub unsafe fn cuMemHostAlloc(
        &mut self,
        pointer: *mut *mut c_void,
        bytes: usize,
        _flags: c_uint,
    ) -> Answer {
        // SAFETY: the real call's contract.
        unsafe { answer(pointer, host_pointer(self.allocate(Kind::Pinned, bytes)?).cast()) }
    }

    pub fn cuMemFreeHost(&mut self, pointer: *mut c_void) -> Answer {
        self.release(pointer.addr() as u64, &[Kind::Pinned])
    }

    pub fn cuMemHostRegister_v2(
        &mut self,
        pointer: *mut c_void,
        bytes: usize,
        _flags: c_uint,
    ) -> Answer {
        let device = self.current()?;
        require(!pointer.is_null() && bytes > 0)?;
        let (start, tagged) =
            (pointer.expose_provenance(), self.config.distinct_registered_addresses);
        let registered = self.memory.register(device, start as u64, bytes, tagged);
        registered.then_some(()).ok_or(CUresult::CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED)
    }

    pub fn cuMemHostUnregister(&mut self, pointer: *mut c_void) -> Answer {
        self.release(pointer.addr() as u64, &[Kind::Registered])
    }

    pub unsafe fn cuMemHostGetDevicePointer_v2(
        &mut self,
        address: *mut CUdeviceptr,
        pointer: *mut c_void,
        _flags: c_uint,
    ) -> Answer {
        self.current()?;
        let host = pointer.addr() as u64;
        let found =
            self.memory.find(host).filter(|found| found.kind.is_host()).ok_or(INVALID_VALUE)?;
        // SAFETY: the real call's contract.
        unsafe { answer(address, found.address + (host - found.range().start)) }
    }

    pub unsafe fn cuPointerGetAttributes(
        &mut self,
        count: c_uint,
        attributes: *mut Attribute,
        values: *mut *mut c_void,
        address: CUdeviceptr,
    ) -> Answer {
        let found = self.memory.find(address);
        let kind = found.map_or(Kind::Pageable, |found| found.kind);
        let memory_type = match kind {
            Kind::Pageable => CUmemorytype(0),
            Kind::Pinned | Kind::Registered => CUmemorytype::CU_MEMORYTYPE_HOST,
            Kind::Device | Kind::Managed => CUmemorytype::CU_MEMORYTYPE_DEVICE,
        };
        let offset =
            found.map_or(0, |found| host_pointer(address).addr() as u64 - found.range().start);
        // SAFETY: the real call's contract, by which each value has its attribute's type.
        unsafe {
            let count = count as usize;
            for (&attribute, &out) in array(attributes, count)?.iter().zip(array(values, count)?) {
                match attribute {
                    Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE => answer(out.cast(), memory_type),
                    Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED => {
                        answer(out.cast(), c_uint::from(kind == Kind::Managed))
                    }
                    Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL => {
                        answer(out.cast(), found.map_or(-2, |found| found.device as c_int))
                    }
                    Attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER => {
                        answer(out.cast(), found.map_or(0, |found| found.address + offset))
                    }
                    Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR => {
                        answer(out.cast(), found.map_or(0, |_| address - offset))
                    }
                    Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE => {
                        answer(out.cast(), found.map_or(0, |found| found.bytes))
                    }
                    Attribute::CU_POINTER_ATTRIBUTE_CONTEXT => {
                        let owner = found.filter(|found| found.pool.is_none());
                        answer(
                            out.cast(),
                            owner.map_or(0, |found| self.contexts[found.device].handle),
                        )
                    }
                    Attribute::CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE => {
                        answer(out.cast(), found.and_then(|found| found.pool).unwrap_or(0))
                    }
                    _ => Err(INVALID_VALUE),
                }?;
            }
        }
        Ok(())
    }

    pub unsafe fn cuMemGetAddressRange_v2(
        &mut self,
        start: *mut CUdeviceptr,
        bytes: *mut usize,
        address: CUdeviceptr,
    ) -> Answer {
        self.current()?;
        let found = self.memory.find(address).ok_or(CUresult::CUDA_ERROR_NOT_FOUND)?;
        // SAFETY: the real call's contract.
        unsafe { answer(start, found.address).and(answer(bytes, found.bytes)) }
    }

    pub unsafe fn cuArray3DCreate_v2(
        &mut self,
        out: *mut CUarray,
        descriptor: *const CUDA_ARRAY3D_DESCRIPTOR,
    ) -> Answer {
        // SAFETY: the real call's contract.
        let descriptor = unsafe { array(descriptor, 1) }?[0];
        let channel_bytes = match descriptor.Format {
            Format::CU_AD_FORMAT_UNSIGNED_INT8 | Format::CU_AD_FORMAT_SIGNED_INT8 => 1,
            Format::CU_AD_FORMAT_UNSIGNED_INT16
            | Format::CU_AD_FORMAT_SIGNED_INT16
            | Format::CU_AD_FORMAT_HALF => 2,
            Format::CU_AD_FORMAT_UNSIGNED_INT32
            | Format::CU_AD_FORMAT_SIGNED_INT32
            | Format::CU_AD_FORMAT_FLOAT => 4,
            _ => return Err(INVALID_VALUE),
        };
        let extent = [descriptor.Width, descriptor.Height.max(1), descriptor.Depth.max(1)];
        require(matches!(descriptor.NumChannels, 1 | 2 | 4))?;
        let device = self.current()?;
        let dimensions = if descriptor.Depth > 0 { 3 } else { 1 + descriptor.Height.min(1) };
        let fits =
            |(&limit, len)| self.attribute(device, limit).is_ok_and(|limit| len <= limit as usize);
        require(
            ARRAY_LIMITS
                .iter()
                .any(|limits| limits.len() == dimensions && limits.iter().zip(extent).all(fits)),
        )?;
        let element_bytes = channel_bytes * descriptor.NumChannels as usize;
        let address =
            self.allocate(Kind::Device, extent.iter().product::<usize>() * element_bytes)?;
        let handle = new_handle();
        self.arrays.insert(handle, Array { address, extent, element_bytes });
        // SAFETY: the real call's contract.
        unsafe { answer(out, as_pointer(handle)) }
    }

    pub fn cuArrayDestroy(&mut self, array: CUarray) -> Answer {
        let address = self.array(array)?.address;
        self.release(address, &[Kind::Device])?;
        self.arrays.remove(&array.addr());
        Ok(())
    }
}
