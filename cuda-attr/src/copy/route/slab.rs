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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Side;

    fn rows(axes: &[Axis], first: [u64; 2]) -> impl Iterator<Item = [u64; 2]> {
        (0..positions(axes)).map(move |row| Axis::locate(axes, first, row))
    }

    fn staging(chunk_bytes: usize, max_gap: usize) -> Staging {
        let (side, by_mover, bypasses_cache) = (Side::Source, true, false);
        Staging {
            side,
            chunk_bytes,
            by_mover,
            piece_bytes: 0,
            bypasses_cache,
            slab_thread_blocks: 1,
            max_gap,
        }
    }

    #[test]
    fn slabs_fit_their_slots_and_hold_each_row_once() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (first, row_bytes) = ([1 << 20; 2], random.usize(1..5));
            let axes = Axes::from_iter((0..3).map(|it| Axis {
                len: random.usize(1..7),
                strides: [random.isize(-30..30), 8 << (3 * it)],
            }));
            let (staging, mut found) =
                (staging(random.usize(4..200), random.usize(..4)), Vec::new());
            for index in 0..=positions(&axes) {
                let slab = Slab::nth(first, row_bytes, &axes, &staging, index);
                assert!(slab.bytes <= staging.chunk_bytes);
                // What the host packs, as the address that each byte of the slot comes from.
                let runs = rows(&slab.axes[slab.run_axes..], slab.first);
                let slot = Vec::from_iter(runs.flat_map(|[at, _]| at..at + slab.run_bytes as u64));
                assert_eq!(slot.len(), slab.bytes);
                let picked = rows(&slab.slot_axes, [0, slab.first[1]]);
                found.extend(picked.map(|[at, to]| [slot[at as usize], to]));
                if slab.is_last {
                    break;
                }
            }
            found.sort_unstable_by_key(|it| it[1]);
            assert!(found.into_iter().eq(rows(&axes, first)));
        }
    }

    #[test]
    fn a_slab_fills_its_slot_and_takes_only_small_gaps_along() {
        let size = |chunk_bytes, max_gap| {
            let every_fourth = [Axis { len: 100, strides: [4, 1] }];
            let slab = Slab::nth([0; 2], 1, &every_fourth, &staging(chunk_bytes, max_gap), 0);
            (slab.bytes, slab.run_bytes, slab.is_last)
        };
        assert_eq!([size(99, 2), size(100, 2)], [(99, 1, false), (100, 1, true)]);
        assert_eq!([size(100, 3), size(397, 3)], [(97, 97, false), (397, 397, true)]);
    }
}
