//! Frees memory in stream order, and lets the driver know when a free has finished.
//!
//! The driver reuses such memory within its pool by itself. It hands it to anyone else only once the host
//! has waited for the free, and a poll does not count as a wait.

#![allow(unsafe_code)]

use std::mem;
use std::sync::{Arc, OnceLock};

use crate::Result;
use crate::device::{Context, RawEvent, RawStream, StreamLink};
use crate::driver::call;
use crate::order::{ActiveStream, Fence};
use crate::sync::atomic::{AtomicBool, Ordering};
use crate::sync::{Mutex, lock};
use crate::sys::CUstream;

/// A lane is a private stream on which memory is freed. This many lanes take the frees that must wait for other
/// streams. With several, one busy stream holds up few others' frees. A stream with only waits and frees takes no
/// hardware queue.
const WAITING_LANES: usize = 4;
/// How often to look again for an idle stream's free to finish, which takes a few milliseconds in all. A
/// deadline could pass while the thread is not running.
const PATIENT_POLLS: u32 = 4096;
/// Once this many streams have pending frees, the next free polls them, so that the list cannot grow without limit.
const FEW_STREAMS: usize = 64;

/// What to do about frees that have not finished.
pub(super) enum Patience {
    /// Poll this many more times in all.
    Polls(u32),
    Wait,
}

pub(crate) struct Frees {
    context: Arc<Context>,
    /// The last lane takes only memory that has no work pending, so it never waits.
    lanes: [OnceLock<RawStream>; WAITING_LANES + 1],
    /// The streams with frees that the host has not waited for, lanes included.
    unsettled: Mutex<Vec<Arc<StreamLink>>>,
    /// Whether to settle that list before it grows, so that a device can outlive any number of streams.
    is_crowded: AtomicBool,
}

impl Frees {
    pub(super) fn new(context: &Arc<Context>) -> Self {
        let (lanes, unsettled, is_crowded) = Default::default();
        Self { context: Arc::clone(context), lanes, unsettled, is_crowded }
    }

