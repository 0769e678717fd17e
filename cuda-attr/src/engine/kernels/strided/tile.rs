//! Choosing the box that one thread block moves at a time, and its place in shared memory.

use crate::Side;
use crate::copy::check::Axis;
use crate::engine::kernels::WORD;
use crate::engine::kernels::abi::{SHARED_TILE_BYTES, STRIDED_AXES};
use crate::kinds::{DESTINATION, SOURCE};

pub(super) const MAX_AXES: usize = STRIDED_AXES as usize;
/// Memory is fetched in sectors of this size, so a gap within one costs nothing to load.
pub(super) const SECTOR: usize = 32;
/// How much longer a tile's runs are on the host than on the device.
const HOST_RUN_FACTOR: usize = 4;
/// Tiles overlap only if they are this many times as long as what they share, and an axis has this many.
const MIN_OVERLAP_RATIO: usize = 6;

/// A box of a copy, counted in units. Arrays are indexed by axis.
#[derive(Clone, Copy)]
pub(super) struct Tile<'a> {
    /// In the destination's order, beginning with the row.
    pub axes: &'a [Axis],
    pub extents: [usize; MAX_AXES],
    pub unit: usize,
    /// The positions that neighbouring tiles share.
    overlaps: [usize; MAX_AXES],
    /// The axes in the source's order.
    by_source: [usize; MAX_AXES],
}

/// How a tile's source lies in shared memory.
pub(super) struct SharedLayout {
    /// What is loaded as one range, small gaps included.
    pub run_bytes: usize,
    /// Whether each axis steps from run to run, and not within one.
    pub is_outer: [bool; MAX_AXES],
    /// Each agrees with the source's modulo a word.
    pub pitches: [usize; MAX_AXES],
    bytes: usize,
}

/// How many units a tile covers in some order before it first stops short, and on which axis.
struct RunEnd {
    units: usize,
    axis: usize,
}

impl<'a> Tile<'a> {
    /// A tile of at most `bytes` that is about as long in the source's order as in the destination's, so
    /// that it uses whole sectors on both sides. On the `host`'s side it is longer, since the link is slow for
    /// short runs. If it `is_staged`, it fits in shared memory too.
    pub fn new(
        axes: &'a [Axis],
        unit: usize,
        bytes: usize,
        is_staged: bool,
        host: Option<Side>,
    ) -> Self {
        let weights = host.map_or([1; 2], |host| host.pair(1, HOST_RUN_FACTOR));
        let mut by_source = std::array::from_fn(|index| index);
        by_source[..axes.len()].sort_unstable_by_key(|&index: &usize| axes[index].pitch(SOURCE));
        let mut tile =
            Self { axes, extents: [1; MAX_AXES], unit, overlaps: [0; MAX_AXES], by_source };

        // Each step doubles an extent or completes an axis, and is noted so that it can be undone.
        let (mut steps, mut count, mut units, most) = ([(0, 0); 32], 0, 1, bytes / unit);
        loop {
            let index = match (tile.end_of(0..axes.len()), tile.end_of(tile.source_order())) {
                (Some(destination), Some(source))
                    if source.units * weights[0] < destination.units * weights[1] =>
                {
                    source.axis
                }
                (Some(destination), _) => destination.axis,
                (None, _) => break,
            };
            let (len, extent) = (axes[index].len, tile.extents[index]);
            // Taking all of an axis saves cutting it unevenly.
            let is_last = len <= 3 * extent && units * len <= most * extent;
            let larger = if is_last { len } else { len.min(2 * extent) };
            if units * larger > most * extent {
                break;
            }
            (steps[count], count) = ((index, extent), count + 1);
            tile.extents[index] = larger;
            units = tile.units();
        }
        let fits = |tile: &Self| !is_staged || tile.staged().bytes <= SHARED_TILE_BYTES as usize;
        loop {
            let evened = (0..axes.len()).fold(tile, Self::evened);
            if fits(&evened) {
                return evened;
            }
            count -= 1;
            let (index, extent) = steps[count];
            tile.extents[index] = extent;
        }
    }

    /// Makes neighbours along this axis share a word of the destination, unless that wastes too much.
    pub fn overlap(&mut self, index: usize) {
        let (axis, extent) = (self.axes[index], self.extents[index]);
        let shared = WORD.div_ceil(axis.pitch(DESTINATION));
        if extent >= MIN_OVERLAP_RATIO * shared && axis.len >= MIN_OVERLAP_RATIO * extent {
            self.overlaps[index] = shared;
        }
    }

    /// The positions from one tile to the next.
    pub fn step(&self, index: usize) -> usize {
        self.extents[index] - self.overlaps[index]
    }

    pub fn units(&self) -> usize {
        self.extents.iter().product()
    }

    /// The axes along which the source does not repeat, innermost first.
    pub fn source_order(&self) -> impl Iterator<Item = usize> {
        self.by_source[..self.axes.len()]
            .iter()
            .copied()
            .filter(|&index| self.axes[index].pitch(SOURCE) > 0)
    }

    fn end_of(&self, mut order: impl Iterator<Item = usize>) -> Option<RunEnd> {
        let mut units = 1;
        order.find_map(|index| {
            units *= self.extents[index];
            (self.extents[index] < self.axes[index].len).then_some(RunEnd { units, axis: index })
        })
    }

    /// Shrinks one axis so that its last tile overlaps little, and keeps its tiles on sectors.
    fn evened(mut self, index: usize) -> Self {
        let (axis, extent) = (self.axes[index], self.extents[index]);
        if extent == 1 || extent == axis.len {
            return self;
        }
        let per_sector =
            SECTOR >> (axis.pitch(SOURCE) | axis.pitch(DESTINATION) | SECTOR).trailing_zeros();
        let granule = 1 << (axis.len | per_sector).trailing_zeros();
        let even = axis.len.div_ceil(axis.len.div_ceil(extent));
        self.extents[index] = even.next_multiple_of(granule).min(extent);
        self
    }

    pub fn staged(&self) -> SharedLayout {
        let (mut pitches, mut is_outer) = ([0; MAX_AXES], [false; MAX_AXES]);
        let mut order = self.source_order().filter(|&index| self.extents[index] > 1).peekable();
        let mut run_bytes = self.unit;
        while let Some(index) =
            order.next_if(|&index| self.axes[index].pitch(SOURCE) <= run_bytes + SECTOR)
        {
            pitches[index] = self.axes[index].pitch(SOURCE);
            run_bytes += (self.extents[index] - 1) * pitches[index];
        }
        let words = (run_bytes + WORD - self.unit).div_ceil(WORD);
        let (mut inner_words, mut last_run) = (words, 0);
        for index in order {
            // An odd number of words apart, neighbours lie in different banks.
            pitches[index] = (inner_words | 1) * WORD + self.axes[index].pitch(SOURCE) % WORD;
            is_outer[index] = true;
            last_run += (self.extents[index] - 1) * pitches[index];
            inner_words = (self.extents[index] * pitches[index]).div_ceil(WORD);
        }
        SharedLayout {
            run_bytes,
            is_outer,
            pitches,
            bytes: (last_run.div_ceil(WORD) + words) * WORD,
        }
    }

    /// The bitwise or of the distances between tiles on one side.
    pub fn spacing_bits(&self, side: usize) -> usize {
        let cut = (0..self.axes.len()).filter(|&index| self.extents[index] < self.axes[index].len);
        cut.fold(0, |bits, index| {
            let (axis, extent) = (self.axes[index], self.extents[index]);
            bits | (self.step(index) * axis.pitch(side)) | ((axis.len - extent) * axis.pitch(side))
        })
    }
}
