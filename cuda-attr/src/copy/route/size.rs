//! Measures a copy in the terms that decide its route: operations, rows and bytes.

use super::boxes::BoxPlan;
use crate::copy::check::{Axis, Shape, positions};
use crate::copy::{Placement, ResolvedCopy};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CopySize {
    /// What the driver would be given: entries, or boxes.
    pub operations: usize,
    /// Contiguous runs: entries, or the rows of the boxes.
    pub rows: usize,
    pub bytes: usize,
}

impl CopySize {
    #[inline(always)]
    pub fn of(copy: &ResolvedCopy<'_>, max_pitch: usize) -> Self {
        match copy.validated.shape {
            Shape::Span(bytes) => Self::of_spans(1, bytes),
            ref shape => Self::of_many(shape, copy.placement(), max_pitch),
        }
    }

    #[inline(always)]
    pub fn of_spans(count: usize, bytes: usize) -> Self {
        Self { operations: count, rows: count, bytes }
    }

    fn of_many(shape: &Shape<'_>, placement: [Placement; 2], max_pitch: usize) -> Self {
        let boxes =
            |row_bytes, axes: &[Axis]| BoxPlan::new(row_bytes, axes, placement, max_pitch).count();
        match shape {
            Shape::Span(bytes) => Self::of_spans(1, *bytes),
            Shape::List(list) => Self::of_spans(list.items.len(), list.bytes),
            Shape::Blocks(blocks) => {
                let pairs = blocks.pairs.len();
                let operations = pairs * blocks.layers * boxes(blocks.row_bytes, &blocks.axes);
                let rows = pairs * blocks.rows_per_block();
                Self { operations, rows, bytes: rows * blocks.row_bytes }
            }
            Shape::Strided(strided) => {
                let mut sum = Self::default();
                for (index, region) in strided.regions.iter().enumerate() {
                    let rows = positions(strided.all_axes(index));
                    let pieces = rows / positions(&region.axes);
                    let operations = boxes(region.row_bytes, &region.axes).saturating_mul(pieces);
                    sum.operations = sum.operations.saturating_add(operations);
                    sum.rows += rows;
                    sum.bytes += rows * region.row_bytes;
                }
                sum
            }
        }
    }
}
