//! What stands in for a pool of the driver's: whole allocations, kept for reuse.

#![allow(unsafe_code)]

use crate::device::{ActiveStream, Class, Fence, Fences, Resource, Shelf, Shelved};
use crate::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::{Device, Error, MemoryKind, Result};

pub(super) struct StandIn {
    device: Device,
    kind: MemoryKind,
    limit: usize,
    dropped: Shelf,
    /// The bytes that are in use or dropped.
    reserved: AtomicUsize,
}

impl StandIn {
    pub fn new(device: &Device, kind: MemoryKind, limit: usize) -> Self {
        Self { device: device.clone(), kind, limit, dropped: Shelf::default(), reserved: 0.into() }
    }

    pub fn reserved_bytes(&self) -> usize {
        self.reserved.load(Relaxed)
    }

    /// Memory that `stream` may use from here on. Only at the limit does it wait for other streams.
    pub fn allocate(&self, stream: &ActiveStream<'_>, bytes: usize) -> Result<Resource> {
        let (class, fitting) = (Class::memory(self.kind, bytes), Class::fitting(self.kind, bytes));
        let is_full = || self.reserved_bytes().saturating_add(bytes) > self.limit;
        let is_ready = |fence: &Fence| stream.follows(fence) || fence.has_completed();
        let was_full = is_full();
        let take_fitting = |shelf: &Shelf| {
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
            None => Shelved { resource: self.allocate_new(bytes)?, pending: Fences::default() },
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
    fn follow(&self, stream: &ActiveStream<'_>, entry: Shelved) -> Result<Resource> {
        match entry.pending.iter().try_for_each(|fence| stream.follow(fence)) {
            Ok(()) => Ok(entry.resource),
            Err(error) => {
                self.dropped.put(entry);
                Err(error)
            }
        }
    }

    /// `pending` must cover all work on the memory.
    pub fn take_back(&self, resource: Resource, pending: Fences, keeps: bool) {
        let entry = Shelved { resource, pending };
        if keeps { _ = self.dropped.put(entry) } else { self.release(entry) }
    }

    pub fn trim(&self) {
        for entry in self.dropped.take_all() {
            let is_idle = entry.pending.iter().all(Fence::has_completed);
            self.take_back(entry.resource, entry.pending, !is_idle);
        }
    }

    fn release(&self, Shelved { resource, pending }: Shelved) {
        self.reserved.fetch_sub(resource.bytes(), Relaxed);
        // SAFETY: the fences cover all work on the memory.
        unsafe { self.device.releases().release(resource, pending) }
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.dropped.take_all().for_each(|entry| self.release(entry));
    }
}
