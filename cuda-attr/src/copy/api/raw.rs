//! Copies between plain addresses, for memory that other code owns and orders.
//!
//! These have the same checks, policies, routes and errors as the safe copies, and take a mover as
//! their queue too. They track nothing, so two streams can work on disjoint blocks of one pool at
//! once, and they make no driver call for each entry.
//!
//! Under [`Policy::Compatible`](crate::Policy::Compatible), a copy on a capturing stream goes into
//! the graph, unless its order is [`AccessOrder::DuringApiCall`].
//!
//! # Safety
//!
//! Every function here has this contract.
//!
//! - Each range lies in memory that the stream's context can use, of the kind that the
//!   [`Direction`] says. Give registered host memory by its device address.
//! - A destination stays allocated, and nothing else reads or writes it, until the stream has run
//!   the copy, even if the call fails. A context fault does not end a copy from host memory to host
//!   memory, so after one, neither side of such a copy may be freed.
//! - A source stays allocated and unchanged for as long. Under [`AccessOrder::DuringApiCall`], that
//!   is needed only until the call returns.
//! - Work that writes a source is ordered before the copy on its stream. If the source is pageable,
//!   or the order is not [`AccessOrder::Stream`], that work has finished before the call.
//! - A strided copy through a mover may read, and ignore, gaps of up to 32 bytes in a source of device or
//!   pinned memory.
//! - Pageable memory is declared as such. The driver's attributed calls are not safe on it, so it
//!   then goes by plain calls, which may block.
//! - For a captured copy, all of this holds whenever the graph runs.
//!
//! The driver does not keep its promise about `DuringApiCall`, so this crate does: [`copy`] stages
//! a source that is declared pageable, and every other such call waits for its copy. If that wait
//! fails, it ends as a [scope](crate::Stream::scope) does.

#![allow(unsafe_code)]

use crate::copy::check::{Entry, List, Position, Shape, ValidatedCopy, check_limit};
use crate::copy::{Bases, Endpoint, Pattern, Placement, Sides};
use crate::error::{require_at_least, require_count};
use crate::order::{BufferAccess, Tracker};
use crate::scratch::Scratch;
use crate::sys::CUdeviceptr;
use crate::{
    AccessOrder, CopyAttributes, Error, Feature, Layout, MemoryKind, Queue, Result, Route, Side,
};

/// The kinds of memory on the two sides of a copy. A mover needs them to pick a route.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Direction(Option<[MemoryKind; 2]>);

impl Direction {
    /// Any mixture of device, pinned, managed and peer memory, which only the driver's own calls
    /// can copy. Under [`AccessOrder::DuringApiCall`] it may be pageable too, and goes by plain
    /// calls.
    pub const UNKNOWN: Self = Self(None);

    /// Every source is of the kind `from`, and every destination of the kind `to`.
    ///
    /// [`MemoryKind::Device`] means the stream's own device, and [`MemoryKind::Pinned`] host memory
    /// that is mapped for it.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let text = *b"abc";
    /// let gpu = device.alloc::<u8>(3)?;
    /// let from_stack = raw::Direction::new(MemoryKind::Pageable, MemoryKind::Device);
    /// let short_lived = CopyAttributes::new().src_access_order(AccessOrder::DuringApiCall);
    /// // SAFETY: the source is needed only during the call, and the destination is waited for.
    /// let route = unsafe { raw::copy(text.as_ptr() as u64, gpu.address(), 3, from_stack, &stream, short_lived) }?;
    /// assert_eq!((route.is_staged(), gpu.to_vec(&stream)?), (true, text.into()));
    /// # Ok::<(), Error>(())
    /// ```
    pub const fn new(from: MemoryKind, to: MemoryKind) -> Self {
        Self(Some([from, to]))
    }

