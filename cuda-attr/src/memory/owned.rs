//! Buffers over memory that an `Arc` keeps alive.

#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use bytemuck::Pod;

use super::allocation::{Allocation, Release, byte_len};
use super::buffer::{Buffer, DeviceBuffer, ManagedBuffer, PinnedBuffer, ReadOnlyBuffer};
use super::register::{device_address, register_range};
use crate::driver::{Handle, call};
use crate::storage::ReadOnly;
use crate::sys::{CU_MEMHOSTREGISTER_READ_ONLY, CUdeviceptr, CUresult};
use crate::{Device, Driver, Result};

/// How drivers refuse to register memory that cannot be written.
const NOT_WRITABLE: [CUresult; 3] = [
    CUresult::CUDA_ERROR_INVALID_VALUE,
    CUresult::CUDA_ERROR_OPERATING_SYSTEM,
    CUresult::CUDA_ERROR_NOT_PERMITTED,
];

impl Allocation {
    fn keep(&mut self, owner: impl Send + Sync + 'static) {
        self.release = Release::ByOwner(ManuallyDrop::new(AssertUnwindSafe(Box::new(owner))));
    }
}

impl<T: Pod> DeviceBuffer<T> {
    /// Like [`borrow_raw`](Self::borrow_raw), for memory that `owner` keeps alive, such as a framework's tensor.
    /// The buffer holds `owner` until all work of its own, its parts, its pool and its graphs has finished.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let tensor = std::sync::Arc::new(device.alloc::<u8>(64)?);
    /// // SAFETY: the tensor owns the memory, and is not used again.
    /// let mut buffer = unsafe { DeviceBuffer::<u8>::from_owner(&device, tensor.address(), 64, tensor) }?;
    /// buffer.fill(7, &stream)?;
    /// assert_eq!(buffer.to_vec(&stream)?, [7; 64]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`borrow_raw`](Self::borrow_raw).
    ///
    /// # Safety
    ///
    /// As for [`borrow_raw`](Self::borrow_raw), except that the memory need stay allocated only while `owner` lives.
    pub unsafe fn from_owner(
        device: &Device,
        address: CUdeviceptr,
        len: usize,
        owner: Arc<impl Send + Sync + ?Sized + 'static>,
    ) -> Result<Self> {
        // SAFETY: the caller keeps the contract of `borrow_raw` while `owner` lives, and the next line makes the buffer
        // hold it.
        let mut buffer = unsafe { Self::borrow_raw(device, address, len) }?;
        buffer.storage.0.keep(owner);
        Ok(buffer)
    }
}

impl<T: Pod> PinnedBuffer<T> {
    /// Like [`DeviceBuffer::from_owner`], for host memory that is page-locked already.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let mut theirs = device.alloc_pinned::<u8>(4)?;
    /// let pointer = theirs.as_mut_slice()?.as_mut_ptr();
    /// // SAFETY: `theirs` owns the memory, and is not used again.
    /// let buffer = unsafe { PinnedBuffer::from_owner(&device, pointer, 4, std::sync::Arc::new(theirs)) }?;
    /// assert_eq!(buffer.to_vec(&stream)?, [0; 4]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`DeviceBuffer::borrow_raw`].
    ///
    /// # Safety
    ///
    /// As for [`DeviceBuffer::from_owner`]. The memory must also be writable.
    pub unsafe fn from_owner(
        device: &Device,
        pointer: *mut T,
        len: usize,
        owner: Arc<impl Send + Sync + ?Sized + 'static>,
    ) -> Result<Self> {
        // SAFETY: the caller keeps the contract of `borrow_raw` while `owner` lives, and the next line makes the buffer
        // hold it.
        let mut buffer = unsafe { Self::borrow_raw(device, pointer, len) }?;
        buffer.storage.0.keep(owner);
        Ok(buffer)
    }
}

