//! Giving memory back without waiting for the device.
//!
//! The driver's plain frees wait for every kernel, and hold up every other thread meanwhile. So device
//! memory is freed in the order of an idle stream, and the rest goes on a bounded list. From there it
//! is reused, or released at a moment when the user has asked to wait.

#![allow(unsafe_code)]

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{mem, thread};

use super::{Context, FailedWait, Fence, RawStream, Resource};
use crate::driver::call;
use crate::sys::{CUresult, CUstream};
use crate::{MemoryKind, Result, lock, trace};

/// The bound of the list. An entry counts as a page at least, so that their number is bounded too.
const MAX_BYTES: usize = 256 << 20;
const MIN_ENTRY_BYTES: usize = 4096;
/// How long a drop looks for its free to finish, which is when the memory can be allocated again.
const PATIENCE: Duration = Duration::from_millis(2);

pub(crate) struct Releases {
    pub context: Arc<Context>,
    /// New memory is zeroed here. The legacy stream would not order that before later work.
    pub zeroing: Arc<RawStream>,
    /// Whether the device has stream-ordered frees and pools.
    pub is_stream_ordered: bool,
    /// Only ever given frees, so it never waits. Zeroing can wait for a kernel that fills the GPU.
    freeing: OnceLock<RawStream>,
    has_unfinished_frees: AtomicBool,
    deferred: Mutex<Deferred>,
    /// What graphs have let go of, on a thread that may not call the driver.
    returned: Mutex<Vec<Box<dyn Send>>>,
}

#[derive(Default)]
struct Deferred {
    /// Each resource, with the work that may still use it.
    entries: Vec<(Resource, Vec<Fence>)>,
    bytes: usize,
}

fn weight(resource: &Resource) -> usize {
    resource.bytes().max(MIN_ENTRY_BYTES)
}

