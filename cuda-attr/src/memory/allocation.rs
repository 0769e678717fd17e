//! Owned memory, which is released only once its work has finished.

#![allow(unsafe_code)]

use std::alloc::{self, Layout};

use crate::driver::{Handle, call};
use crate::stream::Tracker;
use crate::{Error, Result};

/// The alignment of every allocation that the driver makes.
const DRIVER_ALIGNMENT: usize = 256;

pub(super) struct Allocation {
    pub tracker: Tracker,
    /// Where the host finds the memory. It dangles if the memory is empty or on a device.
    pub host: Handle<u8>,
    pub release: Release,
    /// The memory came from the global allocator, with this layout.
    pub heap: Option<Layout>,
}

pub(super) enum Release {
    Nothing,
    Free(u64),
    FreeHost,
    Unregister,
    /// Unregistering failed, so the driver may or may not still hold the memory.
    InDoubt,
}

impl Allocation {
    pub fn new(tracker: Tracker, host: *mut u8, release: Release) -> Self {
        Self { tracker, host: Handle(host), release, heap: None }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if !self.tracker.finish_or_leak() {
            return;
        }
        let (context, host) = (self.tracker.device.context(), self.host.0);
        // SAFETY: `release` undoes the call that made the memory, and no work uses it any more.
        let released = unsafe {
            match self.release {
                Release::Nothing => true,
                Release::InDoubt => false,
                Release::Free(address) => context.release(|it| call!(it, cuMemFree_v2(address))),
                Release::FreeHost => context.release(|it| call!(it, cuMemFreeHost(host.cast()))),
                Release::Unregister => {
                    context.release(|it| call!(it, cuMemHostUnregister(host.cast())))
                }
            }
        };
        if let Some(layout) = self.heap.filter(|layout| released && layout.size() > 0) {
            // SAFETY: this is the memory of a `Vec` that we took, and the driver has let go of it.
            unsafe { alloc::dealloc(host, layout) }
        }
    }
}

/// The size of `len` elements, if buffers can hold that many of that type.
pub(crate) fn byte_len<T>(len: usize) -> Result<usize> {
    let (size, align) = (size_of::<T>(), align_of::<T>());
    if size == 0 || align > DRIVER_ALIGNMENT {
        return Err(Error::UnsupportedElement { size, align });
    }
    let bytes = len.checked_mul(size).filter(|&bytes| bytes <= isize::MAX as usize);
    bytes.ok_or(Error::SizeOverflow { what: "the size in bytes", count: len, each: size })
}