impl<T: Pod> ManagedBuffer<T> {
    /// Like [`DeviceBuffer::from_owner`], for managed memory.
    ///
    /// # Errors
    ///
    /// As for [`borrow_raw`](Self::borrow_raw).
    ///
    /// # Safety
    ///
    /// As for [`DeviceBuffer::from_owner`].
    pub unsafe fn from_owner(
        device: &Device,
        address: CUdeviceptr,
        len: usize,
        owner: Arc<impl Send + Sync + ?Sized + 'static>,
    ) -> Result<Self> {
        // SAFETY: the caller keeps the contract of `borrow_raw` while `owner` lives, and the next line makes the buffer
        // hold it.
        let mut buffer = unsafe { Self::borrow_raw(device, address, len) }?;
        buffer.storage.0.keep(owner);
        Ok(buffer)
    }
}

/// A registration, and the owner of its memory, which is leaked if the driver may still hold that.
struct Registration<O: ?Sized> {
    device: Device,
    host: Handle<u8>,
    owner: Option<Arc<O>>,
}

impl<O: ?Sized> Drop for Registration<O> {
    fn drop(&mut self) {
        let host = self.host.0.cast();
        // SAFETY: we registered this memory, and an owner is dropped only once no work uses it.
        let unregister = |driver: &Driver| unsafe { call!(driver, cuMemHostUnregister(host)) };
        if !self.device.context().release(unregister) {
            std::mem::forget(self.owner.take());
        }
    }
}

impl Device {
    /// Page-locks memory that is shared or read-only, such as an `Arc<[T]>` or a mapping of a file, so that copies
    /// can read it with no staging. Nothing can write it through the buffer.
    ///
    /// The buffer holds `owner`. Dropping it waits for the whole device, as the driver's call does, so that the memory
    /// can be unmapped or registered again at once.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let table: std::sync::Arc<[u32]> = vec![1, 2, 3].into();
    /// let host = device.register_read_only(table.clone())?;
    /// let mut gpu = device.alloc(3)?;
    /// host.copy_to(&mut gpu, &stream)?;
    /// assert_eq!(gpu.to_vec(&stream)?, *table);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory),
    /// [`Error::UnsupportedElement`](crate::Error::UnsupportedElement), or [`Error::Driver`](crate::Error::Driver), as
    /// when the memory is registered already, or the device cannot map read-only memory.
    #[doc(alias = "cuMemHostRegister", alias = "CU_MEMHOSTREGISTER_READ_ONLY")]
    pub fn register_read_only<T: Pod>(
        &self,
        owner: Arc<impl AsRef<[T]> + Send + Sync + ?Sized + 'static>,
    ) -> Result<ReadOnlyBuffer<T>> {
        // This borrow stays valid for as long as we hold a share of the owner.
        let elements = (*owner).as_ref();
        let (host, len) = (elements.as_ptr().cast_mut().cast::<u8>(), elements.len());
        let (mut allocation, bytes) = (self.unregistered(host), byte_len::<T>(len)?);
        if bytes == 0 {
            return Ok(Buffer::new(0, 0, ReadOnly(allocation)));
        }
        let _entered = self.context().enter_relaxed()?;
        // The flag comes second, since it makes whole pages read-only, and heap memory shares those with other buffers.
        // SAFETY: the registration below keeps the owner until the memory is unregistered.
        unsafe {
            match register_range(self, host, bytes, 0) {
                Err(error) if error.code().is_some_and(|code| NOT_WRITABLE.contains(&code)) => {
                    register_range(self, host, bytes, CU_MEMHOSTREGISTER_READ_ONLY)
                }
                result => result,
            }
        }?;
        let (device, owner) = (self.clone(), Some(owner));
        allocation.keep(Registration { device, host: Handle(host), owner });
        let address = device_address(self, host)?;
        allocation.tracker.facts.host_offset =
            (host.expose_provenance() as u64).wrapping_sub(address);
        Ok(Buffer::new(address, len, ReadOnly(allocation)))
    }
}
