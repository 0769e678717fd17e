//! Buffers over memory that someone else owns.

#![allow(unsafe_code)]

use std::ptr;

use bytemuck::Pod;

use super::allocation::{Allocation, Placed, Release, byte_len};
use super::buffer::{Buffer, DeviceBuffer, ManagedBuffer, PinnedBuffer};
use super::describe::describe;
use super::range::resolve;
use crate::order::Tracker;
use crate::storage::{Managed, OnDevice, Pinned};
use crate::sys::CUdeviceptr;
use crate::{Device, Error, MemoryKind, Result};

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

fn borrow<T>(device: &Device, address: u64, len: usize, kind: MemoryKind) -> Result<Placed> {
    let mut tracker = Tracker::new(device, kind);
    tracker.facts.foreign = true;
    if byte_len::<T>(len)? == 0 {
        let dangling = ptr::dangling_mut::<T>().cast();
        return Ok((0, Allocation::new(tracker, dangling, Release::NOTHING)));
    }
    check_pointer::<T>(address, len)?;
    let found = describe(device, address, len * size_of::<T>())?;
    if found.kind != kind {
        return Err(Error::WrongMemoryKind { entry: 0, expected: kind, found: found.kind });
    }
    if kind == MemoryKind::Device && usize::try_from(found.ordinal) != Ok(device.ordinal()) {
        return Err(Error::WrongContext { what: "memory" });
    }
    resolve(..len, found.available.map_or(len, |bytes| bytes / size_of::<T>()))?;
    if found.device_address == 0 {
        let problem = "is not mapped for the device";
        return Err(Error::BadAddress { entry: 0, address, problem });
    }
    tracker.facts.in_other_context = kind == MemoryKind::Device && found.in_other_context;
    tracker.facts.host_offset = address.wrapping_sub(found.device_address);
    let host = ptr::with_exposed_provenance_mut(address as usize);
    Ok((found.device_address, Allocation::new(tracker, host, Release::NOTHING)))
}

impl<T: Pod> DeviceBuffer<T> {
    /// Treats memory that someone else owns as a buffer. Dropping the buffer waits for its work,
    /// and frees nothing.
    ///
    /// The buffer cannot see work that others queue, so copies from it always keep stream order.
    ///
    /// Virtual memory can be borrowed as far as it is mapped, across mappings and reservations.
    /// Memory of another context on the same GPU can be borrowed too, but only the driver's own
    /// calls copy it, never a mover's kernel.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// # let owner = device.alloc::<f32>(4)?;
    /// # let their_address = owner.address();
    /// // SAFETY: the owner keeps 4 elements there, and does not use them meanwhile.
    /// let borrowed = unsafe { DeviceBuffer::<f32>::borrow_raw(&device, their_address, 4) }?;
    /// assert_eq!(borrowed.to_vec(&stream)?, [0.0; 4]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::WrongMemoryKind`], [`Error::WrongContext`], [`Error::BadAddress`],
    /// [`Error::InvalidRange`] if the range leaves its allocation, registration or mappings,
    /// [`Error::SizeOverflow`], [`Error::UnsupportedElement`] or [`Error::Driver`].
    ///
    /// # Safety
    ///
    /// - The memory must be initialised. It must stay allocated until the buffer and any
    ///   [parts](Self::split_off) of it have been dropped;
    ///   for ever, if the buffer is forgotten or its drop [reports an
    ///   error](crate::Driver::take_drop_errors).
    /// - No other buffer may cover any of it, and nothing may be copied into a read-only mapping.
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
        device.require_concurrent_managed_access(device.ordinal())?;
        let (address, allocation) = borrow::<T>(device, address, len, MemoryKind::Managed)?;
        Ok(Buffer::new(address, len, Managed(allocation)))
    }
}
