//! The size of a copy, in the terms that routes differ by.

use super::BoxPlan;
use crate::copy::check::{Checked, Shape, positions};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Load {
    /// What the driver would be given: entries, or boxes.
    pub operations: usize,
    /// Contiguous runs: entries, or the rows of the boxes.
    pub rows: usize,
    pub bytes: usize,
}

impl Load {
    pub fn of(copy: &Checked<'_>, max_pitch: usize) -> Self {
        let flat = |rows, bytes| Self { operations: rows, rows, bytes };
        match &copy.shape {
            Shape::Span(bytes) => flat(1, *bytes),
            Shape::List(list) => flat(list.items.len(), list.items.iter().map(|it| it.bytes).sum()),
            Shape::Blocks(it) => {
                let (pairs, plan) =
                    (it.pairs.len(), BoxPlan::new(it.bytes, &it.axes, copy.placement, max_pitch));
                let rows = pairs * it.rows_per_block();
                Self { operations: pairs * it.layers * plan.count(), rows, bytes: rows * it.bytes }
            }
            Shape::Strided(strided) => strided.regions.iter().fold(Self::default(), |sum, it| {
                let boxes = BoxPlan::new(it.row_bytes, &it.axes, copy.placement, max_pitch).count();
                let rows = positions(&it.axes);
                Self {
                    operations: sum.operations.saturating_add(boxes),
                    rows: sum.rows + rows,
                    bytes: sum.bytes + rows * it.row_bytes,
                }
            }),
        }
    }

    /// About what one chunk of at most `bytes` holds.
    pub fn of_chunk(self, bytes: usize) -> Self {
        let bytes = bytes.min(self.bytes);
        let rows = bytes.div_ceil(self.bytes / self.rows).min(self.rows);
        Self { operations: rows, rows, bytes }
    }
}
