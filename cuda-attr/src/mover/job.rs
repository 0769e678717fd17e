//! What one launch of the copy kernel is told, and how its work is cut up.

use crate::copy::check::{Blocks, positions};
use crate::copy::exec::{Addresses, Span};
use crate::copy::route::Load;
use crate::memory::MAX_DIMENSIONS;

pub(super) const THREADS: u32 = 256;
const CARRIED_WORDS: usize = 475;
const WORD: usize = 16;
/// What one thread block has in flight at once, and the largest tile.
const ROUND_BYTES: usize = 32 << 10;

/// `Job` in `kernel.cu`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Job {
    /// Spans, or pairs of 32-bit block indices. If it is 0, pairs are carried after the bases.
    pub entries_at: u64,
    /// The address of each source, then of each destination. If it is 0, they are carried.
    pub bases_at: u64,
    /// If it is not 0, a `u32` that may lower the number of entries.
    pub count_at: u64,
    /// If it is not 0, a `u32` that counts the pairs with a block out of range.
    pub rejected_at: u64,
    /// It is 0 if the entries are spans.
    pub row_bytes: u64,
    pub block_strides: [u64; 2],
    tiles_per_entry: u64,
    pub entries: u32,
    /// The pairs are there this many times. Reads of one line of host memory take turns, so thread
    /// blocks that share a pair read different copies of it.
    pub repeats: u32,
    pub blocks: [u32; 2],
    pub sources: u32,
    pub carried_bases: u32,
    word_shift: u32,
    /// Whether any address or size is not a multiple of a word.
    ragged: u32,
    pub axis_count: u32,
    /// Whether the pairs are the user's, so that the kernel must check them.
    pub is_unchecked: u32,
    pub axes: [[u64; 3]; MAX_DIMENSIONS],
    /// Small tables ride in the launch itself, which saves a trip over the link.
    pub carried: [u64; CARRIED_WORDS],
}

const _: () = assert!(size_of::<Job>() == 4096);

/// `SmallBlocks` in `kernel.cu`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct SmallBlocks {
    pub pairs_at: u64,
    pub bases: [u64; 2],
    pub strides: [u64; 2],
    pub pairs: u32,
    pub bytes: u32,
}

/// `Span` in `kernel.cu`: a source and a destination, each counted from a base.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct JobSpan {
    pub offsets: [u64; 2],
    pub bytes: u32,
    pub bases: [u16; 2],
}

impl Job {
    /// A job whose entries are spans of at most one tile.
    #[inline(always)]
    pub fn of_spans(tile_bytes: usize) -> Self {
        Self {
            entries_at: 0,
            bases_at: 0,
            count_at: 0,
            rejected_at: 0,
            row_bytes: 0,
            block_strides: [0; 2],
            tiles_per_entry: 1,
            entries: 0,
            repeats: 1,
            blocks: [0; 2],
            sources: 1,
            carried_bases: 2,
            word_shift: (tile_bytes / WORD).ilog2(),
            ragged: 0,
            axis_count: 0,
            is_unchecked: 0,
            axes: [[0; 3]; MAX_DIMENSIONS],
            carried: [0; CARRIED_WORDS],
        }
    }

    /// Makes the entries pairs of these blocks, whose counts must fit in 32 bits.
    pub fn set_blocks(&mut self, blocks: &Blocks<'_>) {
        let tiles = blocks.bytes.div_ceil(self.tile_bytes()) * positions(&blocks.axes);
        self.tiles_per_entry = (tiles * blocks.layers) as u64;
        self.row_bytes = blocks.bytes as u64;
        self.block_strides = blocks.strides.map(|it| it as u64);
        self.blocks = blocks.counts.map(|it| it as u32);
        self.axis_count = blocks.axes.len() as u32;
        let mut bits = blocks.bytes | blocks.strides[0] | blocks.strides[1];
        for (raw, axis) in self.axes.iter_mut().zip(&*blocks.axes) {
            *raw = [axis.len as u64, axis.strides[0] as u64, axis.strides[1] as u64];
            bits |= axis.pitch(0) | axis.pitch(1);
        }
        self.note_alignment(bits as u64);
    }

