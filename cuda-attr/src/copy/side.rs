//! One side of a copy: where it lives, where its buffers start, its element, and how it is ordered.

#![allow(unsafe_code)]

use std::slice;

use bytemuck::Pod;

use super::Placement;
use super::check::Extent;
use super::exec::ArrayHandle;
use super::staging::Files;
use crate::memory::{BlockSet, Uses};
use crate::number::Conversion;
use crate::scratch::Scratch;
use crate::storage::{OwnedStorage, Storage, StorageMut};
use crate::stream::{Seams, Tracked, TrackedMut, Tracker};
use crate::{BlockPool, Buffer, Device, Error, Result};

/// `O` is what orders the side's uses: records to read (`&[_]`) or to write (`&mut [_]`), a pool's [`Uses`],
/// or [`ByCaller`]. A side that only the call itself touches has no records.
pub(crate) struct CopySide<'a, O> {
    pub place: Place<'a>,
    pub element_bytes: usize,
    pub order: O,
}

/// The caller of a raw copy keeps its memory alive and ordered.
pub(crate) struct ByCaller;

/// What routing and the executors know of a side.
pub(crate) struct Place<'a> {
    pub placement: Placement,
    pub seams: Seams,
    /// Whether the memory may be gone, or changed, as soon as the call returns.
    pub is_short_lived: bool,
    /// Whether the host can use all of it, at the same addresses.
    pub is_on_host: bool,
    pub bases: Bases<'a>,
    /// Of a source. The copy's offsets and sizes then count the source's elements on both sides, so only
    /// an accelerator can carry it out.
    pub conversion: Option<Conversion>,
}

/// What the offsets of a checked copy count from.
pub(crate) enum Bases<'a> {
    /// One buffer or slice of `len` elements.
    One {
        address: u64,
        len: usize,
    },
    Buffers(Scratch<u64>),
    /// Block 0 of each layer of a pool.
    Layers(&'a [u64]),
    /// The offsets are addresses, so that the two sides can be compared. Layouts start at this one.
    Absolute(u64),
    /// The offsets count as if the array were packed.
    Array(ArrayHandle),
    Files(&'a Files<'a>),
}

impl<'a> Place<'a> {
    #[inline(always)]
    pub fn new(placement: Placement, bases: Bases<'a>) -> Self {
        Self {
            placement,
            seams: Seams::NONE,
            is_short_lived: false,
            is_on_host: false,
            bases,
            conversion: None,
        }
    }

    #[inline(always)]
    pub fn of_buffer<T: Pod>(buffer: &Buffer<T, impl Storage>, device: &Device) -> Self {
        let bases = Bases::One { address: buffer.address_of(0), len: buffer.len() };
        let Tracker { seams, is_short_lived, .. } = *buffer.tracker();
        Self {
            seams,
            is_short_lived,
            is_on_host: buffer.tracker().is_on_host(),
            conversion: buffer.conversion(),
            ..Self::new(Placement::of(buffer, device), bases)
        }
    }

    pub fn of_buffers<T: Pod>(
        buffers: &[Buffer<T, impl Storage>],
        device: &Device,
    ) -> Result<Self> {
        if let [buffer] = buffers {
            return Ok(Self::of_buffer(buffer, device));
        }
        let conversion = buffers.first().and_then(Buffer::conversion);
        if buffers.iter().any(|buffer| buffer.conversion() != conversion) {
            return Err(Error::CannotConvert {
                why: "the sources of one copy must all convert alike",
            });
        }
        let mut addresses = Scratch::with_room(buffers.len())?;
        addresses.extend(buffers.iter().map(|buffer| buffer.address_of(0)));
        Ok(Self { conversion, ..Self::of_all(buffers, device, Bases::Buffers(addresses)) })
    }

    fn of_all(buffers: &[impl Tracked], device: &Device, bases: Bases<'a>) -> Self {
        let seams =
            buffers.iter().map(|buffer| buffer.tracker().seams).min().unwrap_or(Seams::NONE);
        let is_on_host = buffers.iter().all(|buffer| buffer.tracker().is_on_host());
        let is_short_lived = buffers.iter().any(|buffer| buffer.tracker().is_short_lived);
        Self {
            seams,
            is_on_host,
            is_short_lived,
            ..Self::new(Placement::of_all(buffers, device), bases)
        }
    }

    /// What to add to the offsets in each buffer. There is none where the offsets say it all.
    #[inline(always)]
    pub fn addresses(&self) -> &[u64] {
        match &self.bases {
            Bases::One { address, .. } => slice::from_ref(address),
            Bases::Buffers(addresses) => addresses,
            Bases::Layers(addresses) => addresses,
            Bases::Files(files) => files.starts,
            Bases::Absolute(_) | Bases::Array(_) => &[],
        }
    }

