//! Cutting a layout of short rows into boxes that each fill one staging slot.

use super::Staging;
use crate::copy::check::{Axes, Axis, positions};

/// From this size on, a row is worth a descriptor of its own.
const LONG_ROW_BYTES: usize = 4096;
/// Up to this many rows, describing each costs less than a launch.
pub(super) const FEW_ROWS: usize = 512;

/// Whether a layout is staged in slabs, and not row by row.
#[inline]
pub(crate) fn has_many_short_rows(row_bytes: usize, axes: &[Axis]) -> bool {
    row_bytes < LONG_ROW_BYTES && positions(axes) > FEW_ROWS
}

/// A box of a layout. In its slot it keeps the order of the staged side, so that the host copies runs
/// that are as long as can be, and a kernel does all the reordering.
pub(crate) struct Slab {
    /// The addresses of its first row.
    pub first: [u64; 2],
    pub row_bytes: usize,
    pub axes: Axes,
    /// The same axes, with the slot in place of the staged side.
    pub slot_axes: Axes,
    /// The host copies this much at once: the row, and this many of the axes with their gaps.
    pub run_bytes: usize,
    pub run_axes: usize,
    /// What it takes of the slot.
    pub bytes: usize,
    pub is_last: bool,
}

impl Slab {
    /// The slab with this index. A row must fit in a chunk.
    pub fn nth(
        mut first: [u64; 2],
        row_bytes: usize,
        axes: &[Axis],
        staging: &Staging,
        index: usize,
    ) -> Self {
        let side = staging.side as usize;
        let mut all = Axes::from_iter(axes.iter().map(|it| it.forwards(side, &mut first)));
        all.sort_unstable_by_key(|it| it.strides[side]);

        let (axes, slot_axes, bytes) = (Axes::default(), Axes::default(), row_bytes);
        let mut slab = Self {
            first,
            row_bytes,
            axes,
            slot_axes,
            run_bytes: bytes,
            run_axes: 0,
            bytes,
            is_last: true,
        };
        for (number, mut axis) in all.iter().copied().enumerate() {
            let joins = slab.run_axes == number && axis.pitch(side) <= slab.bytes + staging.max_gap;
            let pitch = if joins { axis.pitch(side) } else { slab.bytes };
            let room = (staging.chunk_bytes - slab.bytes).checked_div(pitch);
            let most = room.map_or(axis.len, |it| it + 1);
            let is_cut = most < axis.len;
            if is_cut {
                let (cuts, outer) = (axis.len.div_ceil(most), &all[number + 1..]);
                let start = index % cuts * most;
                slab.first = Axis::locate(outer, axis.advance(first, start), index / cuts);
                slab.is_last = index + 1 == cuts * positions(outer);
                axis.len = most.min(axis.len - start);
            }
            slab.axes.push(axis);
            axis.strides[side] = pitch as isize;
            slab.slot_axes.push(axis);
            slab.bytes += (axis.len - 1) * pitch;
            if joins {
                (slab.run_bytes, slab.run_axes) = (slab.bytes, number + 1);
            }
            if is_cut {
                break;
            }
        }
        slab
    }
}