    /// # Safety
    ///
    /// What is copied between the sides must keep [the module's](self#safety) contract.
    unsafe fn sides(
        self,
        bases: [Bases<'static>; 2],
        element_bytes: usize,
        attributes: &[CopyAttributes],
    ) -> Sides<'static, BufferAccess<'static, Tracker, Tracker>> {
        let is_short_lived =
            attributes.iter().any(|given| given.order == AccessOrder::DuringApiCall);
        let [from, to] = match self.0 {
            Some(kinds) => kinds.map(Placement::of_kind),
            None if is_short_lived => [Placement::PartlyPageable; 2],
            None => [Placement::Other; 2],
        };
        let [source, destination] = bases;
        let source = Endpoint { is_short_lived, ..Endpoint::new(from, source) };
        let endpoints = [source, Endpoint::new(to, destination)];
        // SAFETY: the caller keeps this module's contract, which is what a copy without trackers needs.
        unsafe { Sides::new(endpoints, element_bytes, None) }
    }
}

/// Copies `bytes` from `source` to `destination`. It needs [`Feature::CopyWithAttributes`].
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// let text = device.register(b"abcd".to_vec())?;
/// let gpu = device.alloc::<u8>(4)?;
/// let src = text.address();
/// let dst = gpu.address();
/// let upload = raw::Direction::new(MemoryKind::Pinned, MemoryKind::Device);
/// // SAFETY: both buffers outlive the copy, and only this stream uses them.
/// unsafe { raw::copy(src + 1, dst, 3, upload, &stream, CopyAttributes::new()) }?;
/// assert_eq!(gpu.to_vec(&stream)?, b"bcd\0");
/// # Ok::<(), Error>(())
/// ```
///
/// # Errors
///
/// [`Error::BadAddress`], [`Error::Overlap`], [`Error::CrossesAllocations`], and those of
/// [every copy](crate::Buffer).
///
/// # Safety
///
/// See [the module](self#safety).
#[doc(alias = "cuMemcpyWithAttributesAsync")]
pub unsafe fn copy(
    source: CUdeviceptr,
    destination: CUdeviceptr,
    bytes: usize,
    direction: Direction,
    queue: &impl Queue,
    attributes: impl Into<CopyAttributes>,
) -> Result<Route> {
    let attributes = attributes.into();
    check_addresses(0, source, destination, bytes)?;
    if source.abs_diff(destination) < bytes as u64 {
        return Err(Error::Overlap { side: Side::Source, entry: 0, writer: 0 });
    }
    let bases = [source, destination].map(|address| Bases::One { address, len: bytes });
    // SAFETY: our caller keeps this module's contract for the one range.
    let sides = unsafe { direction.sides(bases, 1, &[attributes]) };
    sides.copy(Pattern::Whole, Feature::CopyWithAttributes, attributes, queue)
}

/// Copies `sizes[i]` bytes from `sources[i]` to `destinations[i]`, as one batch. It needs
/// [`Feature::CopyBatch`].
///
/// `attributes` holds one value for all entries, or one for each. Entries are never merged, since
/// two that are adjacent may lie in different allocations.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// let text = device.register(b"abcd".to_vec())?;
/// let gpu = device.alloc::<u8>(4)?;
/// let src = text.address();
/// let dst = gpu.address();
/// let upload = raw::Direction::new(MemoryKind::Pinned, MemoryKind::Device);
/// // SAFETY: both buffers outlive the copy, and only this stream uses them.
/// unsafe { raw::copy_batch(&[src, src + 1], &[dst + 3, dst], &[1, 3], upload, &stream, &[CopyAttributes::new()]) }?;
/// assert_eq!(gpu.to_vec(&stream)?, b"bcda");
/// # Ok::<(), Error>(())
/// ```
///
/// # Errors
///
/// [`Error::CountMismatch`], [`Error::TooLarge`], [`Error::PartlySubmitted`], and those of
/// [`copy`].
///
/// # Safety
///
/// See [the module](self#safety).
#[doc(alias = "cuMemcpyBatchAsync")]
pub unsafe fn copy_batch(
    sources: &[CUdeviceptr],
    destinations: &[CUdeviceptr],
    sizes: &[usize],
    direction: Direction,
    queue: &impl Queue,
    attributes: &[CopyAttributes],
) -> Result<Route> {
    let expected = sources.len();
    let attribute_count = if attributes.len() == 1 { expected } else { attributes.len() };
    require_count("destinations", expected, destinations.len())?;
    require_count("sizes", expected, sizes.len())?;
    require_count("attributes", expected, attribute_count)?;
    check_limit("entries", expected)?;

    let entry = |index: usize| {
        let [from, to] = [sources, destinations]
            .map(|addresses| Position { buffer: 0, offset: addresses[index] as usize });
        Entry { from, to, len: sizes[index] }
    };
    let mut list = List::default();
    list.reset(expected)?;
    attributes.first().map_or(Ok(()), |&first| list.set_attributes(first))?;
    for index in 0..expected {
        check_addresses(index, sources[index], destinations[index], sizes[index])?;
        attributes.get(index).map_or(Ok(()), |&own| list.set_attributes(own))?;
        list.push(index, entry(index));
    }
    list.check_overlap(&[0], true, (0..expected).map(entry), &mut Scratch::default())?;
    // SAFETY: our caller keeps this module's contract for every entry, and the checks above have ruled out overlap.
    unsafe {
        let sides = direction.sides([0; 2].map(Bases::Absolute), 1, &list.attributes);
        let validated =
            ValidatedCopy::new(Shape::List(list), Feature::CopyBatch, CopyAttributes::new());
        sides.submit(&validated, queue)
    }
}

/// Copies each pair of layouts, which count elements of `element_bytes` from `source` and from
/// `destination`. It needs [`Feature::Copy3dBatch`], and a lone box takes CUDA 13.2's single call
/// where there is one.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// let rows = Layout::contiguous(&[2, 2])?;
/// let text = device.register(b"abcd".to_vec())?;
/// let gpu = device.alloc::<u8>(4)?;
/// let src = text.address();
/// let dst = gpu.address();
/// let upload = raw::Direction::new(MemoryKind::Pinned, MemoryKind::Device);
/// // SAFETY: both buffers outlive the copy, and only this stream uses them.
/// unsafe { raw::copy_strided(src, dst, 1, &[(rows.permute(&[1, 0])?, rows)], upload, &stream, CopyAttributes::new()) }?;
/// assert_eq!(gpu.to_vec(&stream)?, b"acbd");
/// # Ok::<(), Error>(())
/// ```
///
/// # Errors
///
/// [`Error::ShapeMismatch`], [`Error::OutOfRange`] at the end of the address space,
/// [`Error::TooSmall`], [`Error::TooLarge`], [`Error::PartlySubmitted`], and those of [`copy`].
///
/// # Safety
///
/// See [the module](self#safety).
#[doc(alias = "cuMemcpy3DBatchAsync", alias = "cuMemcpy3DWithAttributesAsync")]
pub unsafe fn copy_strided(
    source: CUdeviceptr,
    destination: CUdeviceptr,
    element_bytes: usize,
    pairs: &[(Layout, Layout)],
    direction: Direction,
    queue: &impl Queue,
    attributes: impl Into<CopyAttributes>,
) -> Result<Route> {
    let attributes = attributes.into();
    require_at_least("the size of an element", element_bytes, 1)?;
    if let Some(entry) = pairs.iter().position(|(from, _)| !from.by_ref().is_empty()) {
        check_addresses(entry, source, destination, element_bytes)?;
    }
    // SAFETY: our caller keeps this module's contract for every pair of layouts.
    let sides = unsafe {
        direction.sides([source, destination].map(Bases::Absolute), element_bytes, &[attributes])
    };
    sides.copy(Pattern::Layouts(pairs), Feature::Copy3dBatch, attributes, queue)
}

#[inline]
fn check_addresses(entry: usize, src: u64, dst: u64, bytes: usize) -> Result<()> {
    for address in [src, dst] {
        if address == 0 && bytes > 0 {
            return Err(Error::BadAddress { entry, address, problem: "is null" });
        }
        if address.checked_add(bytes as u64).is_none() {
            let problem = "starts a range that wraps around";
            return Err(Error::BadAddress { entry, address, problem });
        }
    }
    Ok(())
}
