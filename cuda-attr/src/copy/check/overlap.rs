//! Overlap of contiguous ranges, and the limit that keeps every check quick.

use crate::scratch::Scratch;
use crate::{Error, Result, Side};

/// The most entries, or driver operations, that one copy may have.
pub(super) const LIMIT: usize = 1 << 24;
/// The most pieces into which layouts with many axes may be cut. It is lower, because a small input can ask for very
/// many.
const MAX_PIECES: usize = 1 << 20;

#[inline]
pub(crate) fn check_limit(what: &'static str, count: usize) -> Result<()> {
    if count > LIMIT { Err(Error::TooLarge { what, count, limit: LIMIT }) } else { Ok(()) }
}

/// Makes room in a list for the pieces of a layout that has too many axes for one, and for `others`.
pub(super) fn make_room_for_pieces<T: Copy>(
    list: &mut Scratch<T>,
    pieces: usize,
    others: usize,
) -> Result<()> {
    let count = list.len().saturating_add(pieces);
    if count > MAX_PIECES {
        return Err(Error::TooLarge { what: "pieces of 8 axes", count, limit: MAX_PIECES });
    }
    list.make_room(pieces + others)
}

/// A range of positions.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Interval {
    pub start: u64,
    pub end: u64,
}

impl Interval {
    #[inline]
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
        match self.side {
            Side::Source => Error::Overlap { side: self.side, entry: second, writer: first },
            Side::Destination => Error::Overlap {
                side: self.side,
                entry: first.max(second),
                writer: first.min(second),
            },
        }
    }
}
