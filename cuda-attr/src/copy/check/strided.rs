//! Strided copies, between buffers or with an array.

use super::axes::{Axes, Axis, AxisList, MAX_AXES, positions};
use super::footprint::{Footprint, PlacedLayout, check_footprints, check_written};
use super::overlap::{check_limit, make_room_for_pieces};
use crate::memory::{LayoutRef, MAX_DIMENSIONS};
use crate::scratch::Scratch;
use crate::{Error, Layout, Result, Side};

/// A contiguous row, repeated along some axes.
#[derive(Clone, Copy)]
pub(crate) struct Region {
    /// The caller's entry that this is.
    pub entry: usize,
    /// The index of the source, and of the destination.
    pub buffers: [usize; 2],
    /// The offsets of the first row, in the source and in the destination.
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
            let (from, to) = (from.by_ref(), to.by_ref());
            check_shapes(entry, from, to)?;
            check_fits(Side::Source, entry, from, source.len)?;
            check_fits(Side::Destination, entry, to, destination.len)?;
        }
        let picked = |Extent { start, .. }, layout| PlacedLayout { buffer: 0, start, layout };
        let entries = pairs
            .iter()
            .map(|(from, to)| [picked(source, from.by_ref()), picked(destination, to.by_ref())]);
        Self::check_overlap(entries, element_bytes, within)
    }

    /// The rest of [`check`](Self::check), for entries whose sides have one shape and fit.
    pub fn check_overlap<'a>(
        entries: impl ExactSizeIterator<Item = [PlacedLayout<'a>; 2]> + Clone,
        element_bytes: usize,
        within: bool,
    ) -> Result<Self> {
        let count = entries.len();
        let entries = entries.enumerate().filter(|(_, [from, _])| !from.layout.is_empty());
        let sides = &[Side::Source, Side::Destination][usize::from(!within)..];
        let mut footprints = Scratch::with_room(count * sides.len())?;
        for (entry, picked) in entries.clone() {
            for &side in sides {
                let (later, picked) = ((count - entry) * sides.len(), &picked[side as usize]);
                Footprint::add(&mut footprints, later, (side, entry), picked, element_bytes)?;
            }
        }
        check_footprints(&mut footprints)?;
        drop(footprints);

        let mut regions = Scratch::with_room(count)?;
        for (entry, [from, to]) in entries {
            let mut offsets =
                [from, to].map(|side| side.start + (side.layout.first() * element_bytes) as u64);
            let (axes, buffers) =
                (axes_of(from.layout, to.layout, element_bytes), [from.buffer, to.buffer]);
            if from.layout.shape.len() <= MAX_AXES {
                let (row_bytes, axes) = Axes::simplified(axes, element_bytes, &mut offsets);
                regions.push(Region { entry, buffers, offsets, row_bytes, axes });
                continue;
            }
            let (row_bytes, all) =
                AxisList::<MAX_DIMENSIONS>::simplified(axes, element_bytes, &mut offsets);
            let (axes, excess) = all.split_off_excess();
            if !excess.is_empty() {
                make_room_for_pieces(&mut regions, positions(&excess), count - entry)?;
            }
            regions.extend((0..positions(&excess)).map(|index| {
                let offsets = Axis::locate(&excess, offsets, index);
                Region { entry, buffers, offsets, row_bytes, axes }
            }));
        }
        Ok(Self { regions, entries: count })
    }

    /// One copy whose layouts have been found to fit. An array's axes cannot be merged or reordered,
    /// so the region has exactly three: what is left of x beside the row, y, and z.
    pub fn with_array(from: &Layout, to: &Layout, element_bytes: usize) -> Result<Self> {
        let (from, to, mut regions) = (from.by_ref(), to.by_ref(), Scratch::with_room(1)?);
        if !from.is_empty() {
            check_written(to, element_bytes)?;
            let mut given = axes_of(from, to, element_bytes).rev();
            let [mut x, y, z] =
                [(); 3].map(|()| given.next().unwrap_or(Axis { len: 1, strides: [0; 2] }));
            let is_row = x.strides == [element_bytes as isize; 2];
            let row_len = if is_row { std::mem::replace(&mut x.len, 1) } else { 1 };
            regions.push(Region {
                entry: 0,
                buffers: [0; 2],
                offsets: [from, to].map(|layout| (layout.first() * element_bytes) as u64),
                row_bytes: row_len * element_bytes,
                axes: Axes::from_iter([x, y, z]),
            });
        }
        Ok(Self { regions, entries: 1 })
    }
}

/// Outermost first.
pub(crate) fn axes_of(
    from: LayoutRef<'_>,
    to: LayoutRef<'_>,
    element_bytes: usize,
) -> impl DoubleEndedIterator<Item = Axis> {
    from.shape.iter().enumerate().map(move |(axis, &len)| Axis {
        len,
        strides: [from, to].map(|layout| layout.step_bytes(axis, element_bytes)),
    })
}

pub(crate) fn check_fits(
    side: Side,
    entry: usize,
    layout: LayoutRef<'_>,
    len: usize,
) -> Result<()> {
    let end = layout.end();
    if end > len { Err(Error::OutOfRange { side, entry, end, len }) } else { Ok(()) }
}

pub(crate) fn check_shapes(entry: usize, from: LayoutRef<'_>, to: LayoutRef<'_>) -> Result<()> {
    if from.shape == to.shape {
        return Ok(());
    }
    let (source_shape, destination_shape) = (from.shape.into(), to.shape.into());
    Err(Error::ShapeMismatch { entry, source_shape, destination_shape })
}
