//! Pageable copies, as a pipeline through pinned slots.
//!
//! The calling thread makes every driver call, since the per-thread stream is its own. It blocks
//! for a slot only while it holds none, so callers that share a mover cannot deadlock.

use std::collections::VecDeque;
use std::ptr;

use super::routing::Load;
use super::workers::{CopyBytes, Running};
use super::{Mover, uncached};
use crate::copy::dispatch::{Dispatch, Reach};
use crate::copy::work::{Span, SpanList, Work};
use crate::device::Lease;
use crate::{CopyAttributes, Result, Route};

/// Below this, waking a worker costs more than it saves.
const MIN_CHUNK_BYTES: usize = 256 << 10;
/// A download of this size would not stay in the CPU's cache anyway, and is faster past it.
const UNCACHED_BYTES: usize = 32 << 20;
/// Bypassing the cache takes a fence for each row, so it needs rows of this size.
const UNCACHED_ROW_BYTES: usize = 16 << 10;
/// The kernel is fastest when both sides agree modulo this.
const WORD: usize = 16;

/// What goes through one slot.
struct Chunk {
    /// The first of the caller's entries behind it.
    entry: usize,
    /// Each with its offset in the slot.
    spans: Vec<(Span, usize)>,
    bytes: usize,
    /// Whether it is the whole copy.
    alone: bool,
}

impl Chunk {
    /// From the sources to the slot.
    fn filling(&self, slot: &Lease<'_>) -> impl Iterator<Item = Span> {
        let slot = slot.address();
        self.spans.iter().map(move |&(span, offset)| Span { dst: slot + offset as u64, ..span })
    }

    /// From the slot to the destinations.
    fn emptying(&self, slot: &Lease<'_>) -> impl Iterator<Item = Span> {
        let slot = slot.address();
        self.spans.iter().map(move |&(span, offset)| Span { src: slot + offset as u64, ..span })
    }
}

/// Packs spans into chunks of at most `capacity` bytes, cutting them where a chunk is full.
fn chunks(
    mut spans: impl Iterator<Item = (usize, Span)>,
    capacity: usize,
    device_address: fn(Span) -> u64,
) -> impl Iterator<Item = Chunk> {
    let (mut next, mut first) = (spans.next(), true);
    std::iter::from_fn(move || {
        let mut chunk = Chunk { entry: next?.0, spans: Vec::new(), bytes: 0, alone: false };
        while let Some((entry, span)) = next {
            let offset =
                chunk.bytes + (device_address(span) as usize).wrapping_sub(chunk.bytes) % WORD;
            if offset >= capacity {
                break;
            }
            let part = span.part(0, capacity - offset);
            chunk.spans.push((part, offset));
            chunk.bytes = offset + part.bytes;
            next = match part.bytes < span.bytes {
                true => Some((entry, span.part(part.bytes, usize::MAX))),
                false => spans.next(),
            };
        }
        chunk.alone = std::mem::take(&mut first) && next.is_none();
        Some(chunk)
    })
}

/// A slot that a worker is using. The fields drop in this order: the worker first.
struct Busy<'a> {
    running: Running,
    slot: Lease<'a>,
    chunk: Chunk,
}

pub(super) struct Pipeline<'a> {
    pub mover: &'a Mover,
    pub dispatch: &'a Dispatch<'a>,
    pub load: Load,
    /// How many entries the caller gave.
    pub entries: usize,
}

