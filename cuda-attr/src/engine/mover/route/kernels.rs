//! Whether one of a mover's kernels takes a copy, and which one.

use super::limits::{LaunchWidth, MoverLimits};
use crate::copy::Placement;
use crate::copy::check::{Blocks, Shape, positions};
use crate::copy::route::CopySize;
use crate::engine::copy::EngineCopy;
use crate::engine::kernels::abi::{CARRIED_WORDS, THREADS};
use crate::engine::kernels::{Entries, JobBases, WORD, as_pairs, tile_bytes};
use crate::kinds::{DESTINATION, SOURCE};
use crate::{Error, Result};

/// One driver operation costs about as much as this many of the kernel's descriptors.
const ROWS_PER_OPERATION: usize = 512;
/// One launch costs about as much as this many descriptors.
const ROWS_PER_LAUNCH: usize = 128;
/// A layout of this size is worth a launch of its own, however few rows it has.
const LARGE_LAYOUT_BYTES: usize = 1 << 20;
/// The copy engines move rows of this size over the link as fast as a kernel does.
const ENGINE_ROW_BYTES: usize = 1024;
/// The copy kernel finds each row by dividing, which takes longer than moving a row below this size.
const SHORT_ROW_BYTES: usize = 256;
/// This many short rows, with so many in each layer of a block, go faster by the strided kernels.
const MANY_SHORT_ROWS: usize = 16 << 10;
const SHORT_ROWS_PER_LAYER: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CopyKernel {
    General,
    SmallBlocks,
    /// A strided kernel, with each layer of each block as one layout.
    Strided,
}

/// How a kernel is launched for blocks or spans.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CopyLaunch {
    pub kernel: CopyKernel,
    pub width: LaunchWidth,
    pub tile_bytes: usize,
    /// About how many tiles there are, and no fewer.
    pub tiles: usize,
}

impl CopyLaunch {
    pub fn general(size: CopySize, width: LaunchWidth) -> Self {
        let tile_bytes = tile_bytes(size, width);
        let tiles = size.rows.saturating_add(size.bytes / tile_bytes);
        Self { kernel: CopyKernel::General, width, tile_bytes, tiles }
    }

    /// `strided` is the width of the strided kernels, if the copy may take those.
    pub(super) fn of(
        copy: &EngineCopy<'_>,
        size: CopySize,
        width: LaunchWidth,
        strided: Option<LaunchWidth>,
    ) -> Self {
        let (launch, entries) =
            (Self::general(size, width), copy.table().map(|table| table.entries));
        match (entries, as_pairs(&copy.validated.shape)) {
            (Some(Entries::Spans { tile_bytes, .. }), _) => Self { tile_bytes, ..launch },
            (Some(Entries::UserPairs { .. }), _) | (_, None) => launch,
            (_, Some(blocks)) => {
                let bases = JobBases::of_blocks(blocks, copy);
                // Pairs that ride in the launch itself save more than the small kernel does.
                let is_carried = entries.is_none() && size.rows + 2 <= CARRIED_WORDS as usize;
                let small =
                    || if is_carried { None } else { launch.for_small_blocks(blocks, bases) };
                launch.for_short_rows(blocks, bases, strided).or_else(small).unwrap_or(launch)
            }
        }
    }

    /// The kernel of small blocks takes aligned ones that a warp moves at once, if each warp would have few.
    fn for_small_blocks(self, blocks: &Blocks<'_>, bases: JobBases<'_>) -> Option<Self> {
        let grid = (blocks.pairs.len() as u32).div_ceil(THREADS / 32);
        let bits = (blocks.row_bytes | blocks.strides[SOURCE] | blocks.strides[DESTINATION]) as u64;
        let suits = self.width.host.is_none()
            && blocks.rows_per_block() == 1
            && (256..=4096).contains(&blocks.row_bytes)
            && grid / 2 <= self.width.thread_blocks
            && bases.words().all(|base| (base | bits).is_multiple_of(WORD as u64));
        let width = LaunchWidth { thread_blocks: grid.min(self.width.thread_blocks), host: None };
        suits.then_some(Self { kernel: CopyKernel::SmallBlocks, width, ..self })
    }

