//! Page-locking host memory that the user already has.

#![allow(unsafe_code)]

use std::alloc::Layout;
use std::any::TypeId;
use std::mem::ManuallyDrop;

use bytemuck::Pod;

use super::allocation::{Allocation, Release, byte_len};
use super::buffer::{Buffer, PinnedBuffer, RegisteredBuffer};
use super::describe::describe;
use super::foreign::check_pointer;
use crate::driver::{Handle, call};
use crate::order::Tracker;
use crate::reclaim::{Backing, Resource};
use crate::storage::{Pinned, Registered};
use crate::sys::{CU_MEMHOSTREGISTER_DEVICEMAP, CU_MEMHOSTREGISTER_PORTABLE};
use crate::{Device, Error, MemoryKind, Rejected, Result};

impl Device {
    /// Page-locks a `Vec` in place, so that copies need no staging.
    /// [`into_vec`](RegisteredBuffer::into_vec) gives it back.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// let text = device.register(b"abcd".to_vec())?;
    /// assert_eq!((text.kind(), text.as_slice()?), (MemoryKind::Pinned, &b"abcd"[..]));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`],
    /// [`Error::UnsupportedElement`] or
    /// [`Error::Driver`], together with the `Vec`, or with a copy of it if
    /// the driver may still hold its memory.
    #[doc(alias = "cuMemHostRegister")]
    pub fn register<T: Pod>(
        &self,
        mut vec: Vec<T>,
    ) -> Result<RegisteredBuffer<T>, Rejected<Vec<T>>> {
        let mut allocation = self.unregistered(vec.as_mut_ptr());
        allocation.vec_of = Some(TypeId::of::<T>());
        let backing =
            Backing::Heap(Layout::array::<T>(vec.capacity()).expect("the Vec has this layout"));
        // SAFETY: if it gets registered, the allocation takes the memory over.
        let locked = match unsafe { page_lock::<T>(&mut allocation, vec.len(), backing) } {
            Err(error) if matches!(allocation.release, Release::Unlocked(_)) => {
                return Err(Rejected { error, value: vec });
            }
            locked => locked,
        };
        let vec = ManuallyDrop::new(vec);
        match locked {
            Ok(address) => Ok(Buffer::new(address, vec.len(), Registered(allocation))),
            // Unregistering may fail too, and the memory must then be leaked.
            Err(error) => Err(Rejected { error, value: vec.to_vec() }),
        }
    }

    /// Page-locks borrowed or mapped memory until the buffer is dropped. That drop waits for the whole
    /// device, as the driver's call does.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let mut mapped = [1_u8; 4];
    /// // SAFETY: the array outlives the buffer, and nothing else uses it meanwhile.
    /// let mut buffer = unsafe { device.register_raw(mapped.as_mut_ptr(), 4) }?;
    /// device.alloc(4)?.copy_to(&mut buffer, &stream)?;
    /// drop(buffer);
    /// assert_eq!(mapped, [0; 4]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::BadAddress`], and those of [`register`](Self::register).
    ///
    /// # Safety
    ///
    /// `pointer` must point to `len` initialised, writable elements. They must stay mapped, and be
    /// used only through the buffer, until it and any parts of it have been dropped;
    /// for ever, if it is forgotten or its
    /// drop [reports an error](crate::Driver::take_drop_errors).
    #[doc(alias = "cuMemHostRegister")]
    pub unsafe fn register_raw<T: Pod>(
        &self,
        pointer: *mut T,
        len: usize,
    ) -> Result<PinnedBuffer<T>> {
        check_pointer::<T>(pointer.addr() as u64, len)?;
        let mut allocation = self.unregistered(pointer);
        allocation.tracker.facts.must_release_at_drop = true;
        // SAFETY: the caller keeps the memory alive.
        let address = unsafe { page_lock::<T>(&mut allocation, len, Backing::Borrowed) }?;
        Ok(Buffer::new(address, len, Pinned(allocation)))
    }

    pub(super) fn unregistered<T>(&self, pointer: *mut T) -> Allocation {
        Allocation::new(Tracker::new(self, MemoryKind::Pinned), pointer.cast(), Release::NOTHING)
    }
}

