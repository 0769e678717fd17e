//! Lists of contiguous copies among many buffers, and the merging of adjacent ones.

use std::iter;
use std::ops::Range;

use super::overlap::{Interval, are_surely_disjoint, find_collision};
use crate::kinds::SOURCE;
use crate::scratch::Scratch;
use crate::{CopyAttributes, Result};

/// Fewer items than this are sorted in no time.
const MANY_ITEMS: usize = 256;

/// Where an entry starts on one side.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Position {
    pub buffer: usize,
    pub offset: usize,
}

/// One contiguous copy as the caller gave it, in any unit.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub from: Position,
    pub to: Position,
    pub len: usize,
}

/// Merges each run of consecutive entries that are adjacent on both sides, and gives the indices
/// behind the result. The entries need not have been checked.
#[inline]
pub(crate) fn merge_adjacent(
    indices: Range<usize>,
    entry: impl Fn(usize) -> Entry + Clone,
    may_merge: impl Fn(&Entry) -> bool + Clone,
) -> impl Iterator<Item = (Range<usize>, Entry)> + Clone {
    let mut rest = indices;
    iter::from_fn(move || {
        let first = rest.next()?;
        let mut run = entry(first);
        let may_merge = may_merge(&run);
        while may_merge && !rest.is_empty() {
            let next = entry(rest.start);
            let end = |at: Position| Position { offset: at.offset.saturating_add(run.len), ..at };
            if end(run.from) != next.from || end(run.to) != next.to {
                break;
            }
            (run.len, rest.start) = (run.len.saturating_add(next.len), rest.start + 1);
        }
        Some((first..rest.start, run))
    })
}

/// One contiguous copy of a [`List`], in bytes.
#[derive(Clone, Copy)]
pub(crate) struct Item {
    pub offsets: [u64; 2],
    pub bytes: usize,
    /// The index of the source, and of the destination.
    pub buffers: [u32; 2],
    /// The first of the caller's entries behind it.
    pub entry: u32,
    /// An index into the list's attributes.
    pub attributes: u32,
}

/// Contiguous copies, none of them empty.
#[derive(Default)]
pub(crate) struct List {
    pub items: Scratch<Item>,
    pub attributes: Scratch<CopyAttributes>,
    /// How many entries the caller gave.
    pub entries: usize,
    // The rest sums the items up, so that submitting a stored list need not visit them.
    pub bytes: usize,
    /// The highest ordinal that a location hint names.
    pub hinted_device: Option<usize>,
    /// For each source, whether some item may read it ahead of the stream. Missing sources are not.
    pub is_read_early: Scratch<bool>,
}

impl List {
    /// Empties the list, and makes room for the caller's `entries`.
    pub fn reset(&mut self, entries: usize) -> Result<()> {
        self.items.clear();
        self.attributes.clear();
        self.is_read_early.clear();
        (self.entries, self.bytes, self.hinted_device) = (entries, 0, None);
        self.items.make_room(entries)
    }

    /// Sets the attributes of the entries that follow.
    #[inline]
    pub fn set_attributes(&mut self, attributes: CopyAttributes) -> Result<()> {
        if self.attributes.last() != Some(&attributes) {
            self.attributes.make_room(1)?;
            self.attributes.push(attributes);
            self.hinted_device = self.hinted_device.max(attributes.hinted_device());
        }
        Ok(())
    }

    /// Adds an entry that counts bytes, unless it is empty. Its indices must fit in 32 bits.
    #[inline(always)]
    pub fn push(&mut self, index: usize, Entry { from, to, len }: Entry) {
        if len > 0 {
            // Only a list that fails its check for overlap can wrap around.
            self.bytes = self.bytes.wrapping_add(len);
            self.items.push(Item {
                offsets: [from.offset as u64, to.offset as u64],
                bytes: len,
                buffers: [from.buffer as u32, to.buffer as u32],
                entry: index as u32,
                attributes: self.attributes.len() as u32 - 1,
            });
        }
    }

    /// Notes which sources may be read early, once every item has been added.
    pub fn finish(&mut self) -> Result<()> {
        if self.attributes.iter().any(|attributes| attributes.reads_early()) {
            let is_early = |item: &&Item| self.attributes[item.attributes as usize].reads_early();
            for item in self.items.iter().filter(is_early) {
                let source = item.buffers[SOURCE] as usize;
                if let missing @ 1.. = (source + 1).saturating_sub(self.is_read_early.len()) {
                    self.is_read_early.make_room(missing)?;
                    self.is_read_early.resize(source + 1, false);
                }
                self.is_read_early[source] = true;
            }
        }
        Ok(())
    }

    /// Checks that no item writes what another writes, or `within` one set of buffers what any reads.
    ///
    /// `starts` lays the destinations end to end. An error names two of the caller's `entries`, which
    /// cover the same bytes as the items but are not merged.
    pub fn check_overlap(
        &self,
        starts: &[u64],
        within: bool,
        entries: impl Iterator<Item = Entry> + Clone,
        sorted: &mut Scratch<Interval>,
    ) -> Result<()> {
        let on_side = |side: usize| {
            move |item: &Item| {
                Interval::new(starts[item.buffers[side] as usize] + item.offsets[side], item.bytes)
            }
        };
        sorted.clear();
        sorted.make_room(self.items.len())?;
        sorted.extend(self.items.iter().map(on_side(1)));
        if !within && sorted.len() >= MANY_ITEMS && are_surely_disjoint(sorted) {
            return Ok(());
        }
        let reads = if within { &self.items[..] } else { &[] };
        let Some(collision) = find_collision(sorted, reads.iter().map(on_side(0))) else {
            return Ok(());
        };
        let interval = |at: Position, len| Interval::new(starts[at.buffer] + at.offset as u64, len);
        let reads = entries.clone().map(|entry| interval(entry.from, entry.len));
        let writes = entries.map(|entry| interval(entry.to, entry.len));
        Err(collision.name(reads.enumerate(), writes.enumerate()))
    }
}
