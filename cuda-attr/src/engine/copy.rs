//! A copy as the engine sees it: the core's copy, with the files and the entries that the core does not know of.

use std::ops::Deref;

use crate::Side;
use crate::copy::check::{Region, Shape, Strided, positions};
use crate::copy::route::CopySize;
use crate::copy::{Piece, ResolvedCopy};
#[cfg(feature = "convert")]
use crate::engine::convert::Rescaled;
use crate::engine::files::Files;
use crate::engine::kernels::Table;

#[derive(Clone, Copy)]
pub(crate) struct EngineCopy<'a> {
    pub resolved: ResolvedCopy<'a>,
    /// Set if one side is in files. That side's addresses are then offsets in those files.
    pub files: Option<Files<'a>>,
    pub entries: EntrySource<'a>,
}

/// Says where the entries of a copy are.
#[derive(Clone, Copy)]
pub(crate) enum EntrySource<'a> {
    /// They are in the validated copy.
    Host,
    /// They are in device memory, where a plan or the user's kernel has put them.
    Device(&'a Table),
    /// They are in the validated copy, but it is a restated converting copy, so one side's addresses are made up.
    #[cfg(feature = "convert")]
    Rescaled(&'a Rescaled),
}

impl<'a> EngineCopy<'a> {
    /// A copy between two sides in memory, whose entries are on the host.
    pub fn plain(resolved: ResolvedCopy<'a>) -> Self {
        Self { resolved, files: None, entries: EntrySource::Host }
    }

    pub fn table(&self) -> Option<&'a Table> {
        if let EntrySource::Device(table) = self.entries { Some(table) } else { None }
    }

    #[cfg(feature = "convert")]
    pub fn rescaled(&self) -> Option<&'a Rescaled> {
        if let EntrySource::Rescaled(rescaled) = self.entries { Some(rescaled) } else { None }
    }

    /// The side that is in files, if one is.
    pub fn file_side(&self) -> Option<Side> {
        self.files.map(|files| files.side)
    }

    /// The bytes of [`size`](Self::size), without the work of counting operations.
    pub fn bytes(&self) -> usize {
        match (&self.validated.shape, self.table()) {
            (Shape::Strided(strided), None) => {
                let layouts = (0..strided.regions.len()).map(|index| self.layout(strided, index));
                layouts.map(|layout| layout.first_row.bytes * positions(layout.axes)).sum()
            }
            _ => self.size(usize::MAX >> 1).bytes,
        }
    }

    /// Like [`pieces`](ResolvedCopy::pieces), but a layout stays one piece however many axes it has.
    pub fn whole_pieces(&self) -> impl Iterator<Item = Piece<'a>> + Clone {
        (0..).map_while(|index| match &self.validated.shape {
            Shape::Strided(strided) => {
                (index < strided.regions.len()).then(|| self.layout(strided, index))
            }
            _ => self.piece(index),
        })
    }

    fn layout(&self, strided: &'a Strided, index: usize) -> Piece<'a> {
        let Region { entry, buffers, offsets, row_bytes, .. } = strided.regions[index];
        Piece {
            entry,
            buffers,
            first_row: self.span(buffers, offsets, row_bytes),
            axes: strided.all_axes(index),
        }
    }

    /// With entries on the device, this is the most that they could move.
    pub fn size(&self, max_pitch: usize) -> CopySize {
        self.table().map_or_else(|| CopySize::of(self, max_pitch), |table| table.size)
    }
}

impl<'a> Deref for EngineCopy<'a> {
    type Target = ResolvedCopy<'a>;

    fn deref(&self) -> &ResolvedCopy<'a> {
        &self.resolved
    }
}

impl Side {
    pub(crate) fn other(self) -> Self {
        if self == Self::Source { Self::Destination } else { Self::Source }
    }

    /// Takes a value for this side and one for the other, and gives the source's first.
    #[inline]
    pub(crate) fn pair<T>(self, this: T, other: T) -> [T; 2] {
        if self == Self::Source { [this, other] } else { [other, this] }
    }
}
