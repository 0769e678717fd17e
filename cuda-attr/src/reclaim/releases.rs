//! Gives memory back to the driver without waiting for the device.
//!
//! The driver's plain frees wait for every kernel, and hold up every other thread meanwhile. So device
//! memory is freed in the order of an idle stream, and the rest goes into a bounded cache. From there it
//! is reused, or released at a moment when the user has asked to wait.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::driver_pool::DriverPool;
use super::frees::{Frees, Patience};
use super::resource::{Resource, ResourceClass};
use super::reuse_cache::{CachedResource, ReuseCache};
use crate::device::{Context, RawEvent, RawStream};
use crate::order::{FailedWait, Fence, Fences};
use crate::sync::atomic::{AtomicBool, Ordering};
use crate::sync::{Mutex, lock};
use crate::{MemoryKind, Result, trace};

/// The most bytes that the cache of released resources may hold.
const MAX_BYTES: usize = 256 << 20;

pub(crate) struct Releases {
    pub context: Arc<Context>,
    /// New memory is zeroed here. The legacy stream would not order that before later work.
    pub zeroing: Arc<RawStream>,
    /// Whether the device has stream-ordered frees and pools.
    pub is_stream_ordered: bool,
    pub frees: Frees,
    pub deferred: ReuseCache,
    /// Dropped pools whose frees the driver has not seen finish.
    retired: Mutex<VecDeque<RetiredPool>>,
    /// Lets an allocation skip that list's lock.
    has_retired: AtomicBool,
}

struct RetiredPool {
    pool: Arc<DriverPool>,
    /// An event after the frees of each stream that had any when the pool was dropped.
    ends: Vec<Arc<RawEvent>>,
}

impl Releases {
    pub fn new(context: &Arc<Context>, is_stream_ordered: bool) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            context: Arc::clone(context),
            zeroing: Arc::new(RawStream::create(context, 0)?),
            is_stream_ordered,
            frees: Frees::new(context),
            deferred: ReuseCache::default(),
            retired: Mutex::default(),
            has_retired: false.into(),
        }))
    }

    /// Whether this is work of ours that the user cannot see, and so should not wait for.
    pub fn is_zeroing(&self, fence: &Fence) -> bool {
        fence.stream() == self.zeroing.id()
    }

    /// Releases the resource now if that stalls nothing, and otherwise later. It waits only if the
    /// cache overflows.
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
                // SAFETY: the resource is device memory, the caller promises that `pending` covers its work, and the
                // zeroing stream is in this context.
                unsafe { self.frees.free_promptly(address, pending.iter(), self.zeroing.link()) }
            }
            _ => {
                if self.deferred.put(CachedResource { resource, pending }) > MAX_BYTES {
                    self.trim();
                }
            }
        }
    }

    /// Takes a resource out of the cache that at most our own zeroing may still use. Pinned memory has none.
    pub fn reuse(&self, classes: RangeInclusive<ResourceClass>) -> Option<CachedResource> {
        self.deferred.take(classes, |fence| self.is_zeroing(fence) || fence.has_completed())
    }

    /// Destroys a pool once it is empty, and waits for nothing. The driver may be given a pool with frees
    /// pending, but can then crash in a later wait.
    pub fn retire(&self, pool: Arc<DriverPool>) {
        self.destroy_finished_pools();
        self.destroy_if_empty(pool);
    }

    /// Lets the driver hand out the memory whose frees have finished. This waits for no work.
    pub fn settle(&self) -> Result<()> {
        self.destroy_finished_pools();
        self.frees.settle_lanes()
    }

    /// Stops at the first retired pool that is still busy, which goes to the back. So a call costs one poll while
    /// nothing has finished, and each pool gets its turn.
    #[inline]
    pub fn destroy_finished_pools(&self) {
        if !self.has_retired.load(Ordering::Relaxed) {
            return;
        }
        let count = lock(&self.retired).len();
        for _ in 0..count {
            let Some(mut retired) = self.take_retired() else { return };
            while retired.ends.pop_if(|end| end.is_complete() != Ok(false)).is_some() {}
            if !retired.ends.is_empty() {
                return self.keep_retired(retired);
            }
            self.destroy_if_empty(retired.pool);
        }
    }

    fn take_retired(&self) -> Option<RetiredPool> {
        let mut retired = lock(&self.retired);
        self.has_retired.store(retired.len() > 1, Ordering::Relaxed);
        retired.pop_front()
    }

    fn keep_retired(&self, pool: RetiredPool) {
        let mut retired = lock(&self.retired);
        retired.push_back(pool);
        self.has_retired.store(true, Ordering::Relaxed);
    }

    fn destroy_if_empty(&self, pool: Arc<DriverPool>) {
        let driver = &self.context.driver;
        driver.report(self.frees.settle_all(&mut Patience::Polls(0)).map(drop));
        let drained = pool.drain();
        if drained != Ok(true) {
            driver.report(drained.map(drop));
            // Without the events, each later look at the pool only costs more.
            let ends = self.frees.ends().inspect_err(|error| driver.report(Err(error.clone())));
            self.keep_retired(RetiredPool { pool, ends: ends.unwrap_or_default() });
        }
    }

    /// Releases everything in the cache, which waits for the device. It returns whether any memory came back.
    pub fn trim(&self) -> bool {
        let entries = self.deferred.take_all();
        let any = entries.len() > 0;
        let _span = trace::wait("the whole device, to release memory", || any);
        for CachedResource { resource, pending } in entries {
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
        retired.into_iter().for_each(|retired| self.destroy_if_empty(retired.pool));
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
