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
use std::thread::{self, ThreadId};

use super::BlockPoolStats;
use crate::device::Fence;
use crate::scratch::make_room;
use crate::{Result, trace};

/// Finished work is first looked for once the table has this many entries.
const FEW: usize = 32;
/// In `guards`, a block that the host is writing. Any other number counts readers.
const WRITING: usize = usize::MAX;

/// One call that has claimed blocks.
pub(super) struct Flight {
    thread: ThreadId,
    /// Covers the call's work, and all that it was to be ordered after.
    pub fences: OnceLock<Vec<Fence>>,
}

impl Flight {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { thread: thread::current().id(), fences: OnceLock::new() })
    }

    /// Waits until the call has enqueued its work.
    pub fn wait(&self) {
        let _span = trace::wait("another thread's call on a block", || self.fences.get().is_none());
        self.fences.wait();
    }

    /// Whether waiting for it would be waiting for our own caller.
    pub fn is_on_this_thread(&self) -> bool {
        self.thread == thread::current().id()
    }
}

/// Some queued work: the last fence of it on each stream, and calls that have none yet.
#[derive(Clone, Default)]
pub(super) struct Work {
    pub fences: Vec<Fence>,
    pub flights: Vec<Arc<Flight>>,
    is_only_reads: bool,
}

impl Work {
    fn add(&mut self, fence: &Fence) {
        match self.fences.iter_mut().find(|it| it.stream() == fence.stream()) {
            Some(known) if !known.covers(fence) => known.clone_from(fence),
            None if !fence.is_known_complete() => self.fences.push(fence.clone()),
            _ => {}
        }
    }

    fn extend(&mut self, other: &Self) {
        other.fences.iter().for_each(|it| self.add(it));
        for flight in &other.flights {
            match flight.fences.get() {
                Some(fences) => fences.iter().for_each(|it| self.add(it)),
                None => self.flights.push(Arc::clone(flight)),
            }
        }
    }

    /// Lets go of what has finished, and returns whether that was all.
    pub fn prune(&mut self) -> Result<bool> {
        let flights = std::mem::take(&mut self.flights);
        self.extend(&Self { flights, ..Self::default() });
        for fence in &self.fences {
            fence.is_complete()?;
        }
        self.fences.retain(|it| !it.is_known_complete());
        Ok(self.fences.is_empty() && self.flights.is_empty())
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
    pub fn inherit(&mut self, fences: &[Fence]) {
        let first = self.table.entry(0).or_default();
        fences.iter().for_each(|it| first.add(it));
    }

    /// Whether the host holds a guard that rules out reading the block, or `writing` it.
    #[inline]
    pub fn is_guarded(&self, block: usize, writing: bool) -> bool {
        !self.guards.is_empty()
            && self.guards.get(&block).is_some_and(|&it| writing || it == WRITING)
    }

    pub fn first_guarded(&self, writing: bool) -> Option<usize> {
        self.guards.keys().copied().find(|&it| self.is_guarded(it, writing))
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
        let mut blocks = blocks.map(|it| self.blocks[it]).peekable();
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
            .filter(|it| writing || !it.is_only_reads)
            .for_each(|it| into.extend(it));
    }

    pub fn add_whole(&mut self, writing: bool, flight: &Arc<Flight>) {
        if writing {
            self.table.clear();
            self.whole.write = self.enter(None, flight, true);
        } else {
            let earlier = Some(self.whole.reads).filter(|it| self.table.contains_key(it));
            self.whole.reads = self.enter(earlier, flight, false);
        }
    }

    pub fn add_reads(&mut self, blocks: impl Iterator<Item = usize>, flight: &Arc<Flight>) {
        let (first, oldest) = (self.next, self.table.keys().next().map_or(u64::MAX, |&it| it));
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
        earlier.inspect(|it| work.extend(&self.table[it]));
        work.flights.push(Arc::clone(flight));
        self.table.insert(self.next, work);
        self.next += 1;
        self.next - 1
    }

    /// Forgets finished work whenever the table has doubled.
    pub fn sweep(&mut self) -> Result<()> {
        let mut result = Ok(());
        if self.table.len() >= self.sweep_at {
            self.table.retain(|_, work| {
                !work.prune().unwrap_or_else(|it| {
                    result = Err(it);
                    false
                })
            });
            self.sweep_at = FEW.max(2 * self.table.len());
        }
        result
    }

    /// Covers all queued work, once no call is under way.
    pub fn fences(&self) -> Vec<Fence> {
        let mut all = Work::default();
        self.all_conflicts(true, &mut all);
        all.fences
    }
}
