//! Finds the fewest 3D operations of the driver that cover a strided region.

use std::iter;

use crate::copy::Placement;
use crate::copy::check::{Axes, Axis, positions};
use crate::order::RegistrationBounds;

/// The most rows that one box may span. The driver numbers rows in 32 bits, and beyond that moves
/// the wrong bytes without an error.
const MAX_ROWS: usize = 1 << 31;

/// One 3D operation.
#[derive(Clone, Copy)]
pub(crate) struct BoxCopy {
    /// The source, and the destination.
    pub sides: [BoxSide; 2],
    pub row_bytes: usize,
    pub height: usize,
    pub depth: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct BoxSide {
    pub start: u64,
    pub pitch: usize,
    pub rows_per_layer: usize,
}

impl BoxCopy {
    /// The distance on one side from the first byte to the end of the last.
    pub fn reach(&self, side: usize) -> usize {
        let BoxSide { pitch, rows_per_layer, .. } = self.sides[side];
        ((self.depth - 1) * rows_per_layer + self.height - 1) * pitch + self.row_bytes
    }

    /// Cuts the box until no part crosses the end of a host registration. A row is cut only at a multiple of `unit`
    /// bytes.
    pub fn split_at(
        self,
        bounds: [RegistrationBounds; 2],
        unit: usize,
    ) -> impl Iterator<Item = Self> + Clone {
        let (mut next, mut rest) = (Some(self), Vec::new());
        iter::from_fn(move || {
            let mut first = next.take().or_else(|| rest.pop())?;
            while let Some(second) = first.split_off(bounds, unit) {
                rest.push(second);
            }
            Some(first)
        })
    }

    /// Takes off the second half of a box that crosses the end of a registration, or the rest of its one row.
    fn split_off(&mut self, bounds: [RegistrationBounds; 2], unit: usize) -> Option<Self> {
        let room = |side: usize| bounds[side].room_at(self.sides[side].start);
        let room = (0..2).filter(|&side| room(side) < self.reach(side)).map(room).min()?;
        self.halve(room, unit)
    }

    /// Takes off the second half of the box. A box of one row keeps `room` bytes, which must be a multiple of `unit`.
    pub fn halve(&mut self, room: usize, unit: usize) -> Option<Self> {
        let mut second = *self;
        let skipped = if self.depth > 1 {
            self.depth /= 2;
            second.depth -= self.depth;
            self.sides.map(|side| self.depth * side.rows_per_layer * side.pitch)
        } else if self.height > 1 {
            self.height /= 2;
            second.height -= self.height;
            self.sides.map(|side| self.height * side.pitch)
        } else {
            self.row_bytes = room.is_multiple_of(unit).then_some(room)?;
            second.row_bytes -= room;
            [room; 2]
        };
        second.sides.iter_mut().zip(skipped).for_each(|(side, bytes)| side.start += bytes as u64);
        Some(second)
    }
}

/// Which axes of a region go into each box, and which are stepped through.
#[derive(Clone, Copy)]
pub(crate) struct BoxPlan {
    row_bytes: usize,
    rows: Axis,
    layers: Axis,
    outer: Axes,
}

/// An axis that goes into the box. One of length 1 need not be among the region's.
#[derive(Clone, Copy)]
struct Pick {
    index: Option<usize>,
    axis: Axis,
}

impl BoxPlan {
    pub fn new(row_bytes: usize, axes: &[Axis], sides: [Placement; 2], max_pitch: usize) -> Self {
        let one = |stride: usize| Axis { len: 1, strides: [stride as isize; 2] };
        let single = |stride| Pick { index: None, axis: one(stride) };
        let is_array = sides.map(|placement| placement == Placement::Array);
        let is_pitch = |rows: Axis| {
            let pitches = row_bytes as isize..=max_pitch as isize;
            (0..2).all(|side| is_array[side] || pitches.contains(&rows.strides[side]))
        };
        let size = |[rows, layers]: [Pick; 2]| {
            rows.axis.len.min(MAX_ROWS) * layers.axis.len.min(max_depth(rows.axis, layers.axis))
        };
        let pick = |index: usize| Pick { index: Some(index), axis: axes[index] };
        let mut best = [single(row_bytes), single(0)];
        let mut consider = |rows: Pick, layers: Pick| {
            let stacks = || layers.index.is_none() || can_stack(rows.axis, layers.axis);
            if is_pitch(rows.axis) && stacks() && size([rows, layers]) > size(best) {
                best = [rows, layers];
            }
        };
        if is_array.contains(&true) {
            // An array's rows run along y and its layers along z. A layer may be a single row.
            consider(pick(1), single(0));
            consider(pick(1), pick(2));
            consider(Pick { index: None, axis: Axis { len: 1, ..axes[2] } }, pick(2));
        } else {
            for rows in 0..axes.len() {
                consider(pick(rows), single(0));
                let others = (0..axes.len()).filter(|&layers| layers != rows);
                others.for_each(|layers| consider(pick(rows), pick(layers)));
            }
        }
        let [rows, layers] = best;
        let outer =
            (0..axes.len()).filter(|&index| ![rows.index, layers.index].contains(&Some(index)));
        let outer = outer.map(|index| axes[index]).collect();
        Self { row_bytes, rows: rows.axis, layers: layers.axis, outer }
    }

