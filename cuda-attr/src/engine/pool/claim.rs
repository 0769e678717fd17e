//! A copy's or an `enqueue`'s use of blocks, in one pool or two.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::background::DescribeSide;
use super::backing::Trackers;
use super::block_lock::{BlockLock, BlockRange};
use super::disk::PoolFiles;
use super::work::{Dependencies, QueuedWork};
#[cfg(feature = "convert")]
use crate::engine::packing::Packing;
use crate::engine::pool::background::BackgroundWork;
use crate::kinds::{DESTINATION, SOURCE};
use crate::order::{Access, ActiveStream, Fence, SpareEvent, Tracker};
use crate::{Driver, Result};

/// One call's use of one pool.
pub(crate) struct PoolUse<'a> {
    pub(super) driver: &'a Driver,
    pub(super) buffers: &'a dyn Trackers,
    /// Whether others may queue writes that the ledger does not see.
    pub(crate) foreign: bool,
    pub(crate) wanted: BlockRange<'a>,
    /// How many blocks it counts as in the pool's statistics.
    pub(super) count: usize,
    /// Whether it overwrites all of each block in its layers, so that what was there does not matter.
    pub(crate) replaces: bool,
    pub(crate) files: Option<&'a Arc<PoolFiles>>,
    pub(crate) pool: &'a dyn DescribeSide,
    #[cfg(feature = "convert")]
    pub(crate) packing: Option<&'a Packing>,
}

/// Reads and writes that are claimed, then ordered and recorded.
pub(crate) struct BlockClaim<'a> {
    /// The reads, and the writes.
    pub uses: [PoolUse<'a>; 2],
    lock: Option<BlockLock<'a>>,
    /// How many transfers to the written pool had failed when this call got its lock.
    failures: u64,
}

impl<'a> BlockClaim<'a> {
    pub fn new(reads: PoolUse<'a>, writes: PoolUse<'a>) -> Self {
        Self { uses: [reads, writes], lock: None, failures: 0 }
    }

    /// The fence that covers the work, once it has been recorded.
    pub fn fence(&self) -> Option<Fence> {
        self.lock.as_ref()?.call.fence().cloned()
    }

    /// After a copy has been enqueued in full, the blocks that it replaces are spoiled no more.
    pub fn mend(&self) {
        if let PoolUse { replaces: true, wanted, .. } = &self.uses[DESTINATION] {
            wanted.ledger.failures.clear(wanted.blocks, &wanted.layers, self.failures);
        }
    }

    /// Claims the blocks for work of the host's, and returns what that must come after.
    pub fn hand_over(&mut self, work: &Arc<BackgroundWork>) -> Result<Dependencies> {
        let [mut earlier, before_writes] = std::mem::take(&mut self.lock_blocks()?.after);
        earlier.fences.extend(before_writes.fences);
        earlier.on_host.extend(before_writes.on_host);
        self.end(QueuedWork::OnHost(Arc::clone(work)));
        Ok(earlier)
    }

    /// Claims the blocks, and returns a job that this call must come after and that has not ended, if there is one.
    pub fn unfinished_job(&mut self) -> Result<Option<Arc<BackgroundWork>>> {
        let mut jobs = self.lock_blocks()?.after.iter().flat_map(|earlier| &earlier.on_host);
        Ok(jobs.find(|work| work.outcome().is_none()).cloned())
    }

    fn lock_blocks(&mut self) -> Result<&mut BlockLock<'a>> {
        if self.lock.is_none() {
            self.lock = BlockLock::take(self.uses.each_ref().map(|uses| &uses.wanted), true)?;
        }
        Ok(self.lock.as_mut().expect("it waited"))
    }

    fn lock(&self) -> &BlockLock<'a> {
        self.lock.as_ref().expect("the blocks were claimed")
    }

    fn end(&self, work: QueuedWork) {
        self.lock().call.end(work);
        for (side, uses) in self.uses.iter().enumerate() {
            uses.wanted.ledger.counts[side].fetch_add(uses.count as u64, Ordering::Relaxed);
        }
    }
}

impl Access for BlockClaim<'_> {
    fn require_driver(&self, driver: &Driver) -> Result<()> {
        self.uses.iter().try_for_each(|uses| driver.require_same(uses.driver))
    }

    fn each_tracker(&self, visit: &mut dyn FnMut(&Tracker)) {
        self.uses.iter().for_each(|uses| uses.buffers.each(visit));
    }

    fn claim(&mut self) -> Result<()> {
        self.lock_blocks()?.after.iter_mut().for_each(|earlier| earlier.wait_for_host());
        self.failures = self.uses[DESTINATION].wanted.ledger.failures.count();
        self.uses
            .iter()
            .filter(|uses| !uses.replaces)
            .try_for_each(|uses| uses.wanted.require_unspoiled())
    }

    fn write_may_be_pending(&self, _: usize) -> Result<bool> {
        Ok(self.uses[SOURCE].foreign || !self.lock().after[SOURCE].fences.are_complete()?)
    }

    fn order(&mut self, stream: &ActiveStream<'_>) -> Result<Option<SpareEvent>> {
        let mut fences = self.lock().after.iter().flat_map(|earlier| earlier.fences.iter());
        fences.try_for_each(|fence| stream.follow(fence)).map(|()| None)
    }

    fn record(&mut self, fence: Fence) {
        self.end(QueuedWork::Enqueued(fence));
    }
}
