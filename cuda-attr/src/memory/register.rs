//! Page-locking host memory that the user already has.

#![allow(unsafe_code)]

use std::alloc::Layout;
use std::mem::{self, ManuallyDrop};

use bytemuck::Pod;

use super::allocation::{Allocation, Release, byte_len};
use super::describe::describe;
use super::foreign::check_pointer;
use super::storage::{Pinned, Registered};
use crate::driver::call;
use crate::stream::Tracker;
use crate::sys::{CU_MEMHOSTREGISTER_DEVICEMAP, CU_MEMHOSTREGISTER_PORTABLE};
use crate::{Buffer, Device, MemoryKind, PinnedBuffer, RegisteredBuffer, Rejected, Result};

impl Device {
    /// Page-locks a `Vec` in place, so that copies need no staging.
    /// [`into_vec`](RegisteredBuffer::into_vec) gives it back.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory),
    /// [`Error::UnsupportedElement`](crate::Error::UnsupportedElement) or
    /// [`Error::Driver`](crate::Error::Driver), together with the `Vec`, or with a copy of it if
    /// the driver may still hold its memory.
    #[doc(alias = "cuMemHostRegister")]
    pub fn register<T: Pod>(
        &self,
        mut vec: Vec<T>,
    ) -> Result<RegisteredBuffer<T>, Rejected<Vec<T>>> {
        let mut allocation = self.unregistered(vec.as_mut_ptr());
        // SAFETY: if it gets registered, the allocation takes the memory over.
        let locked = match unsafe { page_lock::<T>(&mut allocation, vec.len()) } {
            Err(error) if matches!(allocation.release, Release::Nothing) => {
                return Err(Rejected { error, value: vec });
            }
            locked => locked,
        };
        let vec = ManuallyDrop::new(vec);
        allocation.heap = Layout::array::<T>(vec.capacity()).ok();
        match locked {
            Ok(address) => Ok(Buffer::new(address, vec.len(), Registered(allocation))),
            // Unregistering may fail too, and the memory must then be leaked.
            Err(error) => Err(Rejected { error, value: vec.to_vec() }),
        }
    }

    /// Page-locks borrowed or mapped memory until the buffer is dropped.
    ///
    /// # Errors
    ///
    /// [`Error::BadAddress`](crate::Error::BadAddress), and those of [`register`](Self::register).
    ///
    /// # Safety
    ///
    /// `pointer` must point to `len` initialised, writable elements. They must stay mapped, and be
    /// used only through the buffer, until it has been dropped; for ever, if it is forgotten or its
    /// drop [reports an error](crate::Driver::take_drop_errors).
    #[doc(alias = "cuMemHostRegister")]
    pub unsafe fn register_raw<T: Pod>(
        &self,
        pointer: *mut T,
        len: usize,
    ) -> Result<PinnedBuffer<T>> {
        check_pointer::<T>(pointer.addr() as u64, len)?;
        let mut allocation = self.unregistered(pointer);
        // SAFETY: the caller keeps the memory alive.
        let address = unsafe { page_lock::<T>(&mut allocation, len) }?;
        Ok(Buffer::new(address, len, Pinned(allocation)))
    }

    fn unregistered<T>(&self, pointer: *mut T) -> Allocation {
        Allocation::new(Tracker::new(self, MemoryKind::Pinned), pointer.cast(), Release::Nothing)
    }
}

/// Returns the memory's address for the GPU.
///
/// # Safety
///
/// The allocation must point to `len` elements that outlive it.
unsafe fn page_lock<T>(allocation: &mut Allocation, len: usize) -> Result<u64> {
    let (device, bytes) = (&allocation.tracker.device, byte_len::<T>(len)?);
    let (driver, host, mut address) = (device.driver(), allocation.host.0.cast(), 0);
    if bytes > 0 {
        let _entered = device.context().enter_relaxed()?;
        let flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the caller vouches for the memory.
        unsafe { call!(driver, cuMemHostRegister_v2(host, bytes, flags)) }
            .map_err(|error| error.allocating(bytes, MemoryKind::Pinned))?;
        allocation.release = Release::Unregister;
        // SAFETY: `address` is writable.
        unsafe { call!(driver, cuMemHostGetDevicePointer_v2(&mut address, host, 0)) }?;
    }
    Ok(address)
}

impl<T: Pod> RegisteredBuffer<T> {
    /// Waits for this buffer's work, unlocks the memory, and gives the `Vec` back.
    ///
    /// # Errors
    ///
    /// [`Error::Driver`](crate::Error::Driver), together with the buffer. If it was unlocking that
    /// failed, dropping the buffer leaks the memory. Calling this again first asks the driver whether
    /// the memory is still locked.
    #[doc(alias = "cuMemHostUnregister")]
    #[allow(clippy::result_large_err, reason = "the buffer must not be lost")]
    pub fn into_vec(mut self) -> Result<Vec<T>, Rejected<Self>> {
        let allocation = &mut self.storage.0;
        if let Err(error) = unregister(allocation) {
            return Err(Rejected { error, value: self });
        }
        let capacity = mem::take(&mut allocation.heap).map_or(0, |it| it.size() / size_of::<T>());
        // SAFETY: these are the parts of the `Vec` that `register` took. No work uses it, and the
        // allocation will no longer free it.
        Ok(unsafe { Vec::from_raw_parts(allocation.host.0.cast(), self.len, capacity) })
    }
}

fn unregister(allocation: &mut Allocation) -> Result<()> {
    allocation.tracker.wait_for_all()?;
    let (device, host) = (&allocation.tracker.device, allocation.host.0);
    let is_registered = match allocation.release {
        Release::Unregister => true,
        Release::InDoubt => describe(device, host.addr() as u64, 0)?.kind == MemoryKind::Pinned,
        _ => false,
    };
    if is_registered {
        let _entered = device.context().enter_relaxed()?;
        allocation.release = Release::InDoubt;
        // SAFETY: we registered this memory, and no work uses it.
        unsafe { call!(device.driver(), cuMemHostUnregister(host.cast())) }?;
    }
    allocation.release = Release::Nothing;
    Ok(())
}
