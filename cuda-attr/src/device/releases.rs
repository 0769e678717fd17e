//! Giving memory back without waiting for the device.
//!
//! The driver's plain frees wait for every kernel, and hold up every other thread meanwhile. So device
//! memory is freed in the order of an idle stream, and the rest goes on a bounded shelf. From there it
//! is reused, or released at a moment when the user has asked to wait.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::frees::Patience;
use super::{
    Class, Context, DriverPool, FailedWait, Fence, Fences, Frees, RawStream, Resource, Shelf,
    Shelved,
};
use crate::sync::{Mutex, lock};
use crate::{MemoryKind, Result, trace};

/// The bound of the shelf.
const MAX_BYTES: usize = 256 << 20;

pub(crate) struct Releases {
    pub context: Arc<Context>,
    /// New memory is zeroed here. The legacy stream would not order that before later work.
    pub zeroing: Arc<RawStream>,
    /// Whether the device has stream-ordered frees and pools.
    pub is_stream_ordered: bool,
    pub frees: Frees,
    pub deferred: Shelf,
    /// Dropped pools whose frees the driver has not seen finish, oldest first.
    retired: Mutex<VecDeque<Arc<DriverPool>>>,
}

impl Releases {
    pub fn new(context: &Arc<Context>, is_stream_ordered: bool) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            context: Arc::clone(context),
            zeroing: Arc::new(RawStream::create(context, 0)?),
            is_stream_ordered,
            frees: Frees::new(context),
            deferred: Shelf::default(),
            retired: Mutex::default(),
        }))
    }

    /// Whether this is work of ours that the user cannot see, and so should not wait for.
    pub fn is_zeroing(&self, fence: &Fence) -> bool {
        fence.stream() == self.zeroing.id()
    }

    /// Releases the resource now if that stalls nothing, and otherwise later. It waits only if the
    /// shelf overflows.
    ///
    /// # Safety
    ///
    /// The resource must be of this context, and `pending` must cover all work that may still use it.
    pub unsafe fn release(&self, resource: Resource, mut pending: Fences) {
        pending.retain(|fence| !fence.is_known_complete());
        match resource {
            Resource::Memory { kind: MemoryKind::Device, address, .. }
                if self.is_stream_ordered =>
            {
                // SAFETY: the caller's contract.
                unsafe { self.frees.free_promptly(address, pending.iter(), self.zeroing.link()) }
            }
            _ => {
                if self.deferred.put(Shelved { resource, pending }) > MAX_BYTES {
                    self.trim();
                }
            }
        }
    }

    /// Takes a resource off the shelf that at most our own zeroing may still use. Pinned memory has none.
    pub fn reuse(&self, classes: RangeInclusive<Class>) -> Option<Shelved> {
        self.deferred.take(classes, |fence| self.is_zeroing(fence) || fence.has_completed())
    }

    /// Destroys a pool once it is empty, and waits for nothing. The driver may be given a pool with frees
    /// pending, but can then crash in a later wait.
    pub fn retire(&self, pool: Arc<DriverPool>) {
        self.context.driver.report(self.frees.settle_all(&mut Patience::Polls(0)).map(drop));
        let oldest = lock(&self.retired).pop_front();
        self.destroy_if_empty(oldest.into_iter().chain([pool]));
    }

    fn destroy_if_empty(&self, pools: impl IntoIterator<Item = Arc<DriverPool>>) {
        for pool in pools {
            let drained = pool.drain();
            if drained != Ok(true) {
                self.context.driver.report(drained.map(drop));
                lock(&self.retired).push_back(pool);
            }
        }
    }

    /// Releases the shelf, which waits for the device. It returns whether any memory came back.
    pub fn trim(&self) -> bool {
        let entries = self.deferred.take_all();
        let any = entries.len() > 0;
        let _span = trace::wait("the whole device, to release memory", || any);
        for Shelved { resource, pending } in entries {
            let finished =
                FailedWait::finish_all(pending.iter(), "the work on memory that is released");
            if finished.map_or_else(|failed| failed.report(&self.context), |()| true) {
                // SAFETY: `release` was promised that these fences cover all work on the resource.
                unsafe { resource.release(&self.context) }
            }
        }
        let settled = self.frees.finish(self.zeroing.link());
        let any = any || settled == Ok(true);
        self.context.driver.report(settled.map(drop));
        let retired = mem::take(&mut *lock(&self.retired));
        self.destroy_if_empty(retired);
        any
    }
}

impl Drop for Releases {
    fn drop(&mut self) {
        if !lock(&self.retired).is_empty() {
            self.context.driver.report(self.frees.settle_all(&mut Patience::Wait).map(drop));
        }
        self.trim();
    }
}
