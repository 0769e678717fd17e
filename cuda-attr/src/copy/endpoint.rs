//! One side of a copy: what kind of memory it is, and where its buffers start.

use std::slice;

use bytemuck::Pod;

use super::placement::Placement;
use crate::copy::check::Extent;
use crate::driver::Handle;
use crate::memory::Encoding;
use crate::order::{MemoryFacts, RegistrationBounds, Tracked};
use crate::scratch::Scratch;
use crate::storage::Storage;
use crate::sys::CUarray_st;
use crate::{Buffer, Device, Error, Result};

/// A CUDA array. Offsets into it count as if it were packed.
pub(crate) struct ArrayHandle {
    pub handle: Handle<CUarray_st>,
    /// Depth, height and width.
    pub extent: [usize; 3],
    pub element_bytes: usize,
}

/// Describes the memory of one side to the code that routes and runs a copy.
pub(crate) struct Endpoint<'a> {
    pub placement: Placement,
    pub bounds: RegistrationBounds,
    /// Whether the memory may be gone, or changed, as soon as the call returns.
    pub is_short_lived: bool,
    /// Whether the host can use all of it, at the same addresses.
    pub is_on_host: bool,
    pub bases: Bases<'a>,
    /// Set if a source stores another type than it delivers. The copy's offsets and sizes then count the stored
    /// elements on both sides, so the driver cannot carry it out.
    pub encoding: Option<Encoding>,
}

/// The addresses that the offsets of a validated copy count from.
pub(crate) enum Bases<'a> {
    /// One buffer or slice of `len` elements.
    One { address: u64, len: usize },
    /// The start of each of several buffers.
    Buffers(Scratch<u64>),
    /// The start of each layer, for blocks that repeat in several.
    Layers(&'a [u64]),
    /// The offsets are addresses, so that the two sides can be compared. Layouts start at this one.
    Absolute(u64),
    /// The offsets count as if the array were packed.
    Array(ArrayHandle),
}

impl<'a> Endpoint<'a> {
    #[inline(always)]
    pub fn new(placement: Placement, bases: Bases<'a>) -> Self {
        let bounds = RegistrationBounds::NONE;
        Self { placement, bounds, is_short_lived: false, is_on_host: false, bases, encoding: None }
    }

    #[inline(always)]
    pub fn of_buffer<T: Pod>(buffer: &Buffer<T, impl Storage>, device: &Device) -> Self {
        let bases = Bases::One { address: buffer.address_of(0), len: buffer.len() };
        let facts @ MemoryFacts { bounds, is_short_lived, .. } = buffer.tracker().facts;
        let (placement, is_on_host) = (Placement::of(buffer, device), facts.is_on_host());
        Self { placement, bounds, is_short_lived, is_on_host, bases, encoding: buffer.encoding() }
    }

    /// A slice that is borrowed only for the call.
    pub fn of_slice<T: Pod>(slice: &[T]) -> Self {
        let bases =
            Bases::One { address: slice.as_ptr().expose_provenance() as u64, len: slice.len() };
        Self { is_short_lived: true, ..Self::new(Placement::Pageable, bases) }
    }

    pub fn of_buffers<T: Pod>(
        buffers: &[Buffer<T, impl Storage>],
        device: &Device,
    ) -> Result<Self> {
        if let [buffer] = buffers {
            return Ok(Self::of_buffer(buffer, device));
        }
        let encoding = buffers.first().and_then(Buffer::encoding);
        if buffers.iter().any(|buffer| buffer.encoding() != encoding) {
            let why = "the sources of one copy must all convert alike";
            return Err(Error::CannotConvert { why });
        }
        let mut addresses = Scratch::with_room(buffers.len())?;
        addresses.extend(buffers.iter().map(|buffer| buffer.address_of(0)));
        Ok(Self { encoding, ..Self::of_all(buffers, device, Bases::Buffers(addresses)) })
    }

    pub fn of_all(buffers: &[impl Tracked], device: &Device, bases: Bases<'a>) -> Self {
        let facts = || buffers.iter().map(|buffer| buffer.tracker().facts);
        Self {
            bounds: facts().map(|facts| facts.bounds).min().unwrap_or(RegistrationBounds::NONE),
            is_on_host: facts().all(|facts| facts.is_on_host()),
            is_short_lived: facts().any(|facts| facts.is_short_lived),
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
            Bases::Absolute(_) | Bases::Array(_) => &[],
        }
    }

    /// The size of an element as it is stored, on a side that delivers `T`.
    #[inline(always)]
    pub fn element_bytes<T>(&self) -> usize {
        self.encoding.map_or(size_of::<T>(), Encoding::stored_bytes)
    }

    /// The elements that a pattern may pick from. The side must be one run of memory.
    pub(super) fn extent(&self, element_bytes: usize) -> Extent {
        match self.bases {
            Bases::One { len, .. } => Extent { start: 0, len },
            Bases::Absolute(start) => {
                let bytes = (u64::MAX - start).min(isize::MAX as u64) as usize;
                Extent { start, len: bytes / element_bytes }
            }
            _ => unreachable!("other sides are checked by the calls that take them"),
        }
    }
}