/// Returns the memory's address for the GPU. The allocation takes the backing over, unless this fails
/// and leaves it `Unlocked`.
///
/// # Safety
///
/// The allocation must point to `len` elements of that backing, which outlive it.
unsafe fn page_lock<T>(allocation: &mut Allocation, len: usize, backing: Backing) -> Result<u64> {
    let (device, bytes) = (&allocation.tracker.device, byte_len::<T>(len)?);
    if bytes == 0 {
        allocation.release = Release::Unlocked(backing);
        return Ok(0);
    }
    let (_entered, host) = (device.context().enter_relaxed()?, allocation.host.0);
    // SAFETY: the caller vouches for the memory.
    unsafe { register_range(device, host, bytes, 0) }?;
    let bounds = Vec::new();
    allocation.release =
        Release::Resource(Resource::Registration { host: Handle(host), backing, bounds });
    let address = device_address(device, host)?;
    allocation.tracker.facts.host_offset = (host.expose_provenance() as u64).wrapping_sub(address);
    Ok(address)
}

/// # Safety
///
/// The memory must stay mapped until it is unregistered. The device's context must be current.
pub(crate) unsafe fn register_range(
    device: &Device,
    host: *mut u8,
    bytes: usize,
    flags: u32,
) -> Result<()> {
    let flags = flags | CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
    device.retry_after_trim(|| {
        // SAFETY: the caller keeps the memory mapped until it is unregistered.
        unsafe { call!(device.driver(), cuMemHostRegister_v2(host.cast(), bytes, flags)) }
            .map_err(|error| error.allocating(bytes, MemoryKind::Pinned))
    })
}

/// Where the GPU finds registered memory.
pub(crate) fn device_address(device: &Device, host: *mut u8) -> Result<u64> {
    let mut address = 0;
    // SAFETY: `address` is writable.
    unsafe { call!(device.driver(), cuMemHostGetDevicePointer_v2(&mut address, host.cast(), 0)) }?;
    Ok(address)
}

impl<T: Pod> RegisteredBuffer<T> {
    /// Waits for this buffer's work, unlocks the memory, and gives the `Vec` back. Unlocking waits
    /// for the whole device.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let mut host = device.register(vec![1_u8; 2])?;
    /// device.alloc(2)?.copy_to(&mut host, &stream)?;
    /// assert_eq!(host.into_vec()?, [0, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::CannotGiveBack`] for a [part](Self::split_off), a [cast](Self::cast) or a buffer in a graph; or
    /// [`Error::Driver`], together with the buffer. If it was unlocking that failed, dropping the buffer leaks the
    /// memory. Calling this again first asks the driver whether the memory is still locked.
    #[doc(alias = "cuMemHostUnregister")]
    #[allow(clippy::result_large_err, reason = "the buffer must not be lost")]
    pub fn into_vec(mut self) -> Result<Vec<T>, Rejected<Self>> {
        let why = match self.storage.0.vec_of {
            None => Some("it has been split"),
            Some(element) if element != TypeId::of::<T>() => Some("it has been cast"),
            Some(_) => self.storage.0.tracker.is_shared().then_some("a graph still uses it"),
        };
        if let Some(why) = why {
            return Err(Rejected { error: Error::CannotGiveBack { why }, value: self });
        }
        let allocation = &mut self.storage.0;
        let capacity = match unregister(allocation) {
            Ok(Backing::Heap(layout)) => layout.size() / size_of::<T>(),
            Ok(_) => unreachable!("a registered buffer holds a Vec"),
            Err(error) => return Err(Rejected { error, value: self }),
        };
        // SAFETY: these are the parts of the `Vec` that `register` took. No work uses it, and the
        // allocation will no longer free it.
        Ok(unsafe { Vec::from_raw_parts(allocation.host.0.cast(), self.len, capacity) })
    }
}

/// Takes the backing out of the allocation.
fn unregister(allocation: &mut Allocation) -> Result<Backing> {
    allocation.tracker.wait_for_all()?;
    allocation.tracker.follow_up_result()?;
    let (device, host) = (&allocation.tracker.device, allocation.host.0);
    let (backing, is_registered) = match allocation.release {
        Release::Resource(Resource::Registration { backing, .. }) => (backing, true),
        Release::InDoubt(backing) => {
            (backing, describe(device, host.addr() as u64, 0)?.kind == MemoryKind::Pinned)
        }
        Release::Unlocked(backing) => (backing, false),
        _ => unreachable!("a registered buffer holds a Vec"),
    };
    if is_registered {
        let _entered = device.context().enter_relaxed()?;
        allocation.release = Release::InDoubt(backing);
        // SAFETY: we registered this memory, and no work uses it.
        unsafe { call!(device.driver(), cuMemHostUnregister(host.cast())) }?;
    }
    allocation.release = Release::NOTHING;
    Ok(backing)
}
