//! Routes and runs a copy between a packed pool and a plain pool in memory.
//!
//! A copy engine moves the packed rows between the host and a slot of the ring, and a kernel packs or unpacks there. If
//! the runs are short, or the ring or the engine is taken, the same kernel reaches the packed pool across PCIe.
#![allow(unsafe_code)]

use super::kernel::PackedBlocks;
use super::layout::Packing;
use crate::copy::exec::{DriverCalls, Executor};
use crate::copy::route::{RoutingFacts, StreamState, Workload, driver_method};
use crate::copy::{OrderedCopy, Placement, Request, ResolvedCopy, Span};
use crate::engine::kernels::{Launches, WORD, as_pairs};
use crate::engine::mover::route::{BATCH_ENTRY_BYTES, LaunchWidth, required};
use crate::engine::mover::{MoverState, graph_owners, keep_alive};
use crate::engine::ring::{SlotContents, through_slots};
use crate::{CopyAttributes, Error, Feature, Method, Policy, Result, Route, Side};

/// These kernels have less in flight than the copy kernel, so across the link they take this many times the thread
/// blocks.
const LINK_WIDTH_FACTOR: u32 = 2;
/// Each of those thread blocks takes an SM of its own from a model, so a narrow launch must be narrower than a plain
/// one.
const MIN_NARROWING: u32 = 5;

/// The side of a copy that is a packed pool. The copy was validated as if its rows were plain.
#[derive(Clone, Copy)]
pub(crate) struct PackedSide<'a> {
    pub packing: &'a Packing,
    pub side: Side,
}

