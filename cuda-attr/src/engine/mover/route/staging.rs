//! Whether a mover stages a copy, and in what sizes.

use super::kernels::{CopyLaunch, faster_kernel, is_scattered};
use super::limits::{LaunchWidth, MoverLimits};
use crate::copy::Placement::{Device, Pageable, Pinned};
use crate::copy::check::Shape;
use crate::copy::route::{CopySize, RoutingFacts, driver_method};
use crate::engine::copy::EngineCopy;
use crate::engine::kernels::WORD;
use crate::engine::staging::{Staging, has_many_short_rows};
use crate::{Feature, Method, Result, Side};

/// Below this, waking the workers costs more than it saves.
const MIN_SHARED_BYTES: usize = 512 << 10;
/// Threads take their shares one at a time, about a microsecond apart.
const SHARES_PER_COPY: usize = 32;
const MIN_SHARE_BYTES: usize = 64 << 10;
/// The largest share of a chunk in memory, and in a file, where each share is a system call.
const MAX_SHARE_BYTES: [usize; 2] = [256 << 10, 512 << 10];
/// Copying this many bytes costs about as much as starting another run: in memory, and in a file.
const GAP_BYTES: [usize; 2] = [3, 4096];
/// This many workers pack runs faster than the link could carry their gaps.
const PACKING_WORKERS: usize = 4;

/// A pageable side, or a file, goes through the mover's pinned memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StagedRoute {
    pub staging: Staging,
    /// What one thread copies at a time; 0 if the calling thread does it all.
    pub share_bytes: usize,
    /// What moves a chunk of rows between its slot and the other side: the kernel, or else the driver.
    pub launch: Option<CopyLaunch>,
    pub method: Method,
    /// For the strided kernel that takes each packed box, unless every layout goes row by row.
    pub boxes: Option<LaunchWidth>,
    /// A packed box takes gaps of up to this size along, for the kernel to skip.
    pub max_gap: usize,
    /// The width of the converting kernel, if the chunks of an upload may go through the ring.
    #[cfg(feature = "convert")]
    pub ring_width: Option<LaunchWidth>,
}

impl StagedRoute {
    /// Staging, if the copy needs it or is faster for it.
    pub(super) fn of(
        copy: &EngineCopy<'_>,
        size: CopySize,
        on: &RoutingFacts<'_>,
        limits: &MoverLimits,
    ) -> Result<Option<Self>> {
        let side = match (copy.file_side(), copy.placement()) {
            (Some(side), _) => side,
            (None, [Pageable, Device]) => Side::Source,
            (None, [Device, Pageable]) => Side::Destination,
            _ => return Ok(None),
        };
        let is_large = size.bytes >= limits.staging_min_bytes;
        // Staging hands the rows on one by one, which only a kernel does faster than a box.
        let is_faster = match limits.link_thread_blocks {
            0 => is_large && size.rows == size.operations,
            _ if is_large => true,
            _ if boxes(side, copy, size, limits).is_some() => {
                size.operations >= limits.kernel_min_entries
            }
            _ => is_scattered(limits, size),
        };
        (is_faster || copy.files.is_some())
            .then(|| Self::at(side, copy, size, on, limits))
            .transpose()
    }

    /// Stages files on a plain stream, where the calling thread and the driver's plain calls do all the work.
    pub fn by_caller(copy: &EngineCopy<'_>, side: Side, bytes: usize, slot_bytes: usize) -> Self {
        let staging = Staging::new(copy, side, bytes, slot_bytes);
        Self {
            staging,
            share_bytes: 0,
            launch: None,
            method: Method::Plain,
            boxes: None,
            max_gap: 0,
            #[cfg(feature = "convert")]
            ring_width: None,
        }
    }

    /// Stages this side of a copy that is not empty.
    pub(crate) fn at(
        side: Side,
        copy: &EngineCopy<'_>,
        size: CopySize,
        on: &RoutingFacts<'_>,
        limits: &MoverLimits,
    ) -> Result<Self> {
        let (is_file, other_side) = (copy.files.is_some(), copy.placement()[1 - side as usize]);
        let in_slot = side.pair(Pinned, other_side);
        let staging = Staging::new(copy, side, size.bytes, limits.slot_bytes);
        let bytes = staging.chunk_bytes.min(size.bytes);
        let chunk =
            CopySize::of_spans(bytes.div_ceil(size.bytes / size.rows).min(size.rows), bytes);
        let launch =
            faster_kernel(limits, in_slot, chunk).map(|width| CopyLaunch::general(chunk, width));
        let method = match other_side {
            Device => driver_method(Feature::CopyBatch, on.policy, on.driver, on.stream)?,
            _ => Method::Plain,
        };
        let is_shared = size.bytes >= MIN_SHARED_BYTES.min(2 * limits.slot_bytes);
        let share_bytes = (size.bytes / SHARES_PER_COPY)
            .next_power_of_two()
            .clamp(MIN_SHARE_BYTES, MAX_SHARE_BYTES[usize::from(is_file)])
            .min(limits.slot_bytes / 2);
        // Only a source can take its gaps along, and a raw copy's may be another thread's to write.
        let may_read_gaps = side == Side::Source
            && copy.is_tracked
            && (is_file || limits.workers < PACKING_WORKERS);
        Ok(Self {
            // The kernel is fastest when both sides agree modulo a word.
            staging: Staging { alignment: if launch.is_some() { WORD } else { 1 }, ..staging },
            share_bytes: match is_shared {
                // A disk is fastest with large reads.
                true if staging.is_direct => staging.chunk_bytes,
                true => share_bytes,
                false => 0,
            },
            launch,
            method,
            boxes: boxes(side, copy, size, limits),
            max_gap: if may_read_gaps { GAP_BYTES[usize::from(is_file)] } else { 0 },
            #[cfg(feature = "convert")]
            ring_width: None,
        })
    }
}

/// The width of the kernel that takes packed boxes, if the copy has any.
fn boxes(
    side: Side,
    copy: &EngineCopy<'_>,
    size: CopySize,
    limits: &MoverLimits,
) -> Option<LaunchWidth> {
    let has_boxes = matches!(&copy.validated.shape, Shape::Strided(strided)
        if strided.regions.iter().any(|region| has_many_short_rows(region.row_bytes, &region.axes)));
    let in_slot = side.pair(Pinned, copy.placement()[1 - side as usize]);
    limits.strided_width(in_slot, size.bytes).filter(|_| has_boxes)
}
