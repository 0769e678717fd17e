//! Works out the parameters of the patch kernel, for the transposes that suit it.

use std::array;

use crate::copy::Piece;
use crate::copy::check::{Axes, Axis, positions};
use crate::engine::kernels::WORD;
use crate::engine::kernels::abi::{MAX_PATCH_WORDS, PATCH_AXES, PatchAxis, PatchJob, THREADS};

/// A warp takes this many square patches along the destination, and the rest along the source.
const ALONG_DESTINATION: u32 = 8;
/// Square patches start sooner than tiles, but move 2% less, so from this size on tiles are faster.
const MAX_SQUARE_BYTES: usize = 128 << 20;

impl PatchJob {
    /// The job of a transpose within the device, if patches cover it and all their words are aligned.
    ///
    /// The piece is copied `count` times. Unless that is 1, the caller must set the origins.
    pub fn new(piece: &Piece<'_>, count: usize) -> Option<Self> {
        let mut first = [piece.first_row.src, piece.first_row.dst];
        let (unit, mut axes) =
            Axes::simplified(piece.axes.iter().copied(), piece.first_row.bytes, &mut first);
        let innermost =
            |side: usize| axes.iter().position(|axis| axis.strides[side] == unit as isize);
        let (true, Some(by_source @ 1..), Some(0)) =
            ([1, 2, 4].contains(&unit), innermost(0), innermost(1))
        else {
            return None;
        };
        axes.swap(1, by_source);

        // A side has a word in each line of the patch, or else its lines adjoin.
        let per_word = WORD / unit;
        let cut = |side: usize| {
            let (line, pitch) = (axes[1 - side].len, axes[side].strides[side]);
            match line {
                _ if line.is_multiple_of(per_word) => Some((per_word, pitch)),
                _ if line < per_word && pitch == (line * unit) as isize => {
                    Some((line, WORD as isize))
                }
                _ => None,
            }
        };
        let ((columns, source_stride), (rows, destination_stride)) = (cut(0)?, cut(1)?);
        if rows.max(columns) != per_word || rows.min(columns) > MAX_PATCH_WORDS as usize {
            return None;
        }
        for (axis, extent) in axes.iter_mut().zip([rows, columns]) {
            *axis = Axis {
                len: axis.len / extent,
                strides: axis.strides.map(|stride| stride.wrapping_mul(extent as isize)),
            };
        }
        let is_square = axes[0].len > 1 && axes[1].len > 1;
        let axes = Axes::from_iter(axes.iter().copied().filter(|axis| axis.len > 1));
        let word_strides = [source_stride, destination_stride].map(|stride| stride as u64);
        let strides = axes.iter().flat_map(|axis| axis.strides).map(|stride| stride as u64);
        let is_aligned =
            strides.chain(word_strides).chain(first).all(|bytes| bytes.is_multiple_of(WORD as u64));
        // Neighbouring threads would then store a quarter of each line at a time.
        let is_sparse = destination_stride == WORD as isize && rows * columns == 4 * per_word;
        let is_large =
            is_square && count * positions(&axes) * rows * columns * unit > MAX_SQUARE_BYTES;
        if !is_aligned
            || is_sparse
            || is_large
            || axes.len() > PATCH_AXES as usize
            || axes.iter().any(|axis| axis.len > i32::MAX as usize)
        {
            return None;
        }

        let mut axes: [PatchAxis; PATCH_AXES as usize] = array::from_fn(|index| {
            let Axis { len, strides } =
                axes.get(index).copied().unwrap_or(Axis { len: 1, strides: [0; 2] });
            PatchAxis { strides: strides.map(|stride| stride as u64), len: len as u32, shift: 0 }
        });
        share_threads(&mut axes, if is_square { ALONG_DESTINATION } else { THREADS });
        let tiles =
            axes.iter().map(|axis| u64::from(axis.len.div_ceil(1 << axis.shift))).product::<u64>();
        Some(Self {
            first,
            word_strides,
            axes,
            origins_at: 0,
            layout_tiles: tiles as u32,
            tiles: i32::try_from(tiles.checked_mul(count as u64)?).ok()? as u32,
            unit: unit as u32,
            rows: rows as u32,
            columns: columns as u32,
        })
    }
}

/// Gives each axis in turn the threads that it can use: the first at most `innermost`, until it gets those left over.
fn share_threads(axes: &mut [PatchAxis], innermost: u32) {
    let mut left = THREADS.ilog2();
    for (index, axis) in axes.iter_mut().enumerate() {
        let wanted = if index == 0 { axis.len.min(innermost) } else { axis.len };
        axis.shift = wanted.next_power_of_two().ilog2().min(left);
        left -= axis.shift;
    }
    axes[0].shift += left;
}
