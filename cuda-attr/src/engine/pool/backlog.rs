//! The older uses of a pool whose work is still queued, indexed by block.
//!
//! A search costs what it touches, however much is queued. Two rules see to that. A write takes its blocks and layers
//! out of the earlier uses, since waiting for the write also waits for those. And a use replaces an equal one on its
//! own stream, since that stream runs them in order.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::blocks::BlockWord;
use super::call::{LedgerEntry, PoolCall};
use super::work::QueuedWork;

/// A new use looks at this many of the latest equal ones, for one that it replaces.
const REPLACEMENT_CANDIDATES: usize = 4;

#[derive(Default)]
pub(super) struct Backlog {
    /// The uses of each group of 64 blocks, by the group's index.
    words: BTreeMap<usize, WordUses>,
    uses: Vec<Arc<LedgerEntry>>,
    searches: u64,
    searches_at_sweep: u64,
}

#[derive(Default)]
struct WordUses {
    reads: ByExtent,
    writes: ByExtent,
}

/// Uses with the same extent share an entry, so that a search skips them all with one comparison.
type ByExtent = BTreeMap<Extent, Vec<Arc<LedgerEntry>>>;

/// What is left of a use after later writes: one bit for each of 64 blocks, and a range of layers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Extent {
    bits: u64,
    first_layer: usize,
    end_layer: usize,
}

impl Extent {
    fn new(bits: u64, layers: &Range<usize>) -> Self {
        Self { bits, first_layer: layers.start, end_layer: layers.end }
    }

    fn meets(self, other: Self) -> bool {
        self.bits & other.bits != 0
            && self.first_layer < other.end_layer
            && other.first_layer < self.end_layer
    }

    /// The parts that lie outside `other`, which must meet this extent.
    fn without(self, other: Self) -> impl Iterator<Item = Self> {
        let shared_blocks = Self { bits: self.bits & other.bits, ..self };
        let parts = [
            Self { bits: self.bits & !other.bits, ..self },
            Self { end_layer: other.first_layer, ..shared_blocks },
            Self { first_layer: other.end_layer, ..shared_blocks },
        ];
        parts.into_iter().filter(|part| part.bits != 0 && part.first_layer < part.end_layer)
    }
}

impl WordUses {
    fn subtract(&mut self, written: Extent) {
        for uses in [&mut self.reads, &mut self.writes] {
            for extent in
                Vec::from_iter(uses.keys().copied().filter(|extent| extent.meets(written)))
            {
                let earlier = uses.remove(&extent).unwrap_or_default();
                for rest in extent.without(written) {
                    uses.entry(rest).or_default().extend_from_slice(&earlier);
                }
            }
        }
    }

    fn add(&mut self, extent: Extent, listed: &Arc<LedgerEntry>) {
        let uses = if listed.mode.is_write { &mut self.writes } else { &mut self.reads };
        let equal = uses.entry(extent).or_default();
        let is_replaced =
            |earlier: &&mut Arc<LedgerEntry>| match (listed.call.fence(), earlier.call.fence()) {
                (Some(ours), Some(theirs)) => {
                    ours.stream() == theirs.stream() && ours.covers(theirs)
                }
                _ => false,
            };
        match equal.iter_mut().rev().take(REPLACEMENT_CANDIDATES).find(is_replaced) {
            Some(earlier) => *earlier = Arc::clone(listed),
            None => equal.push(Arc::clone(listed)),
        }
    }
}

