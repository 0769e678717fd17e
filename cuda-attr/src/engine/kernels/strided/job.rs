//! Works out the parameters of one launch of the two general strided kernels.

use super::tile::{MAX_AXES, SECTOR, Tile};
use crate::Side;
use crate::copy::Piece;
use crate::copy::check::{Axes, Axis, positions};
use crate::engine::kernels::WORD;
use crate::engine::kernels::abi::{
    Divisor, MAX_PERIOD, SWIZZLE, Step, StridedJob, TiledAxis, Walk,
};
use crate::engine::mover::route::LaunchWidth;
use crate::kinds::{DESTINATION, SOURCE};

/// For each byte of a unit, the words of one run that a warp stores side by side. More suit the link
/// and the memory, and fewer the banks of shared memory.
const GROUP_WORDS: usize = 8;
/// This many keep any device busy.
const BUSY_THREAD_BLOCKS: u32 = 1024;
/// What a thread block has in flight at once, unless the units are whole words.
const ROUND_UNITS: usize = 2048;

/// What a thread block moves at a time over the link, with the kernel of rows. The other takes twice that.
const LINK_TILE_BYTES: usize = 8 << 10;

/// Which kernel takes a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StridedKernel {
    Rows,
    Tiles,
}

/// A contiguous range of a tile's destination.
#[derive(Clone, Copy)]
struct Run {
    units: usize,
    /// The units of one position of its outermost axis.
    period: usize,
    outermost: Option<usize>,
    /// The axes that step from run to run.
    outer: [usize; MAX_AXES],
    outer_count: usize,
    /// Whether every run is whole words.
    is_aligned: bool,
}

impl Divisor {
    fn of(len: usize) -> Self {
        Self { len: len as u32, reciprocal: (1_u32 << 31).div_ceil(len.max(1) as u32) }
    }
}

impl Walk {
    fn of(axes: impl Iterator<Item = Axis>) -> Self {
        let mut walk = Self { positions: 1, ..Self::default() };
        let mut inner = Axis { len: 2, strides: [0; 2] };
        for axis in axes.filter(|axis| axis.len > 1) {
            let whole = inner.strides.map(|stride| stride.wrapping_mul(inner.len as isize));
            let carries = [0, 1].map(|side| axis.strides[side].wrapping_sub(whole[side]) as u64);
            let reciprocal = (1_u64 << 32).div_ceil(inner.len as u64) as u32;
            walk.steps[walk.count as usize] = Step { carries, reciprocal };
            (walk.count, walk.positions) = (walk.count + 1, walk.positions * axis.len as u32);
            inner = axis;
        }
        walk
    }
}

impl StridedJob {
    /// The job of a piece that is copied `count` times. Unless that is 1, the caller must set the origins. There
    /// must be fewer than 2^40 bytes in all, so that the tiles can be counted in 32 bits.
    pub fn new(piece: &Piece<'_>, count: usize, width: LaunchWidth) -> (StridedKernel, Self) {
        let mut first = [piece.first_row.src, piece.first_row.dst];
        let (row_bytes, outer) =
            Axes::simplified(piece.axes.iter().copied(), piece.first_row.bytes, &mut first);
        let bits = outer
            .iter()
            .fold(row_bytes, |bits, axis| bits | axis.pitch(SOURCE) | axis.pitch(DESTINATION));
        let widest =
            1 << (bits as u64 | first[SOURCE] | first[DESTINATION] | WORD as u64).trailing_zeros();
        let kind = StridedKernel::of(row_bytes, &outer, widest);
        let unit = if kind == StridedKernel::Rows { widest } else { widest.min(4) };

        let mut axes = [Axis { len: row_bytes / unit, strides: [unit as isize; 2] }; MAX_AXES];
        axes[1..=outer.len()].copy_from_slice(&outer);
        let axes = &axes[..=outer.len()];
        // A small copy takes small tiles, so that it still fills the device.
        let share = count * row_bytes * positions(&outer)
            / width.thread_blocks.min(BUSY_THREAD_BLOCKS) as usize;
        let [least, most] = match kind {
            StridedKernel::Rows if width.host.is_some() => [LINK_TILE_BYTES; 2],
            StridedKernel::Tiles if width.host.is_some() => [2 * LINK_TILE_BYTES; 2],
            StridedKernel::Rows => [1, 2].map(|rounds| (rounds * ROUND_UNITS * unit).min(16 << 10)),
            StridedKernel::Tiles => [4 << 10, 32 << 10],
        };
        let mut tile = Tile::new(
            axes,
            unit,
            share.next_power_of_two().min(most).max(least),
            kind == StridedKernel::Tiles,
            width.host,
        );

        let run = (kind == StridedKernel::Tiles).then(|| Run::of(&tile, first[DESTINATION]));
        // Units that are stored one by one cost more than loading some twice, except over the link.
        if let Some(Run { outermost: Some(index), is_aligned: false, .. }) = run
            && width.host.is_none()
        {
            tile.overlap(index);
        }

        let (axis_count, unit) = (axes.len() as u32, unit as u32);
        let mut job = Self { first, tiles: 1, axis_count, unit, ..Self::default() };
        for (index, (raw, axis)) in job.axes.iter_mut().zip(axes).enumerate() {
            let (extent, step) = (tile.extents[index], tile.step(index));
            let tiles = 1 + (axis.len - extent).div_ceil(step) as u32;
            *raw = TiledAxis {
                strides: axis.strides.map(|stride| stride as u64),
                last_start: (axis.len - extent) as u64,
                extent: extent as u32,
                tiles,
                step: step as u32,
                covered: if step < extent { tiles - 2 } else { 0 },
            };
            job.tiles *= raw.tiles;
        }
        (job.layout_tiles, job.tiles) = (job.tiles, job.tiles * count as u32);
        job.is_download = (width.host == Some(Side::Destination)).into();
        match run {
            None => {
                let in_tile = |(axis, len): (&Axis, _)| Axis {
                    len,
                    strides: [axis.strides[DESTINATION], axis.strides[SOURCE]],
                };
                job.stores = Walk::of(axes.iter().zip(tile.extents).map(in_tile));
            }
            Some(run) => {
                let shared_strides = job.set_loads(&tile);
                job.set_stores(&tile, run, shared_strides);
            }
        }
        (kind, job)
    }

