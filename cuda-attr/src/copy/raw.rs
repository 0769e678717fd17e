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
//! - Pageable memory is declared as such. The driver's attributed calls are not safe on it, so it
//!   then goes by plain calls, which may block.
//! - For a captured copy, all of this holds whenever the graph runs.
//!
//! The driver does not keep its promise about `DuringApiCall`, so this crate does: [`copy`] stages
//! a source that is declared pageable, and every other such call waits for its copy. If that wait
//! fails, it ends as a [scope](crate::Stream::scope) does.

use super::check::{check_spans, with_extents};
use super::dispatch::{Dispatch, Reach};
use super::lower::{Pool, Strided};
use super::queue::Queue;
use super::work::{BoxList, Span, SpanList, Work, check_limit};
use crate::device::FailedWait;
use crate::stream::StreamState;
use crate::sys::CUdeviceptr;
use crate::{AccessOrder, CopyAttributes, Error, Feature, Layout, MemoryKind, Result, Route};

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
    pub const fn new(from: MemoryKind, to: MemoryKind) -> Self {
        Self(Some([from, to]))
    }

    fn reach(self) -> [Reach; 2] {
        self.0.map_or([Reach::Driver; 2], |kinds| kinds.map(Reach::of_kind))
    }
}

/// Copies `bytes` from `source` to `destination`. It needs [`Feature::CopyWithAttributes`].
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
    attributes: CopyAttributes,
) -> Result<Route> {
    let span = checked_span(0, source, destination, bytes)?;
    if source.abs_diff(destination) < bytes as u64 {
        return Err(Error::Overlap { side: crate::Side::Source, entry: 0, writer: 0 });
    }
    let dispatch = Dispatch::open_raw(queue.target(), Feature::CopyWithAttributes)?;
    let short_lived = admit(&dispatch, attributes)?;
    // SAFETY: the caller's contract. `admit` refuses a short-lived source during a capture.
    unsafe {
        match direction.reach() {
            [Reach::Pageable, to] if short_lived && bytes > 0 => {
                dispatch.upload(span, attributes, to)
            }
            _ => submit(&dispatch, Work::Single(span, attributes), direction, short_lived),
        }
    }
}

/// Copies `sizes[i]` bytes from `sources[i]` to `destinations[i]`, in one driver call. It needs
/// [`Feature::CopyBatch`].
///
/// `attributes` holds one value for all entries, or one for each. Entries are never merged, since
/// two that are adjacent may lie in different allocations.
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
    let counts = [
        ("destinations", destinations.len()),
        ("sizes", sizes.len()),
        ("attributes", attribute_count),
    ];
    if let Some((what, found)) = counts.into_iter().find(|&(_, found)| found != expected) {
        return Err(Error::CountMismatch { what, expected, found });
    }
    check_limit("entries", expected)?;

    let dispatch = Dispatch::open_raw(queue.target(), Feature::CopyBatch)?;
    let short_lived =
        attributes.iter().try_fold(false, |any, &it| admit(&dispatch, it).map(|it| any | it))?;
    SpanList::with_scratch(|list| {
        list.entries = expected;
        for (entry, &attributes) in (0..expected).zip(attributes.iter().cycle()) {
            let span = checked_span(entry, sources[entry], destinations[entry], sizes[entry])?;
            list.push(entry, span, attributes);
        }
        let entries =
            (0..expected).map(|i| Span { src: sources[i], dst: destinations[i], bytes: sizes[i] });
        with_extents(|extents| check_spans(list.spans(), entries, true, extents))?;
        // SAFETY: the caller's contract.
        unsafe { submit(&dispatch, Work::List(list), direction, short_lived) }
    })
}

/// Copies each pair of layouts, which count elements of `element_bytes` from `source` and from
/// `destination`. It needs [`Feature::Copy3dBatch`], and a lone box takes CUDA 13.2's single call
/// where there is one.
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
    attributes: CopyAttributes,
) -> Result<Route> {
    if element_bytes == 0 {
        return Err(Error::TooSmall { what: "the size of an element", found: 0, min: 1 });
    }
    if let Some(entry) = pairs.iter().position(|(from, _)| !from.is_empty()) {
        checked_span(entry, source, destination, element_bytes)?;
    }
    let mut dispatch = Dispatch::open_raw(queue.target(), Feature::Copy3dBatch)?;
    dispatch.method = dispatch.method_for(Feature::Copy3dWithAttributes).unwrap_or(dispatch.method);
    let short_lived = admit(&dispatch, attributes)?;
    let pool = |address: u64| {
        let room = (u64::MAX - address).min(isize::MAX as u64) as usize;
        Pool { address, len: room / element_bytes }
    };
    let (source, destination, max_pitch) =
        (pool(source), pool(destination), dispatch.lane.device.max_pitch());
    BoxList::with_scratch(pairs.len(), |list| {
        Strided { source, destination, element_bytes, max_pitch, may_alias: true }
            .lower(pairs, list)?;
        // SAFETY: the caller's contract.
        unsafe { submit(&dispatch, Work::Boxes(list, attributes), direction, short_lived) }
    })
}

#[inline]
fn checked_span(entry: usize, src: u64, dst: u64, bytes: usize) -> Result<Span> {
    for address in [src, dst] {
        if address == 0 && bytes > 0 {
            return Err(Error::BadAddress { entry, address, problem: "is null" });
        }
        if address.checked_add(bytes as u64).is_none() {
            return Err(Error::BadAddress {
                entry,
                address,
                problem: "starts a range that wraps around",
            });
        }
    }
    Ok(Span { src, dst, bytes })
}

/// Checks the attributes, and returns whether their source may be gone once the call returns.
fn admit(dispatch: &Dispatch<'_>, attributes: CopyAttributes) -> Result<bool> {
    dispatch.check_hints(attributes)?;
    let short_lived = attributes.order == AccessOrder::DuringApiCall;
    if short_lived && dispatch.state == StreamState::Capturing {
        return Err(Error::Capturing {
            why: "a graph would read a DuringApiCall source after it is gone",
        });
    }
    Ok(short_lived)
}

/// # Safety
///
/// See [the module](self#safety).
unsafe fn submit(
    dispatch: &Dispatch<'_>,
    work: Work<'_>,
    direction: Direction,
    wait: bool,
) -> Result<Route> {
    if work.is_empty() {
        return Ok(Route::NOTHING);
    }
    // The caller answers for undeclared memory, except that we promise when a short life may end.
    let pageable = direction.0.map_or(wait, |kinds| kinds.contains(&MemoryKind::Pageable));
    // SAFETY: the caller's contract; the wait below covers a short-lived source.
    let enqueue = || unsafe { dispatch.untracked(work, direction.reach(), pageable) };
    if !wait {
        return enqueue();
    }
    let mut finished = Ok(());
    let route = dispatch.lane.mark(None, enqueue, |marker| {
        finished = marker.finish().map_err(FailedWait::or_abort);
    })?;
    finished.map(|()| route)
}
