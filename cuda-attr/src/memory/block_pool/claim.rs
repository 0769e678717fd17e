//! One call's use of blocks, in one pool or two.

use std::sync::Arc;
use std::{mem, ptr};

use super::ledger::{Flight, Ledger, Work};
use crate::device::{ActiveStream, Fence, Fences, SpareEvent};
use crate::stream::{Access, Tracked, Tracker};
use crate::sync::{Mutex, MutexGuard, lock};
use crate::{Driver, Error, Result};

/// Which blocks of a pool a call uses. All of them exist.
#[derive(Clone, Copy)]
pub(crate) enum BlockSet<'a> {
    Listed(&'a [usize]),
    SourcesOf(&'a [(usize, usize)]),
    DestinationsOf(&'a [(usize, usize)]),
    /// The host cannot know which.
    #[cfg(feature = "mover")]
    All,
}

impl<'a> BlockSet<'a> {
    /// What a copy of these pairs reads, and what it writes.
    pub fn of_pairs(pairs: &'a [(usize, usize)]) -> [Self; 2] {
        [Self::SourcesOf(pairs), Self::DestinationsOf(pairs)]
    }

    /// The blocks, unless it is all of them.
    fn iter(self) -> Option<impl ExactSizeIterator<Item = usize> + Clone + 'a> {
        let len = match self {
            Self::Listed(blocks) => blocks.len(),
            Self::SourcesOf(pairs) | Self::DestinationsOf(pairs) => pairs.len(),
            #[cfg(feature = "mover")]
            Self::All => return None,
        };
        Some((0..len).map(move |index| match self {
            Self::Listed(blocks) => blocks[index],
            Self::SourcesOf(pairs) => pairs[index].0,
            Self::DestinationsOf(pairs) => pairs[index].1,
            #[cfg(feature = "mover")]
            Self::All => unreachable!(),
        }))
    }
}

/// One call's use of one pool.
pub(crate) struct Uses<'a> {
    pub(super) driver: &'a Driver,
    pub(super) buffers: &'a dyn Trackers,
    pub(super) ledger: &'a Mutex<Ledger>,
    /// Whether others may queue writes that the ledger does not see.
    pub(super) foreign: bool,
    pub(super) blocks: BlockSet<'a>,
}

pub(super) trait Trackers {
    fn each(&self, visit: &mut dyn FnMut(&Tracker));
}

impl<B: Tracked> Trackers for Vec<B> {
    fn each(&self, visit: &mut dyn FnMut(&Tracker)) {
        self.iter().map(Tracked::tracker).for_each(visit)
    }
}

/// Reads and writes that are claimed, then ordered and recorded. However the call ends, the ledgers
/// are left with fences that cover whatever they covered before.
pub(crate) struct Claim<'a> {
    reads: Uses<'a>,
    writes: Uses<'a>,
    /// What the reads must come after, and the writes.
    after: [Work; 2],
    flight: Option<Arc<Flight>>,
}

impl<'a> Claim<'a> {
    pub fn new(reads: Uses<'a>, writes: Uses<'a>) -> Self {
        Self { reads, writes, after: Default::default(), flight: None }
    }

    /// The fence that covers the work, once it has been recorded.
    pub fn fence(&self) -> Option<Fence> {
        self.flight.as_ref()?.fences.get()?.iter().next().cloned()
    }

    /// The source's ledger, and the destination's if it is another. They are locked in address order.
    fn lock(&self) -> (MutexGuard<'a, Ledger>, Option<MutexGuard<'a, Ledger>>) {
        let (source, destination) = (self.reads.ledger, self.writes.ledger);
        let first = (ptr::from_ref(destination) < source).then(|| lock(destination));
        let locked = lock(source);
        (locked, first.or_else(|| (!ptr::eq(source, destination)).then(|| lock(destination))))
    }
}

