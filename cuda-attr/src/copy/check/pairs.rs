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
    let is_valid = Bitset::accepts(pairs, counts, within);
    if is_valid { Ok(()) } else { check_by_sorting(pairs, counts, within) }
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

        let mut bitset = KEPT.try_with(Cell::take).unwrap_or_default();
        let valid = bitset.is_valid(pairs, counts, within);
        if bitset.0.len() <= KEPT_BYTES {
            // This fails only while the thread is exiting.
            let _ = KEPT.try_with(|kept| kept.set(bitset));
        }
        valid
    }

    fn is_worthwhile(entries: usize, blocks: usize) -> bool {
        blocks.div_ceil(8) <= KEPT_BYTES.max(entries * BYTES_PER_ENTRY)
    }

    fn is_valid(&mut self, pairs: &[Pair], counts: [usize; 2], within: bool) -> bool {
        let ([sources, blocks], dense) = (counts, DENSE_BLOCKS * pairs.len());
        // Pairs that keep to the start of a large buffer are as quick to count as those of a small one.
        let counted = if blocks <= dense { blocks } else { dense.min(CACHED_MARKS) };
        let by_counting = |marks| is_valid_by_counting(marks, pairs, sources, within);
        if self.zeros(counted).is_some_and(by_counting) {
            return true;
        }
        let by_testing = |marks| is_valid_by_testing(marks, pairs, counts, within);
        Self::is_worthwhile(pairs.len(), blocks)
            && self.zeros(blocks.div_ceil(8)).is_some_and(by_testing)
    }

    fn zeros(&mut self, bytes: usize) -> Option<&mut [u8]> {
        self.0.try_reserve_exact(bytes.saturating_sub(self.0.len())).ok()?;
        self.0.resize(bytes.max(self.0.len()), 0);
        Some(&mut self.0[..bytes])
    }
}

/// Gives each block a whole byte, so that marking one is a store that waits for nothing.
fn is_valid_by_counting(written: &mut [u8], pairs: &[Pair], sources: usize, within: bool) -> bool {
    // This bitwise or is at least the highest block that is marked.
    let mut highest = 0;
    // A group is read before any of it is marked. Where the system turns off speculative store bypass, as some
    // sandboxes do, each read would otherwise wait for the mark before it.
    let mut mark_group = |group: &[Pair]| {
        let exists = group.iter().all(|&(from, to)| from < sources && to < written.len());
        for &(_, to) in group.iter().filter(|_| exists) {
            written[to] = 1;
            highest |= to;
        }
        exists
    };
    let (groups, rest) = pairs.as_chunks::<8>();
    let all_exist = groups.iter().all(|group| mark_group(group)) && mark_group(rest);

    let reach = written.len().min(highest + 1);
    let written = &mut written[..reach];
    // A sum of 128 marks fits in a byte, which lets it be vectorised.
    let marks = written.chunks(128).map(|marks| usize::from(marks.iter().sum::<u8>()));
    let valid = all_exist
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
    use super::Bitset;

    #[test]
    fn pairs_at_the_start_of_a_large_buffer_are_checked_on_that_part_alone() {
        let large = 1 << 40;
        let accepts = |pairs: &[_]| Bitset::accepts(pairs, [large; 2], true);
        assert!(accepts(&[(large - 1, 4), (0, 9)]));
        assert!(!accepts(&[(0, 4), (0, 32)]));
        assert!(!accepts(&[(large, 4), (0, 9)]));
        assert!(!accepts(&[(large - 1, 4), (4, 9)]));
        assert!(!accepts(&[(large - 1, 9), (0, 9)]));
    }

    #[test]
    fn a_bad_pair_is_found_at_every_place_of_a_long_list() {
        let mut bitset = Bitset::default();
        for (blocks, step) in [(40, 1), (5000, 1), (5000, 200)] {
            let good = Vec::from_iter((0..19).map(|index| (blocks - 1, index * step)));
            for (place, &(from, to)) in good.iter().enumerate() {
                let other = good[(place + 9) % good.len()].1;
                for bad in [(blocks, to), (from, blocks), (from, other), (other, to)] {
                    let mut pairs = good.clone();
                    pairs[place] = bad;
                    assert!(!bitset.is_valid(&pairs, [blocks; 2], true), "{bad:?} at {place}");
                    assert!(bitset.0.iter().all(|&mark| mark == 0));
                }
            }
            assert!(bitset.is_valid(&good, [blocks; 2], true));
        }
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
                assert_eq!(bitset.is_valid(&[a, b], [blocks; 2], false), valid);
                assert_eq!(bitset.is_valid(&[a, b], [blocks; 2], true), valid && apart);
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