    /// Returns the stride of each axis in shared memory.
    fn set_loads(&mut self, tile: &Tile<'_>) -> [isize; MAX_AXES] {
        let (staged, mut strides) = (tile.staged(), [0; MAX_AXES]);
        let mut bits = tile.spacing_bits(0);
        let mut source = [self.first[SOURCE], self.first[SOURCE] + tile.unit as u64];
        for index in tile.source_order() {
            let (axis, extent) = (tile.axes[index], tile.extents[index]);
            let (pitch, shared) = (axis.pitch(SOURCE), staged.pitches[index]);
            strides[index] = shared as isize * axis.strides[SOURCE].signum();
            if axis.strides[SOURCE] < 0 {
                source[0] -= ((axis.len - 1) * pitch) as u64;
                self.corner += ((extent - 1) * pitch) as u64;
                self.origin += ((extent - 1) * shared) as u32;
            } else {
                source[1] += ((axis.len - 1) * pitch) as u64;
            }
            bits |= if staged.is_outer[index] { pitch } else { 0 };
        }
        let outer = tile.source_order().filter(|&index| staged.is_outer[index]);
        self.loads = Walk::of(outer.map(|index| Axis {
            len: tile.extents[index],
            strides: [tile.axes[index].pitch(SOURCE) as isize, staged.pitches[index] as isize],
        }));
        self.first_word = source[0].next_multiple_of(WORD as u64);
        self.whole_bytes = (source[1] & !(WORD as u64 - 1)).saturating_sub(self.first_word);
        let is_aligned = (bits | (self.first[SOURCE] - self.corner) as usize).is_multiple_of(WORD);
        let skew = if is_aligned { 0 } else { WORD - tile.unit };
        self.load_bytes = staged.run_bytes as u32;
        self.load_words = Divisor::of((staged.run_bytes + skew).div_ceil(WORD));
        strides
    }

    fn set_stores(&mut self, tile: &Tile<'_>, run: Run, shared: [isize; MAX_AXES]) {
        let Run { units, period, outermost, mut outer, outer_count: count, is_aligned } = run;
        self.period_stride = outermost.map_or(0, |index| shared[index] as u32);
        // An odd stride spreads a warp over the banks by itself, and a swizzle can undo that. Wider units take too
        // few reads for it to matter.
        let is_odd = self.unit < 4 && period == 1 && self.period_stride & self.unit != 0;
        self.swizzle = if is_odd { 0 } else { SWIZZLE };
        let run_bytes = units * tile.unit;
        let words = if is_aligned || run_bytes >= 2 * WORD { run_bytes / WORD } else { 0 };
        if words > 0 {
            // Runs that one warp stores should be neighbours in shared memory.
            outer[..count].sort_unstable_by_key(|&index| shared[index].unsigned_abs());
        }
        let step = |index: usize| Axis {
            len: tile.extents[index],
            strides: [tile.axes[index].strides[DESTINATION], shared[index]],
        };
        self.stores = Walk::of(outer[..count].iter().copied().map(step));
        self.units = Walk::of(
            (0..tile.axes.len()).filter(|index| !outer[..count].contains(index)).map(step),
        );
        let groups = words.div_ceil(GROUP_WORDS * tile.unit);
        (self.store_units, self.store_groups) = (units as u32, groups as u32);
        self.group_words = Divisor::of(words.div_ceil(groups.max(1)));
        (self.runs, self.period) =
            (Divisor::of(self.stores.positions as usize), Divisor::of(period));
        self.loose_units = Divisor::of(match words {
            0 => units,
            _ if is_aligned => 0,
            _ => WORD / tile.unit,
        });
    }
}

impl Run {
    /// The destination starts at `first`.
    fn of(tile: &Tile<'_>, first: u64) -> Self {
        let (mut units, mut period, mut outermost) = (1, 1, None);
        let (mut outer, mut outer_count) = ([0; MAX_AXES], 0);
        let mut bits = tile.spacing_bits(1) | first as usize;
        for index in (0..tile.axes.len()).filter(|&index| tile.extents[index] > 1) {
            let pitch = tile.axes[index].pitch(DESTINATION);
            if pitch == units * tile.unit && units <= MAX_PERIOD as usize {
                (period, units, outermost) = (units, units * tile.extents[index], Some(index));
            } else {
                (outer[outer_count], outer_count, bits) = (index, outer_count + 1, bits | pitch);
            }
        }
        let is_aligned = (bits | (units * tile.unit)).is_multiple_of(WORD);
        Self { units, period, outermost, outer, outer_count, is_aligned }
    }
}

impl StridedKernel {
    /// The axes are in the destination's order.
    fn of(row_bytes: usize, axes: &[Axis], widest_unit: usize) -> Self {
        let (mut run_bytes, mut outer) = (row_bytes, axes.iter());
        while let Some(axis) = outer.next().filter(|axis| axis.pitch(DESTINATION) == run_bytes) {
            run_bytes *= axis.len;
        }
        // Shared memory serves to make whole words, of which short runs have few.
        if widest_unit >= size_of::<u64>() || run_bytes < SECTOR { Self::Rows } else { Self::Tiles }
    }
}
