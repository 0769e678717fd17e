//! Strided copies, between buffers or with an array.

use super::axes::{Axes, Axis, AxisList, MAX_AXES, positions};
use super::footprint::{Footprint, PlacedLayout, check_footprints, check_written};
use super::overlap::{check_limit, check_pieces};
use crate::memory::{LayoutRef, MAX_DIMENSIONS};
use crate::scratch::{Scratch, make_room};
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
    /// The regions that have more axes than one piece can have, in order.
    pub excess: Vec<Excess>,
    /// How many entries the caller gave.
    pub entries: usize,
}

/// A region that repeats along further axes, with one piece for each of their positions.
#[derive(Clone, Copy)]
pub(crate) struct Excess {
    region: usize,
    first_piece: usize,
    /// The region's own axes, and then the further ones.
    axes: AxisList<MAX_DIMENSIONS>,
}

/// The elements that one side's layouts may pick from.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    /// The offset of element 0, in bytes.
    pub start: u64,
    pub len: usize,
}

impl Strided {
    /// The region of the piece with this index, and the offsets of that piece's first row.
    #[inline]
    pub fn piece(&self, mut index: usize) -> Option<(&Region, [u64; 2])> {
        let earlier = self.excess.partition_point(|excess| excess.first_piece <= index);
        if let Some(Excess { region, first_piece, axes }) = self.excess[..earlier].last() {
            let (position, outer) = (index - first_piece, &axes[MAX_AXES..]);
            let Some(beyond) = position.checked_sub(positions(outer)) else {
                let region = &self.regions[*region];
                return Some((region, Axis::locate(outer, region.offsets, position)));
            };
            index = region + 1 + beyond;
        }
        self.regions.get(index).map(|region| (region, region.offsets))
    }

    /// The axes of the region with this index, followed by its further ones.
    pub fn all_axes(&self, region: usize) -> &[Axis] {
        let found = self.excess.binary_search_by_key(&region, |excess| excess.region);
        found.map_or(&self.regions[region].axes, |index| &self.excess[index].axes)
    }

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
            check_fits(Side::Source, entry, from.end(), source.len)?;
            check_fits(Side::Destination, entry, to.end(), destination.len)?;
        }
        let picked = |Extent { start, .. }, layout| PlacedLayout { buffer: 0, start, layout };
        let layouts = pairs.iter().map(|(from, to)| (from.by_ref(), to.by_ref()));
        let entries = layouts.map(|(from, to)| [picked(source, from), picked(destination, to)]);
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

        let (mut regions, mut excess, mut pieces) =
            (Scratch::with_room(count)?, Vec::new(), 0_usize);
        for (entry, [from, to]) in entries {
            let mut offsets =
                [from, to].map(|side| side.start + (side.layout.first() * element_bytes) as u64);
            let (axes, buffers) =
                (axes_of(from.layout, to.layout, element_bytes), [from.buffer, to.buffer]);
            if from.layout.shape.len() <= MAX_AXES {
                let (row_bytes, axes) = Axes::simplified(axes, element_bytes, &mut offsets);
                regions.push(Region { entry, buffers, offsets, row_bytes, axes });
                pieces += 1;
                continue;
            }
            let (row_bytes, all) =
                AxisList::<MAX_DIMENSIONS>::simplified(axes, element_bytes, &mut offsets);
            let (axes, outer) = all.split_off_excess();
            if !outer.is_empty() {
                check_pieces(pieces.saturating_add(positions(&outer)))?;
                make_room(&mut excess, 1)?;
                let axes = axes.iter().chain(&*outer).copied().collect();
                excess.push(Excess { region: regions.len(), first_piece: pieces, axes });
            }
            pieces += positions(&outer);
            regions.push(Region { entry, buffers, offsets, row_bytes, axes });
        }
        Ok(Self { regions, excess, entries: count })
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
        Ok(Self { regions, excess: Vec::new(), entries: 1 })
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

/// `end` is the least length that holds the entry's elements on this side.
pub(crate) fn check_fits(side: Side, entry: usize, end: usize, len: usize) -> Result<()> {
    if end > len { Err(Error::OutOfRange { side, entry, end, len }) } else { Ok(()) }
}

pub(crate) fn check_shapes(entry: usize, from: LayoutRef<'_>, to: LayoutRef<'_>) -> Result<()> {
    if from.shape == to.shape {
        return Ok(());
    }
    let (source_shape, destination_shape) = (from.shape.into(), to.shape.into());
    Err(Error::ShapeMismatch { entry, source_shape, destination_shape })
}
