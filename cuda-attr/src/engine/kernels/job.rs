//! Works out the parameters of one launch of the copy kernel, which are called a job, and cuts its work into tiles.

use super::abi;
use super::abi::{
    ALIGNED_UNROLL, CARRIED_WORDS, Job, RAGGED_UNROLL, RowAxis, SmallBlocks, THIN_THREADS, THREADS,
};
use crate::Side;
use crate::copy::check::{Axes, Axis, Blocks, MAX_AXES, Shape, positions};
use crate::copy::route::CopySize;
use crate::copy::{ResolvedCopy, Span};
use crate::engine::mover::route::{CopyLaunch, LaunchWidth};
use crate::kinds::{DESTINATION, SOURCE};

pub(crate) const WORD: usize = abi::WORD as usize;
/// What an ordinary thread block has in flight at once, and the largest tile.
const ROUND_BYTES: usize = (THREADS * ALIGNED_UNROLL) as usize * WORD;
/// A copy over the link of up to this size takes twice the multiprocessors. It ends much sooner, and costs a model
/// little more. Any wider, it would slow a decoding model.
const WIDE_COPY_BYTES: u64 = 16 << 20;
/// A row is cut no smaller than this.
const SMALL_TILE_BYTES: usize = 4096;

const _: () = assert!(size_of::<Job>() == 4096);

