//! A pool's record of who uses which block.
//!
//! Each block has two numbers, which name the [`Work`] that covers its last write, and its reads since.
//! Blocks with one history share a number, so a call costs a store for each block and little else.
//! A number is never reused, and one that is not in the table stands for work that has finished.
//!
//! A call claims its blocks under the lock and enqueues without it. Until it has, its [`Flight`] has
//! no fence, and a call that conflicts with it waits on the host *before* it claims anything. So no
//! call waits for another while it holds a claim of its own on that pool.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::BlockPoolStats;
use crate::device::{Fence, Fences};
use crate::scratch::make_room;
use crate::sync::thread::{self, ThreadId};
use crate::sync::{Mutex, lock, wait_until_set};
use crate::{Result, trace};

/// Finished work is first looked for once the table has this many entries.
const FEW: usize = 32;
/// In `guards`, a block that the host is writing. Any other number counts readers.
const WRITING: usize = usize::MAX;

/// One call that has claimed blocks.
pub(super) struct Flight {
    thread: ThreadId,
    /// Covers the call's work, and all that it was to be ordered after.
    pub fences: OnceLock<Fences>,
}

impl Flight {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { thread: thread::current().id(), fences: OnceLock::new() })
    }

    /// Waits until the call has enqueued its work.
    pub fn wait(&self) {
        let _span = trace::wait("another thread's call on a block", || self.fences.get().is_none());
        wait_until_set(&self.fences);
    }

    /// Whether waiting for it would be waiting for our own caller.
    pub fn is_on_this_thread(&self) -> bool {
        self.thread == thread::current().id()
    }
}

/// Some queued work: the last fence of it on each stream, and calls that have none yet.
#[derive(Clone, Default)]
pub(super) struct Work {
    pub fences: Fences,
    pub flights: Vec<Arc<Flight>>,
    is_only_reads: bool,
}

impl Work {
    fn extend(&mut self, other: &Self) {
        self.fences.extend(other.fences.iter().cloned());
        for flight in &other.flights {
            match flight.fences.get() {
                Some(fences) => self.fences.extend(fences.iter().cloned()),
                None => self.flights.push(Arc::clone(flight)),
            }
        }
    }

    pub fn is_on_this_thread(&self) -> bool {
        self.flights.iter().any(|flight| flight.is_on_this_thread())
    }

    /// Lets go of what is known to have finished, and returns whether that was all.
    fn prune(&mut self) -> bool {
        let flights = std::mem::take(&mut self.flights);
        self.extend(&Self { flights, ..Self::default() });
        self.fences.retain(|fence| !fence.is_known_complete());
        self.fences.is_empty() && self.flights.is_empty()
    }
}

#[derive(Clone, Copy, Default)]
struct Block {
    write: u64,
    reads: u64,
}

pub(super) struct Ledger {
    blocks: Vec<Block>,
    /// Work on blocks that the host cannot know, which counts as work on each.
    whole: Block,
    table: BTreeMap<u64, Work>,
    next: u64,
    sweep_at: usize,
    guards: BTreeMap<usize, usize>,
    pub stats: BlockPoolStats,
}

impl Ledger {
    pub fn new(count: usize) -> Result<Self> {
        let mut blocks = Vec::new();
        make_room(&mut blocks, count)?;
        blocks.resize(count, Block::default());
        let (whole, table, guards, stats) = Default::default();
        Ok(Self { blocks, whole, table, next: 1, sweep_at: FEW, guards, stats })
    }

    pub fn stats(&self) -> BlockPoolStats {
        BlockPoolStats { guarded_blocks: self.guards.len(), ..self.stats }
    }

    pub fn block_count(&self) -> usize {
        self.blocks.len()
    }

    /// Counts the work that the buffers came with as the first write of every block.
    pub fn inherit(&mut self, fences: impl Iterator<Item = Fence>) {
        self.table.entry(0).or_default().fences.extend(fences);
    }

    /// Whether the host holds a guard that rules out reading the block, or `writing` it.
    #[inline]
    pub fn is_guarded(&self, block: usize, writing: bool) -> bool {
        !self.guards.is_empty()
            && self.guards.get(&block).is_some_and(|&guards| writing || guards == WRITING)
    }

    pub fn first_guarded(&self, writing: bool) -> Option<usize> {
        self.guards.keys().copied().find(|&block| self.is_guarded(block, writing))
    }

    /// The block must not be [guarded](Self::is_guarded).
    pub fn add_guard(&mut self, block: usize, writing: bool) {
        let count = self.guards.entry(block).or_default();
        *count = if writing { WRITING } else { count.saturating_add(1) };
    }

