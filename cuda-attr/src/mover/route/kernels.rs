//! Whether one of a mover's kernels takes a copy, which one, and how wide its launch is.

use super::Limits;
use crate::copy::Placement;
use crate::copy::check::Shape;
use crate::copy::exec::Located;
use crate::copy::route::CopySize;
use crate::mover::abi::{CARRIED_WORDS, THREADS};
use crate::mover::job::{Bases, WORD, as_pairs, tile_bytes};
use crate::mover::packed_box::FEW_ROWS;
use crate::mover::table::{Entries, Table};
use crate::{Error, Result};

/// One driver operation costs about as much as this many of the kernel's descriptors.
const ROWS_PER_OPERATION: usize = 512;
/// A layout of this size is worth a launch of its own, however few rows it has.
const LARGE_LAYOUT_BYTES: usize = 1 << 20;
/// The copy engines move rows of this size over the link as fast as a kernel does.
const ENGINE_ROW_BYTES: usize = 1024;
/// The strided kernels count tiles in 32 bits.
const MAX_STRIDED_BYTES: usize = 1 << 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CopyKernel {
    General,
    SmallBlocks,
}

/// How the kernel for blocks and spans is launched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CopyLaunch {
    pub kernel: CopyKernel,
    pub thread_blocks: u32,
    pub tile_bytes: usize,
    /// About how many tiles there are, and no fewer.
    pub tiles: usize,
}

impl CopyLaunch {
    pub fn general(size: CopySize, thread_blocks: u32) -> Self {
        let tile_bytes = tile_bytes(size, thread_blocks);
        let tiles = size.rows.saturating_add(size.bytes / tile_bytes);
        Self { kernel: CopyKernel::General, thread_blocks, tile_bytes, tiles }
    }

    pub fn of(copy: &Located<'_>, size: CopySize, thread_blocks: u32) -> Self {
        let launch = Self::general(size, thread_blocks);
        match Table::of(copy).map(|table| table.entries) {
            Some(Entries::Spans { tile_bytes, .. }) => Self { tile_bytes, ..launch },
            Some(Entries::UserPairs { .. }) => launch,
            // Pairs that ride in the launch itself save more than the small kernel does.
            None if size.rows + 2 <= CARRIED_WORDS as usize => launch,
            _ => launch.for_small_blocks(copy),
        }
    }

    /// The kernel of small blocks takes aligned ones that a warp moves at once, if each warp would have few.
    fn for_small_blocks(self, copy: &Located<'_>) -> Self {
        let Some(blocks) = as_pairs(&copy.checked.shape) else { return self };
        let grid = (blocks.pairs.len() as u32).div_ceil(THREADS / 32);
        let bits = (blocks.row_bytes | blocks.strides[0] | blocks.strides[1]) as u64;
        let suits = blocks.rows_per_block() == 1
            && (256..=4096).contains(&blocks.row_bytes)
            && grid / 2 <= self.thread_blocks
            && Bases::of_blocks(blocks, copy)
                .words()
                .all(|base| (base | bits).is_multiple_of(WORD as u64));
        let small = Self {
            kernel: CopyKernel::SmallBlocks,
            thread_blocks: grid.min(self.thread_blocks),
            ..self
        };
        if suits { small } else { self }
    }
}

pub(super) fn is_scattered(limits: &Limits, size: CopySize) -> bool {
    size.operations >= limits.kernel_min_entries
        && size.rows / ROWS_PER_OPERATION <= size.operations
}

/// Whether the copy kernel can take a copy, and is the fastest route.
pub(super) fn is_kernel_faster(limits: &Limits, placement: [Placement; 2], size: CopySize) -> bool {
    let is_small = size.bytes / size.operations <= limits.kernel_max_link_entry_bytes;
    is_scattered(limits, size)
        && (is_small || placement == [Placement::Device; 2])
        && limits.width(placement, size.bytes) > 0
}

/// The thread blocks for a copy that only a kernel can take.
pub(super) fn required_width(
    limits: &Limits,
    placement: [Placement; 2],
    size: CopySize,
) -> Result<u32> {
    let why = match (limits.thread_blocks, limits.width(placement, size.bytes)) {
        (0, _) => "the kernel did not load, or is turned off",
        (_, 0) => {
            "that takes device memory on one side, and the same or pinned memory on the other"
        }
        (_, thread_blocks) => return Ok(thread_blocks),
    };
    Err(Error::NeedsKernel { why })
}

/// Whether the strided kernels could take the copy, once it is in memory that they reach.
pub(super) fn suits_strided_kernels(limits: &Limits, copy: &Located<'_>, size: CopySize) -> bool {
    matches!(copy.checked.shape, Shape::Strided(_))
        && limits.has_strided_kernels
        && size.bytes < MAX_STRIDED_BYTES
}

/// The thread blocks for the strided kernels, or the reason why they cannot be launched.
pub(super) fn strided_width(limits: &Limits, copy: &Located<'_>, size: CopySize) -> Result<u32> {
    let usable = limits.without_kernels_if(!suits_strided_kernels(limits, copy, size));
    let over_link = required_width(&usable, copy.placement(), size)?;
    Ok(if copy.placement() == [Placement::Device; 2] {
        limits.strided_thread_blocks
    } else {
        over_link
    })
}

/// Whether the strided kernels are the fastest route.
pub(crate) fn prefers_strided_kernels(limits: &Limits, copy: &Located<'_>, size: CopySize) -> bool {
    let Shape::Strided(strided) = &copy.checked.shape else { return false };
    let layouts = strided.regions.len();
    let is_large = size.rows > layouts * FEW_ROWS
        || size.rows > layouts && size.bytes >= layouts * LARGE_LAYOUT_BYTES;
    let beats_driver = || {
        copy.placement() == [Placement::Device; 2]
            || size.bytes / size.rows < ENGINE_ROW_BYTES
            || size.operations >= limits.kernel_min_entries
                && size.bytes / size.operations <= limits.kernel_max_link_entry_bytes
    };
    let can =
        suits_strided_kernels(limits, copy, size) && limits.width(copy.placement(), size.bytes) > 0;
    can && is_large && size.rows >= limits.kernel_min_entries && beats_driver()
}