impl<'a> PackedSide<'a> {
    /// Takes the packing of a copy's source and of its destination. At most one may have any.
    pub fn among([source, destination]: [Option<&'a Packing>; 2]) -> Option<Self> {
        let on = |side| move |packing| Self { packing, side };
        source.map(on(Side::Source)).or(destination.map(on(Side::Destination)))
    }

    /// Refuses a copy that the kernels cannot take.
    pub fn check(
        self,
        mover: Option<&MoverState>,
        copy: &ResolvedCopy<'a>,
        policy: Policy,
    ) -> Result<()> {
        self.blocks(mover, copy, policy).map(drop)
    }

    /// Returns the blocks, and the width of a kernel that crosses the link.
    fn blocks(
        self,
        mover: Option<&MoverState>,
        copy: &ResolvedCopy<'a>,
        policy: Policy,
    ) -> Result<(PackedBlocks<'a>, LaunchWidth)> {
        let refusal = |why| Error::PackedPool { why };
        let mover = mover.ok_or(refusal("needs a mover; give the copy `mover.on(&stream)`"))?;
        let blocks = as_pairs(&copy.validated.shape)
            .ok_or(refusal("is copied only with pools of under 2^32 blocks"))?;
        let plain = self.side.other() as usize;
        let (plain_layers, plain_stride) = (copy.addresses[plain], blocks.strides[plain]);
        if copy.placement()[plain] != Placement::Device {
            return Err(refusal(
                "is copied only to or from the mover's device, or a pool in files",
            ));
        }
        if !plain_layers
            .iter()
            .all(|&layer| (layer | plain_stride as u64).is_multiple_of(WORD as u64))
        {
            return Err(refusal("needs the other pool's blocks to be aligned to 16 bytes"));
        }
        let limits = mover.limits().without_kernels_if(policy == Policy::Plain);
        let width = required(limits.width(copy.placement()), &limits, copy.placement())?;
        mover.packing_kernels.load(&mover.device).map_err(Error::clone)?;

        let first_layer =
            copy.addresses[self.side as usize].first().map_or(0, |&row| self.packing.layer_at(row));
        let Self { packing, side } = self;
        let thread_blocks =
            width.thread_blocks.saturating_mul(LINK_WIDTH_FACTOR).min(limits.thread_blocks);
        Ok((
            PackedBlocks {
                packing,
                side,
                first_layer,
                plain_layers,
                plain_stride,
                pairs: &blocks.pairs,
            },
            LaunchWidth { thread_blocks, ..width },
        ))
    }

    /// # Safety
    ///
    /// This side of the request must be a handle of the packed pool with no part, and the other side must be plain.
    pub unsafe fn route_and_run(
        self,
        mover: Option<&MoverState>,
        request: Request<'_>,
        on: Executor<'_>,
        facts: &RoutingFacts<'_>,
    ) -> Result<Route> {
        let copy = request.copy();
        let (blocks, link_width) = self.blocks(mover, &copy, facts.policy)?;
        let (mover, stream) = (mover.expect("the check needs one"), on.stream);
        let rows = blocks.pairs.len() * blocks.plain_layers.len();
        let work = Workload {
            bytes: rows * self.packing.row_values * size_of::<u16>(),
            fallback_reason: None,
        };
        // SAFETY: each caller below has kept the blocks alive and ordered.
        let launch_across_link = |width| unsafe { blocks.launch(mover, stream, None, width) };

        let route = match request.access() {
            Some(access) if facts.stream == StreamState::Capturing && rows > 0 => {
                access.require_driver(stream.driver())?;
                keep_alive(stream, graph_owners(access))?;
                Route::new(Method::Kernel, launch_across_link(link_width)?).of_bytes(work.bytes)
            }
            _ => {
                let engine_use = mover.engines.request(stream, self.side, work.bytes)?;
                let limits = mover.limits();
                let ring_runs =
                    limits.ring_min_run_bytes.min(BATCH_ENTRY_BYTES)..=limits.ring_slot_bytes;
                let (takes_ring, thread_blocks) = match engine_use.narrowing {
                    Some(narrowing) => {
                        (false, link_width.thread_blocks.div_ceil(narrowing.max(MIN_NARROWING)))
                    }
                    None => (ring_runs.contains(&blocks.run_bytes()), link_width.thread_blocks),
                };
                let width = LaunchWidth { thread_blocks, ..link_width };
                let method =
                    driver_method(Feature::CopyBatch, facts.policy, facts.driver, facts.stream)?;
                engine_use.run_in_order(request, on, work, |ordered| {
                    // SAFETY: `ordered` is the copy of these blocks.
                    let by_ring =
                        takes_ring.then(|| unsafe { through_ring(mover, blocks, ordered, method) });
                    if let Some(route) = by_ring.transpose()?.flatten() {
                        return Ok(route);
                    }
                    mover.launches(stream).recorded(|| launch_across_link(width))
                })?
            }
        };
        self.packing.count_sent(rows);
        Ok(route)
    }
}

/// # Safety
///
/// `ordered` must be the copy of these blocks, and one block must fit in a slot.
unsafe fn through_ring(
    mover: &MoverState,
    blocks: PackedBlocks<'_>,
    ordered: &OrderedCopy<'_>,
    method: Method,
) -> Result<Option<Route>> {
    let (on, entries) = (ordered.on, blocks.pairs.len());
    let engines = DriverCalls::new(on, method, ordered.copy()).in_short_calls();
    let count = entries.div_ceil(mover.ring.slot_bytes / blocks.run_bytes());
    let chunks = blocks.pairs.chunks(entries.div_ceil(count));
    let contents = chunks.map(|pairs| PackedChunk {
        mover,
        engines,
        blocks: PackedBlocks { pairs, ..blocks },
        entries,
    });
    // SAFETY: each chunk fits in a slot, and belongs to the ordered copy.
    unsafe { through_slots(mover, on.stream, blocks.side, (count, entries), contents) }
}

struct PackedChunk<'a> {
    mover: &'a MoverState,
    engines: DriverCalls<'a>,
    blocks: PackedBlocks<'a>,
    /// The pairs of the whole copy.
    entries: usize,
}

impl SlotContents for PackedChunk<'_> {
    fn is_whole_blocks(&self) -> bool {
        true
    }

    unsafe fn cross(&self, slot: u64) -> Result<Route> {
        let (blocks, bytes) = (self.blocks, self.blocks.run_bytes());
        let runs = blocks.pairs.iter().enumerate().map(|(position, &pair)| {
            let on_host = blocks.packing.packed_at(blocks.blocks_of(pair)[0], blocks.first_layer);
            let starts = blocks.side.pair(on_host, slot + (position * bytes) as u64);
            (0, (Span::new(starts, bytes), CopyAttributes::new()))
        });
        // SAFETY: each run joins the caller's slot to the packed rows of one ordered block.
        unsafe { self.engines.send_spans(runs, blocks.pairs.len(), self.entries) }
    }

    unsafe fn launch(&self, launches: &Launches<'_>, slot: u64) -> Result<Option<Route>> {
        let width = LaunchWidth { thread_blocks: self.mover.limits().thread_blocks, host: None };
        // SAFETY: the caller has reserved the slot, and ordered the blocks.
        launches
            .recorded(|| unsafe {
                self.blocks.launch(self.mover, launches.stream, Some(slot), width)
            })
            .map(Some)
    }
}
