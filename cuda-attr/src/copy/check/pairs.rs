//! Pairs of block indices: each must exist, and no destination may be named twice.

use std::cell::Cell;

use super::overlap::{Interval, check_disjoint, check_limit};
use crate::kinds::{DESTINATION, SOURCE};
use crate::scratch::Scratch;
use crate::{Error, Result, Side};

/// The index of a source block, and of a destination block.
type Pair = (usize, usize);

/// `counts` are the blocks of each side. `within` one buffer or pool, no block may be both read and written.
pub(crate) fn check_pairs(pairs: &[Pair], counts: [usize; 2], within: bool) -> Result<()> {
    check_limit("entries", pairs.len())?;
    let blocks = reach(pairs, counts[DESTINATION]);
    let is_valid = Bitset::accepts(pairs, [counts[SOURCE], blocks], within);
    if is_valid { Ok(()) } else { check_by_sorting(pairs, counts, within) }
}

/// How many of a destination's blocks the quick pass must cover. Pairs that keep to the start of a large buffer
/// are then as quick to check as those of a small one.
fn reach(pairs: &[Pair], blocks: usize) -> usize {
    let dense = DENSE_BLOCKS * pairs.len();
    if blocks <= dense {
        return blocks;
    }
    let limit = dense.min(CACHED_MARKS);
    // A bitwise or is at most twice the highest index, and unlike that can be vectorised.
    let widen = |bits: usize, some: &[Pair]| {
        Some(some.iter().fold(bits, |bits, &(_, to)| bits | to)).filter(|&bits| bits < limit)
    };
    pairs.chunks(128).try_fold(0, widen).map_or(blocks, |bits| bits + 1)
}

/// The slow pass sorts the blocks, and can name the first entry at fault.
fn check_by_sorting(pairs: &[Pair], counts: [usize; 2], within: bool) -> Result<()> {
    for (entry, &(from, to)) in pairs.iter().enumerate() {
        for (side, block) in [(Side::Source, from), (Side::Destination, to)] {
            let blocks = counts[side as usize];
            if block >= blocks {
                return Err(Error::BlockOutOfRange { side, entry, block, blocks });
            }
        }
    }
    let interval = |block: usize| Interval::new(block as u64, 1);
    let reads =
        if within { pairs } else { &[] }.iter().map(|&(from, _)| interval(from)).enumerate();
    let writes = pairs.iter().map(|&(_, to)| interval(to)).enumerate();
    check_disjoint(reads, writes, &mut Scratch::with_room(pairs.len())?)
}

/// A thread keeps a bitset of up to this size. A larger one may have this much for each entry.
const KEPT_BYTES: usize = 2 << 20;
const BYTES_PER_ENTRY: usize = 128;
/// With at most this many blocks for each pair, it is quicker to count marks than to test them.
const DENSE_BLOCKS: usize = 16;
/// The CPU's cache holds this many marks of a byte each.
const CACHED_MARKS: usize = 256 << 10;

/// The quick pass: a mark for each destination block. It is all zeros between uses, so a check costs
/// nothing for the blocks that it does not name.
#[derive(Default)]
struct Bitset(Vec<u8>);

impl Bitset {
    /// False means only that the slow pass must decide.
    fn accepts(pairs: &[Pair], counts: [usize; 2], within: bool) -> bool {
        thread_local!(static KEPT: Cell<Bitset> = Cell::default());

        if !Self::is_worthwhile(pairs.len(), counts[DESTINATION]) {
            return false;
        }
        let mut bitset = KEPT.try_with(Cell::take).unwrap_or_default();
        let valid = bitset.is_valid(pairs, counts[SOURCE], counts[DESTINATION], within);
        if bitset.0.len() <= KEPT_BYTES {
            // This fails only while the thread is exiting.
            let _ = KEPT.try_with(|kept| kept.set(bitset));
        }
        valid
    }

    fn is_worthwhile(entries: usize, blocks: usize) -> bool {
        blocks.div_ceil(8) <= KEPT_BYTES.max(entries * BYTES_PER_ENTRY)
    }

