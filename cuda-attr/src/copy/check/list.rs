//! Lists of contiguous copies among many buffers, and the merging of adjacent ones.

use std::iter;
use std::ops::Range;

use super::overlap::{Interval, find_clash};
use crate::scratch::Scratch;
use crate::{CopyAttributes, Result};

/// A buffer's index, and an offset in it.
pub(crate) type Place = (usize, usize);

/// One contiguous copy as the caller gave it, in any unit.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub from: Place,
    pub to: Place,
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
            let end = |(buffer, offset): Place| (buffer, offset.saturating_add(run.len));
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
}

impl List {
    /// Empties the list, and makes room for the caller's `entries`.
    pub fn reset(&mut self, entries: usize) -> Result<()> {
        self.items.clear();
        self.attributes.clear();
        self.entries = entries;
        self.items.make_room(entries)
    }

    /// Sets the attributes of the entries that follow.
    #[inline]
    pub fn set_attributes(&mut self, attributes: CopyAttributes) -> Result<()> {
        if self.attributes.last() != Some(&attributes) {
            self.attributes.make_room(1)?;
            self.attributes.push(attributes);
        }
        Ok(())
    }

    /// Adds an entry that counts bytes, unless it is empty. Its indices must fit in 32 bits.
    #[inline(always)]
    pub fn push(&mut self, index: usize, Entry { from, to, len }: Entry) {
        if len > 0 {
            self.items.push(Item {
                offsets: [from.1 as u64, to.1 as u64],
                bytes: len,
                buffers: [from.0 as u32, to.0 as u32],
                entry: index as u32,
                attributes: self.attributes.len() as u32 - 1,
            });
        }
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
        let interval = |buffer: usize, offset: u64, bytes: usize| {
            (starts[buffer] + offset, starts[buffer] + offset + bytes as u64)
        };
        let side = |side: usize| {
            move |it: &Item| interval(it.buffers[side] as usize, it.offsets[side], it.bytes)
        };
        sorted.clear();
        sorted.make_room(self.items.len())?;
        sorted.extend(self.items.iter().map(side(1)));
        let reads = if within { &self.items[..] } else { &[] };
        let Some(clash) = find_clash(sorted, reads.iter().map(side(0))) else { return Ok(()) };
        let reads = entries.clone().map(|it| interval(it.from.0, it.from.1 as u64, it.len));
        let writes = entries.map(|it| interval(it.to.0, it.to.1 as u64, it.len));
        Err(clash.name(reads.enumerate(), writes.enumerate()))
    }
}
