//! The two sides of a copy, and the patterns that can be copied between two runs of memory.

#![allow(unsafe_code)]

use bytemuck::Pod;

use super::check::{BlockGrid, Blocks, Checked, Shape, Strided};
use super::queue::Target;
use super::side::{Bases, ByCaller, CopySide, Place};
use super::submit::{DeviceEntries, submit};
use crate::memory::{Claim, Uses, checked_size};
use crate::storage::{Storage, StorageMut};
use crate::stream::{Access, Buffers, NOTHING, Tracked, TrackedMut, Tracker};
use crate::{Buffer, CopyAttributes, Device, Error, Feature, Layout, Result, Route};

pub(crate) struct Sides<'a, A> {
    pub places: [Place<'a>; 2],
    element_bytes: usize,
    /// Whether the source may overlap the destination.
    is_within: bool,
    /// Orders both sides. A raw copy has none.
    pub access: Option<A>,
}

/// Which elements go where, between sides that are each one run of memory.
#[derive(Clone, Copy)]
pub(crate) enum Pattern<'a> {
    Whole,
    Blocks { block_len: usize, pairs: &'a [(usize, usize)] },
    Layouts(&'a [(Layout, Layout)]),
}

/// Joins the order of a source with that of a destination.
pub(crate) trait OrderedWith<D> {
    type Access: Access;

    fn join(self, destination: D) -> Option<Self::Access>;
}

impl<'a, R: Tracked, W: TrackedMut> OrderedWith<&'a mut [W]> for &'a [R] {
    type Access = Buffers<'a, R, W>;

    #[inline(always)]
    fn join(self, writes: &'a mut [W]) -> Option<Self::Access> {
        Some(Buffers { reads: self, writes })
    }
}

impl<'a> OrderedWith<Uses<'a>> for Uses<'a> {
    type Access = Claim<'a>;

    fn join(self, writes: Self) -> Option<Claim<'a>> {
        Some(Claim::new(self, writes))
    }
}

impl OrderedWith<Self> for ByCaller {
    type Access = Buffers<'static, Tracker, Tracker>;

    fn join(self, _: Self) -> Option<Self::Access> {
        None
    }
}

impl<'a, A: Access> Sides<'a, A> {
    #[inline(always)]
    pub fn new<D>(
        source: CopySide<'a, impl OrderedWith<D, Access = A>>,
        destination: CopySide<'a, D>,
    ) -> Self {
        Self {
            is_within: matches!(source.place.bases, Bases::Absolute(_)),
            places: [source.place, destination.place],
            element_bytes: source.element_bytes,
            access: source.order.join(destination.order),
        }
    }

    pub fn check<'p>(&self, pattern: Pattern<'p>) -> Result<Shape<'p>> {
        pattern.check(&self.places, self.element_bytes, self.is_within)
    }

    /// Checks a pattern, and copies it.
    pub fn copy(
        mut self,
        pattern: Pattern<'_>,
        feature: Feature,
        attributes: CopyAttributes,
        target: Target<'_>,
    ) -> Result<Route> {
        let checked = Checked::new(self.check(pattern)?, feature, attributes);
        // SAFETY: it was just checked for these sides.
        unsafe { self.submit(&checked, None, target) }
    }

    /// # Safety
    ///
    /// The copy, and its `entries` if they are on the device, must keep to these sides.
    pub unsafe fn submit(
        &mut self,
        checked: &Checked<'_>,
        entries: Option<DeviceEntries<'_>>,
        target: Target<'_>,
    ) -> Result<Route> {
        let access = self.access.as_mut().map(|access| access as _);
        // SAFETY: the caller's contract, and that of each side's constructor.
        unsafe { submit(checked, &self.places, access, entries, target) }
    }
}

impl<'a> Sides<'a, Buffers<'a, Tracker, Tracker>> {
    pub fn between<T: Pod>(
        source: &'a Buffer<T, impl Storage>,
        destination: &'a mut Buffer<T, impl StorageMut>,
        target: Target<'_>,
    ) -> Self {
        Self::new(
            CopySide::reading(source, target.device()),
            CopySide::writing(destination, target.device()),
        )
    }

    pub fn within<T: Pod>(buffer: &'a mut Buffer<T, impl StorageMut>, target: Target<'_>) -> Self {
        // SAFETY: the destination's record orders the same memory.
        let source =
            unsafe { CopySide::new::<T>(Place::of_buffer(buffer, target.device()), NOTHING) };
        Self { is_within: true, ..Self::new(source, CopySide::writing(buffer, target.device())) }
    }
}

impl<'a, T: Pod, S: StorageMut> Sides<'a, Buffers<'a, Tracker, Buffer<T, S>>> {
    pub fn within_all(buffers: &'a mut [Buffer<T, S>], device: &Device) -> Result<Self> {
        // SAFETY: the destinations' records order the same memory.
        let source = unsafe { CopySide::new::<T>(Place::of_buffers(buffers, device)?, NOTHING) };
        Ok(Self { is_within: true, ..Self::new(source, CopySide::writing_all(buffers, device)?) })
    }
}

impl<'a> Pattern<'a> {
    /// Only `within` one run of memory can the source overlap the destination.
    pub fn check(
        self,
        places: &[Place<'_>; 2],
        element_bytes: usize,
        within: bool,
    ) -> Result<Shape<'a>> {
        let extents = places.each_ref().map(|place| place.extent(element_bytes));
        match self {
            Self::Whole => {
                check_lengths(extents[0].len, extents[1].len)?;
                Ok(Shape::Span(extents[0].len * element_bytes))
            }
            Self::Blocks { block_len, pairs } => {
                checked_size(block_len, element_bytes)?;
                let grids = extents.map(|extent| BlockGrid::packed(extent.len, block_len));
                Blocks::check(grids, element_bytes, pairs, within).map(Shape::Blocks)
            }
            Self::Layouts(pairs) => {
                Strided::check(pairs, extents, element_bytes, within).map(Shape::Strided)
            }
        }
    }
}

#[inline]
pub(super) fn check_lengths(source_len: usize, destination_len: usize) -> Result<()> {
    if source_len != destination_len {
        return Err(Error::LengthMismatch { source_len, destination_len });
    }
    Ok(())
}
