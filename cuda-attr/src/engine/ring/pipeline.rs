//! Taking a copy through the ring's slots, a chunk at a time.
//!
//! The copy engines work on the user's stream, and the kernels on a helper, so that the link stays busy while a
//! kernel waits for a multiprocessor. A slot is emptied only after it was filled, so no stale byte leaves it.

#![allow(unsafe_code)]

use std::borrow::Cow;
use std::iter;

use super::runs::{WholeBlocks, host_runs};
use super::slots::RingLease;
use crate::copy::Span;
use crate::copy::check::Blocks;
use crate::copy::exec::{DriverCalls, Executor};
use crate::engine::copy::EngineCopy;
use crate::engine::kernels::{JobBases, Launches, as_pairs};
use crate::engine::mover::MoverState;
use crate::engine::mover::route::{LaunchWidth, RingChunks, RingRoute};
use crate::engine::staging::Chunk;
use crate::order::{ActiveStream, Fence};
use crate::scratch::Scratch;
use crate::{CopyAttributes, Method, Result, Route, Side};

const NO_ROOM: &str = "the ring has no room for this stream";

/// Returns `None` if there is no slot, or no memory for descriptors. Some of the copy may then be enqueued.
///
/// # Safety
///
/// The copy must be [ordered](crate::copy::OrderedCopy), and the route must have been chosen for it.
pub(crate) unsafe fn copy_through_ring(
    mover: &MoverState,
    ring_route: &RingRoute,
    copy: &EngineCopy<'_>,
    on: Executor<'_>,
) -> Result<Option<Route>> {
    let (stream, priority) = (on.stream, mover.launches(on.stream).kernel.priority);
    let Some(mut share) = mover.ring.share(stream.id, ring_route.count, priority)? else {
        mover.count_fallback(NO_ROOM);
        return Ok(None);
    };
    let (result, fence) = {
        let helper =
            share.helper().map(|helper| ActiveStream::enter(stream.device, helper)).transpose()?;
        let mut pipeline = Pipeline {
            mover,
            ring_route,
            copy,
            engines: DriverCalls::new(on, ring_route.method, copy).in_short_calls(),
            share: &share,
            helper: helper.as_ref().unwrap_or(stream),
            last_on_helper: None,
            calls: 0,
        };
        stream.fenced(|| {
            // SAFETY: the caller has ordered the copy on `stream`. The join below makes that stream's fence cover the
            // helper too.
            let is_whole = unsafe { pipeline.run() };
            let is_whole = pipeline.join().and(is_whole);
            let is_whole = is_whole.map_err(|error| {
                error.after(pipeline.calls > 0, 0, copy.validated.shape.entries())
            })?;
            Ok(is_whole.then_some(Route::new(Method::Ring, pipeline.calls)))
        })?
    };
    share.used_until(&fence);
    if result == Ok(None) {
        mover.count_fallback(NO_ROOM);
    }
    result
}

/// What goes in one slot.
#[derive(Clone, Copy)]
enum SlotContents<'a> {
    Blocks { blocks: &'a Blocks<'a>, whole: WholeBlocks, pairs: &'a [(usize, usize)] },
    Pieces { chunk: Chunk<'a>, boxes: Option<LaunchWidth> },
}

struct Pipeline<'a> {
    mover: &'a MoverState,
    ring_route: &'a RingRoute,
    copy: &'a EngineCopy<'a>,
    engines: DriverCalls<'a>,
    share: &'a RingLease<'a>,
    /// With one slot it is the user's stream.
    helper: &'a ActiveStream<'a>,
    last_on_helper: Option<Fence>,
    calls: usize,
}

/// The `unsafe` functions have the contract of [`copy_through_ring`].
impl<'a> Pipeline<'a> {
    /// Returns whether all of the copy is enqueued.
    unsafe fn run(&mut self) -> Result<bool> {
        // SAFETY: each slot's contents are a part of the ordered copy, cut as the route says.
        unsafe {
            match (&self.ring_route.chunks, as_pairs(&self.copy.validated.shape)) {
                (&RingChunks::Blocks { whole, per_slot }, Some(blocks)) => {
                    self.send(blocks.pairs.chunks(per_slot).map(|pairs| SlotContents::Blocks {
                        blocks,
                        whole,
                        pairs,
                    }))
                }
                (&RingChunks::Pieces { ref staging, boxes }, _) => {
                    let mut next = Chunk::first(self.copy, staging, boxes.map(|_| 0));
                    self.send(iter::from_fn(|| {
                        let chunk = next.rows.piece().map(|_| next)?;
                        next.advance();
                        Some(SlotContents::Pieces { chunk, boxes })
                    }))
                }
                _ => unreachable!("the way was chosen for this copy"),
            }
        }
    }

