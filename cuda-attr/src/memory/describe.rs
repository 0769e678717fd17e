//! Asks the driver what kind of memory an address belongs to, and how far that memory reaches.

#![allow(unsafe_code)]

use std::ffi::c_void;

use crate::driver::call;
use crate::sys::{CUmemorytype, CUpointer_attribute as Attribute};
use crate::{Device, MemoryKind, Result};

/// What the driver knows of an address.
pub(crate) struct PointerInfo {
    pub kind: MemoryKind,
    /// 0 if the device cannot reach it.
    pub device_address: u64,
    pub ordinal: i32,
    pub in_other_context: bool,
    /// Bytes from the address on that one copy may touch, if the driver knows.
    pub available: Option<usize>,
    /// Whether it is in a mapping of virtual memory, which a copy may leave for the next.
    is_virtual: bool,
}

/// Follows mappings of virtual memory only until `wanted` bytes are available.
pub(crate) fn describe(device: &Device, address: u64, wanted: usize) -> Result<PointerInfo> {
    let _entered = device.context().enter()?;
    let mut first = describe_one(device, address)?;
    while let Some(available) = first.available.filter(|&bytes| first.is_virtual && bytes < wanted)
    {
        let next = describe_one(device, address + available as u64)?;
        let continues = next.is_virtual && next.kind == first.kind;
        let Some(more) = next.available.filter(|_| continues) else { break };
        first.available = Some(available + more);
        first.in_other_context |= next.ordinal != first.ordinal;
    }
    Ok(first)
}

/// The context must be current.
fn describe_one(device: &Device, address: u64) -> Result<PointerInfo> {
    let (mut memory_type, mut is_managed, mut ordinal) = (CUmemorytype(0), 0_u32, 0_i32);
    let (mut device_address, mut start, mut size) = (0_u64, 0_u64, 0_usize);
    let (mut context, mut pool) = (0_usize, 0_usize);
    let questions: [(_, *mut c_void); 8] = [
        (Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (&raw mut memory_type).cast()),
        (Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED, (&raw mut is_managed).cast()),
        (Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, (&raw mut ordinal).cast()),
        (Attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER, (&raw mut device_address).cast()),
        (Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, (&raw mut start).cast()),
        (Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE, (&raw mut size).cast()),
        (Attribute::CU_POINTER_ATTRIBUTE_CONTEXT, (&raw mut context).cast()),
        (Attribute::CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, (&raw mut pool).cast()),
    ];
    let (driver, mut attributes) = (device.driver(), questions.map(|question| question.0));
    let mut values = questions.map(|question| question.1);
    let (attributes, values) = (attributes.as_mut_ptr(), values.as_mut_ptr());
    // SAFETY: each of the eight values has room for its attribute.
    unsafe { call!(driver, cuPointerGetAttributes(8, attributes, values, address)) }?;

    // For virtual memory and host pools, the range above is not that of the usable memory.
    let ask_again = context == 0 && device_address != 0;
    if ask_again {
        // SAFETY: both are writable.
        unsafe { call!(driver, cuMemGetAddressRange_v2(&mut start, &mut size, address)) }?;
    }
    let offset = address.checked_sub(start).filter(|&offset| offset < size as u64);
    Ok(PointerInfo {
        kind: match memory_type {
            _ if is_managed != 0 => MemoryKind::Managed,
            CUmemorytype::CU_MEMORYTYPE_DEVICE => MemoryKind::Device,
            CUmemorytype::CU_MEMORYTYPE_HOST => MemoryKind::Pinned,
            _ => MemoryKind::Pageable,
        },
        device_address,
        ordinal,
        in_other_context: context != 0 && context != device.as_raw().addr(),
        available: offset.map(|offset| size - offset as usize),
        is_virtual: ask_again && pool == 0,
    })
}