impl Backlog {
    /// Gives `found` each use that this one must come after, once.
    pub fn search(&mut self, ours: &LedgerEntry, mut found: impl FnMut(&LedgerEntry)) {
        if self.uses.is_empty() {
            return;
        }
        self.searches += 1;
        let mut look_at = |uses: &WordUses, bits: u64| {
            let wanted = Extent::new(bits, &ours.mode.layers);
            let conflicting = uses
                .writes
                .iter()
                .chain(ours.mode.is_write.then_some(&uses.reads).into_iter().flatten());
            for listed in conflicting
                .filter(|(extent, _)| extent.meets(wanted))
                .flat_map(|(_, listed)| listed)
            {
                if listed.used().found_by.swap(self.searches, Relaxed) != self.searches {
                    found(listed);
                }
            }
        };
        match ours.used().blocks.words() {
            [BlockWord::ALL] => self.words.values().for_each(|uses| look_at(uses, u64::MAX)),
            words => {
                for word in words.iter().chain([&BlockWord::ALL]) {
                    self.words.get(&word.index).inspect(|uses| look_at(uses, word.bits));
                }
            }
        }
    }

    /// The call must have ended, and after every conflicting call that is here.
    pub fn insert(&mut self, listed: LedgerEntry) {
        let listed = Arc::new(listed);
        // A guard may be given up before the work that it came after has finished.
        let covers_earlier_uses =
            listed.mode.is_write && !matches!(listed.call.work(), Some(QueuedWork::Guard { .. }));
        for &word in listed.used().blocks.words() {
            let extent = Extent::new(word.bits, &listed.mode.layers);
            if covers_earlier_uses && word == BlockWord::ALL {
                self.words.values_mut().for_each(|uses| uses.subtract(extent));
            }
            let uses = self.words.entry(word.index).or_default();
            if covers_earlier_uses {
                uses.subtract(extent);
            }
            uses.add(extent, &listed);
        }
        self.uses.push(listed);
    }

    pub fn uses(&self) -> impl Iterator<Item = &LedgerEntry> {
        self.uses.iter().map(|listed| &**listed)
    }

    /// A sweep visits every use, so it comes only after as many searches.
    pub fn is_due_for_sweep(&self) -> bool {
        self.searches - self.searches_at_sweep >= self.uses.len() as u64 / 2
    }

    /// Moves the calls that are known to have finished to `finished`.
    pub fn sweep(&mut self, finished: &mut Vec<Arc<PoolCall>>) {
        let gone = self.uses.extract_if(.., |listed| listed.call.is_known_finished());
        finished.extend(gone.map(|listed| Arc::clone(&listed.call)));
        self.words.retain(|_, WordUses { reads, writes }| {
            for uses in [&mut *reads, &mut *writes] {
                uses.retain(|_, equal| {
                    equal.retain(|listed| !listed.call.is_known_finished());
                    !equal.is_empty()
                });
            }
            !reads.is_empty() || !writes.is_empty()
        });
        self.searches_at_sweep = self.searches;
    }
}

#[cfg(test)]
mod tests {
    use super::super::BlockSet;
    use super::super::call::AccessMode;
    use super::*;
    use crate::engine::pool::background::BackgroundWork;

    /// How many earlier uses all these calls find, when none of them ever finishes.
    fn found_in_all(rounds: usize, layer_of: fn(usize) -> usize) -> usize {
        let (mut backlog, mut found) = (Backlog::default(), 0);
        for round in 0..rounds {
            let layer = layer_of(round);
            for mode in [
                AccessMode { layers: layer..layer + 1, is_write: true },
                AccessMode { layers: 0..8, is_write: false },
            ] {
                let call =
                    PoolCall::new([(); 2].map(|()| BlockSet::Listed(&[3]).to_bitmap().unwrap()));
                call.end(QueuedWork::OnHost(BackgroundWork::that_never_ends()));
                let listed = LedgerEntry::new(&call, mode).unwrap();
                backlog.search(&listed, |_| found += 1);
                backlog.insert(listed);
            }
        }
        found
    }

    #[test]
    fn writes_of_single_layers_between_reads_of_the_whole_block_take_linear_time() {
        for layer_of in [|round| round % 8, |_| 0] {
            assert!(found_in_all(800, layer_of) <= 800 * 2 * 9);
        }
    }
}
