//! Pairs the two endpoints of a copy with the trackers that order them, and validates a pattern between them.

#![allow(unsafe_code)]

use std::slice;

use bytemuck::Pod;

use super::attributes::CopyAttributes;
use super::endpoint::{Bases, Endpoint};
use super::ordered::Request;
use super::queue::Queue;
use super::report::Route;
use crate::copy::check::{Blocks, Shape, Strided, ValidatedCopy};
use crate::kinds::SOURCE;
use crate::memory::checked_size;
use crate::order::{Access, BufferAccess, NO_READS, Tracked, TrackedMut, Tracker};
use crate::storage::{Storage, StorageMut};
use crate::{Buffer, Device, Error, Feature, Layout, Result};

/// The source and the destination of a copy. `A` holds the trackers that keep their memory alive and ordered.
pub(crate) struct Sides<'a, A> {
    endpoints: [Endpoint<'a>; 2],
    element_bytes: usize,
    /// Whether the source may overlap the destination.
    is_within: bool,
    /// A raw copy has none.
    access: Option<A>,
}

/// Says which elements go where, between two endpoints that are each one contiguous range.
#[derive(Clone, Copy)]
pub(crate) enum Pattern<'a> {
    Whole,
    Blocks { block_len: usize, pairs: &'a [(usize, usize)] },
    Layouts(&'a [(Layout, Layout)]),
}

impl<'a, A: Access> Sides<'a, A> {
    /// # Safety
    ///
    /// Each endpoint must describe memory with elements of `element_bytes`, and `access` must meet the contract of
    /// [`Request::new`] for them. They may overlap only if their bases are absolute.
    pub unsafe fn new(
        endpoints: [Endpoint<'a>; 2],
        element_bytes: usize,
        access: Option<A>,
    ) -> Self {
        let is_within = matches!(endpoints[SOURCE].bases, Bases::Absolute(_));
        Self { endpoints, element_bytes, is_within, access }
    }

    pub fn endpoints(&self) -> &[Endpoint<'a>; 2] {
        &self.endpoints
    }

    pub fn into_parts(self) -> ([Endpoint<'a>; 2], Option<A>) {
        (self.endpoints, self.access)
    }

    pub fn check<'p>(&self, pattern: Pattern<'p>) -> Result<Shape<'p>> {
        pattern.check(&self.endpoints, self.element_bytes, self.is_within)
    }

    /// Validates a pattern, and copies it.
    pub fn copy(
        self,
        pattern: Pattern<'_>,
        feature: Feature,
        attributes: CopyAttributes,
        queue: &dyn Queue,
    ) -> Result<Route> {
        let validated = ValidatedCopy::new(self.check(pattern)?, feature, attributes);
        // SAFETY: the line above validated the copy for these sides.
        unsafe { self.submit(&validated, queue) }
    }

    /// # Safety
    ///
    /// The copy must have been validated for these sides.
    pub unsafe fn submit(
        mut self,
        validated: &ValidatedCopy<'_>,
        queue: &dyn Queue,
    ) -> Result<Route> {
        let access = self.access.as_mut().map(|access| access as &mut dyn Access);
        // SAFETY: the caller has validated the copy, and every constructor pairs the endpoints with their trackers.
        queue.submit(unsafe { Request::new(validated, &self.endpoints, access) })
    }
}

/// The trackers of a source and of a destination that are each one buffer.
type OneToOne<'a> = BufferAccess<'a, Tracker, Tracker>;

impl<'a> Sides<'a, OneToOne<'a>> {
    pub fn between<T: Pod>(
        source: &'a Buffer<T, impl Storage>,
        destination: &'a mut Buffer<T, impl StorageMut>,
        device: &Device,
    ) -> Self {
        let reads = slice::from_ref(source.tracker());
        Self::writing(Endpoint::of_buffer(source, device), reads, destination, device)
    }

    pub fn within<T: Pod>(buffer: &'a mut Buffer<T, impl StorageMut>, device: &Device) -> Self {
        let source = Endpoint::of_buffer(buffer, device);
        Self { is_within: true, ..Self::writing(source, NO_READS, buffer, device) }
    }

    pub fn from_slice<T: Pod>(
        source: &'a [T],
        destination: &'a mut Buffer<T, impl StorageMut>,
        device: &Device,
    ) -> Self {
        Self::writing(Endpoint::of_slice(source), NO_READS, destination, device)
    }

    fn writing<T: Pod>(
        source: Endpoint<'a>,
        reads: &'a [Tracker],
        destination: &'a mut Buffer<T, impl StorageMut>,
        device: &Device,
    ) -> Self {
        let element_bytes = source.element_bytes::<T>();
        let endpoints = [source, Endpoint::of_buffer(destination, device)];
        let writes = slice::from_mut(destination.tracker_mut());
        let access = Some(BufferAccess { reads, writes });
        Self { endpoints, element_bytes, is_within: false, access }
    }
}

impl<'a, T: Pod, R: Storage, W: StorageMut>
    Sides<'a, BufferAccess<'a, Buffer<T, R>, Buffer<T, W>>>
{
    pub fn between_all(
        reads: &'a [Buffer<T, R>],
        writes: &'a mut [Buffer<T, W>],
        device: &Device,
    ) -> Result<Self> {
        let endpoints =
            [Endpoint::of_buffers(reads, device)?, Endpoint::of_buffers(writes, device)?];
        let element_bytes = endpoints[SOURCE].element_bytes::<T>();
        let access = Some(BufferAccess { reads, writes });
        Ok(Self { endpoints, element_bytes, is_within: false, access })
    }
}

impl<'a, T: Pod, W: StorageMut> Sides<'a, BufferAccess<'a, Tracker, Buffer<T, W>>> {
    pub fn within_all(writes: &'a mut [Buffer<T, W>], device: &Device) -> Result<Self> {
        let endpoints =
            [Endpoint::of_buffers(writes, device)?, Endpoint::of_buffers(writes, device)?];
        let access = Some(BufferAccess { reads: NO_READS, writes });
        Ok(Self { endpoints, element_bytes: size_of::<T>(), is_within: true, access })
    }
}

impl<'a> Pattern<'a> {
    /// Checks bounds and overlap. The source can overlap the destination only if the copy is `within` one buffer.
    pub fn check(
        self,
        endpoints: &[Endpoint<'_>; 2],
        element_bytes: usize,
        within: bool,
    ) -> Result<Shape<'a>> {
        let extents = endpoints.each_ref().map(|endpoint| endpoint.extent(element_bytes));
        let lens @ [source_len, destination_len] = extents.map(|extent| extent.len);
        match self {
            Self::Whole if source_len != destination_len => {
                Err(Error::LengthMismatch { entry: 0, source_len, destination_len })
            }
            Self::Whole => Ok(Shape::Span(source_len * element_bytes)),
            Self::Blocks { block_len, pairs } => {
                let block_bytes = checked_size(block_len, element_bytes)?;
                let counts = lens.map(|len| len / block_len.max(1));
                Blocks::packed(counts, block_bytes, pairs, within).map(Shape::Blocks)
            }
            Self::Layouts(pairs) => {
                Strided::check(pairs, extents, element_bytes, within).map(Shape::Strided)
            }
        }
    }
}
