//! The record of the queued work that uses one allocation, which keeps it ordered and alive.
//!
//! # What is tracked
//!
//! Each piece of work is followed by a [`Fence`], an event that completes once the work has. A
//! tracker holds the fence of the last write, and of the last read since then on each stream:
//!
//! | State | `writer` | `readers` | A read waits for | A write waits for |
//! |---|---|---|---|---|
//! | Unused | none | empty | nothing | nothing |
//! | Written | some | empty | the writer | the writer |
//! | Read | some or none | one for each stream | the writer | the writer and every reader |
//!
//! A read adds or replaces its stream's entry. A write leads to *Written* from any state. A stream
//! waits on the GPU, and only for fences of other streams; the host waits in the same way before it
//! reads, writes or frees the memory.
//!
//! # Invariants
//!
//! 1. Every queued use of the memory is covered by `writer` or by one of `readers`. A write may
//!    forget the earlier fences because it was ordered after them. Work whose call failed is recorded
//!    too, since it may have been enqueued.
//! 2. Each of `readers` is ordered after `writer`, so a stream that has read need not wait again.
//! 3. Nothing else uses the tracker between `before_write` and `after_write`: those take `&mut`, so
//!    the borrow checker sees to it. No lock is therefore held across a driver call that can block.
//! 4. Reads take `&`, so two threads can read on one stream and report in either order. The fence
//!    with the higher ticket covers both, and is the one that is kept.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use super::active_stream::ActiveStream;
use super::fence::{FailedWait, Fence, SpareEvent};
use super::fences::Fences;
use super::memory_facts::MemoryFacts;
use super::shared_owner::SharedOwner;
use crate::device::WaitScope;
use crate::sync::{Mutex, ignore_poison, lock};
use crate::{Device, MemoryKind, Result};

/// The record of one allocation. It is `pub` only so that sealed traits can name it.
#[allow(missing_debug_implementations)]
pub struct Tracker {
    pub(crate) device: Device,
    pub(crate) facts: MemoryFacts,
    is_exposed: AtomicBool,
    /// Set once the allocation has other owners.
    pub(crate) shared_owner: OnceLock<Arc<SharedOwner>>,
    /// The zeroing of new memory, which runs on a stream that the user cannot see.
    zeroing: Option<Fence>,
    /// Covers the last write, and every use before it.
    writer: Option<Fence>,
    /// The last read since then on each stream.
    readers: Mutex<Fences>,
    /// An event for the next write, which then need not lock the pool.
    pub(super) spare: Option<SpareEvent>,
}

/// Something that queued work can read.
pub(crate) trait Tracked {
    fn tracker(&self) -> &Tracker;
}

/// Something that queued work can write.
pub(crate) trait TrackedMut: Tracked {
    fn tracker_mut(&mut self) -> &mut Tracker;
}

impl Tracked for Tracker {
    fn tracker(&self) -> &Tracker {
        self
    }
}

impl TrackedMut for Tracker {
    fn tracker_mut(&mut self) -> &mut Tracker {
        self
    }
}

impl Tracker {
    pub(crate) fn new(device: &Device, kind: MemoryKind) -> Self {
        Self {
            device: device.clone(),
            facts: MemoryFacts::new(kind),
            is_exposed: false.into(),
            shared_owner: OnceLock::new(),
            zeroing: None,
            writer: None,
            readers: Mutex::default(),
            spare: None,
        }
    }

    /// Makes a tracker for a part of the memory. It starts out knowing of all the work so far.
    pub(crate) fn split(&mut self) -> Self {
        Self {
            device: self.device.clone(),
            is_exposed: self.is_exposed().into(),
            shared_owner: self.share().into(),
            zeroing: self.zeroing.clone(),
            writer: self.writer.clone(),
            readers: Mutex::new(lock(&self.readers).clone()),
            spare: None,
            facts: self.facts,
        }
    }

    /// Makes the caller one more owner of the allocation.
    pub(crate) fn share(&self) -> Arc<SharedOwner> {
        Arc::clone(self.shared_owner.get_or_init(Arc::default))
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.device.deferred_drops().collect();
        self.shared_owner.get().is_some_and(|shared_owner| Arc::strong_count(shared_owner) > 1)
    }

    #[inline]
    pub(crate) fn write_may_be_pending(&self) -> Result<bool> {
        Ok(self.facts.foreign || !self.writer.as_ref().map_or(Ok(true), Fence::is_complete)?)
    }

    pub(crate) fn mark_last_write_as_zeroing(&mut self) {
        self.zeroing.clone_from(&self.writer);
    }

    /// Waits for the zeroing of new memory, so that the user may enqueue work which the tracker does not see.
    #[inline]
    pub(crate) fn wait_for_zeroing(&self) {
        let Some(zeroing) = &self.zeroing else { return };
        if let Err(failed) = zeroing.finish("the zeroing of new memory") {
            failed.report(self.device.context());
        }
    }

    /// Waits until the host may read the memory.
    pub(crate) fn wait_for_writer(&self) -> Result<()> {
        self.writer.as_ref().map_or(Ok(()), |fence| fence.wait("a write to a buffer"))
    }