    pub fn remove_guard(&mut self, block: usize) {
        match self.guards.get_mut(&block) {
            Some(count) if (2..WRITING).contains(count) => *count -= 1,
            _ => drop(self.guards.remove(&block)),
        }
    }

    /// Adds the work that reading these blocks, or `writing` them, must come after.
    pub fn conflicts(&self, blocks: impl Iterator<Item = usize>, writing: bool, into: &mut Work) {
        let Some(&oldest) = self.table.keys().next() else { return };
        let mut last = [u64::MAX; 2];
        let mut blocks = blocks.map(|block| self.blocks[block]).peekable();
        let whole = blocks.peek().map(|_| self.whole);
        for Block { write, reads } in blocks.chain(whole) {
            for (last, number) in last.iter_mut().zip([write, reads]).take(1 + usize::from(writing))
            {
                if number >= oldest && std::mem::replace(last, number) != number {
                    self.table.get(&number).inspect(|work| into.extend(work));
                }
            }
        }
    }

    /// Like [`conflicts`](Self::conflicts), for every block.
    pub fn all_conflicts(&self, writing: bool, into: &mut Work) {
        self.table
            .values()
            .filter(|work| writing || !work.is_only_reads)
            .for_each(|work| into.extend(work));
    }

    pub fn add_whole(&mut self, writing: bool, flight: &Arc<Flight>) {
        if writing {
            self.table.clear();
            self.whole.write = self.enter(None, flight, true);
        } else {
            let earlier = Some(self.whole.reads).filter(|key| self.table.contains_key(key));
            self.whole.reads = self.enter(earlier, flight, false);
        }
    }

    pub fn add_reads(&mut self, blocks: impl Iterator<Item = usize>, flight: &Arc<Flight>) {
        let (first, oldest) = (self.next, self.table.keys().next().map_or(u64::MAX, |&key| key));
        let (mut successors, mut alone) = (BTreeMap::new(), None);
        for block in blocks {
            self.blocks[block].reads = match self.blocks[block].reads {
                // The block was named twice.
                earlier if earlier >= first => earlier,
                earlier if earlier >= oldest && self.table.contains_key(&earlier) => *successors
                    .entry(earlier)
                    .or_insert_with(|| self.enter(Some(earlier), flight, false)),
                _ => *alone.get_or_insert_with(|| self.enter(None, flight, false)),
            };
        }
    }

    /// The flight must come after the blocks' [conflicts](Self::conflicts), and so covers them.
    pub fn add_writes(&mut self, blocks: impl Iterator<Item = usize>, flight: &Arc<Flight>) {
        let mut number = None;
        for block in blocks {
            let write = *number.get_or_insert_with(|| self.enter(None, flight, true));
            self.blocks[block] = Block { write, reads: 0 };
        }
    }

    fn enter(&mut self, earlier: Option<u64>, flight: &Arc<Flight>, writing: bool) -> u64 {
        let mut work = Work { is_only_reads: !writing, ..Work::default() };
        earlier.inspect(|key| work.extend(&self.table[key]));
        work.flights.push(Arc::clone(flight));
        self.table.insert(self.next, work);
        self.next += 1;
        self.next - 1
    }

    /// Forgets finished work whenever the table has doubled. It polls outside the lock.
    pub fn sweep(shared: &Mutex<Self>) -> Result<()> {
        let mut ledger = lock(shared);
        if ledger.table.len() < ledger.sweep_at {
            return Ok(());
        }
        ledger.sweep_at = usize::MAX;
        ledger.table.retain(|_, work| !work.prune());
        let mut fences =
            Vec::from_iter(ledger.table.values().flat_map(|work| work.fences.iter().cloned()));
        drop(ledger);
        fences.sort_unstable_by_key(|fence| (fence.stream(), fence.ticket()));
        // A stream's fences complete in order, so each is polled only up to the first that has not.
        let polled = fences.chunk_by(|a, b| a.stream() == b.stream()).try_for_each(|queue| {
            queue
                .iter()
                .map(Fence::is_complete)
                .find(|done| *done != Ok(true))
                .transpose()
                .map(drop)
        });
        let mut ledger = lock(shared);
        ledger.table.retain(|_, work| !work.prune());
        ledger.sweep_at = FEW.max(2 * ledger.table.len());
        polled
    }

    /// Covers all work that was queued through the pool, once no call is under way.
    pub fn fences(&self) -> Fences {
        let mut all = Work::default();
        self.table.range(1..).for_each(|(_, work)| all.extend(work));
        all.fences
    }
}
