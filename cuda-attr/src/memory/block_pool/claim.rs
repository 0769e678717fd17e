//! A copy's or an `enqueue`'s use of blocks, in one pool or two.

use std::sync::atomic::Ordering;

use super::turn::{Turn, Wanted};
use super::work::Work;
use crate::device::{ActiveStream, Fence, SpareEvent};
use crate::stream::{Access, Tracked, Tracker};
use crate::{Driver, Result};

/// One call's use of one pool.
pub(crate) struct Uses<'a> {
    pub(super) driver: &'a Driver,
    pub(super) buffers: &'a dyn Trackers,
    /// Whether others may queue writes that the ledger does not see.
    pub(super) foreign: bool,
    pub(super) wanted: Wanted<'a>,
    /// How many blocks it counts as in the pool's statistics.
    pub(super) count: usize,
}

pub(super) trait Trackers {
    fn each(&self, visit: &mut dyn FnMut(&Tracker));
}

impl<B: Tracked> Trackers for Vec<B> {
    fn each(&self, visit: &mut dyn FnMut(&Tracker)) {
        self.iter().map(Tracked::tracker).for_each(visit)
    }
}

/// Reads and writes that are claimed, then ordered and recorded.
pub(crate) struct Claim<'a> {
    /// The reads, and the writes.
    uses: [Uses<'a>; 2],
    turn: Option<Turn<'a>>,
}

impl<'a> Claim<'a> {
    pub fn new(reads: Uses<'a>, writes: Uses<'a>) -> Self {
        Self { uses: [reads, writes], turn: None }
    }

    /// The fence that covers the work, once it has been recorded.
    pub fn fence(&self) -> Option<Fence> {
        self.turn.as_ref()?.call.work()?.fence().cloned()
    }

    fn turn(&self) -> &Turn<'a> {
        self.turn.as_ref().expect("the blocks were claimed")
    }

    fn end(&self, work: Work) {
        self.turn().call.end(work);
        for (side, uses) in self.uses.iter().enumerate() {
            uses.wanted.ledger.counts[side].fetch_add(uses.count as u64, Ordering::Relaxed);
        }
    }
}

impl Access for Claim<'_> {
    fn require_driver(&self, driver: &Driver) -> Result<()> {
        self.uses.iter().try_for_each(|uses| driver.require_same(uses.driver))
    }

    fn each_tracker(&self, visit: &mut dyn FnMut(&Tracker)) {
        self.uses.iter().for_each(|uses| uses.buffers.each(visit));
    }

    fn claim(&mut self) -> Result<()> {
        self.turn = Turn::take(self.uses.each_ref().map(|uses| &uses.wanted), true)?;
        Ok(())
    }

    fn write_may_be_pending(&self, _: usize) -> Result<bool> {
        Ok(self.uses[0].foreign || !self.turn().after[0].is_complete()?)
    }

    fn order(&mut self, stream: &ActiveStream<'_>) -> Result<Option<SpareEvent>> {
        let mut fences = self.turn().after.iter().flat_map(|earlier| earlier.fences.iter());
        fences.try_for_each(|fence| stream.follow(fence)).map(|()| None)
    }

    fn record(&mut self, fence: Fence) {
        self.end(Work::Enqueued(fence));
    }
}
