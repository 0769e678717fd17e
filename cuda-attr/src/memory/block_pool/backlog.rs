//! The older uses of a pool whose work is still queued, found by block.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::blocks::Word;
use super::call::{Call, Listed};
use super::work::Work;

/// A search costs what it touches, however much is queued on other blocks.
#[derive(Default)]
pub(super) struct Backlog {
    /// By the index of a word: its reads, and its writes.
    words: BTreeMap<usize, [Vec<Entry>; 2]>,
    uses: Vec<Arc<Listed>>,
    searches: u64,
    searches_at_sweep: u64,
}

struct Entry {
    listed: Arc<Listed>,
    /// The blocks of the word for which no later write stands in.
    bits: u64,
}

impl Backlog {
    /// Gives `found` each use that conflicts with this one, once.
    pub fn search(&mut self, ours: &Listed, mut found: impl FnMut(&Listed)) {
        if self.uses.is_empty() {
            return;
        }
        self.searches += 1;
        let mut look_at = |[reads, writes]: &[Vec<Entry>; 2], bits: u64| {
            let reads = if ours.touch.is_write { &reads[..] } else { &[] };
            for Entry { listed, .. } in
                reads.iter().chain(writes).filter(|entry| entry.bits & bits != 0)
            {
                let found_by = &listed.used().found_by;
                if ours.touch.conflicts_with(&listed.touch)
                    && found_by.load(Relaxed) != self.searches
                {
                    found_by.store(self.searches, Relaxed);
                    found(listed);
                }
            }
        };
        match ours.used().blocks.words() {
            [Word::ALL] => self.words.values().for_each(|entries| look_at(entries, u64::MAX)),
            words => {
                for word in words.iter().chain([&Word::ALL]) {
                    self.words.get(&word.index).inspect(|entries| look_at(entries, word.bits));
                }
            }
        }
    }

    /// The call must have ended, and after every conflicting call that is here.
    pub fn insert(&mut self, listed: Listed) {
        let listed = Arc::new(listed);
        // A guard may be given up before the work that it came after has finished.
        let stands_in =
            listed.touch.is_write && !matches!(listed.call.work(), Some(Work::Guard { .. }));
        let replace = |entries: &mut Vec<Entry>, bits: u64| {
            entries.retain_mut(|entry| {
                entry.bits &=
                    if listed.touch.covers(&entry.listed.touch) { !bits } else { u64::MAX };
                entry.bits != 0
            });
        };
        for &word in listed.used().blocks.words() {
            if stands_in && word == Word::ALL {
                self.words.values_mut().flatten().for_each(|entries| replace(entries, word.bits));
            }
            let both = self.words.entry(word.index).or_default();
            if stands_in {
                both.iter_mut().for_each(|entries| replace(entries, word.bits));
            }
            both[usize::from(listed.touch.is_write)]
                .push(Entry { listed: Arc::clone(&listed), bits: word.bits });
        }
        self.uses.push(listed);
    }

    pub fn uses(&self) -> impl Iterator<Item = &Listed> {
        self.uses.iter().map(|listed| &**listed)
    }

    /// A sweep visits every use, so it comes only after as many searches.
    pub fn is_due_for_sweep(&self) -> bool {
        self.searches - self.searches_at_sweep >= self.uses.len() as u64 / 2
    }

    /// Moves the calls that are known to have finished to `finished`.
    pub fn sweep(&mut self, finished: &mut Vec<Arc<Call>>) {
        let gone = self.uses.extract_if(.., |listed| listed.call.is_known_finished());
        finished.extend(gone.map(|listed| Arc::clone(&listed.call)));
        self.words.retain(|_, both| {
            both.iter_mut()
                .for_each(|entries| entries.retain(|entry| !entry.listed.call.is_known_finished()));
            both.iter().any(|entries| !entries.is_empty())
        });
        self.searches_at_sweep = self.searches;
    }
}