    fn is_valid(&mut self, pairs: &[Pair], sources: usize, blocks: usize, within: bool) -> bool {
        let is_dense = blocks <= DENSE_BLOCKS * pairs.len();
        let bytes = if is_dense { blocks } else { blocks.div_ceil(8) };
        if self.0.try_reserve_exact(bytes.saturating_sub(self.0.len())).is_err() {
            return false;
        }
        self.0.resize(bytes.max(self.0.len()), 0);
        match is_dense {
            true => is_valid_by_counting(&mut self.0[..bytes], pairs, sources, within),
            false => is_valid_by_testing(&mut self.0[..bytes], pairs, [sources, blocks], within),
        }
    }
}

/// Gives each block a whole byte, so that marking one is a store that waits for nothing.
fn is_valid_by_counting(written: &mut [u8], pairs: &[Pair], sources: usize, within: bool) -> bool {
    let mut highest = 0;
    for &(from, to) in pairs {
        highest = highest.max(from);
        if let Some(mark) = written.get_mut(to) {
            *mark = 1;
        }
    }
    // A sum of 128 marks fits in a byte, which lets it be vectorised.
    let marks = written.chunks(128).map(|marks| usize::from(marks.iter().sum::<u8>()));
    let valid = highest < sources
        && marks.sum::<usize>() == pairs.len()
        && !(within && pairs.iter().any(|&(from, _)| written.get(from) == Some(&1)));
    written.fill(0);
    valid
}

fn is_valid_by_testing(
    written: &mut [u8],
    pairs: &[Pair],
    counts: [usize; 2],
    within: bool,
) -> bool {
    let (bit, mut marked) = (|block: usize| 1 << (block % 8), 0);
    for &(from, to) in pairs {
        if from >= counts[SOURCE] || to >= counts[DESTINATION] || written[to / 8] & bit(to) != 0 {
            break;
        }
        written[to / 8] |= bit(to);
        marked += 1;
    }
    let is_written = |&(from, _): &Pair| written[from / 8] & bit(from) != 0;
    let valid = marked == pairs.len() && !(within && pairs.iter().any(is_written));
    match written.len() / 64 <= marked {
        true => written.fill(0),
        false => pairs[..marked].iter().for_each(|&(_, to)| written[to / 8] = 0),
    }
    valid
}

// The slow pass gives the right answer even if the quick one refuses everything, so only a test
// from inside can tell that the quick one works.
#[cfg(test)]
mod tests {
    use super::{Bitset, check_pairs, reach};

    #[test]
    fn pairs_at_the_start_of_a_large_buffer_are_checked_on_that_part_alone() {
        let large = 1 << 40;
        assert_eq!(reach(&[(large - 1, 4), (0, 9)], large), 14);
        assert_eq!(reach(&[(0, 4), (0, 32)], large), large);
        let check = |pairs: &[_]| check_pairs(pairs, [large; 2], true).is_ok();
        assert!(check(&[(large - 1, 4), (0, 9)]));
        assert!(!check(&[(large, 4), (0, 9)]));
        assert!(!check(&[(large - 1, 4), (4, 9)]));
        assert!(!check(&[(large - 1, 9), (0, 9)]));
    }

    #[test]
    fn the_bitset_agrees_with_brute_force_and_is_left_clear() {
        let mut bitset = Bitset::default();
        for blocks in [20, 70, 5000] {
            let indices = [0, 1, 8, 9, blocks - 1, blocks];
            let all = indices.iter().flat_map(|&from| indices.map(|to| (from, to)));
            for (a, b) in all.clone().flat_map(|a| all.clone().map(move |b| (a, b))) {
                let valid = [a.0, a.1, b.0, b.1].iter().all(|&block| block < blocks) && a.1 != b.1;
                let apart = [a.0, b.0].iter().all(|from| ![a.1, b.1].contains(from));
                assert_eq!(bitset.is_valid(&[a, b], blocks, blocks, false), valid);
                assert_eq!(bitset.is_valid(&[a, b], blocks, blocks, true), valid && apart);
                assert!(bitset.0.iter().all(|&word| word == 0));
            }
        }
    }

    #[test]
    fn the_bitset_takes_2_mib_or_128_bytes_an_entry() {
        for (entries, bytes) in [(1, 2 << 20), (1 << 20, 128 << 20)] {
            assert!(Bitset::is_worthwhile(entries, bytes * 8));
            assert!(!Bitset::is_worthwhile(entries, bytes * 8 + 1));
        }
    }
}