impl Pipeline<'_> {
    /// # Safety
    ///
    /// The sources must be readable host memory, and the destinations safe for the stream to write.
    pub unsafe fn upload(&self, spans: impl Iterator<Item = (usize, Span)>) -> Result<Route> {
        let (lane, pool, workers) = (&self.dispatch.lane, &self.mover.staging, &self.mover.workers);
        let mut chunks = chunks(spans, self.chunk_bytes(), |span| span.dst).peekable();
        let (mut filling, mut route) = (VecDeque::<Busy<'_>>::new(), Route::NOTHING);
        while let Some(entry) =
            filling.front().map(|it| &it.chunk).or(chunks.peek()).map(|it| it.entry)
        {
            let failed = |error: crate::Error| error.after(route.calls() > 0, entry, self.entries);
            let slot = match (chunks.peek(), filling.front()) {
                (Some(next), None) => Some(pool.lease(lane, next.bytes).map_err(failed)?),
                (Some(next), Some(oldest))
                    if !oldest.running.is_done() && filling.len() < 2 * workers.count() =>
                {
                    pool.try_lease(lane, next.bytes).map_err(failed)?
                }
                _ => None,
            };
            if let Some((slot, chunk)) = slot.and_then(|slot| Some((slot, chunks.next()?))) {
                let spans = chunk.filling(&slot).collect();
                // SAFETY: the caller vouches for the sources; `Busy` holds the slot, and is dropped
                // before this function returns.
                let running = unsafe { workers.run(spans, ptr::copy_nonoverlapping, chunk.alone) };
                filling.push_back(Busy { running, slot, chunk });
            } else if let Some(Busy { running, mut slot, chunk }) = filling.pop_front() {
                drop(running);
                let spans = chunk.emptying(&slot).collect();
                // SAFETY: the slot is filled, and the caller vouches for the destinations.
                let sent = unsafe { self.send(&mut slot, spans, [Reach::Link, Reach::Device]) };
                route = route.then_staged(sent.map_err(failed)?);
            }
        }
        Ok(route)
    }

    /// Returns once the destinations have been written.
    ///
    /// # Safety
    ///
    /// The sources must be safe for the stream to read. The destinations must be host memory that
    /// nothing else uses once the stream has reached this copy.
    pub unsafe fn download(&self, spans: impl Iterator<Item = (usize, Span)>) -> Result<Route> {
        let (lane, pool, workers) = (&self.dispatch.lane, &self.mover.staging, &self.mover.workers);
        let mut chunks = chunks(spans, self.chunk_bytes(), |span| span.src).peekable();
        let mut arriving = VecDeque::<(Chunk, Lease<'_>)>::new();
        let (mut emptying, mut route) = (VecDeque::<Busy<'_>>::new(), Route::NOTHING);
        while let Some(entry) =
            arriving.front().map(|it| &it.0).or(chunks.peek()).map(|it| it.entry)
        {
            let failed = |error: crate::Error| error.after(route.calls() > 0, entry, self.entries);
            emptying.retain(|busy| !busy.running.is_done());
            let slot = match chunks.peek() {
                Some(next) if arriving.is_empty() && emptying.is_empty() => {
                    Some(pool.lease(lane, next.bytes).map_err(failed)?)
                }
                Some(next) if arriving.len() < 4 => {
                    pool.try_lease(lane, next.bytes).map_err(failed)?
                }
                _ => None,
            };
            if let Some((mut slot, chunk)) = slot.and_then(|slot| Some((slot, chunks.next()?))) {
                let spans = chunk.filling(&slot).collect();
                // SAFETY: the slot is ours, and the caller vouches for the sources.
                let sent = unsafe { self.send(&mut slot, spans, [Reach::Device, Reach::Link]) };
                route = route.then_staged(sent.map_err(failed)?);
                arriving.push_back((chunk, slot));
            } else if let Some((chunk, slot)) = arriving.pop_front() {
                slot.wait().map_err(failed)?;
                let spans = chunk.emptying(&slot).collect();
                // SAFETY: the stream has reached the copy and filled the slot. `Busy` holds the
                // slot, and is dropped before this function returns.
                let running = unsafe { workers.run(spans, self.copy_out(), chunk.alone) };
                emptying.push_back(Busy { running, slot, chunk });
            } else {
                emptying.pop_front();
            }
        }
        Ok(route)
    }

    fn copy_out(&self) -> CopyBytes {
        let Load { rows, bytes, .. } = self.load;
        let is_large = bytes >= UNCACHED_BYTES && bytes / rows >= UNCACHED_ROW_BYTES;
        if is_large { uncached::copy } else { ptr::copy_nonoverlapping }
    }

    fn chunk_bytes(&self) -> usize {
        let share = self.load.bytes / (2 * self.mover.workers.count()).max(1);
        share.max(MIN_CHUNK_BYTES).next_multiple_of(4096).min(self.mover.staging.slot_bytes)
    }

    /// # Safety
    ///
    /// One side of each span must be in `slot`, and the other safe for the stream to use.
    unsafe fn send(
        &self,
        slot: &mut Lease<'_>,
        spans: Vec<Span>,
        reach: [Reach; 2],
    ) -> Result<Route> {
        SpanList::with_scratch(|list| {
            spans.into_iter().for_each(|span| list.push(0, span, CopyAttributes::new()));
            // SAFETY: the caller's contract, and the lease outlasts the work.
            slot.enqueue(&self.dispatch.lane, || unsafe {
                self.mover.copy_or_send(self.dispatch, Work::List(list), reach)
            })
        })
    }
}
