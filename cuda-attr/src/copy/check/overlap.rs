//! Overlap of contiguous ranges, and the limit that keeps every check quick.

use std::{iter, mem};

use crate::error::require_at_most;
use crate::scratch::Scratch;
use crate::{Error, Result, Side};

/// The most entries, or driver operations, that one copy may have.
pub(super) const LIMIT: usize = 1 << 24;
/// The most pieces into which layouts with many axes may be cut. It is lower, because a small input can ask for very
/// many.
const MAX_PIECES: usize = 1 << 20;

#[inline]
pub(crate) fn check_limit(what: &'static str, count: usize) -> Result<()> {
    require_at_most(what, count, LIMIT)
}

pub(super) fn check_pieces(count: usize) -> Result<()> {
    require_at_most("pieces of 8 axes", count, MAX_PIECES)
}

/// A range of positions.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Interval {
    pub start: u64,
    pub end: u64,
}

impl Interval {
    pub fn new(start: u64, len: usize) -> Self {
        Self { start, end: start + len as u64 }
    }
}

/// Checks that no two of `writes` overlap, and that none overlaps one of `reads`. Each comes with
/// the index of its entry, and none is empty. `sorted` must be empty, and have room for the writes.
pub(super) fn check_disjoint(
    reads: impl Iterator<Item = (usize, Interval)> + Clone,
    writes: impl Iterator<Item = (usize, Interval)> + Clone,
    sorted: &mut Scratch<Interval>,
) -> Result<()> {
    writes.clone().for_each(|(_, interval)| sorted.push(interval));
    let collision = find_collision(sorted, reads.clone().map(|(_, interval)| interval));
    collision.map_or(Ok(()), |collision| Err(collision.name(reads, writes)))
}

/// A position that is written, and that `side` of some entry touches too.
pub(super) struct Collision {
    side: Side,
    position: u64,
}

/// Tries to show in linear time that no two intervals overlap, with a bit for each unit of their common alignment. That
/// works for many blocks of one buffer, and is several times faster than sorting them.
pub(super) fn are_surely_disjoint(intervals: &[Interval]) -> bool {
    let bits = intervals.iter().fold(1 << 63, |bits, Interval { start, end }| bits | start | end);
    let shift = bits.trailing_zeros();
    let words = intervals.iter().map(|interval| interval.end >> shift).max().unwrap_or(0) / 64 + 2;
    let is_dense = words <= 4 * intervals.len() as u64;
    let Some(Ok(mut taken)) = is_dense.then(|| Scratch::<u64>::with_room(words as usize)) else {
        return false;
    };
    taken.resize(words as usize, 0);
    intervals.iter().all(|Interval { start, end }| {
        let (first, units) = (start >> shift, (end - start) >> shift);
        let mask = ((1_u128 << units.min(64)) - 1) << (first % 64);
        let mut halves =
            iter::zip(&mut taken[first as usize / 64..], [mask as u64, (mask >> 64) as u64]);
        units <= 64 && halves.all(|(word, mask)| mem::replace(word, *word | mask) & mask == 0)
    })
}

/// Sorts `writes`, and takes O(n log n) time. No interval may be empty.
pub(super) fn find_collision(
    writes: &mut [Interval],
    mut reads: impl Iterator<Item = Interval>,
) -> Option<Collision> {
    writes.sort_unstable_by_key(|write| write.start);
    if let Some(pair) = writes.windows(2).find(|pair| pair[1].start < pair[0].end) {
        return Some(Collision { side: Side::Destination, position: pair[1].start });
    }
    let (lowest, highest) = (writes.first()?.start, writes.last()?.end);
    reads.find_map(|Interval { start, end }| {
        if end <= lowest || start >= highest {
            return None;
        }
        let next_start = writes[writes.partition_point(|write| write.end <= start)].start;
        (next_start < end)
            .then_some(Collision { side: Side::Source, position: start.max(next_start) })
    })
}

impl Collision {
    /// Finds the two entries that collide, among intervals that cover the same positions.
    #[cold]
    pub fn name(
        self,
        mut reads: impl Iterator<Item = (usize, Interval)>,
        mut writes: impl Iterator<Item = (usize, Interval)>,
    ) -> Error {
        let covers = |(entry, Interval { start, end }): (usize, Interval)| {
            (start..end).contains(&self.position).then_some(entry)
        };
        let first = writes.find_map(covers).expect("some entry writes the position");
        let second = match self.side {
            Side::Source => reads.find_map(covers),
            Side::Destination => writes.find_map(covers),
        };
        let second = second.expect("another access touches the position");
        let (entry, writer) = match self.side {
            Side::Source => (second, first),
            Side::Destination => (first.max(second), first.min(second)),
        };
        Error::Overlap { side: self.side, entry, writer }
    }
}
