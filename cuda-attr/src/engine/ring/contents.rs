//! Cuts a copy of plain bytes into what fills the ring's slots.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::iter;

use super::pipeline::{SlotContents, through_slots};
use super::runs::{WholeBlocks, host_runs};
use crate::copy::Span;
use crate::copy::check::Blocks;
use crate::copy::exec::{DriverCalls, Executor};
use crate::engine::copy::EngineCopy;
use crate::engine::kernels::{JobBases, Launches, as_pairs};
use crate::engine::mover::MoverState;
use crate::engine::mover::route::{LaunchWidth, RingChunks, RingRoute};
use crate::engine::staging::Chunk;
use crate::scratch::Scratch;
use crate::{CopyAttributes, Result, Route, Side};

/// Returns `None` as [`through_slots`] does.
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
    let engines = DriverCalls::new(on, ring_route.method, copy).in_short_calls();
    let contents = |part| Contents {
        #[cfg(feature = "convert")]
        mover,
        ring_route,
        copy,
        engines,
        part,
    };
    let counts = (ring_route.count, copy.validated.shape.entries());
    // SAFETY: each slot's contents are a part of the ordered copy, cut as the route says.
    unsafe {
        match (&ring_route.chunks, as_pairs(&copy.validated.shape)) {
            (&RingChunks::Blocks { whole, per_slot }, Some(blocks)) => {
                let parts = blocks.pairs.chunks(per_slot).map(|pairs| Part::Blocks {
                    blocks,
                    whole,
                    pairs,
                });
                through_slots(mover, on.stream, ring_route.host, counts, parts.map(contents))
            }
            (&RingChunks::Pieces { ref staging, boxes }, _) => {
                let mut next = Chunk::first(copy, staging, boxes.map(|_| 0));
                let parts = iter::from_fn(|| {
                    let chunk = next.rows.piece().map(|_| next)?;
                    next.advance();
                    Some(Part::Pieces { chunk, boxes })
                });
                through_slots(mover, on.stream, ring_route.host, counts, parts.map(contents))
            }
            _ => unreachable!("the route was chosen for this copy"),
        }
    }
}

#[derive(Clone, Copy)]
enum Part<'a> {
    Blocks { blocks: &'a Blocks<'a>, whole: WholeBlocks, pairs: &'a [(usize, usize)] },
    Pieces { chunk: Chunk<'a>, boxes: Option<LaunchWidth> },
}

struct Contents<'a> {
    #[cfg(feature = "convert")]
    mover: &'a MoverState,
    ring_route: &'a RingRoute,
    copy: &'a EngineCopy<'a>,
    engines: DriverCalls<'a>,
    part: Part<'a>,
}

impl SlotContents for Contents<'_> {
    fn is_whole_blocks(&self) -> bool {
        matches!(self.part, Part::Blocks { .. })
    }

    unsafe fn cross(&self, slot: u64) -> Result<Route> {
        let (host, plain) = (self.ring_route.host, CopyAttributes::new());
        let entries = self.copy.validated.shape.entries();
        // SAFETY: each run is the host's side of some rows, and the caller vouches for those.
        unsafe {
            match self.part {
                Part::Blocks { blocks, whole, pairs } => {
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
                Part::Pieces { chunk, .. } => {
                    let runs = host_runs(chunk, slot).map(|(entry, run)| (entry, (run, plain)));
                    self.engines.send_spans(runs, 0, entries)
                }
            }
        }
    }

    unsafe fn launch(&self, launches: &Launches<'_>, slot: u64) -> Result<Option<Route>> {
        let (host, entries) = (self.ring_route.host, self.copy.validated.shape.entries());
        #[cfg(feature = "convert")]
        if let (Some(rescaled), Part::Pieces { chunk, .. }) = (self.copy.rescaled(), self.part) {
            let (filled, width) = ((slot, usize::MAX), self.ring_route.launch.width);
            // SAFETY: the chunk belongs to the ordered copy, and this call has the slot to itself.
            return unsafe {
                rescaled.launch_chunk(self.mover, launches.stream, chunk, filled, width)
            }
            .map(Some);
        }
        match self.part {
            Part::Blocks { blocks, whole, pairs } => {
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
            Part::Pieces { chunk, boxes } => unsafe {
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