    /// The error of a follow-up on the stream that wrote the memory last. That write must have been waited for.
    #[inline]
    pub(crate) fn follow_up_result(&self) -> Result<()> {
        let follow_up =
            self.writer.as_ref().and_then(|fence| self.device.follow_up(WaitScope::UpTo(fence)));
        follow_up.map_or(Ok(()), |follow_up| follow_up.result())
    }

    /// Notes that the driver has been given the memory's own address, and not a staged copy of its bytes.
    pub(crate) fn mark_exposed(&self) {
        self.is_exposed.store(true, Ordering::Relaxed);
    }

    /// Whether queued work may touch the memory. A slice that was only staged has fences, but the GPU never sees it.
    pub(crate) fn is_exposed(&self) -> bool {
        self.facts.kind != MemoryKind::Pageable || self.is_exposed.load(Ordering::Relaxed)
    }

    /// Waits until the host may write the memory.
    pub(crate) fn wait_for_all(&mut self) -> Result<()> {
        self.fences().try_for_each(|fence| fence.wait("the work on a buffer"))
    }

    /// Like [`wait_for_all`](Self::wait_for_all), for memory that is about to go away.
    pub(crate) fn finish(&mut self) -> Result<(), FailedWait> {
        FailedWait::finish_all(self.fences(), "the work on borrowed memory")
    }

    /// Waits for the work on memory that the user lent and is about to get back. It aborts if the GPU may still use it.
    pub(crate) fn finish_loan(&mut self) -> Result<()> {
        match self.finish() {
            Ok(()) => self.follow_up_result(),
            Err(failed) if self.is_exposed() => Err(failed.or_abort()),
            Err(failed) => Err(failed.into_error()),
        }
    }

    /// Waits from a `Drop` for the user's work. It returns our own zeroing, which may be behind someone
    /// else's kernel and is not waited for; or `None` if the memory must be leaked.
    pub(crate) fn finish_or_leak(&mut self) -> Option<Fences> {
        let (mut fences, releases) = (self.take_fences(), self.device.releases());
        let users = fences.iter().filter(|fence| !releases.is_zeroing(fence));
        let has_waited = users.clone().next().is_some();
        let finished = FailedWait::finish_all(users, "the work on a buffer that is dropped")
            .map_or_else(|failed| failed.report(&releases.context), |()| true);
        // The user's work usually came after the zeroing, but in a pool it may be on another buffer.
        fences.retain(|fence| releases.is_zeroing(fence) && !(has_waited && fence.has_completed()));
        finished.then_some(fences)
    }

    /// Adds work that the record did not see, such as that of the memory's last owner. The next use must
    /// be a write or the drop, which come after all of it.
    pub(crate) fn inherit(&mut self, fences: impl IntoIterator<Item = Fence>) {
        let writer = self.writer.take();
        ignore_poison(self.readers.get_mut()).extend(fences.into_iter().chain(writer));
    }

    /// Takes the fences that cover all queued work, for memory that has no further use.
    pub(crate) fn take_fences(&mut self) -> Fences {
        self.inherit([]);
        std::mem::take(ignore_poison(self.readers.get_mut()))
    }

    /// The fewest fences that cover all queued work: readers come after the writer.
    pub(crate) fn last_uses(&mut self) -> impl Iterator<Item = &Fence> + Clone {
        let readers = ignore_poison(self.readers.get_mut());
        readers.iter().chain(self.writer.as_ref().filter(|_| readers.is_empty()))
    }

    #[inline]
    pub(crate) fn fences(&mut self) -> impl Iterator<Item = &Fence> {
        ignore_poison(self.readers.get_mut()).iter().chain(&self.writer)
    }

    #[inline(always)]
    pub(super) fn before_read(&self, stream: &ActiveStream<'_>) -> Result<()> {
        let Some(writer) = &self.writer else { return Ok(()) };
        // The driver may read pageable memory during the call, whatever is queued before it.
        if self.facts.kind == MemoryKind::Pageable {
            return writer.wait("a write to a lent slice");
        }
        // An earlier read on this stream has waited for the writer already.
        if stream.follows(writer) || lock(&self.readers).has_stream(stream.id) {
            return Ok(());
        }
        stream.follow(writer)
    }

    #[inline(always)]
    pub(super) fn before_write(&mut self, stream: &ActiveStream<'_>) -> Result<()> {
        let borrowed = self.facts.kind == MemoryKind::Pageable;
        for fence in self.fences() {
            // A fault in this context releases borrowed memory, but would not stop another's work.
            if borrowed && !stream.is_in(fence.context()) {
                fence.wait("another device's work on a lent slice")?;
            } else {
                stream.follow(fence)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn after_read(&self, fence: Fence) {
        Fences::add_shared(&self.readers, fence);
    }

    #[inline(always)]
    pub(crate) fn after_write(&mut self, fence: Fence) {
        ignore_poison(self.readers.get_mut()).clear();
        self.spare = self.writer.replace(fence).and_then(Fence::reclaim);
        self.zeroing.take_if(|fence| fence.is_known_complete());
    }
}
