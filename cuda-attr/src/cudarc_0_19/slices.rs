//! Moves a slice of cudarc's into a buffer, and hands it back.

use std::slice;
use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::{CudaEvent, CudaSlice, CudaStream, DevicePtrMut, DriverError};

use super::{borrow, join_all, owner, take_event};
use crate::DeviceBuffer;
use crate::driver::{Handle, call};
use crate::memory::byte_len;
use crate::memory::{Allocation, Release};
use crate::order::{BufferAccess, NO_READS, Tracker};
use crate::storage::OnDevice;
use crate::sys::{CUevent_st, CUresult};
use crate::{Buffer, Device, Error, MemoryKind, Rejected, Result, Stream};

/// The buffer owns the slice, with no copy and no wait. Dropping it waits for its work, and then drops
/// the slice. The errors are those of [`lend`](super::lend).
impl<T: Pod> TryFrom<CudaSlice<T>> for Buffer<T, OnDevice> {
    type Error = Rejected<CudaSlice<T>>;

    fn try_from(mut slice: CudaSlice<T>) -> Result<Self, Self::Error> {
        let (home, len) = (Arc::clone(slice.stream()), slice.len());
        let taken = Device::try_from(home.context()).and_then(|device| {
            // SAFETY: the device is of `home`, which outlives this statement.
            take_over::<T>(&unsafe { borrow(&device, &home, true) }, &home, len, || {
                join_all(&mut slice, &home).0
            })
        });
        match taken {
            Ok((tracker, address)) => {
                let owned = OwnedSlice { slice: Some(slice), device: tracker.device.clone() };
                // SAFETY: the slice is ours alone, and the tracker follows all earlier work on it.
                Ok(unsafe { Self::owning(owner(owned), tracker, address, len) })
            }
            Err(error) => Err(Rejected { error, value: slice }),
        }
    }
}

/// Gives back the slice that the buffer was made from, with no copy and no wait. cudarc's later work on it comes
/// after ours.
///
/// ```no_run
/// # use cuda_attr::*;
/// # let theirs = cudarc::driver::CudaContext::new(0)?.new_stream()?;
/// let mut ours = DeviceBuffer::try_from(theirs.alloc_zeros::<u32>(2)?).map_err(|refused| refused.error)?;
/// ours.copy_from_slice(&[7, 8], &Stream::try_from(&theirs)?)?;
/// let slice = cudarc::driver::CudaSlice::try_from(ours).map_err(|refused| refused.error)?;
/// assert_eq!(theirs.clone_dtoh(&slice)?, [7, 8]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// The errors are [`Error::CannotGiveBack`], [`Error::Capturing`] and [`Error::Driver`].
impl<T: Pod> TryFrom<Buffer<T, OnDevice>> for CudaSlice<T> {
    type Error = Rejected<Buffer<T, OnDevice>>;

    fn try_from(mut buffer: Buffer<T, OnDevice>) -> Result<Self, Self::Error> {
        let mut give_back = || {
            let (owner, tracker) = buffer.sole_owner()?;
            let why = "it is not a whole slice of cudarc's with this element; to load weights into cudarc's \
                       memory, allocate the slices first and pass them to `weights::load_into`";
            let OwnedSlice { slice, device } = owner
                .and_then(|owner| owner.downcast_mut::<OwnedSlice<T>>())
                .ok_or(Error::CannotGiveBack { why })?;
            let theirs: &mut Self = slice.as_mut().expect("only its drop takes the slice");
            let home = Arc::clone(theirs.stream());
            let event = take_event(theirs.device_ptr_mut(&home).1).map(handle_of);
            // SAFETY: the device is of `home`, and the slice keeps both that and the event alive.
            unsafe { hand_back(&borrow(device, &home, true), tracker, event) }?;
            tracker.take_fences();
            Ok(slice.take().expect("only its drop takes the slice"))
        };
        give_back().map_err(|error| Rejected { error, value: buffer })
    }
}

/// A slice is freed on its stream, which would ruin a capture there. It then stays until the next trim.
struct OwnedSlice<T: 'static> {
    slice: Option<CudaSlice<T>>,
    device: Device,
}

