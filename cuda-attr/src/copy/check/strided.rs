//! Strided copies, between buffers or with an array.

use super::footprint::{Footprint, check_footprints};
use super::{Axes, Axis, check_limit};
use crate::memory::widen;
use crate::scratch::Scratch;
use crate::{Error, Layout, Result, Side};

/// A contiguous row, repeated along some axes.
pub(crate) struct Region {
    /// The caller's entry that this is.
    pub entry: usize,
    /// Of the first row, in the source and in the destination.
    pub offsets: [u64; 2],
    pub row_bytes: usize,
    pub axes: Axes,
}

/// Strided copies, none of them empty.
pub(crate) struct Strided {
    pub regions: Scratch<Region>,
    /// How many entries the caller gave.
    pub entries: usize,
}

/// The elements that one side's layouts may pick from.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    /// The offset of element 0, in bytes.
    pub start: u64,
    pub len: usize,
}

impl Strided {
    /// Checks shapes, bounds and overlap. Only `within` one buffer can a source overlap a destination.
    pub fn check(
        pairs: &[(Layout, Layout)],
        [source, destination]: [Extent; 2],
        element_bytes: usize,
        within: bool,
    ) -> Result<Self> {
        check_limit("entries", pairs.len())?;
        for (entry, (from, to)) in pairs.iter().enumerate() {
            if from.shape() != to.shape() {
                let (source_shape, destination_shape) = (from.shape().into(), to.shape().into());
                return Err(Error::ShapeMismatch { entry, source_shape, destination_shape });
            }
            check_fits(Side::Source, entry, from, source.len)?;
            check_fits(Side::Destination, entry, to, destination.len)?;
        }

        let entries = pairs.iter().enumerate().filter(|(_, (from, _))| !from.is_empty());
        let mut footprints = Scratch::with_room(pairs.len() * if within { 2 } else { 1 })?;
        for (entry, (from, to)) in entries.clone() {
            let of = |side, extent: Extent, it| {
                Footprint::new(side, entry, extent.start, it, element_bytes)
            };
            footprints.extend(within.then(|| of(Side::Source, source, from)));
            footprints.push(of(Side::Destination, destination, to));
        }
        check_footprints(&mut footprints)?;
        drop(footprints);

        let mut regions = Scratch::with_room(pairs.len())?;
        regions.extend(entries.map(|(entry, (from, to))| {
            let (row_bytes, axes) = Axes::simplified(from, to, element_bytes);
            let offsets = [(source, from), (destination, to)]
                .map(|(extent, layout)| extent.start + (layout.offset() * element_bytes) as u64);
            Region { entry, offsets, row_bytes, axes }
        }));
        Ok(Self { regions, entries: pairs.len() })
    }

    /// One copy whose layouts have been found to fit. An array's axes cannot be merged or reordered,
    /// so the region has exactly three: what is left of x beside the row, y, and z.
    pub fn with_array(from: &Layout, to: &Layout, element_bytes: usize) -> Result<Self> {
        let mut regions = Scratch::with_room(1)?;
        if !from.is_empty() {
            check_footprints(&mut [Footprint::new(Side::Destination, 0, 0, to, element_bytes)])?;
            let (shape, strides) =
                (widen(from.shape(), 1), [from, to].map(|it| widen(it.strides(), 0)));
            let [z, y, mut x] = [0, 1, 2].map(|axis| {
                let len = shape[axis];
                Axis {
                    len,
                    strides: strides.map(|it| if len > 1 { it[axis] * element_bytes } else { 0 }),
                }
            });
            let row_len =
                if x.strides == [element_bytes; 2] { std::mem::replace(&mut x.len, 1) } else { 1 };
            regions.push(Region {
                entry: 0,
                offsets: [from, to].map(|it| (it.offset() * element_bytes) as u64),
                row_bytes: row_len * element_bytes,
                axes: Axes::from_iter([x, y, z]),
            });
        }
        Ok(Self { regions, entries: 1 })
    }
}

pub(crate) fn check_fits(side: Side, entry: usize, layout: &Layout, len: usize) -> Result<()> {
    let end = layout.end();
    if end > len { Err(Error::OutOfRange { side, entry, end, len }) } else { Ok(()) }
}
