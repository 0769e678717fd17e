//! One call on block pools, as other calls see it.

use std::ops::{Range, RangeInclusive};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::blocks::Bitmap;
use super::work::QueuedWork;
use crate::engine::latch::Latch;
use crate::order::Fence;
use crate::sync::thread::{self, ThreadId};
use crate::trace;

/// A call ends once it has enqueued its work, or given up.
pub(super) struct PoolCall {
    /// What it reads, and what it writes.
    pub uses: [Use; 2],
    thread: ThreadId,
    work: OnceLock<QueuedWork>,
    ended: Latch,
}

pub(super) struct Use {
    pub blocks: Bitmap,
    /// The number of the last search that found this use, which then need not list it again.
    pub found_by: AtomicU64,
}

impl PoolCall {
    pub fn new(blocks: [Bitmap; 2]) -> Arc<Self> {
        Arc::new(Self {
            uses: blocks.map(|blocks| Use { blocks, found_by: 0.into() }),
            thread: thread::current().id(),
            work: OnceLock::new(),
            ended: Latch::default(),
        })
    }

    /// What the call left behind, once it has ended.
    pub fn work(&self) -> Option<&QueuedWork> {
        self.work.get()
    }

    pub fn fence(&self) -> Option<&Fence> {
        self.work()?.fence()
    }

    pub fn is_known_finished(&self) -> bool {
        self.work().is_some_and(QueuedWork::is_known_finished)
    }

    /// Whether waiting for it would be waiting for our own caller.
    pub fn is_on_this_thread(&self) -> bool {
        self.thread == thread::current().id()
    }

    /// Only the first end counts.
    pub fn end(&self, work: QueuedWork) {
        if self.work.set(work).is_ok() {
            self.ended.open();
        }
    }

    /// Waits for the call to end, for at most this long.
    pub fn wait(&self, patience: Duration) -> Option<&QueuedWork> {
        let _span = trace::wait("another thread's call on a block", || self.work().is_none());
        self.ended.wait(patience);
        self.work()
    }
}

/// How a use touches each of its blocks.
#[derive(Clone)]
pub(super) struct AccessMode {
    pub layers: Range<usize>,
    pub is_write: bool,
}

impl AccessMode {
    pub fn conflicts_with(&self, other: &Self) -> bool {
        (self.is_write || other.is_write)
            && self.layers.start < other.layers.end
            && other.layers.start < self.layers.end
    }
}

/// The reads or the writes of one call, as a ledger lists them. Most uses can be told apart without a look at their
/// calls.
#[derive(Clone)]
pub(super) struct LedgerEntry {
    pub call: Arc<PoolCall>,
    pub mode: AccessMode,
    hull: RangeInclusive<usize>,
}

impl LedgerEntry {
    /// It is `None` if the use has no block.
    pub fn new(call: &Arc<PoolCall>, mode: AccessMode) -> Option<Self> {
        let hull = call.uses[usize::from(mode.is_write)].blocks.hull()?;
        Some(Self { call: Arc::clone(call), mode, hull })
    }

    pub fn used(&self) -> &Use {
        &self.call.uses[usize::from(self.mode.is_write)]
    }

    pub fn may_conflict_with(&self, other: &Self) -> bool {
        self.mode.conflicts_with(&other.mode)
            && self.hull.start() <= other.hull.end()
            && other.hull.start() <= self.hull.end()
    }
}