    /// Carries the bases if they fit, and returns whether they did.
    pub fn set_bases(&mut self, bases: Bases<'_>) -> bool {
        let fits = bases.len() <= CARRIED_WORDS;
        self.sources = bases.addresses.sources.len() as u32;
        self.carried_bases = if fits { bases.len() as u32 } else { 0 };
        let mut carried = self.carried.iter_mut();
        let bits = bases.words().fold(0, |bits, base| {
            carried.next().into_iter().for_each(|it| *it = base);
            bits | base
        });
        self.note_alignment(bits);
        fits
    }

    /// Takes the bitwise or of some addresses and sizes.
    pub fn note_alignment(&mut self, bits: u64) {
        self.ragged |= u32::from(!bits.is_multiple_of(WORD as u64));
    }

    pub fn tile_bytes(&self) -> usize {
        WORD << self.word_shift
    }

    /// The same job for the kernel of small blocks, with its grid, if each warp would have few.
    pub fn as_small_blocks(&self, thread_blocks: u32) -> Option<(SmallBlocks, u32)> {
        let grid = self.entries.div_ceil(THREADS / 32);
        let is_simple = self.tiles_per_entry == 1 && self.carried_bases == 2;
        let fits =
            (self.ragged, self.is_unchecked) == (0, 0) && (256..=4096).contains(&self.row_bytes);
        let job = SmallBlocks {
            pairs_at: self.entries_at,
            bases: [self.carried[0], self.carried[1]],
            strides: self.block_strides,
            pairs: self.entries,
            bytes: self.row_bytes as u32,
        };
        (is_simple && fits && grid / 2 <= thread_blocks).then_some((job, grid.min(thread_blocks)))
    }

    /// As many thread blocks as each have a full round of work, up to the limit.
    pub fn grid(&self, thread_blocks: u32) -> u32 {
        let tiles_per_round = (ROUND_BYTES / self.tile_bytes()).min(THREADS as usize);
        let tiles = u64::from(self.entries) * self.tiles_per_entry;
        tiles.div_ceil(tiles_per_round as u64).min(thread_blocks.into()) as u32
    }
}

/// The addresses that a job's entries count from.
#[derive(Clone, Copy)]
pub(super) struct Bases<'a> {
    pub addresses: Addresses<'a>,
    /// Added to each source, and to each destination.
    pub offsets: [u64; 2],
}

impl Bases<'_> {
    pub fn len(&self) -> usize {
        self.addresses.sources.len() + self.addresses.destinations.len()
    }

    pub fn words(&self) -> impl Iterator<Item = u64> {
        let sources = self.addresses.sources.iter().map(|it| it + self.offsets[0]);
        sources.chain(self.addresses.destinations.iter().map(|it| it + self.offsets[1]))
    }
}

#[inline]
pub(super) fn pack_pair(&(from, to): &(usize, usize)) -> u64 {
    from as u64 | (to as u64) << 32
}

/// A power of two: about one row, but small enough to share the bytes evenly among thread blocks.
pub(super) fn tile_bytes(load: Load, thread_blocks: u32) -> usize {
    let even_share = (load.bytes / thread_blocks as usize / 8).max(4096);
    (load.bytes / load.rows).min(even_share).clamp(WORD, ROUND_BYTES).next_power_of_two()
}

/// Cuts each span into tiles.
pub(super) fn tiles(
    spans: impl Iterator<Item = (usize, Span)>,
    tile_bytes: usize,
) -> impl Iterator<Item = (usize, Span)> {
    spans.flat_map(move |(entry, span)| {
        (0..span.bytes).step_by(tile_bytes).map(move |at| (entry, span.part(at, tile_bytes)))
    })
}