impl Job {
    /// A job whose entries are spans of at most one tile.
    #[inline(always)]
    pub fn of_spans(how: &CopyLaunch) -> Self {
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
            word_shift: (how.tile_bytes / WORD).ilog2(),
            ragged: 0,
            axis_count: 0,
            is_unchecked: 0,
            index_bytes: 0,
            scatters: 0,
            is_upload: (how.width.host == Some(Side::Source)).into(),
            is_download: (how.width.host == Some(Side::Destination)).into(),
            axes: Default::default(),
            carried: [0; CARRIED_WORDS as usize],
        }
    }

    /// Makes the entries pairs of these blocks, whose counts must fit in 32 bits, in this many layers.
    pub fn set_blocks(&mut self, blocks: &Blocks<'_>, layers: usize) {
        let tiles = blocks.row_bytes.div_ceil(self.tile_bytes()) * positions(&blocks.axes);
        self.tiles_per_entry = (tiles * layers) as u64;
        self.row_bytes = blocks.row_bytes as u64;
        self.block_strides = blocks.strides.map(|stride| stride as u64);
        self.blocks = blocks.counts.map(|count| count as u32);
        self.axis_count = blocks.axes.len() as u32;
        let mut bits = blocks.row_bytes | blocks.strides[SOURCE] | blocks.strides[DESTINATION];
        for (raw, axis) in self.axes.iter_mut().zip(&*blocks.axes) {
            *raw =
                RowAxis { len: axis.len as u64, strides: axis.strides.map(|stride| stride as u64) };
            bits |= axis.pitch(SOURCE) | axis.pitch(DESTINATION);
        }
        self.note_alignment(bits as u64);
    }

    /// Carries the bases if they fit, and returns whether they did.
    pub fn set_bases(&mut self, bases: JobBases<'_>) -> bool {
        let fits = bases.len() <= self.carried.len();
        self.sources = bases.addresses[SOURCE].len() as u32;
        self.carried_bases = if fits { bases.len() as u32 } else { 0 };
        let mut carried = self.carried.iter_mut();
        let bits = bases.words().fold(0, |bits, base| {
            carried.next().into_iter().for_each(|word| *word = base);
            bits | base
        });
        self.note_alignment(bits);
        fits
    }

    /// Takes the bitwise or of some addresses and sizes.
    pub fn note_alignment(&mut self, bits: u64) {
        self.ragged |= u16::from(!bits.is_multiple_of(WORD as u64));
    }

    /// Whether the job needs the thin kernel, which takes host memory and any alignment.
    pub fn is_thin(&self) -> bool {
        u32::from(self.ragged) | self.is_upload | self.is_download != 0
    }

    pub fn tile_bytes(&self) -> usize {
        WORD << self.word_shift
    }

    /// The same job for the kernel of small blocks, which must suit it.
    pub fn as_small_blocks(&self) -> SmallBlocks {
        SmallBlocks {
            pairs_at: self.entries_at,
            bases: [self.carried[0], self.carried[1]],
            strides: self.block_strides,
            pairs: self.entries,
            bytes: self.row_bytes as u32,
        }
    }

    /// As many thread blocks as each have a full round of work, with at most the threads of this many ordinary ones.
    pub fn grid(&self, thread_blocks: u32) -> Grid {
        // A few multiprocessors cannot make the narrow accesses of a ragged job as fast as the link moves them.
        let is_joined = self.is_thin() && self.ragged == 0;
        let tiles = u64::from(self.entries) * self.tiles_per_entry;
        // How many ordinary thread blocks one stands for, and its threads.
        let (joined, threads) = match tiles.saturating_mul(self.tile_bytes() as u64) {
            _ if !is_joined => (1, THREADS),
            ..=WIDE_COPY_BYTES => (4, THIN_THREADS / 2),
            _ => (8, THIN_THREADS),
        };
        let (most, threads) =
            ((thread_blocks / joined).max(1), thread_blocks.saturating_mul(THREADS).min(threads));
        let in_flight = if self.ragged == 0 { ALIGNED_UNROLL } else { RAGGED_UNROLL };
        let round_bytes = (threads * in_flight) as usize * WORD;
        let tiles_per_round = (round_bytes / self.tile_bytes()).clamp(1, threads as usize);
        let blocks = tiles.div_ceil(tiles_per_round as u64).min(most.into()) as u32;
        Grid { blocks, threads, is_paired: is_joined && blocks.is_multiple_of(2) }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Grid {
    pub blocks: u32,
    /// In each block.
    pub threads: u32,
    /// Whether the blocks should run as clusters of two. A model's matrix products use multiprocessors in such pairs,
    /// and lose both if we hold either.
    pub is_paired: bool,
}

impl Grid {
    /// An ordinary thread block for each tile, as far as the width allows.
    pub fn of_tiles(tiles: u32, width: LaunchWidth) -> Self {
        Self { blocks: tiles.min(width.thread_blocks), threads: THREADS, is_paired: false }
    }
}

/// The addresses that a job's entries count from.
#[derive(Clone, Copy)]
pub(crate) struct JobBases<'a> {
    pub addresses: [&'a [u64]; 2],
    /// Added to each source, and to each destination.
    pub offsets: [u64; 2],
}

impl<'a> JobBases<'a> {
    pub fn of_blocks(blocks: &Blocks<'_>, copy: &ResolvedCopy<'a>) -> Self {
        Self { addresses: copy.addresses.map(|all| &all[..blocks.layers]), offsets: blocks.offsets }
    }

    /// Where each layer of each pair of blocks starts.
    pub fn first_rows(self, blocks: &'a Blocks<'_>) -> impl Iterator<Item = [u64; 2]> + 'a {
        blocks.pairs.iter().flat_map(move |&(from, to)| {
            let distances = [from * blocks.strides[SOURCE], to * blocks.strides[DESTINATION]];
            let start = move |side: usize, layer: usize| {
                self.addresses[side][layer]
                    .wrapping_add(self.offsets[side])
                    .wrapping_add(distances[side] as u64)
            };
            (0..blocks.layers).map(move |layer| [start(0, layer), start(1, layer)])
        })
    }

    /// The first row and the axes of one layout that covers all the blocks, if they are evenly spaced on both sides.
    /// Such a layout needs no table of origins.
    pub fn as_one_layout(self, blocks: &'a Blocks<'_>) -> Option<([u64; 2], Axes)> {
        let mut rows = self.first_rows(blocks);
        let first = rows.next().filter(|_| blocks.axes.len() < MAX_AXES)?;
        let second = rows.next().unwrap_or(first);
        let strides = [0, 1].map(|side| second[side].wrapping_sub(first[side]) as isize);
        let between = Axis { len: blocks.pairs.len() * blocks.layers, strides };
        let is_even = rows.zip(2..).all(|(row, steps)| row == between.advance(first, steps));
        is_even.then(|| (first, blocks.axes.iter().copied().chain([between]).collect()))
    }

    pub fn len(&self) -> usize {
        self.addresses[SOURCE].len() + self.addresses[DESTINATION].len()
    }

    pub fn words(self) -> impl Iterator<Item = u64> {
        let of = move |side: usize| {
            self.addresses[side].iter().map(move |base| base.wrapping_add(self.offsets[side]))
        };
        of(0).chain(of(1))
    }
}

/// The blocks of a copy, if the kernel takes them as pairs. Filling the descriptors delays the launch, so an
/// index has only 32 bits.
pub(crate) fn as_pairs<'a>(shape: &'a Shape<'_>) -> Option<&'a Blocks<'a>> {
    let Shape::Blocks(blocks) = shape else { return None };
    blocks.counts.iter().all(|&count| u32::try_from(count).is_ok()).then_some(blocks)
}

#[inline]
pub(super) fn pack_pair(&(from, to): &(usize, usize)) -> u64 {
    from as u64 | (to as u64) << 32
}

/// A power of two: about one row, but small enough to share the bytes evenly among thread blocks.
pub(crate) fn tile_bytes(size: CopySize, width: LaunchWidth) -> usize {
    let even_share = (size.bytes / width.thread_blocks as usize / 8).max(SMALL_TILE_BYTES);
    let row = size.bytes / size.rows.max(1);
    let mut tile = row.min(even_share).clamp(WORD, ROUND_BYTES).next_power_of_two();
    // The threads past the end of a row are idle, and the link has none to spare.
    while width.host.is_some()
        && tile > SMALL_TILE_BYTES
        && row.next_multiple_of(tile) > row + row / 8
    {
        tile /= 2;
    }
    tile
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