    /// Frees memory after its work, and makes no stream of the user's wait for another. If all that work
    /// is on `home`, so is the free, and that stream can reuse the memory at once.
    ///
    /// # Safety
    ///
    /// The address must be of device memory or of a pool, and `pending` must cover all work on it. `home`
    /// must be of this context.
    pub unsafe fn free_after<'a>(
        &self,
        address: u64,
        pending: impl Iterator<Item = &'a Fence> + Clone,
        home: &Arc<StreamLink>,
    ) {
        let pending = pending.filter(|fence| !fence.is_known_complete());
        self.context.release(|driver| {
            let Some(first) = pending.clone().next() else {
                let lane = self.lane(WAITING_LANES)?;
                // SAFETY: no work uses the memory.
                return unsafe { self.free(lane.raw(), lane.link(), address) };
            };
            let at_home = home.with(|stream, id| {
                // SAFETY: the link keeps the stream alive meanwhile, and all the work is earlier on it.
                unsafe {
                    let is_usable = pending.clone().all(|fence| fence.stream() == id)
                        && self.context.takes_work_now(stream);
                    is_usable.then(|| self.free(stream, home, address))
                }
            });
            if let Some(result) = at_home.flatten() {
                return result;
            }
            let lane = self.lane(first.stream().bucket(WAITING_LANES))?;
            for fence in pending {
                let followed = fence.event().map(|event| lane.wait_event(event));
                if followed != Some(Ok(())) {
                    driver.report(followed.unwrap_or(Ok(())));
                    fence.wait("the work on a buffer that is dropped")?;
                }
            }
            // SAFETY: the lane now follows all work on the memory.
            unsafe { self.free(lane.raw(), lane.link(), address) }
        });
        if self.is_crowded.load(Ordering::Relaxed) && self.is_crowded.swap(false, Ordering::Relaxed)
        {
            self.context.driver.report(self.settle_all(&mut Patience::Polls(0)).map(drop));
        }
    }

    /// Like [`free_after`](Self::free_after), and then gives an idle stream a moment to finish the free,
    /// so that any allocator can have the memory.
    ///
    /// # Safety
    ///
    /// As for `free_after`.
    pub unsafe fn free_promptly<'a>(
        &self,
        address: u64,
        pending: impl ExactSizeIterator<Item = &'a Fence> + Clone,
        home: &Arc<StreamLink>,
    ) {
        let is_idle = pending.len() == 0;
        // SAFETY: this function has the same contract as `free_after`.
        unsafe { self.free_after(address, pending, home) };
        if let (Some(lane), true) = (self.lanes[WAITING_LANES].get(), is_idle) {
            self.context.release(|_| {
                self.settle_one(lane.link(), &mut Patience::Polls(PATIENT_POLLS)).map(drop)
            });
        }
    }

    /// Tells the driver of the finished frees on private streams, for which no user can wait.
    pub fn settle_lanes(&self) -> Result<()> {
        self.lane_links()
            .try_for_each(|link| self.settle_one(link, &mut Patience::Polls(0)).map(drop))
    }

    /// Like [`settle`](Self::settle), but waits for the frees on the lanes and on this other private stream.
    pub fn finish(&self, private: &Arc<StreamLink>) -> Result<bool> {
        let mut links = self.lane_links().chain([private]);
        let any = links.try_fold(false, |any, link| {
            self.settle_one(link, &mut Patience::Wait).map(|done| done || any)
        })?;
        Ok(self.settle()? || any)
    }

    fn lane_links(&self) -> impl Iterator<Item = &Arc<StreamLink>> {
        self.lanes.iter().filter_map(OnceLock::get).map(RawStream::link)
    }

    /// Tells the driver of every finished free, and returns whether there was one. It waits for no work.
    pub fn settle(&self) -> Result<bool> {
        self.settle_all(&mut Patience::Polls(PATIENT_POLLS))
    }

    /// Makes the stream wait for every free so far, so that it can have their memory.
    pub fn follow_all(&self, stream: &ActiveStream<'_>) -> Result<()> {
        self.ends()?.iter().try_for_each(|end| stream.wait_event(end))
    }

    /// An event after the frees of each stream that has any.
    pub(super) fn ends(&self) -> Result<Vec<Arc<RawEvent>>> {
        let (_entered, links) = (self.context.enter_relaxed()?, lock(&self.unsettled).clone());
        links.iter().filter_map(|link| link.end(&self.context).transpose()).collect()
    }

    pub(super) fn settle_all(&self, patience: &mut Patience) -> Result<bool> {
        let links = mem::take(&mut *lock(&self.unsettled));
        links.iter().for_each(|link| link.is_listed.store(false, Ordering::SeqCst));
        let mut result = Ok(false);
        for link in &links {
            let settled = self.settle_one(link, patience);
            result = result.and_then(|any| Ok(settled? || any));
        }
        let mut unsettled = lock(&self.unsettled);
        let pending = unsettled.len();
        unsettled.reserve(pending + 1);
        self.is_crowded.store(false, Ordering::Relaxed);
        result
    }

    /// Returns whether the stream had frees, and they finished in time.
    fn settle_one(&self, link: &Arc<StreamLink>, patience: &mut Patience) -> Result<bool> {
        if !link.has_frees.swap(false, Ordering::SeqCst) {
            return Ok(false);
        }
        let settled = self.context.enter_relaxed().and_then(|_entered| {
            link.end(&self.context)?.map_or(Ok(false), |end| wait_until(&end, patience))
        });
        if settled != Ok(true) {
            self.note_free(link);
        }
        settled
    }

    fn note_free(&self, link: &Arc<StreamLink>) {
        link.has_frees.store(true, Ordering::SeqCst);
        if !link.is_listed.load(Ordering::SeqCst) && !link.is_listed.swap(true, Ordering::SeqCst) {
            let mut unsettled = lock(&self.unsettled);
            unsettled.push(Arc::clone(link));
            if unsettled.len() >= FEW_STREAMS.max(unsettled.capacity()) {
                self.is_crowded.store(true, Ordering::Relaxed);
            }
        }
    }

    fn lane(&self, index: usize) -> Result<&RawStream> {
        if let Some(lane) = self.lanes[index].get() {
            return Ok(lane);
        }
        let created = RawStream::create(&self.context, 0).or_else(|error| {
            self.context.driver.report(Err(error));
            RawStream::create(&self.context, 0)
        })?;
        Ok(self.lanes[index].get_or_init(|| created))
    }

    /// # Safety
    ///
    /// All work on the memory must be ordered before this point of the stream, whose link this is.
    unsafe fn free(&self, stream: CUstream, link: &Arc<StreamLink>, address: u64) -> Result<()> {
        // SAFETY: the caller has ordered all work on the memory before this point of the stream.
        unsafe { call!(self.context.driver, cuMemFreeAsync(address, stream)) }
            .map(|()| self.note_free(link))
    }
}

/// Streams share hardware queues, so even an idle one could be behind a kernel. So a polled
/// event is waited for only once it is seen to be complete.
fn wait_until(event: &RawEvent, patience: &mut Patience) -> Result<bool> {
    while let Patience::Polls(left) = patience
        && !event.is_complete()?
    {
        let Some(fewer) = left.checked_sub(1) else { return Ok(false) };
        *left = fewer;
    }
    event.synchronize("the work on memory that is released").map(|()| true)
}
