//! What one launch of a strided kernel is told. The types are those of `kernel.cu`.

use super::tile::{MAX_AXES, SECTOR, Tile, WORD};
use crate::copy::check::{Axes, Axis, positions};
use crate::copy::exec::Piece;

const MAX_PERIOD: usize = 512;
/// For each byte of a unit, the words of one run that a warp stores side by side. More suit the link
/// and the memory, and fewer the banks of shared memory.
const GROUP_WORDS: usize = 8;
/// This many keep any device busy.
const BUSY_THREAD_BLOCKS: u32 = 1024;
/// What a thread block has in flight at once, unless the units are whole words.
const ROUND_UNITS: usize = 2048;

/// Which kernel takes a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Rows,
    Tiles,
}

/// Division by multiplying, which is exact while the dividend times `len` is at most 2^31.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Divisor {
    len: u32,
    reciprocal: u32,
}

impl Divisor {
    fn of(len: usize) -> Self {
        Self { len: len as u32, reciprocal: (1_u32 << 31).div_ceil(len.max(1) as u32) }
    }
}

/// An axis of the whole copy.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct JobAxis {
    strides: [i64; 2],
    /// Where its last tile starts.
    last_start: u64,
    extent: u32,
    tiles: u32,
}

/// Axes within a tile, innermost first, each with two strides.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Walk {
    count: u32,
    positions: u32,
    steps: [Step; MAX_AXES],
}

/// An index is divided by the length of each axis in turn, and each quotient is multiplied by a carry.
/// That takes no remainders.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Step {
    /// What to add when the inner axis wraps around: this axis's strides, less all of that one.
    carries: [i64; 2],
    /// 2^32 over the inner axis's length.
    reciprocal: u32,
}

impl Walk {
    /// Takes the length and the strides of each axis.
    fn of(axes: impl Iterator<Item = (usize, [isize; 2])>) -> Self {
        let (mut walk, mut inner) = (Self { positions: 1, ..Self::default() }, (2, [0_isize; 2]));
        for (len, strides) in axes.filter(|it| it.0 > 1) {
            let carry =
                |side: usize| strides[side].wrapping_sub(inner.1[side].wrapping_mul(inner.0));
            let reciprocal = (1_u64 << 32).div_ceil(inner.0 as u64) as u32;
            walk.steps[walk.count as usize] =
                Step { carries: [0, 1].map(|it| carry(it) as i64), reciprocal };
            (walk.count, walk.positions) = (walk.count + 1, walk.positions * len as u32);
            inner = (len as isize, strides);
        }
        walk
    }
}

/// A run is a contiguous range of one side of a tile. The kernel of rows uses no field about runs.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Job {
    /// The addresses of the first element.
    first: [u64; 2],
    /// The aligned words that lie wholly between the source's lowest byte and its highest.
    first_word: u64,
    whole_bytes: u64,
    /// How far a tile's lowest source byte lies before its first.
    corner: u64,
    pub tiles: u32,
    axis_count: u32,
    /// The size of what is moved whole: a power of two that divides every address and stride.
    unit: u32,
    /// How far a tile's first element lies after its lowest, in shared memory.
    origin: u32,
    /// The length of a run of the source, and of the destination.
    load_bytes: u32,
    store_units: u32,
    /// The distance in shared memory between periods.
    period_stride: u32,
    /// Into how many groups of words a run of the destination is cut; 0 if it is too short for words.
    store_groups: u32,
    /// The most words that a run of the source touches.
    load_words: Divisor,
    group_words: Divisor,
    /// The runs of the destination.
    runs: Divisor,
    /// The threads for each run that store what is not in a whole word.
    loose_units: Divisor,
    /// The units of a run of the destination, not counting its outermost axis.
    period: Divisor,
    axes: [JobAxis; MAX_AXES],
    /// From run to run of the source: there, and in shared memory.
    loads: Walk,
    /// From run to run of the destination: there, and in shared memory. For the kernel of rows, from unit
    /// to unit: in the destination, and in the source.
    stores: Walk,
    /// Within a run of the destination: there, and in shared memory.
    units: Walk,
}

impl Job {
    /// The piece must have fewer than 2^40 bytes, so that its tiles can be counted in 32 bits.
    pub fn new(piece: &Piece<'_>, thread_blocks: u32) -> (Kind, Self) {
        let mut first = [piece.first_row.src, piece.first_row.dst];
        let (row_bytes, outer) =
            Axes::simplified(piece.axes.iter().copied(), piece.first_row.bytes, &mut first);
        let bits = outer.iter().fold(row_bytes, |bits, it| bits | it.pitch(0) | it.pitch(1));
        let widest = 1 << (bits as u64 | first[0] | first[1] | WORD as u64).trailing_zeros();
        let kind = Kind::of(row_bytes, &outer, widest);
        let unit = if kind == Kind::Rows { widest } else { widest.min(4) };

        let mut axes = [Axis { len: row_bytes / unit, strides: [unit as isize; 2] }; MAX_AXES];
        axes[1..=outer.len()].copy_from_slice(&outer);
        let axes = &axes[..=outer.len()];
        // A small copy takes small tiles, so that it still fills the device.
        let share = row_bytes * positions(&outer) / thread_blocks.min(BUSY_THREAD_BLOCKS) as usize;
        let [least, most] = match kind {
            Kind::Rows => [1, 2].map(|rounds| (rounds * ROUND_UNITS * unit).min(16 << 10)),
            Kind::Tiles => [4 << 10, 32 << 10],
        };
        let tile = Tile::new(
            axes,
            unit,
            share.next_power_of_two().min(most).max(least),
            kind == Kind::Tiles,
        );

        let (axis_count, unit) = (axes.len() as u32, unit as u32);
        let mut job = Self { first, tiles: 1, axis_count, unit, ..Self::default() };
        for ((raw, axis), extent) in job.axes.iter_mut().zip(axes).zip(tile.extents) {
            *raw = JobAxis {
                strides: axis.strides.map(|it| it as i64),
                last_start: (axis.len - extent) as u64,
                extent: extent as u32,
                tiles: axis.len.div_ceil(extent) as u32,
            };
            job.tiles *= raw.tiles;
        }
        match kind {
            Kind::Rows => {
                let strides = axes.iter().map(|it| [it.strides[1], it.strides[0]]);
                job.stores = Walk::of(tile.extents.into_iter().zip(strides));
            }
            Kind::Tiles => {
                let shared_strides = job.set_loads(&tile);
                job.set_stores(&tile, shared_strides);
            }
        }
        (kind, job)
    }

