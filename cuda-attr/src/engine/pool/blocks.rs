//! Sets of blocks: as a call names them, and as a bitmap that is quick to compare.

use std::ops::RangeInclusive;

use crate::Result;
use crate::scratch::{Scratch, make_room};

const BLOCKS_PER_WORD: usize = u64::BITS as usize;
/// With at most this many words for each block, marking them all is quicker than sorting the blocks.
const DENSE_WORDS: usize = 2;

/// Which blocks of a pool a call uses. All of them exist.
#[derive(Clone, Copy)]
pub(crate) enum BlockSet<'a> {
    Listed(&'a [usize]),
    SourcesOf(&'a [(usize, usize)]),
    DestinationsOf(&'a [(usize, usize)]),
    /// The host cannot know which.
    All,
}

impl<'a> BlockSet<'a> {
    /// What a copy of these pairs reads, and what it writes.
    pub fn of_pairs(pairs: &'a [(usize, usize)]) -> [Self; 2] {
        [Self::SourcesOf(pairs), Self::DestinationsOf(pairs)]
    }

    /// How many blocks are named, unless it is all of them.
    pub(super) fn count(self) -> Option<usize> {
        match self {
            Self::Listed(blocks) => Some(blocks.len()),
            Self::SourcesOf(pairs) | Self::DestinationsOf(pairs) => Some(pairs.len()),
            Self::All => None,
        }
    }

    /// The blocks that are named.
    pub(super) fn iter(self) -> impl Iterator<Item = usize> + 'a {
        (0..).map_while(move |index| match self {
            Self::Listed(blocks) => blocks.get(index).copied(),
            Self::SourcesOf(pairs) => pairs.get(index).map(|&(from, _)| from),
            Self::DestinationsOf(pairs) => pairs.get(index).map(|&(_, to)| to),
            Self::All => None,
        })
    }

    pub(super) fn to_bitmap(self) -> Result<Bitmap> {
        match self {
            Self::Listed(blocks) => Bitmap::new(blocks.iter().copied()),
            Self::SourcesOf(pairs) => Bitmap::new(pairs.iter().map(|&(from, _)| from)),
            Self::DestinationsOf(pairs) => Bitmap::new(pairs.iter().map(|&(_, to)| to)),
            Self::All => Ok(Bitmap(vec![BlockWord::ALL])),
        }
    }
}

/// Some of 64 neighbouring blocks.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct BlockWord {
    pub index: usize,
    pub bits: u64,
}

impl BlockWord {
    /// Stands for every block of the pool.
    pub const ALL: Self = Self { index: usize::MAX, bits: u64::MAX };

    fn of(block: usize) -> Self {
        Self { index: block / BLOCKS_PER_WORD, bits: 1 << (block % BLOCKS_PER_WORD) }
    }

    fn first_block(self) -> usize {
        if self == Self::ALL {
            0
        } else {
            self.index * BLOCKS_PER_WORD + self.bits.trailing_zeros() as usize
        }
    }
}

/// The words that have a block, in order. Its size follows the call's, and not the pool's.
pub(super) struct Bitmap(Vec<BlockWord>);

impl Bitmap {
    fn new(blocks: impl ExactSizeIterator<Item = usize> + Clone) -> Result<Self> {
        let widen =
            |(first, end): (usize, usize), block: usize| (first.min(block), end.max(block + 1));
        let (lowest, end) = blocks.clone().fold((usize::MAX, 0), widen);
        let (indices, mut words) =
            (lowest / BLOCKS_PER_WORD..end.div_ceil(BLOCKS_PER_WORD), Vec::new());
        if indices.len() <= DENSE_WORDS * blocks.len() {
            make_room(&mut words, indices.len())?;
            words.extend(indices.clone().map(|index| BlockWord { index, bits: 0 }));
            blocks
                .map(BlockWord::of)
                .for_each(|mark| words[mark.index - indices.start].bits |= mark.bits);
            words.retain(|word| word.bits != 0);
        } else {
            let mut sorted = Scratch::with_room(blocks.len())?;
            sorted.extend(blocks);
            sorted.sort_unstable();
            make_room(&mut words, sorted.len())?;
            for mark in sorted.iter().copied().map(BlockWord::of) {
                match words.last_mut() {
                    Some(BlockWord { index, bits }) if *index == mark.index => *bits |= mark.bits,
                    _ => words.push(mark),
                }
            }
        }
        Ok(Self(words))
    }

    pub fn words(&self) -> &[BlockWord] {
        &self.0
    }

    /// From the index of the first word to that of the last, unless there is no block.
    pub fn hull(&self) -> Option<RangeInclusive<usize>> {
        match self.0[..] {
            [BlockWord::ALL] => Some(0..=usize::MAX),
            _ => Some(self.0.first()?.index..=self.0.last()?.index),
        }
    }

    pub fn first(&self) -> Option<usize> {
        self.0.first().map(|word| word.first_block())
    }

    /// The lowest block that is in both.
    pub fn first_shared(&self, other: &Self) -> Option<usize> {
        if let ([BlockWord::ALL], words) | (words, [BlockWord::ALL]) = (self.words(), other.words())
        {
            return words.first().map(|word| word.first_block());
        }
        let (mut here, mut there) = (0, 0);
        loop {
            let (ours, theirs) = (self.0.get(here)?, other.0.get(there)?);
            let shared = BlockWord { bits: ours.bits & theirs.bits, ..*ours };
            if ours.index == theirs.index && shared.bits != 0 {
                return Some(shared.first_block());
            }
            here += usize::from(ours.index <= theirs.index);
            there += usize::from(theirs.index <= ours.index);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::BlockSet;

    #[test]
    fn the_first_shared_block_agrees_with_brute_force() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let spread = random.choice([1, 7, 1000]).unwrap();
            let [ours, theirs] = [(); 2].map(|()| {
                Vec::from_iter(
                    (0..random.usize(..12))
                        .map(|_| random.usize(..20) * spread + random.usize(..2)),
                )
            });
            let [first, second] =
                [&ours, &theirs].map(|blocks| BlockSet::Listed(blocks).to_bitmap().unwrap());
            let expected = ours.iter().copied().filter(|block| theirs.contains(block)).min();
            assert_eq!(first.first_shared(&second), expected);
        }
    }
}