    /// The strided kernels take blocks of many short rows, if every layer of every block is aligned alike.
    pub(super) fn for_short_rows(
        self,
        blocks: &Blocks<'_>,
        bases: JobBases<'_>,
        strided: Option<LaunchWidth>,
    ) -> Option<Self> {
        let is_aligned_alike = |side: usize| {
            let layers = bases.addresses[side];
            blocks.strides[side].is_multiple_of(WORD)
                && layers.iter().all(|base| (base ^ layers[0]).is_multiple_of(WORD as u64))
        };
        let suits = blocks.row_bytes < SHORT_ROW_BYTES
            && positions(&blocks.axes) >= SHORT_ROWS_PER_LAYER
            && self.tiles >= MANY_SHORT_ROWS
            && (0..2).all(is_aligned_alike);
        strided.filter(|_| suits).map(|width| Self { kernel: CopyKernel::Strided, width, ..self })
    }
}

pub(super) fn is_scattered(limits: &MoverLimits, size: CopySize) -> bool {
    size.operations >= limits.kernel_min_entries
        && size.rows / ROWS_PER_OPERATION <= size.operations
}

/// The width of the copy kernel, if that can take a copy and is faster than the driver.
pub(super) fn faster_kernel(
    limits: &MoverLimits,
    placement: [Placement; 2],
    size: CopySize,
) -> Option<LaunchWidth> {
    let is_small = |host| limits.is_small_entry(host, size.bytes / size.operations, size.bytes);
    limits
        .width(placement)
        .filter(|width| is_scattered(limits, size) && width.host.is_none_or(is_small))
}

pub(crate) const SIDES_OUT_OF_REACH: &str =
    "that takes device memory on one side, and the same or pinned memory on the other";

/// Returns the width of the kernel for a copy that only a kernel can take, or says why there is none.
pub(crate) fn required(
    width: Option<LaunchWidth>,
    limits: &MoverLimits,
    placement: [Placement; 2],
) -> Result<LaunchWidth> {
    let why = match limits.width(placement) {
        None if limits.thread_blocks > 0 => SIDES_OUT_OF_REACH,
        _ => "the kernel did not load, or is turned off",
    };
    width.ok_or(Error::NeedsKernel { why })
}

/// Whether layouts of this size are each worth a launch.
pub(super) fn are_large(layouts: usize, size: CopySize) -> bool {
    size.rows > layouts * ROWS_PER_LAUNCH
        || size.rows > layouts && size.bytes >= layouts * LARGE_LAYOUT_BYTES
}

/// Whether the strided kernels move large layouts of this size faster than the driver.
pub(super) fn beat_driver(limits: &MoverLimits, width: LaunchWidth, size: CopySize) -> bool {
    let is_scattered = size.operations >= limits.kernel_min_entries
        && width.host.is_none_or(|host| {
            limits.is_small_entry(host, size.bytes / size.operations, size.bytes)
        });
    size.rows >= limits.kernel_min_entries
        && (width.host.is_none() || size.bytes / size.rows < ENGINE_ROW_BYTES || is_scattered)
}

/// The width of the strided kernels, if those are the fastest route.
pub(super) fn faster_strided(
    limits: &MoverLimits,
    copy: &EngineCopy<'_>,
    size: CopySize,
) -> Option<LaunchWidth> {
    let Shape::Strided(strided) = &copy.validated.shape else { return None };
    let is_faster = |&width: &LaunchWidth| {
        are_large(strided.regions.len(), size) && beat_driver(limits, width, size)
    };
    limits.strided_width(copy.placement(), size.bytes).filter(is_faster)
}
