//! Validates a copy between the blocks of two pools, which may have several layers and take parts of blocks.

use std::borrow::Cow;

use crate::copy::check::{Axes, Axis, Blocks, axes_of, check_pairs, check_shapes, check_written};
use crate::kinds::{DESTINATION, SOURCE};
use crate::{Error, Layout, Result};

/// Where the blocks of one side lie: in a buffer, or in the layers of a pool. It counts elements.
#[derive(Clone, Copy)]
pub(crate) struct BlockGrid<'a> {
    pub count: usize,
    pub len: usize,
    pub stride: usize,
    pub layers: usize,
    /// The distance between layers, if there are several and they lie in one buffer.
    pub layer_stride: Option<usize>,
    /// What a copy takes of each block in each layer, if not all. It has been found to fit.
    pub part: Option<&'a Layout>,
}

impl BlockGrid<'_> {
    pub fn copied_len(&self) -> usize {
        let product = |part: &Layout| part.shape().iter().copied().fold(1, usize::saturating_mul);
        self.part.map_or(self.len, product)
    }
}

impl<'a> Blocks<'a> {
    /// Checks that the sides' blocks are alike, that each one named exists, and that none is written twice,
    /// or `within` one buffer or pool both read and written.
    pub fn between_grids(
        grids: [BlockGrid<'_>; 2],
        element_bytes: usize,
        pairs: &'a [(usize, usize)],
        within: bool,
    ) -> Result<Self> {
        let [source, destination] = grids;
        require_alike("layers", grids.map(|grid| grid.layers))?;
        let parts = parts(grids, element_bytes)?;
        let counts = grids.map(|grid| grid.count);
        if source.len > 0 {
            check_pairs(pairs, counts, within)?;
        }
        let mut blocks = Self {
            row_bytes: 0,
            pairs: Cow::Borrowed(pairs),
            strides: grids.map(|grid| grid.stride * element_bytes),
            offsets: [0; 2],
            axes: Axes::default(),
            layers: source.layers.max(1),
            counts,
            layer_strides: grids.map(|grid| Some(grid.layer_stride? * element_bytes)),
        };
        if source.layers == 0 || source.copied_len() == 0 {
            return Ok(blocks);
        }
        let layers = source.layer_stride.zip(destination.layer_stride).map(|(from, to)| {
            let strides = [from, to].map(|stride| (stride * element_bytes) as isize);
            Axis { len: std::mem::replace(&mut blocks.layers, 1), strides }
        });
        (blocks.row_bytes, blocks.axes) = match (&parts, layers) {
            (None, None) => (source.len * element_bytes, Axes::default()),
            (None, Some(layers)) => Axes::simplified(
                [layers].into_iter(),
                source.len * element_bytes,
                &mut blocks.offsets,
            ),
            (Some([from, to]), _) => {
                blocks.offsets =
                    [from, to].map(|part| (part.by_ref().first() * element_bytes) as u64);
                let axes =
                    layers.into_iter().chain(axes_of(from.by_ref(), to.by_ref(), element_bytes));
                Axes::simplified(axes, element_bytes, &mut blocks.offsets)
            }
        };
        Ok(blocks)
    }
}

fn require_alike(what: &'static str, [source, destination]: [usize; 2]) -> Result<()> {
    if source == destination {
        return Ok(());
    }
    Err(Error::UnlikePools { what, in_source: source, in_destination: destination })
}

/// The elements that each side takes of a block, unless both take all. A whole block has the shape of the
/// other side's part.
fn parts(grids: [BlockGrid<'_>; 2], element_bytes: usize) -> Result<Option<[Layout; 2]>> {
    match grids.map(|grid| grid.part) {
        [Some(from), Some(to)] => check_shapes(0, from.by_ref(), to.by_ref())?,
        _ => require_alike("elements in a block", grids.map(|grid| grid.copied_len()))?,
    }
    let Some(chosen) = grids[SOURCE].part.or(grids[DESTINATION].part) else { return Ok(None) };
    let whole = || Layout::contiguous(chosen.shape());
    let [from, to] = grids.map(|grid| grid.part.map_or_else(whole, |part| Ok(*part)));
    let (from, to) = (from?, to?);
    if !to.by_ref().is_empty() && grids[DESTINATION].layers > 0 {
        check_written(to.by_ref(), element_bytes)?;
    }
    Ok(Some([from, to]))
}
