//! A copy as the engine sees it: the core's copy, with the files and the entries that the core does not know of.

use std::ops::Deref;

use crate::Side;
use crate::copy::ResolvedCopy;
use crate::copy::route::CopySize;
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