impl Uses<'_> {
    /// The work that these uses must come after.
    fn conflicts(&self, ledger: &mut Ledger, writing: bool) -> Result<Work> {
        let guarded = match self.blocks.iter() {
            None => ledger.first_guarded(writing),
            Some(mut blocks) => blocks.find(|&block| ledger.is_guarded(block, writing)),
        };
        if let Some(block) = guarded {
            return Err(Error::BlockInUse { block, by: "the host, until its guard is dropped" });
        }
        let mut work = Work::default();
        match self.blocks.iter() {
            None => ledger.all_conflicts(writing, &mut work),
            Some(blocks) => ledger.conflicts(blocks, writing, &mut work),
        }
        if work.is_on_this_thread() {
            let is_ours = |&block: &usize| {
                let mut work = Work::default();
                ledger.conflicts([block].into_iter(), writing, &mut work);
                work.is_on_this_thread()
            };
            let block = match self.blocks.iter() {
                None => (0..ledger.block_count()).find(is_ours),
                Some(mut blocks) => blocks.find(is_ours),
            };
            let by = "the `enqueue` that this call is inside";
            return Err(Error::BlockInUse { block: block.unwrap_or(0), by });
        }
        Ok(work)
    }

    fn enter(&self, ledger: &mut Ledger, writing: bool, flight: &Arc<Flight>) {
        let count = self.blocks.iter().map_or(ledger.block_count(), |blocks| blocks.len());
        let stats = &mut ledger.stats;
        *if writing { &mut stats.blocks_written } else { &mut stats.blocks_read } += count as u64;
        match self.blocks.iter() {
            None => ledger.add_whole(writing, flight),
            Some(blocks) if writing => ledger.add_writes(blocks, flight),
            Some(blocks) => ledger.add_reads(blocks, flight),
        }
    }

    /// Registers a guard on the one block, and returns the fences that the host must then wait for.
    /// Unless it `may_wait`, it does so only if there are none.
    pub(super) fn guard(&self, writing: bool, may_wait: bool) -> Result<Option<Fences>> {
        loop {
            let mut ledger = lock(self.ledger);
            let work = self.conflicts(&mut ledger, writing)?;
            if work.flights.is_empty() && (may_wait || work.fences.is_empty()) {
                self.blocks
                    .iter()
                    .into_iter()
                    .flatten()
                    .for_each(|block| ledger.add_guard(block, writing));
                return Ok(Some(work.fences));
            }
            drop(ledger);
            match work.flights.first() {
                Some(flight) if may_wait => flight.wait(),
                None if work.fences.are_complete()? => {}
                _ => return Ok(None),
            }
        }
    }
}

impl Access for Claim<'_> {
    fn require_driver(&self, driver: &Driver) -> Result<()> {
        driver.require_same(self.reads.driver).and(driver.require_same(self.writes.driver))
    }

    fn each_tracker(&self, visit: &mut dyn FnMut(&Tracker)) {
        self.reads.buffers.each(visit);
        self.writes.buffers.each(visit);
    }

    fn claim(&mut self) -> Result<()> {
        Ledger::sweep(self.reads.ledger).and_then(|()| Ledger::sweep(self.writes.ledger))?;
        loop {
            let (mut source, mut destination) = self.lock();
            let after = [
                self.reads.conflicts(&mut source, false)?,
                self.writes.conflicts(destination.as_mut().unwrap_or(&mut source), true)?,
            ];
            let Some(other) = after.iter().find_map(|work| work.flights.first()) else {
                let flight = self.flight.insert(Flight::new());
                self.after = after;
                self.reads.enter(&mut source, false, flight);
                self.writes.enter(&mut destination.unwrap_or(source), true, flight);
                return Ok(());
            };
            drop((source, destination));
            other.wait();
        }
    }

    fn write_may_be_pending(&self, _: usize) -> Result<bool> {
        Ok(self.reads.foreign || !self.after[0].fences.are_complete()?)
    }

    fn order(&mut self, stream: &ActiveStream<'_>) -> Result<Option<SpareEvent>> {
        self.after
            .iter()
            .flat_map(|work| work.fences.iter())
            .try_for_each(|fence| stream.follow(fence))?;
        Ok(None)
    }

    fn record(&mut self, fence: Fence) {
        self.flight
            .as_ref()
            .expect("the blocks were claimed")
            .fences
            .get_or_init(|| Fences::from_iter([fence]));
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        // Nothing was enqueued, but the claim has replaced the record of the earlier work.
        if let Some(flight) = &self.flight {
            let earlier = mem::take(&mut self.after).into_iter().flat_map(|work| work.fences);
            flight.fences.get_or_init(|| earlier.collect());
        }
    }
}