impl Releases {
    pub fn new(context: &Arc<Context>, is_stream_ordered: bool) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            context: Arc::clone(context),
            zeroing: Arc::new(RawStream::create(context, 0)?),
            is_stream_ordered,
            freeing: OnceLock::new(),
            has_unfinished_frees: AtomicBool::new(false),
            deferred: Mutex::default(),
            returned: Mutex::default(),
        }))
    }

    /// Keeps something to be dropped later. This makes no driver call.
    #[cfg_attr(not(feature = "mover"), expect(dead_code))]
    pub fn take_back(&self, owners: Box<dyn Send>) {
        lock(&self.returned).push(owners);
    }

    /// The caller must hold a handle of the device.
    pub fn collect_returned(&self) {
        let returned = mem::take(&mut *lock(&self.returned));
        drop(returned);
    }

    /// Whether this is work of ours that the user cannot see, and so should not wait for.
    pub fn is_zeroing(&self, fence: &Fence) -> bool {
        fence.stream() == self.zeroing.id()
    }

    /// Releases the resource now if that stalls nothing, and otherwise later. It waits only if the
    /// list overflows.
    ///
    /// # Safety
    ///
    /// The resource must be of this context, and `pending` must cover all work that may still use it.
    pub unsafe fn release(&self, resource: Resource, mut pending: Vec<Fence>) {
        pending.retain(|it| !it.is_known_complete());
        if let Resource::Memory { kind: MemoryKind::Device, address, .. } = resource
            && self.is_stream_ordered
            && pending.iter().all(|it| self.is_zeroing(it))
        {
            let stream = if pending.is_empty() { self.freeing() } else { &self.zeroing };
            // SAFETY: all work on the memory has finished, or comes earlier on this stream.
            return unsafe { self.free_on(stream, &[address]) };
        }
        let mut deferred = lock(&self.deferred);
        deferred.bytes += weight(&resource);
        deferred.entries.push((resource, pending));
        let overflows = deferred.bytes > MAX_BYTES;
        drop(deferred);
        if overflows { _ = self.trim() } else { self.release_idle_pools() }
    }

    /// Takes the resource that `waste` rates best off the list, with the work on the zeroing stream
    /// that may still use it. Pinned memory has none.
    pub fn reuse(
        &self,
        waste: impl Fn(&Resource) -> Option<usize>,
    ) -> Option<(Resource, Vec<Fence>)> {
        let mut deferred = lock(&self.deferred);
        let is_idle = |pending: &[Fence]| pending.iter().all(|it| self.is_zeroing(it));
        let fitting = deferred.entries.iter().enumerate().filter(|(_, it)| is_idle(&it.1));
        let (_, index) = fitting.filter_map(|(index, it)| Some((waste(&it.0)?, index))).min()?;
        let entry = deferred.entries.swap_remove(index);
        deferred.bytes -= weight(&entry.0);
        Some(entry)
    }

    /// Like [`reuse`](Self::reuse), for memory with a size in this range. It gives the address and size.
    pub fn reuse_memory(
        &self,
        wanted: MemoryKind,
        sizes: RangeInclusive<usize>,
    ) -> Option<(u64, usize, Vec<Fence>)> {
        let fits = |it: &Resource| match *it {
            Resource::Memory { kind, bytes, .. } => {
                (kind == wanted && sizes.contains(&bytes)).then_some(bytes)
            }
            _ => None,
        };
        let (Resource::Memory { address, bytes, .. }, zeroing) = self.reuse(fits)? else {
            unreachable!()
        };
        Some((address, bytes, zeroing))
    }

    /// Runs `allocate`, and once more after a trim if it ran out of memory.
    pub fn making_room<R>(&self, mut allocate: impl FnMut() -> Result<R>) -> Result<R> {
        self.collect_returned();
        match allocate() {
            Err(crate::Error::OutOfMemory { .. }) if self.trim() => allocate(),
            result => result,
        }
    }

    /// Releases everything, which waits for the device. It returns whether there was anything.
    pub fn trim(&self) -> bool {
        let Deferred { entries, .. } = mem::take(&mut *lock(&self.deferred));
        let any = !entries.is_empty();
        let _span = trace::wait("the whole device, to release memory", || any);
        entries.into_iter().for_each(|(resource, pending)| self.release_after(resource, &pending));
        let unfinished = self.has_unfinished_frees.swap(false, Ordering::AcqRel);
        for stream in self.freeing.get().into_iter().chain([&*self.zeroing]).filter(|_| unfinished)
        {
            // SAFETY: the stream is alive.
            self.context
                .release(|driver| unsafe { call!(driver, cuStreamSynchronize(stream.raw())) });
        }
        any || unfinished
    }

    /// Frees memory in the order of an idle stream.
    ///
    /// # Safety
    ///
    /// The addresses must be of device memory or of a pool, and no work may use them any more.
    pub unsafe fn free_idle(&self, addresses: &[u64]) {
        if !addresses.is_empty() {
            // SAFETY: the caller's contract.
            unsafe { self.free_on(self.freeing(), addresses) }
        }
    }

    /// A pool can go without a stall, so it need not stay for a trim.
    fn release_idle_pools(&self) {
        let mut deferred = lock(&self.deferred);
        let is_idle_pool = |(resource, pending): &mut (Resource, Vec<Fence>)| {
            matches!(resource, Resource::Pool { .. }) && pending.iter().all(Fence::has_completed)
        };
        let idle = Vec::from_iter(deferred.entries.extract_if(.., is_idle_pool));
        deferred.bytes -= idle.len() * MIN_ENTRY_BYTES;
        drop(deferred);
        idle.into_iter().for_each(|(pool, pending)| self.release_after(pool, &pending));
    }

    fn release_after(&self, resource: Resource, pending: &[Fence]) {
        if FailedWait::finish_all(pending, "the work on memory that is released")
            .map_or_else(|it| it.report(&self.context), |()| true)
        {
            // SAFETY: `release` was promised that these fences cover all work on the resource.
            unsafe {
                if let Resource::Pool { allocations, .. } = &resource {
                    self.free_idle(allocations);
                }
                resource.release(&self.context);
            }
        }
    }

    /// If the stream for frees cannot be made, the other will do.
    fn freeing(&self) -> &RawStream {
        if self.freeing.get().is_none() {
            let created = RawStream::create(&self.context, 0).map(|new| _ = self.freeing.set(new));
            self.context.driver.report(created);
        }
        self.freeing.get().unwrap_or(&self.zeroing)
    }

    /// # Safety
    ///
    /// All work on the memory must be ordered before this point of the stream.
    unsafe fn free_on(&self, stream: &RawStream, addresses: &[u64]) {
        for &address in addresses {
            // SAFETY: the caller's contract.
            self.context
                .release(|driver| unsafe { call!(driver, cuMemFreeAsync(address, stream.raw())) });
        }
        let mut finished = false;
        if stream.id() != self.zeroing.id() {
            self.context.release(|_| self.finish_briefly(stream.raw()).map(|it| finished = it));
        }
        self.has_unfinished_frees.fetch_or(!finished, Ordering::AcqRel);
    }

    /// The driver hands freed memory back only in a wait. Streams share hardware queues, so even this
    /// one could be behind a kernel: it is waited for only once it is seen to be idle.
    fn finish_briefly(&self, stream: CUstream) -> Result<bool> {
        let (driver, start) = (&self.context.driver, Instant::now());
        loop {
            // SAFETY: the stream is alive.
            match unsafe { call!(driver, cuStreamQuery(stream)) } {
                Ok(()) => break,
                Err(error) if error.code() != Some(CUresult::CUDA_ERROR_NOT_READY) => {
                    return Err(error);
                }
                Err(_) if start.elapsed() > PATIENCE => return Ok(false),
                Err(_) => thread::yield_now(),
            }
        }
        // SAFETY: the stream is alive.
        unsafe { call!(driver, cuStreamSynchronize(stream)) }.map(|()| true)
    }
}

impl Drop for Releases {
    fn drop(&mut self) {
        self.trim();
    }
}
