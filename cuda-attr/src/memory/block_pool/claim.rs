//! A copy's or an `enqueue`'s use of blocks, in one pool or two.

#[cfg(feature = "mover")]
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::turn::{Turn, Wanted};
use super::work::Work;
use crate::device::{ActiveStream, Fence, SpareEvent};
use crate::stream::{Access, Tracked, Tracker};
use crate::{Driver, Result};
#[cfg(feature = "mover")]
use {
    super::{Earlier, PoolFiles},
    crate::device::HostWork,
};

/// One call's use of one pool.
pub(crate) struct Uses<'a> {
    pub(super) driver: &'a Driver,
    pub(super) buffers: &'a dyn Trackers,
    /// Whether others may queue writes that the ledger does not see.
    pub(super) foreign: bool,
    pub(crate) wanted: Wanted<'a>,
    /// How many blocks it counts as in the pool's statistics.
    pub(super) count: usize,
    /// Whether it overwrites all of each block in its layers, so that what was there does not matter.
    pub(crate) replaces: bool,
    #[cfg(feature = "mover")]
    pub(crate) files: Option<&'a Arc<PoolFiles>>,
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
    pub uses: [Uses<'a>; 2],
    turn: Option<Turn<'a>>,
    /// How many transfers to the written pool had failed by its turn.
    #[cfg(feature = "mover")]
    failures: u64,
}

impl<'a> Claim<'a> {
    pub fn new(reads: Uses<'a>, writes: Uses<'a>) -> Self {
        Self {
            uses: [reads, writes],
            turn: None,
            #[cfg(feature = "mover")]
            failures: 0,
        }
    }

    /// The fence that covers the work, once it has been recorded.
    pub fn fence(&self) -> Option<Fence> {
        self.turn.as_ref()?.call.fence().cloned()
    }

    /// After a copy has been enqueued in full, the blocks that it replaces are spoiled no more.
    #[cfg(feature = "mover")]
    pub fn mend(&self) {
        if let Uses { replaces: true, wanted, .. } = &self.uses[1] {
            wanted.ledger.failures.clear(wanted.blocks, &wanted.layers, self.failures);
        }
    }

    /// Claims the blocks for work of the host's, and returns what that must come after.
    #[cfg(feature = "mover")]
    pub fn hand_over(&mut self, work: &Arc<HostWork>) -> Result<Earlier> {
        let [mut earlier, before_writes] = std::mem::take(&mut self.take_turn()?.after);
        earlier.fences.extend(before_writes.fences);
        earlier.on_host.extend(before_writes.on_host);
        self.end(Work::OnHost(Arc::clone(work)));
        Ok(earlier)
    }

    fn take_turn(&mut self) -> Result<&mut Turn<'a>> {
        let turn = Turn::take(self.uses.each_ref().map(|uses| &uses.wanted), true)?;
        Ok(self.turn.insert(turn.expect("it waited")))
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
        self.take_turn()?.after.iter_mut().for_each(|earlier| earlier.wait_for_host());
        #[cfg(feature = "mover")]
        {
            self.failures = self.uses[1].wanted.ledger.failures.count();
        }
        self.uses
            .iter()
            .filter(|uses| !uses.replaces)
            .try_for_each(|uses| uses.wanted.require_unspoiled())
    }

    fn write_may_be_pending(&self, _: usize) -> Result<bool> {
        Ok(self.uses[0].foreign || !self.turn().after[0].fences.are_complete()?)
    }

    fn order(&mut self, stream: &ActiveStream<'_>) -> Result<Option<SpareEvent>> {
        let mut fences = self.turn().after.iter().flat_map(|earlier| earlier.fences.iter());
        fences.try_for_each(|fence| stream.follow(fence)).map(|()| None)
    }

    fn record(&mut self, fence: Fence) {
        self.end(Work::Enqueued(fence));
    }
}