    unsafe fn send(
        &mut self,
        all_contents: impl Iterator<Item = SlotContents<'a>>,
    ) -> Result<bool> {
        let (user, is_upload) = (self.engines.on.stream, self.ring_route.host == Side::Source);
        // For each slot, the work after which it may be filled again.
        let mut emptied = Scratch::with_room(self.share.len())?;
        emptied.resize(self.share.len(), None);
        if !is_upload && self.share.helper().is_some() {
            // The helper reads the source, so it must come after all that is on the user's stream.
            let (recorded, start) = user.fenced(|| Ok(()))?;
            recorded.and_then(|()| self.helper.follow(&start))?;
        }
        let mut all_contents = all_contents.enumerate().peekable();
        while let Some((number, contents)) = all_contents.next() {
            let index = number % self.share.len();
            let slot = self.share.slot(index);
            // The user's stream has to wait for the first gather and the last scatter anyway. But the boxes of
            // one layout interleave, so those that are written stay in one line.
            let is_at_edge = match is_upload {
                true => {
                    all_contents.peek().is_none() && matches!(contents, SlotContents::Blocks { .. })
                }
                false => number == 0,
            };
            let kernels = if is_at_edge { user } else { self.helper };
            let mut last = emptied[index].take();
            for is_kernel in [!is_upload, is_upload] {
                let stream = if is_kernel { kernels } else { user };
                last.iter().try_for_each(|fence| stream.follow(fence))?;
                // SAFETY: the slot is ours and has room for these contents, and the caller vouches for the sides.
                let (route, fence) = stream.fenced(|| unsafe {
                    if is_kernel {
                        self.launch(&self.mover.launches(stream), contents, slot)
                    } else {
                        self.cross(contents, slot).map(Some)
                    }
                })?;
                if stream.id != user.id {
                    self.last_on_helper = Some(fence.clone());
                }
                let Some(route) = route? else { return Ok(false) };
                (self.calls, last) = (self.calls + route.calls(), Some(fence));
            }
            emptied[index] = last;
        }
        Ok(true)
    }

    /// Makes the user's stream cover the helper's work. Nothing else keeps the copy's memory alive for that.
    fn join(&mut self) -> Result<()> {
        let Some(last) = self.last_on_helper.take() else { return Ok(()) };
        self.engines.on.stream.join(&last)
    }

    /// Moves a slot's contents between the host and the slot, with the copy engines.
    unsafe fn cross(&self, contents: SlotContents<'_>, slot: u64) -> Result<Route> {
        let (host, plain) = (self.ring_route.host, CopyAttributes::new());
        let entries = self.copy.validated.shape.entries();
        // SAFETY: each run is the host's side of some rows, and the caller vouches for those.
        unsafe {
            match contents {
                SlotContents::Blocks { blocks, whole, pairs } => {
                    let first = self.copy.addresses[host as usize][0]
                        + blocks.offsets[host as usize]
                        - whole.below;
                    let runs = whole.runs(blocks, pairs).map(|run| {
                        let start = first
                            + (whole.on_host(pairs[run.start]) * blocks.strides[host as usize])
                                as u64;
                        let starts = host.pair(start, slot + (run.start * whole.bytes) as u64);
                        (0, (Span::new(starts, run.len() * whole.bytes), plain))
                    });
                    self.engines.send_spans(runs.clone(), runs.count(), entries)
                }
                SlotContents::Pieces { chunk, .. } => {
                    let runs = host_runs(chunk, slot).map(|(entry, run)| (entry, (run, plain)));
                    self.engines.send_spans(runs, 0, entries)
                }
            }
        }
    }

    /// Moves a slot's contents between the slot and the device's side, with a kernel.
    unsafe fn launch(
        &self,
        launches: &Launches<'_>,
        contents: SlotContents<'_>,
        slot: u64,
    ) -> Result<Option<Route>> {
        let (host, entries) = (self.ring_route.host, self.copy.validated.shape.entries());
        #[cfg(feature = "convert")]
        if let (Some(rescaled), SlotContents::Pieces { chunk, .. }) =
            (self.copy.rescaled(), contents)
        {
            let (filled, width) = ((slot, usize::MAX), self.ring_route.launch.width);
            // SAFETY: the chunk belongs to the ordered copy, and this call has the slot to itself.
            return unsafe {
                rescaled.launch_chunk(self.mover, launches.stream, chunk, filled, width)
            }
            .map(Some);
        }
        match contents {
            SlotContents::Blocks { blocks, whole, pairs } => {
                let mut in_slot = Scratch::with_room(pairs.len())?;
                in_slot.extend(pairs.iter().enumerate().map(
                    |(position, &(from, to))| match host {
                        Side::Source => (position, to),
                        Side::Destination => (from, position),
                    },
                ));
                // The layers keep their distances, so the host's addresses serve once they are moved.
                let mut bases = JobBases::of_blocks(blocks, self.copy);
                bases.offsets[host as usize] =
                    (slot + whole.below).wrapping_sub(bases.addresses[host as usize][0]);
                // SAFETY: the pairs join this call's slot to blocks of the ordered copy on the device.
                unsafe {
                    launches.blocks(
                        &self.ring_route.launch,
                        &whole.in_slot(blocks, Cow::Borrowed(&in_slot)),
                        bases,
                    )
                }
            }
            // SAFETY: the chunk belongs to the ordered copy, and this call has the slot to itself.
            SlotContents::Pieces { chunk, boxes } => unsafe {
                match chunk.packed_box().zip(boxes) {
                    Some(((piece, packed), width)) => launches
                        .strided(
                            iter::once(packed.in_slot(host, slot, piece.entry)),
                            width,
                            entries,
                        )
                        .map(Some),
                    None => launches.spans(
                        &self.ring_route.launch,
                        chunk.rows.spans(slot, usize::MAX),
                        entries,
                    ),
                }
            },
        }
    }
}
