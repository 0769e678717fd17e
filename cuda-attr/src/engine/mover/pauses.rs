//! The *pause* between two turns: a one-byte fill, which takes a stream off its copy engine for a moment.

#![allow(unsafe_code)]

use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::driver::call;
use crate::memory::{Allocation, Release};
use crate::order::{ActiveStream, Fence, Tracker};
use crate::reclaim::Resource;
use crate::{Device, Error, MemoryKind, Result};

/// Each pause fills the next of this many bytes, so that the pauses of different streams need no order between them.
const BYTES: usize = 64 << 10;

/// The device memory that pauses fill. Nothing reads it.
#[derive(Default)]
pub(super) struct Pauses {
    memory: OnceLock<(u64, Allocation)>,
    count: AtomicUsize,
}

impl Pauses {
    /// Returns the memory's address, or `None` if the device is full, since a copy also works without its pauses. This
    /// does not trim to make room, because a trim waits for unrelated work.
    pub fn allocate(&self, device: &Device) -> Result<Option<u64>> {
        if self.memory.get().is_none() {
            let resource = match Resource::allocate(device.context(), MemoryKind::Device, BYTES) {
                Err(Error::OutOfMemory { .. }) => return Ok(None),
                resource => resource?,
            };
            let (address, tracker) = (resource.address(), Tracker::new(device, MemoryKind::Device));
            let allocation =
                Allocation::new(tracker, ptr::dangling_mut(), Release::Resource(resource));
            // If another thread was faster, this frees ours.
            let _ = self.memory.set((address, allocation));
        }
        Ok(self.memory.get().map(|&(address, _)| address))
    }

    /// # Safety
    ///
    /// The caller must pass a fence that covers the pause to [`keep_until`](Self::keep_until).
    pub unsafe fn enqueue(&self, stream: &ActiveStream<'_>) -> Result<()> {
        let Some(start) = self.allocate(stream.device)? else { return Ok(()) };
        let address = start + (self.count.fetch_add(1, Ordering::Relaxed) % BYTES) as u64;
        // SAFETY: the byte lies in our memory, which the caller's fence will keep alive.
        unsafe { call!(stream.driver(), cuMemsetD8Async(address, 0, 1, stream.raw())) }
    }

    pub fn keep_until(&self, fence: Fence) {
        if let Some((_, allocation)) = self.memory.get() {
            allocation.tracker.after_read(fence);
        }
    }
}
