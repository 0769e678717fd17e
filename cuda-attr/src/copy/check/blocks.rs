//! A validated copy of equal blocks that are named by index.

use std::borrow::Cow;

use super::axes::{Axes, positions};
use super::pairs::check_pairs;
use crate::Result;
use crate::kinds::{DESTINATION, SOURCE};

/// Blocks of one size, copied between two sides or within one.
///
/// A block is a contiguous row, which may repeat along some axes and in several layers. Layer `i` goes from the
/// source's base address `i` to the destination's. Layers that are evenly spaced on both sides count as an axis
/// instead, which the driver's 3D calls can take.
pub(crate) struct Blocks<'a> {
    pub row_bytes: usize,
    /// The index of a source block, and of a destination block.
    pub pairs: Cow<'a, [(usize, usize)]>,
    /// The bytes between blocks on each side.
    pub strides: [usize; 2],
    /// The offset of the first row in a block, on each side.
    pub offsets: [u64; 2],
    pub axes: Axes,
    pub layers: usize,
    /// How many blocks each side has.
    pub counts: [usize; 2],
    /// The bytes between layers on each side, if that side's layers lie in one buffer.
    pub layer_strides: [Option<usize>; 2],
}

impl<'a> Blocks<'a> {
    /// Validates a copy between sides that hold `counts` blocks side by side. Each block must exist, none may be
    /// written twice, and `within` one buffer none may be both read and written.
    pub fn packed(
        counts: [usize; 2],
        block_bytes: usize,
        pairs: &'a [(usize, usize)],
        within: bool,
    ) -> Result<Self> {
        if block_bytes > 0 {
            check_pairs(pairs, counts, within)?;
        }
        Ok(Self {
            row_bytes: block_bytes,
            pairs: Cow::Borrowed(pairs),
            strides: [block_bytes; 2],
            offsets: [0; 2],
            axes: Axes::default(),
            layers: 1,
            counts,
            layer_strides: [None; 2],
        })
    }

    pub fn rows_per_block(&self) -> usize {
        positions(&self.axes).saturating_mul(self.layers)
    }

    /// The offsets of the first row of a pair of blocks.
    #[inline]
    pub fn offsets_of(&self, (from, to): (usize, usize)) -> [u64; 2] {
        let [src, dst] = self.offsets;
        [src + (from * self.strides[SOURCE]) as u64, dst + (to * self.strides[DESTINATION]) as u64]
    }
}