    /// The size of an element as it is stored, on a side that delivers `T`.
    #[inline(always)]
    pub fn element_bytes<T>(&self) -> usize {
        self.conversion.map_or(size_of::<T>(), Conversion::stored_bytes)
    }

    /// The elements that a pattern may pick from. The side must be one run of memory.
    pub(super) fn extent(&self, element_bytes: usize) -> Extent {
        match self.bases {
            Bases::One { len, .. } => Extent { start: 0, len },
            Bases::Absolute(start) => Extent {
                start,
                len: (u64::MAX - start).min(isize::MAX as u64) as usize / element_bytes,
            },
            _ => unreachable!("other sides are checked by the calls that take them"),
        }
    }
}

impl<'a, O> CopySide<'a, O> {
    /// # Safety
    ///
    /// `order` must keep the memory at `place` alive and free of conflicting uses, unless only the call
    /// itself touches that.
    #[inline(always)]
    pub unsafe fn new<T>(place: Place<'a>, order: O) -> Self {
        Self { element_bytes: place.element_bytes::<T>(), place, order }
    }
}

impl<'a> CopySide<'a, &'a [Tracker]> {
    pub fn reading<T: Pod>(buffer: &'a Buffer<T, impl Storage>, device: &Device) -> Self {
        // SAFETY: this is the buffer's own record.
        unsafe {
            Self::new::<T>(Place::of_buffer(buffer, device), slice::from_ref(buffer.tracker()))
        }
    }

    /// A slice, which is free again on return.
    pub fn slice<T: Pod>(slice: &'a [T]) -> Self {
        let bases =
            Bases::One { address: slice.as_ptr().expose_provenance() as u64, len: slice.len() };
        let place = Place { is_short_lived: true, ..Place::new(Placement::Pageable, bases) };
        // SAFETY: a short-lived source is read during the call.
        unsafe { Self::new::<T>(place, &[]) }
    }
}

impl<'a> CopySide<'a, &'a mut [Tracker]> {
    pub fn writing<T: Pod>(buffer: &'a mut Buffer<T, impl StorageMut>, device: &Device) -> Self {
        let place = Place::of_buffer(buffer, device);
        // SAFETY: this is the buffer's own record.
        unsafe { Self::new::<T>(place, slice::from_mut(buffer.tracker_mut())) }
    }
}

impl<'a, T: Pod, S: Storage> CopySide<'a, &'a [Buffer<T, S>]> {
    pub fn reading_all(buffers: &'a [Buffer<T, S>], device: &Device) -> Result<Self> {
        // SAFETY: these are the buffers' own records.
        Ok(unsafe { Self::new::<T>(Place::of_buffers(buffers, device)?, buffers) })
    }
}

impl<'a, T: Pod, S: StorageMut> CopySide<'a, &'a mut [Buffer<T, S>]> {
    pub fn writing_all(buffers: &'a mut [Buffer<T, S>], device: &Device) -> Result<Self> {
        // SAFETY: these are the buffers' own records.
        Ok(unsafe { Self::new::<T>(Place::of_buffers(buffers, device)?, buffers) })
    }
}

impl<'a, O: Default> CopySide<'a, O> {
    /// Files of elements of `T`, which are read or written during the call. `O` is an empty list.
    pub fn files<T>(files: &'a Files<'a>, conversion: Option<Conversion>) -> Self {
        let place = Place { conversion, ..Place::new(Placement::File, Bases::Files(files)) };
        // SAFETY: only the call touches a file.
        unsafe { Self::new::<T>(place, O::default()) }
    }
}

impl<'a> CopySide<'a, Uses<'a>> {
    /// The copy must keep to these blocks of the pool.
    pub fn pool<T: Pod>(
        pool: &'a BlockPool<T, impl OwnedStorage>,
        blocks: BlockSet<'a>,
        device: &Device,
    ) -> Self {
        let place = match (pool.buffers(), Bases::Layers(pool.layer_addresses())) {
            // Only a pool in files has no buffers.
            ([], bases) => Place::new(Placement::File, bases),
            (buffers, bases) => Place::of_all(buffers, device, bases),
        };
        // SAFETY: the pool's ledger orders the blocks, and keeps their buffers alive.
        unsafe {
            Self::new::<T>(Place { conversion: pool.conversion(), ..place }, pool.uses(blocks))
        }
    }
}
