//! Buffers over memory that someone else owns.

use std::ffi::c_void;
use std::ptr;

use bytemuck::Pod;

use super::allocation::{Allocation, Release, byte_len};
use super::storage::{Managed, OnDevice, Pinned};
use crate::driver::call;
use crate::stream::Tracker;
use crate::sys::{CUdeviceptr, CUmemorytype, CUpointer_attribute as Attribute};
use crate::{Buffer, Device, DeviceBuffer, Error, ManagedBuffer, MemoryKind, PinnedBuffer, Result};

/// What the driver knows of an address.
pub(crate) struct Described {
    kind: MemoryKind,
    device_address: u64,
    ordinal: i32,
    /// Bytes from the address to the end of its allocation, if the driver knows of one.
    pub available: Option<usize>,
}

pub(crate) fn describe(device: &Device, address: u64) -> Result<Described> {
    let (mut memory_type, mut is_managed, mut ordinal) = (CUmemorytype(0), 0_u32, 0_i32);
    let (mut device_address, mut start, mut size) = (0_u64, 0_u64, 0_usize);
    let mut attributes = [
        Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED,
        Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        Attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
        Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE,
    ];
    let mut values: [*mut c_void; 6] = [
        (&raw mut memory_type).cast(),
        (&raw mut is_managed).cast(),
        (&raw mut ordinal).cast(),
        (&raw mut device_address).cast(),
        (&raw mut start).cast(),
        (&raw mut size).cast(),
    ];
    let _entered = device.context().enter()?;
    let (attributes, values) = (attributes.as_mut_ptr(), values.as_mut_ptr());
    // SAFETY: each of the six values has room for its attribute.
    unsafe { call!(device.driver(), cuPointerGetAttributes(6, attributes, values, address)) }?;
    let kind = match memory_type {
        _ if is_managed != 0 => MemoryKind::Managed,
        CUmemorytype::CU_MEMORYTYPE_DEVICE => MemoryKind::Device,
        CUmemorytype::CU_MEMORYTYPE_HOST => MemoryKind::Pinned,
        _ => MemoryKind::Pageable,
    };
    let offset = address.checked_sub(start).filter(|&offset| offset < size as u64);
    Ok(Described { kind, device_address, ordinal, available: offset.map(|it| size - it as usize) })
}

/// Refuses an address that cannot be the start of `len` elements.
pub(super) fn check_pointer<T>(address: u64, len: usize) -> Result<()> {
    let problem = if address.checked_add(byte_len::<T>(len)? as u64).is_none() {
        "starts a range that wraps around"
    } else if address == 0 {
        "is null"
    } else if !address.is_multiple_of(align_of::<T>() as u64) {
        "is not aligned for its element type"
    } else {
        return Ok(());
    };
    Err(Error::BadAddress { entry: 0, address, problem })
}

fn borrow<T>(
    device: &Device,
    address: u64,
    len: usize,
    kind: MemoryKind,
) -> Result<(u64, Allocation)> {
    let mut tracker = Tracker::new(device, kind);
    tracker.foreign = true;
    if byte_len::<T>(len)? == 0 {
        return Ok((
            0,
            Allocation::new(tracker, ptr::dangling_mut::<T>().cast(), Release::Nothing),
        ));
    }
    check_pointer::<T>(address, len)?;
    let found = describe(device, address)?;
    if found.kind != kind {
        return Err(Error::WrongMemoryKind { entry: 0, expected: kind, found: found.kind });
    }
    if kind == MemoryKind::Device && usize::try_from(found.ordinal) != Ok(device.ordinal()) {
        return Err(Error::WrongContext { what: "memory" });
    }
    if let Some(available) = found.available.map(|it| it / size_of::<T>()).filter(|&it| it < len) {
        return Err(Error::InvalidRange { start: 0, end: len, len: available });
    }
    if found.device_address == 0 {
        return Err(Error::BadAddress {
            entry: 0,
            address,
            problem: "is not mapped for the device",
        });
    }
    let host = ptr::with_exposed_provenance_mut(address as usize);
    Ok((found.device_address, Allocation::new(tracker, host, Release::Nothing)))
}

impl<T: Pod> DeviceBuffer<T> {
    /// Treats memory that someone else owns as a buffer. Dropping the buffer waits for its work,
    /// and frees nothing.
    ///
    /// The buffer cannot see work that others queue, so copies from it always keep stream order.
    ///
    /// # Errors
    ///
    /// [`Error::WrongMemoryKind`], [`Error::WrongContext`], [`Error::BadAddress`],
    /// [`Error::InvalidRange`] if the range leaves its allocation or registration,
    /// [`Error::SizeOverflow`], [`Error::UnsupportedElement`] or [`Error::Driver`].
    ///
    /// # Safety
    ///
    /// - The memory must be initialised. It must stay allocated until the buffer has been dropped;
    ///   for ever, if the buffer is forgotten or its drop [reports an
    ///   error](crate::Driver::take_drop_errors).
    /// - No other buffer may cover any of it.
    /// - You must order every other use of it against this buffer's copies and host accesses, for
    ///   example by using one stream for both.
    #[doc(alias = "cuPointerGetAttributes")]
    pub unsafe fn borrow_raw(device: &Device, address: CUdeviceptr, len: usize) -> Result<Self> {
        let (address, allocation) = borrow::<T>(device, address, len, MemoryKind::Device)?;
        Ok(Buffer::new(address, len, OnDevice(allocation)))
    }
}

impl<T: Pod> PinnedBuffer<T> {
    /// Like [`DeviceBuffer::borrow_raw`], for host memory that is page-locked already.
    ///
    /// # Errors
    ///
    /// As for [`DeviceBuffer::borrow_raw`].
    ///
    /// # Safety
    ///
    /// As for [`DeviceBuffer::borrow_raw`]. The memory must also be writable.
    pub unsafe fn borrow_raw(device: &Device, pointer: *mut T, len: usize) -> Result<Self> {
        let host = pointer.expose_provenance() as u64;
        let (address, allocation) = borrow::<T>(device, host, len, MemoryKind::Pinned)?;
        Ok(Buffer::new(address, len, Pinned(allocation)))
    }
}

impl<T: Pod> ManagedBuffer<T> {
    /// Like [`DeviceBuffer::borrow_raw`], for managed memory.
    ///
    /// # Errors
    ///
    /// As for [`DeviceBuffer::borrow_raw`], and [`Error::Unsupported`] as for
    /// [`Device::alloc_managed`].
    ///
    /// # Safety
    ///
    /// As for [`DeviceBuffer::borrow_raw`].
    pub unsafe fn borrow_raw(device: &Device, address: CUdeviceptr, len: usize) -> Result<Self> {
        device.require_concurrent_managed_access()?;
        let (address, allocation) = borrow::<T>(device, address, len, MemoryKind::Managed)?;
        Ok(Buffer::new(address, len, Managed(allocation)))
    }
}
