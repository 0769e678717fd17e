//! Where the blocks of a pool lie in a buffer.

use crate::scratch::make_room;
use crate::{Error, Result};

/// A copy could take no more, and each layer costs memory.
const MAX_LAYERS: usize = 1 << 24;

/// Where the blocks of a [`BlockPool`](crate::BlockPool) lie in each of its buffers.
///
/// A block has `block_len` contiguous elements in every layer. `layers` counts those of one buffer,
/// so with a tensor for each layer it is 1. Lengths and strides count elements.
///
/// ```
/// # use cuda_attr::Geometry;
/// assert_eq!(Geometry::layer_major(4, 10, 256), Geometry::strided(4, 10, 256, [2560, 256]));
/// assert_eq!(Geometry::block_major(4, 10, 256), Geometry::strided(4, 10, 256, [256, 1024]));
/// let geometry = Geometry::block_major(4, 10, 256);
/// assert_eq!((geometry.layer_count(), geometry.block_count(), geometry.block_len()), (4, 10, 256));
/// assert_eq!((geometry.layer_stride(), geometry.block_stride()), (256, 1024));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Geometry {
    pub(super) layers: usize,
    pub(super) blocks: usize,
    pub(super) block_len: usize,
    pub(super) layer_stride: usize,
    pub(super) block_stride: usize,
}

impl Geometry {
    /// Packed, with the blocks of a layer side by side.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// let pool = BlockPool::new(vec![device.register(b"abcd".to_vec())?], Geometry::layer_major(2, 2, 1))?;
    /// assert!(pool.read_block(0)?.layers().eq([b"a", b"c"]));
    /// # Ok::<(), Error>(())
    /// ```
    pub const fn layer_major(layers: usize, blocks: usize, block_len: usize) -> Self {
        Self::strided(layers, blocks, block_len, [blocks.saturating_mul(block_len), block_len])
    }

    /// Packed, with the layers of a block side by side.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// let pool = BlockPool::new(vec![device.register(b"abcd".to_vec())?], Geometry::block_major(2, 2, 1))?;
    /// assert!(pool.read_block(0)?.layers().eq([b"a", b"b"]));
    /// # Ok::<(), Error>(())
    /// ```
    pub const fn block_major(layers: usize, blocks: usize, block_len: usize) -> Self {
        Self::strided(layers, blocks, block_len, [block_len, layers.saturating_mul(block_len)])
    }

    /// With any distance between layers, and between blocks.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// let padded = Geometry::strided(2, 2, 1, [4, 2]);
    /// let pool = BlockPool::new(vec![device.register(b"a.b.c.d".to_vec())?], padded)?;
    /// assert!(pool.read_block(1)?.layers().eq([b"b", b"d"]));
    /// # Ok::<(), Error>(())
    /// ```
    pub const fn strided(
        layers: usize,
        blocks: usize,
        block_len: usize,
        [layer_stride, block_stride]: [usize; 2],
    ) -> Self {
        Self { layers, blocks, block_len, layer_stride, block_stride }
    }

    /// The layers in one buffer.
    pub const fn layer_count(self) -> usize {
        self.layers
    }

    /// The number of blocks.
    pub const fn block_count(self) -> usize {
        self.blocks
    }

    /// The elements of one block in one layer.
    pub const fn block_len(self) -> usize {
        self.block_len
    }

    /// The elements from the start of one layer to the next.
    pub const fn layer_stride(self) -> usize {
        self.layer_stride
    }

    /// The elements from the start of one block to the next.
    pub const fn block_stride(self) -> usize {
        self.block_stride
    }

    /// Where block 0 of each layer starts, given the start and the length of each buffer or file.
    pub(super) fn locate_layers(
        self,
        buffers: impl ExactSizeIterator<Item = (u64, usize)> + Clone,
        element_bytes: usize,
    ) -> Result<Vec<u64>> {
        let count = self.check_counts(buffers.len())?;
        self.check(buffers.clone().map(|(_, len)| len))?;
        let mut addresses = Vec::new();
        make_room(&mut addresses, count)?;
        for (start, _) in buffers {
            addresses.extend(
                (0..self.layers)
                    .map(|layer| start + (layer * self.layer_stride * element_bytes) as u64),
            );
        }
        Ok(addresses)
    }

    /// The elements up to the end of the last block, or `usize::MAX` if there are more.
    pub(super) fn end(self) -> usize {
        let reach = |count: usize, stride: usize| count.saturating_sub(1).saturating_mul(stride);
        reach(self.layers, self.layer_stride)
            .saturating_add(reach(self.blocks, self.block_stride))
            .saturating_add(self.block_len)
    }

    /// Checks that this many buffers make a pool that is neither empty nor too large, and returns its layers.
    pub(super) fn check_counts(self, buffers: usize) -> Result<usize> {
        let sizes = [
            ("the number of buffers", buffers),
            ("the number of layers", self.layers),
            ("the number of blocks", self.blocks),
            ("the length of a block", self.block_len),
        ];
        if let Some((what, found)) = sizes.into_iter().find(|size| size.1 == 0) {
            return Err(Error::TooSmall { what, found, min: 1 });
        }
        let count = self.layers.saturating_mul(buffers);
        if count > MAX_LAYERS {
            return Err(Error::TooLarge { what: "layers", count, limit: MAX_LAYERS });
        }
        Ok(count)
    }

    /// Checks that the blocks are disjoint, and lie in buffers of these lengths.
    fn check(self, lens: impl Iterator<Item = usize>) -> Result<()> {
        let Self { layers, blocks, block_len, layer_stride, block_stride } = self;
        let end = self.end();
        if let Some((buffer, len)) = lens.enumerate().find(|&(_, len)| len < end) {
            return Err(Error::GeometryTooLarge { buffer, end, len });
        }
        // Two blocks meet if some number of layers is within a block's length of some number of blocks.
        let [(few, far), (many, near)] = match layers <= blocks {
            true => [(layers, layer_stride), (blocks, block_stride)],
            false => [(blocks, block_stride), (layers, layer_stride)],
        };
        let meets = |distance: usize| {
            let below = distance.checked_div(near).unwrap_or(0).min(many - 1);
            let above = (below + 1).min(many - 1);
            [below, above].iter().any(|steps| (steps * near).abs_diff(distance) < block_len)
        };
        if many > 1 && near < block_len || (1..few).any(|steps| meets(steps * far)) {
            return Err(Error::GeometryOverlaps { block_len, layer_stride, block_stride });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Geometry;

    #[test]
    fn the_overlap_check_agrees_with_brute_force() {
        for index in 0..4 * 4 * 3 * 14 * 14 {
            let [layers, blocks, len] = [1 + index % 4, 1 + index / 4 % 4, 1 + index / 16 % 3];
            let strides = [index / 48 % 14, index / 48 / 14];
            let starts = (0..layers * blocks)
                .map(|index| index / blocks * strides[0] + index % blocks * strides[1]);
            let mut starts = Vec::from_iter(starts);
            starts.sort_unstable();
            let is_disjoint = starts.windows(2).all(|pair| pair[0] + len <= pair[1]);
            let geometry = Geometry::strided(layers, blocks, len, strides);
            assert_eq!(geometry.check([1000].into_iter()).is_ok(), is_disjoint, "{geometry:?}");
        }
    }
}
