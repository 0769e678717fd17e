//! Bounds and overlap of contiguous copies. Nothing here calls the driver.

use std::cell::Cell;

use super::scratch::{Scratch, with_scratch};
use super::work::{Span, check_limit};
use crate::{Error, Result, Side};

/// A range of addresses: its start and its end.
pub(crate) type Extent = (u64, u64);

/// A bitset may have this many words for each entry, or else 2 MiB in all. Larger pools are sorted.
const WORDS_AN_ENTRY: usize = 16;
const SMALL_BITSET_WORDS: usize = 1 << 18;

/// All zeros between uses, so that a check costs nothing for the blocks that it does not name.
#[derive(Default)]
struct Bitset(Vec<u64>);

impl Bitset {
    fn is_worthwhile(entries: usize, blocks: usize) -> bool {
        blocks.div_ceil(64) <= SMALL_BITSET_WORDS.max(entries * WORDS_AN_ENTRY)
    }

    fn is_valid(
        &mut self,
        pairs: &[(usize, usize)],
        source_blocks: usize,
        destination_blocks: usize,
        one_pool: bool,
    ) -> bool {
        let words = destination_blocks.div_ceil(64);
        self.0.resize(words.max(self.0.len()), 0);
        let (written, mut marked) = (&mut self.0[..words], 0);
        for &(from, to) in pairs {
            if from >= source_blocks || to >= destination_blocks || written[to / 64] & bit(to) != 0
            {
                break;
            }
            written[to / 64] |= bit(to);
            marked += 1;
        }
        let is_written = |&(from, _): &(usize, usize)| written[from / 64] & bit(from) != 0;
        let valid = marked == pairs.len() && !(one_pool && pairs.iter().any(is_written));
        match words / 8 <= marked {
            true => written.fill(0),
            false => pairs[..marked].iter().for_each(|&(_, to)| written[to / 64] = 0),
        }
        valid
    }
}

impl Scratch for Bitset {
    fn clear(&mut self) {}

    fn capacity(&self) -> usize {
        self.0.len()
    }
}

/// Checks that each block exists, and that none is written twice, or in `one_pool` both read and
/// written.
pub(super) fn check_blocks(
    pairs: &[(usize, usize)],
    source_blocks: usize,
    destination_blocks: usize,
    one_pool: bool,
) -> Result<()> {
    thread_local!(static WRITTEN: Cell<Bitset> = Cell::default());

    check_limit("entries", pairs.len())?;
    // The quick pass only says whether all is well. The slow one finds the first fault.
    let is_valid =
        |it: &mut Bitset| it.is_valid(pairs, source_blocks, destination_blocks, one_pool);
    if Bitset::is_worthwhile(pairs.len(), destination_blocks) && with_scratch(&WRITTEN, is_valid) {
        return Ok(());
    }

    for (entry, &(from, to)) in pairs.iter().enumerate() {
        let sides =
            [(Side::Source, from, source_blocks), (Side::Destination, to, destination_blocks)];
        if let Some((side, block, blocks)) =
            sides.into_iter().find(|(_, block, blocks)| block >= blocks)
        {
            return Err(Error::BlockOutOfRange { side, entry, block, blocks });
        }
    }
    let spans = pairs.iter().map(|&(from, to)| Span { src: from as u64, dst: to as u64, bytes: 1 });
    with_extents(|extents| check_spans(spans.clone(), spans, one_pool, extents))
}

fn bit(block: usize) -> u64 {
    1 << (block % 64)
}

pub(super) fn with_extents<R>(body: impl FnOnce(&mut Vec<Extent>) -> R) -> R {
    thread_local!(static EXTENTS: Cell<Vec<Extent>> = Cell::default());
    with_scratch(&EXTENTS, body)
}

/// Checks that no span writes what another writes, or with `check_sources` what any reads.
///
/// `entries` are the caller's own, which the error names. `spans` cover the same bytes, but may be
/// merged, and none is empty.
pub(super) fn check_spans(
    spans: impl Iterator<Item = Span> + Clone,
    entries: impl Iterator<Item = Span> + Clone,
    check_sources: bool,
    scratch: &mut Vec<Extent>,
) -> Result<()> {
    let read = |span: Span| (span.src, span.src + span.bytes as u64);
    let write = |span: Span| (span.dst, span.dst + span.bytes as u64);
    scratch.clear();
    scratch.extend(spans.clone().map(write));
    let reads = check_sources.then_some(spans).into_iter().flatten().map(read);
    let Some(clash) = find_clash(scratch, reads) else { return Ok(()) };
    Err(clash.name(entries.clone().map(read).enumerate(), entries.map(write).enumerate()))
}

/// An address that is written, and that `side` of some entry touches too.
pub(super) struct Clash {
    side: Side,
    address: u64,
}

/// Sorts `writes`, and takes O(n log n) time. No extent may be empty.
pub(super) fn find_clash(
    writes: &mut [Extent],
    mut reads: impl Iterator<Item = Extent>,
) -> Option<Clash> {
    writes.sort_unstable_by_key(|&(start, _)| start);
    if let Some(pair) = writes.windows(2).find(|pair| pair[1].0 < pair[0].1) {
        return Some(Clash { side: Side::Destination, address: pair[1].0 });
    }
    let (lowest, highest) = (writes.first()?.0, writes.last()?.1);
    reads.find_map(|(start, end)| {
        if end <= lowest || start >= highest {
            return None;
        }
        let (next_start, _) = writes[writes.partition_point(|write| write.1 <= start)];
        (next_start < end).then_some(Clash { side: Side::Source, address: start.max(next_start) })
    })
}

impl Clash {
    /// Finds the entries behind the clash, among the extents that it was found in.
    #[cold]
    pub fn name(
        self,
        mut reads: impl Iterator<Item = (usize, Extent)>,
        mut writes: impl Iterator<Item = (usize, Extent)>,
    ) -> Error {
        let covers = |(entry, (start, end)): (usize, Extent)| {
            (start..end).contains(&self.address).then_some(entry)
        };
        let first = writes.find_map(covers).expect("some entry writes the address");
        let second = match self.side {
            Side::Source => reads.find_map(covers),
            Side::Destination => writes.find_map(covers),
        };
        let second = second.expect("another access touches the address");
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

// The slow pass gives the right answer even if the quick one refuses everything, so only a test
// from inside can tell that the quick one works.
#[cfg(test)]
mod tests {
    use super::Bitset;

    #[test]
    fn the_bitset_agrees_with_brute_force_and_is_left_clear() {
        let mut bitset = Bitset::default();
        for blocks in [70, 5000] {
            let indices = [0, 1, 64, 65, blocks - 1, blocks];
            let all = indices.iter().flat_map(|&from| indices.map(|to| (from, to)));
            for (a, b) in all.clone().flat_map(|a| all.clone().map(move |b| (a, b))) {
                let valid = [a.0, a.1, b.0, b.1].iter().all(|&it| it < blocks) && a.1 != b.1;
                let apart = [a.0, b.0].iter().all(|it| ![a.1, b.1].contains(it));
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