    /// The addresses of the first row, its size, and the axes along which it repeats.
    #[cfg(feature = "sim")]
    pub fn layout(&self) -> ([u64; 2], usize, Axes) {
        let mut axes = self.axes[..self.axis_count as usize].iter().map(|it| Axis {
            len: (it.last_start + u64::from(it.extent)) as usize,
            strides: it.strides.map(|it| it as isize),
        });
        let row_units = axes.next().map_or(1, |row| row.len);
        (self.first, row_units * self.unit as usize, axes.collect())
    }

    /// Returns the stride of each axis in shared memory.
    fn set_loads(&mut self, tile: &Tile<'_>) -> [isize; MAX_AXES] {
        let (staged, mut strides) = (tile.staged(), [0; MAX_AXES]);
        let mut bits = tile.spacing_bits(0);
        let mut source = [self.first[0], self.first[0] + tile.unit as u64];
        for index in tile.source_order() {
            let (axis, extent) = (tile.axes[index], tile.extents[index]);
            let (pitch, shared) = (axis.pitch(0), staged.pitches[index]);
            strides[index] = shared as isize * axis.strides[0].signum();
            if axis.strides[0] < 0 {
                source[0] -= ((axis.len - 1) * pitch) as u64;
                self.corner += ((extent - 1) * pitch) as u64;
                self.origin += ((extent - 1) * shared) as u32;
            } else {
                source[1] += ((axis.len - 1) * pitch) as u64;
            }
            bits |= if staged.is_outer[index] { pitch } else { 0 };
        }
        let outer = tile.source_order().filter(|&it| staged.is_outer[it]);
        let pitches =
            |it: usize| [tile.axes[it].pitch(0), staged.pitches[it]].map(|it| it as isize);
        self.loads = Walk::of(outer.map(|it| (tile.extents[it], pitches(it))));
        self.first_word = source[0].next_multiple_of(WORD as u64);
        self.whole_bytes = (source[1] & !(WORD as u64 - 1)).saturating_sub(self.first_word);
        let is_aligned = (bits | (self.first[0] - self.corner) as usize).is_multiple_of(WORD);
        let skew = if is_aligned { 0 } else { WORD - tile.unit };
        self.load_bytes = staged.run_bytes as u32;
        self.load_words = Divisor::of((staged.run_bytes + skew).div_ceil(WORD));
        strides
    }

    fn set_stores(&mut self, tile: &Tile<'_>, shared: [isize; MAX_AXES]) {
        let (mut units, mut period) = (1, 1);
        let (mut outer, mut count) = ([0; MAX_AXES], 0);
        let mut bits = tile.spacing_bits(1) | self.first[1] as usize;
        for index in (0..tile.axes.len()).filter(|&it| tile.extents[it] > 1) {
            let pitch = tile.axes[index].pitch(1);
            if pitch == units * tile.unit && units <= MAX_PERIOD {
                self.period_stride = shared[index] as u32;
                (period, units) = (units, units * tile.extents[index]);
            } else {
                (outer[count], count, bits) = (index, count + 1, bits | pitch);
            }
        }
        let run_bytes = units * tile.unit;
        let is_aligned = (bits | run_bytes).is_multiple_of(WORD);
        let words = if is_aligned || run_bytes >= 2 * WORD { run_bytes / WORD } else { 0 };
        if words > 0 {
            // Runs that one warp stores should be neighbours in shared memory.
            outer[..count].sort_unstable_by_key(|&it| shared[it].unsigned_abs());
        }
        let step = |it: usize| (tile.extents[it], [tile.axes[it].strides[1], shared[it]]);
        self.stores = Walk::of(outer[..count].iter().copied().map(step));
        self.units =
            Walk::of((0..tile.axes.len()).filter(|it| !outer[..count].contains(it)).map(step));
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

impl Kind {
    /// The axes are in the destination's order.
    fn of(row_bytes: usize, axes: &[Axis], widest_unit: usize) -> Self {
        let (mut run_bytes, mut outer) = (row_bytes, axes.iter());
        while let Some(axis) = outer.next().filter(|it| it.pitch(1) == run_bytes) {
            run_bytes *= axis.len;
        }
        // Shared memory serves to make whole words, of which short runs have few.
        if widest_unit >= size_of::<u64>() || run_bytes < SECTOR { Self::Rows } else { Self::Tiles }
    }
}
