//! Whether a copy crosses the link by copy engine, through the ring.

use std::borrow::Cow;

use super::first::MoverRoute;
use super::kernels::{CopyKernel, CopyLaunch};
use super::limits::{LaunchWidth, MoverLimits};
use crate::copy::Placement::Device;
use crate::copy::check::{List, Shape};
use crate::copy::route::{CopySize, RoutingFacts, StreamState, driver_method};
use crate::engine::copy::EngineCopy;
use crate::engine::kernels::{JobBases, as_pairs};
use crate::engine::ring::{WholeBlocks, host_runs};
use crate::engine::staging::{Chunk, Staging};
use crate::{Feature, Method, Result, Side};

/// The copy engines move runs between the host and a slot, and a kernel does the rest within the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RingRoute {
    pub host: Side,
    /// The method of the driver calls that use the copy engines.
    pub method: Method,
    pub launch: CopyLaunch,
    pub chunks: RingChunks,
    /// About how many chunks there are.
    pub count: usize,
}

/// What fills a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RingChunks {
    Blocks {
        whole: WholeBlocks,
        per_slot: usize,
    },
    /// Rows, and with `boxes`, packed boxes for the strided kernels.
    Pieces {
        staging: Staging,
        boxes: Option<LaunchWidth>,
    },
}

impl RingRoute {
    /// The ring takes over from a kernel that would cross the link, if the host's side comes in long runs.
    /// A raw copy never takes the ring, because we cannot know that its runs each lie in one allocation.
    pub fn instead_of(
        route: &MoverRoute,
        copy: &EngineCopy<'_>,
        size: CopySize,
        on: &RoutingFacts<'_>,
        limits: &MoverLimits,
    ) -> Result<Option<Self>> {
        let (width, is_strided) = match *route {
            _ if on.stream == StreamState::Capturing => return Ok(None),
            MoverRoute::Kernel { launch, fallback: Some(_) } => (launch.width, false),
            MoverRoute::Strided(width) => (width, true),
            #[cfg(feature = "convert")]
            MoverRoute::Converting(width) if copy.placement().contains(&Device) => (width, true),
            _ => return Ok(None),
        };
        let most_runs = size.bytes / limits.ring_min_run_bytes.max(1);
        let is_possible = limits.ring_slot_bytes > 0 && copy.is_tracked && most_runs > 0;
        let Some(host) = width.host.filter(|_| is_possible) else { return Ok(None) };
        let count = size.bytes.div_ceil(limits.ring_slot_bytes);
        let chunk = CopySize::of_spans(size.rows.div_ceil(count), size.bytes.div_ceil(count));
        let launch = CopyLaunch::general(
            chunk,
            LaunchWidth { thread_blocks: limits.thread_blocks, host: None },
        );
        let strided = limits.strided_width([Device; 2], chunk.bytes);

        let (launch, chunks, count) = if let Some(blocks) = as_pairs(&copy.validated.shape) {
            let fits = |whole: &WholeBlocks| {
                whole.bytes <= limits.ring_slot_bytes
                    && whole.runs(blocks, &blocks.pairs).nth(most_runs).is_none()
            };
            let Some(whole) = WholeBlocks::of(blocks, host).filter(fits) else { return Ok(None) };
            let count = blocks.pairs.len().div_ceil(limits.ring_slot_bytes / whole.bytes);
            let in_slot = whole.in_slot(blocks, Cow::Borrowed(&[]));
            let launch = launch
                .for_short_rows(&in_slot, JobBases::of_blocks(blocks, copy), strided)
                .unwrap_or(launch);
            (
                launch,
                RingChunks::Blocks { whole, per_slot: blocks.pairs.len().div_ceil(count) },
                count,
            )
        } else {
            let staging = Staging {
                side: host,
                chunk_bytes: limits.ring_slot_bytes,
                bypasses_cache: false,
                alignment: 1,
                unit: 1,
                is_in_place: false,
                is_direct: false,
            };
            let boxes = strided.filter(|_| is_strided);
            // A plan's table keeps its entries off the host, and the ring would describe each again.
            if copy.table().is_some() {
                return Ok(None);
            }
            let is_scattered = match &copy.validated.shape {
                Shape::List(list) => list_has_more_runs(list, host, most_runs),
                _ => has_more_runs(Chunk::first(copy, &staging, boxes.map(|_| 0)), most_runs),
            };
            if is_scattered {
                return Ok(None);
            }
            (launch, RingChunks::Pieces { staging, boxes }, count)
        };
        let method = driver_method(Feature::CopyBatch, on.policy, on.driver, on.stream)?;
        Ok(Some(Self { host, method, launch, chunks, count }))
    }

    pub fn needs_strided_kernels(&self) -> bool {
        self.launch.kernel == CopyKernel::Strided
            || matches!(self.chunks, RingChunks::Pieces { boxes: Some(_), .. })
    }
}

/// It stops at the first run too many, so a scattered copy is turned down quickly.
fn has_more_runs(mut chunk: Chunk<'_>, mut most: usize) -> bool {
    while chunk.rows.piece().is_some() {
        let Some(left) = most.checked_sub(host_runs(chunk, 0).take(most + 1).count()) else {
            return true;
        };
        most = left;
        chunk.advance();
    }
    false
}

/// The same for a list, which can be long enough for this count to delay the copy.
fn list_has_more_runs(list: &List, host: Side, most: usize) -> bool {
    let side = host as usize;
    let mut runs = list.items.chunk_by(|item, next| {
        item.buffers[side] == next.buffers[side]
            && item.offsets[side] + item.bytes as u64 == next.offsets[side]
    });
    runs.nth(most).is_some()
}
