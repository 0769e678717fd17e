//! Replaces the driver's memory pool where there is none, by keeping whole allocations for reuse.

#![allow(unsafe_code)]

use crate::order::{ActiveStream, Fence, Fences};
use crate::reclaim::{CachedResource, Resource, ResourceClass, ReuseCache};
use crate::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::{Device, Error, MemoryKind, Result};

pub(super) struct FallbackPool {
    device: Device,
    kind: MemoryKind,
    limit: usize,
    dropped: ReuseCache,
    /// The bytes that are in use or dropped.
    reserved: AtomicUsize,
}

impl FallbackPool {
    pub fn new(device: &Device, kind: MemoryKind, limit: usize) -> Self {
        let device = device.clone();
        Self { device, kind, limit, dropped: ReuseCache::default(), reserved: 0.into() }
    }

    pub fn reserved_bytes(&self) -> usize {
        self.reserved.load(Relaxed)
    }

    /// Memory that `stream` may use from here on. Only at the limit does it wait for other streams.
    pub fn allocate(&self, stream: &ActiveStream<'_>, bytes: usize) -> Result<Resource> {
        let (class, fitting) =
            (ResourceClass::memory(self.kind, bytes), ResourceClass::fitting(self.kind, bytes));
        let is_full = || self.reserved_bytes().saturating_add(bytes) > self.limit;
        let is_ready = |fence: &Fence| stream.follows(fence) || fence.has_completed();
        let was_full = is_full();
        let take_fitting = |shelf: &ReuseCache| {
            let ready = shelf.take(fitting.clone(), is_ready);
            ready.or_else(|| was_full.then(|| shelf.take(fitting.clone(), |_| true))?)
        };
        let own =
            self.dropped.take_behind(class, stream.id).or_else(|| take_fitting(&self.dropped));
        if let Some(entry) = own {
            return self.follow(stream, entry);
        }
        while is_full()
            && let Some(entry) = self.dropped.take_largest()
        {
            self.release(entry);
        }
        // What this pool has let go of cannot be freed without a stall, so the device may still have it.
        let entry = match take_fitting(&self.device.releases().deferred) {
            Some(entry) => entry,
            None => {
                CachedResource { resource: self.allocate_new(bytes)?, pending: Fences::default() }
            }
        };
        self.reserved.fetch_add(entry.resource.bytes(), Relaxed);
        self.follow(stream, entry)
    }

    fn allocate_new(&self, bytes: usize) -> Result<Resource> {
        let allocate = || Resource::allocate(self.device.context(), self.kind, bytes);
        match allocate() {
            Err(Error::OutOfMemory { .. }) => {
                self.trim();
                self.device.trim();
                allocate()
            }
            result => result,
        }
    }

    /// Orders the stream after the work on dropped memory, or else keeps that memory for later.
    fn follow(&self, stream: &ActiveStream<'_>, entry: CachedResource) -> Result<Resource> {
        match entry.pending.iter().try_for_each(|fence| stream.follow(fence)) {
            Ok(()) => Ok(entry.resource),
            Err(error) => {
                self.dropped.put(entry);
                Err(error)
            }
        }
    }

    /// # Safety
    ///
    /// The resource must have come from this pool, and `pending` must cover all work that may still use it.
    pub unsafe fn take_back(&self, resource: Resource, pending: Fences, keeps: bool) {
        let entry = CachedResource { resource, pending };
        if keeps { _ = self.dropped.put(entry) } else { self.release(entry) }
    }

    pub fn trim(&self) {
        for entry in self.dropped.take_all() {
            let is_idle = entry.pending.iter().all(Fence::has_completed);
            if is_idle { self.release(entry) } else { _ = self.dropped.put(entry) }
        }
    }

    fn release(&self, CachedResource { resource, pending }: CachedResource) {
        self.reserved.fetch_sub(resource.bytes(), Relaxed);
        // SAFETY: every entry came through `take_back`, whose caller promised that its fences cover all work on it.
        unsafe { self.device.releases().release(resource, pending) }
    }
}

impl Drop for FallbackPool {
    fn drop(&mut self) {
        self.dropped.take_all().for_each(|entry| self.release(entry));
    }
}
