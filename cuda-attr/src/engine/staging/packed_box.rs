//! Cutting a layout of short rows into boxes that each fill one staging slot.

use crate::Side;
use crate::copy::check::{Axes, Axis, positions};
use crate::copy::{Piece, Span};

/// From this size on, a row is worth a descriptor of its own.
const LONG_ROW_BYTES: usize = 4096;
/// Up to this many rows, describing each costs less than a chunk and a launch of their own.
const FEW_ROWS: usize = 512;

/// Whether a layout is staged in packed boxes, and not row by row.
#[inline]
pub(crate) fn has_many_short_rows(row_bytes: usize, axes: &[Axis]) -> bool {
    row_bytes < LONG_ROW_BYTES && positions(axes) > FEW_ROWS
}

/// Which side of a layout is packed into slots, and how.
#[derive(Clone, Copy)]
pub(crate) struct Packing {
    pub side: Side,
    pub slot_bytes: usize,
    /// Gaps of up to this size are taken along.
    pub max_gap: usize,
}

/// A box of a layout. In its slot it keeps the order of the staged side, so that the host copies runs
/// that are as long as can be, and a kernel does all the reordering.
#[derive(Clone, Copy)]
pub(crate) struct PackedBox {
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

impl PackedBox {
    /// The copy between this side's slot, which is at this address, and the other side.
    pub fn in_slot(&self, side: Side, slot: u64, entry: usize) -> Piece<'_> {
        let mut first = self.first;
        first[side as usize] = slot;
        Piece {
            entry,
            buffers: [0; 2],
            first_row: Span::new(first, self.row_bytes),
            axes: &self.slot_axes,
        }
    }

    /// The box with this index. A row must fit in a slot.
    pub fn nth(piece: &Piece<'_>, packing: Packing, index: usize) -> Self {
        let (mut first, row_bytes, axes) =
            (piece.first_row.starts(), piece.first_row.bytes, piece.axes);
        let side = packing.side as usize;
        let mut all = Axes::from_iter(axes.iter().map(|axis| axis.forwards(side, &mut first)));
        all.sort_unstable_by_key(|axis| axis.strides[side]);

        let (axes, slot_axes, bytes) = (Axes::default(), Axes::default(), row_bytes);
        let mut packed = Self {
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
            let joins =
                packed.run_axes == number && axis.pitch(side) <= packed.bytes + packing.max_gap;
            let pitch = if joins { axis.pitch(side) } else { packed.bytes };
            let room = (packing.slot_bytes - packed.bytes).checked_div(pitch);
            let most = room.map_or(axis.len, |more| more + 1);
            let is_cut = most < axis.len;
            if is_cut {
                let (cuts, outer) = (axis.len.div_ceil(most), &all[number + 1..]);
                let start = index % cuts * most;
                packed.first = Axis::locate(outer, axis.advance(first, start), index / cuts);
                packed.is_last = index + 1 == cuts * positions(outer);
                axis.len = most.min(axis.len - start);
            }
            packed.axes.push(axis);
            axis.strides[side] = pitch as isize;
            packed.slot_axes.push(axis);
            packed.bytes += (axis.len - 1) * pitch;
            if joins {
                (packed.run_bytes, packed.run_axes) = (packed.bytes, number + 1);
            }
            if is_cut {
                break;
            }
        }
        packed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(axes: &[Axis], first: [u64; 2]) -> impl Iterator<Item = [u64; 2]> {
        (0..positions(axes)).map(move |row| Axis::locate(axes, first, row))
    }

    fn nth(
        first_row: Span,
        axes: &[Axis],
        [slot_bytes, max_gap]: [usize; 2],
        index: usize,
    ) -> PackedBox {
        let piece = Piece { entry: 0, buffers: [0; 2], first_row, axes };
        PackedBox::nth(&piece, Packing { side: Side::Source, slot_bytes, max_gap }, index)
    }

    #[test]
    fn boxes_fit_their_slots_and_hold_each_row_once() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (first, row_bytes) = ([1 << 20; 2], random.usize(1..5));
            let axes = Axes::from_iter((0..3).map(|place| Axis {
                len: random.usize(1..7),
                strides: [random.isize(-30..30), 8 << (3 * place)],
            }));
            let (slot_bytes, max_gap, mut found) =
                (random.usize(4..200), random.usize(..4), Vec::new());
            for index in 0..=positions(&axes) {
                let packed = nth(Span::new(first, row_bytes), &axes, [slot_bytes, max_gap], index);
                assert!(packed.bytes <= slot_bytes);
                // What the host packs, as the address that each byte of the slot comes from.
                let runs = rows(&packed.axes[packed.run_axes..], packed.first);
                let slot =
                    Vec::from_iter(runs.flat_map(|[at, _]| at..at + packed.run_bytes as u64));
                assert_eq!(slot.len(), packed.bytes);
                let picked = rows(&packed.slot_axes, [0, packed.first[1]]);
                found.extend(picked.map(|[at, to]| [slot[at as usize], to]));
                if packed.is_last {
                    break;
                }
            }
            found.sort_unstable_by_key(|row| row[1]);
            assert!(found.into_iter().eq(rows(&axes, first)));
        }
    }

    #[test]
    fn a_box_fills_its_slot_and_takes_only_small_gaps_along() {
        let size = |chunk_bytes, max_gap| {
            let every_fourth = [Axis { len: 100, strides: [4, 1] }];
            let packed = nth(Span::new([0; 2], 1), &every_fourth, [chunk_bytes, max_gap], 0);
            (packed.bytes, packed.run_bytes, packed.is_last)
        };
        assert_eq!([size(99, 2), size(100, 2)], [(99, 1, false), (100, 1, true)]);
        assert_eq!([size(100, 3), size(397, 3)], [(97, 97, false), (397, 397, true)]);
    }
}