    /// How many boxes there are, or `usize::MAX` if that is fewer.
    pub fn count(&self) -> usize {
        self.cuts().into_iter().fold(positions(&self.outer), usize::saturating_mul)
    }

    /// The boxes of the region whose first row is at `starts`, made as they are asked for.
    pub fn boxes(self, starts: [u64; 2]) -> impl Iterator<Item = BoxCopy> + Clone {
        let Self { row_bytes, rows, layers, outer } = self;
        let ([down, through], max_depth) = (self.cuts(), max_depth(rows, layers));
        (0..self.count()).map(move |index| {
            let (y, z) = (index % down * MAX_ROWS, index / down % through * max_depth);
            let (height, depth) = (MAX_ROWS.min(rows.len - y), max_depth.min(layers.len - z));
            let starts = Axis::locate(&outer, starts, index / down / through);
            let starts = layers.advance(rows.advance(starts, y), z);
            let sides = [0, 1].map(|side| {
                let (start, pitch) = (starts[side], rows.pitch(side));
                let rows_per_layer = if depth > 1 { layers.pitch(side) / pitch } else { height };
                BoxSide { start, pitch, rows_per_layer }
            });
            BoxCopy { sides, row_bytes, height, depth }
        })
    }

    /// Into how many parts the rows are cut, and the layers, to stay within `MAX_ROWS`.
    fn cuts(&self) -> [usize; 2] {
        let depth = max_depth(self.rows, self.layers);
        [self.rows.len.div_ceil(MAX_ROWS), self.layers.len.div_ceil(depth)]
    }
}

/// The driver measures a layer in whole rows.
fn can_stack(rows: Axis, layers: Axis) -> bool {
    (0..2).all(|side| {
        let (pitch, layer) = (rows.strides[side], layers.strides[side]);
        pitch > 0 && layer % pitch == 0 && layer / pitch >= rows.len as isize
    })
}

fn max_depth(rows: Axis, layers: Axis) -> usize {
    let [from, to] = [0, 1].map(|side| layers.pitch(side) / rows.pitch(side).max(1));
    (MAX_ROWS / from.max(to).max(1)).max(1)
}

// Only a GPU with 40 GiB can run such copies, so the cuts are checked here too.
#[cfg(test)]
mod tests {
    use super::*;

    /// The start in the source, the height, the depth and the rows of a layer, of each box of 1-byte rows.
    fn cut(axes: &[(usize, usize)]) -> Vec<[usize; 4]> {
        let axes = axes.iter().map(|&(len, stride)| Axis { len, strides: [stride as isize; 2] });
        let plan = BoxPlan::new(1, &Vec::from_iter(axes), [Placement::Device; 2], 2);
        let describe = |BoxCopy { sides: [from, _], height, depth, .. }| {
            [from.start as usize, height, depth, from.rows_per_layer]
        };
        plan.boxes([0; 2]).map(describe).collect()
    }

    #[test]
    fn too_many_rows_are_cut_at_each_position_of_the_outer_axes() {
        let far = (1 << 40) + 1;
        let cuts = |at| {
            [(0, MAX_ROWS), (1, MAX_ROWS), (2, 5)]
                .map(|(part, height)| [at + part * MAX_ROWS * 2, height, 1, height])
        };
        assert_eq!(cut(&[(2 * MAX_ROWS + 5, 2), (2, far)]), [cuts(0), cuts(far)].concat());
    }

    #[test]
    fn layers_that_span_too_many_rows_are_cut() {
        let (rows, far) = (MAX_ROWS / 2, (1 << 40) + 1);
        let cuts = |at| [[at, 3, 2, rows], [at + 4 * rows, 3, 2, rows], [at + 8 * rows, 3, 1, 3]];
        assert_eq!(cut(&[(3, 2), (5, 2 * rows), (2, far)]), [cuts(0), cuts(far)].concat());
    }
}