impl<T> Drop for OwnedSlice<T> {
    fn drop(&mut self) {
        let Some(slice) = self.slice.take() else { return };
        let (context, mut can_free) = (self.device.context(), false);
        context.release(|_| {
            // SAFETY: the slice keeps its stream alive, and the context is current.
            can_free = unsafe { context.takes_work_now(slice.stream().cu_stream().cast()) };
            Ok(())
        });
        if can_free {
            context.drop_inside(owner(slice));
        } else {
            let later = Box::new(Self { slice: Some(slice), device: self.device.clone() });
            self.device.deferred_drops().add(self.device.clone(), [later as _]);
        }
    }
}

pub(super) fn handle_of(event: &CudaEvent) -> Handle<CUevent_st> {
    Handle(event.cu_event().cast())
}

/// A record that starts after all work on a slice of `home`, and the slice's address. `ours` must cover `home`.
/// `join` gives that address, and makes `home` wait for the work that cudarc tracks.
pub(super) fn take_over<T>(
    ours: &Stream,
    home: &CudaStream,
    len: usize,
    join: impl FnOnce() -> u64,
) -> Result<(Tracker, u64)> {
    byte_len::<T>(len)?;
    let mut tracker = Tracker::new(ours.device(), MemoryKind::Device);
    let access = &mut BufferAccess { reads: NO_READS, writes: slice::from_mut(&mut tracker) };
    let address = ours.enqueue_on(access, |_| join())?;
    // cudarc keeps the error of a failed wait for later.
    let failed =
        |DriverError(code)| ours.device().driver().check("cuStreamWaitEvent", CUresult(code as _));
    home.context().check_err().or_else(failed).map(|()| (tracker, address))
}

/// Orders a slice's stream, which `ours` must cover, after our work on the slice. Its free is on that stream.
/// `event` is the one that cudarc's other streams wait for, and then covers our work as well as its own.
///
/// # Safety
///
/// The event must be alive, and of the stream's context.
pub(super) unsafe fn hand_back(
    ours: &Stream,
    tracker: &mut Tracker,
    event: Option<Handle<CUevent_st>>,
) -> Result<()> {
    let stream = ours.enter()?;
    stream.refuse_capture("a slice cannot be handed back in one")?;
    tracker.last_uses().try_for_each(|fence| stream.follow(fence))?;
    let Some(Handle(event)) = event else { return Ok(()) };
    // SAFETY: `ours` keeps the stream alive, and the caller promises a live event of the same context.
    unsafe {
        call!(stream.driver(), cuStreamWaitEvent(stream.raw(), event, 0))?;
        call!(stream.driver(), cuEventRecord(event, stream.raw()))
    }
}

impl<T: Pod> DeviceBuffer<T> {
    /// # Safety
    ///
    /// `owner` must own `len` elements at `address`, all work on which the tracker knows of.
    unsafe fn owning(
        owner: crate::device::Owner,
        tracker: Tracker,
        address: u64,
        len: usize,
    ) -> Self {
        let release = Release::ByOwner(std::mem::ManuallyDrop::new(owner));
        let mut allocation = Allocation::new(tracker, std::ptr::dangling_mut(), release);
        allocation.vec_of = Some(std::any::TypeId::of::<T>());
        Buffer::new(address, len, OnDevice(allocation))
    }

    /// The owner of the memory, if it has one, and its record. Nothing else may have a share of it.
    fn sole_owner(
        &mut self,
    ) -> Result<(Option<&mut (dyn std::any::Any + Send + Sync)>, &mut Tracker)> {
        let Allocation { tracker, release, vec_of, .. } = &mut self.storage.0;
        let why = match release {
            Release::ByOwner(_) | Release::Part { .. } if vec_of.is_none() => {
                return Ok((None, tracker));
            }
            _ if tracker.is_shared() => "a graph still uses it",
            Release::ByOwner(owner) => return Ok((Some(&mut *owner.0), tracker)),
            _ => return Ok((None, tracker)),
        };
        Err(Error::CannotGiveBack { why })
    }
}
