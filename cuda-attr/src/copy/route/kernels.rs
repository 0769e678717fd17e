//! Whether one of a mover's kernels takes a copy, and how wide its launch is.

use super::slab::FEW_ROWS;
use super::{Load, MoverLimits, Transfer};
use crate::copy::check::{Checked, Placement, Shape};
use crate::{Error, Result};

/// One driver operation costs about as much as this many of the kernel's descriptors.
const ROWS_PER_OPERATION: usize = 512;
/// A copy of this size crosses the link in 50 µs or so, and then latency is what limits it.
const BRIEF_BYTES: usize = 2 << 20;
/// A layout of this size is worth a launch of its own, however few rows it has.
const LARGE_LAYOUT_BYTES: usize = 1 << 20;
/// The copy engines move rows of this size over the link as fast as a kernel does.
const ENGINE_ROW_BYTES: usize = 1024;
/// The strided kernels count tiles in 32 bits.
const MAX_STRIDED_BYTES: usize = 1 << 40;

pub(super) fn without_kernel_if(forbidden: bool, mover: &MoverLimits) -> MoverLimits {
    if forbidden {
        MoverLimits { thread_blocks: 0, link_thread_blocks: 0, brief_thread_blocks: 0, ..*mover }
    } else {
        *mover
    }
}

pub(super) fn is_scattered(mover: &MoverLimits, load: Load) -> bool {
    load.operations >= mover.kernel_min_entries && load.rows / ROWS_PER_OPERATION <= load.operations
}

/// The thread blocks to launch, or 0 if the kernel cannot take the copy.
pub(crate) fn kernel_width(mover: &MoverLimits, placement: [Placement; 2], load: Load) -> u32 {
    use Placement::{Device, Pinned};
    match placement {
        [Device, Device] => mover.thread_blocks,
        [Pinned, Device] | [Device, Pinned] if load.bytes <= BRIEF_BYTES => {
            mover.brief_thread_blocks
        }
        [Pinned, Device] | [Device, Pinned] => mover.link_thread_blocks,
        _ => 0,
    }
}

/// The thread blocks to launch, if the kernel is the fastest route.
pub(super) fn kernel(mover: &MoverLimits, placement: [Placement; 2], load: Load) -> Option<u32> {
    let is_small = load.bytes / load.operations <= mover.kernel_max_link_entry_bytes;
    let is_faster = is_scattered(mover, load) && (is_small || placement == [Placement::Device; 2]);
    Some(kernel_width(mover, placement, load)).filter(|&it| it > 0 && is_faster)
}

pub(super) fn required_kernel(
    mover: Option<MoverLimits>,
    placement: [Placement; 2],
    load: Load,
) -> Result<u32> {
    let why = match mover {
        None => "it was given a stream and not a mover",
        Some(mover) if mover.thread_blocks == 0 => "the kernel did not load, or is turned off",
        Some(mover) => match kernel_width(&mover, placement, load) {
            0 => "that takes device memory on one side, and the same or pinned memory on the other",
            thread_blocks => return Ok(thread_blocks),
        },
    };
    Err(Error::NeedsKernel { why })
}

/// Whether the strided kernels could take the copy, once it is in memory that they reach.
pub(super) fn suits_strided_kernels(mover: &MoverLimits, copy: &Checked<'_>, load: Load) -> bool {
    matches!(copy.shape, Shape::Strided(_))
        && mover.has_strided_kernels
        && load.bytes < MAX_STRIDED_BYTES
}

/// A launch of the strided kernels, or the reason why there can be none.
pub(super) fn strided_kernels(
    mover: Option<MoverLimits>,
    copy: &Checked<'_>,
    load: Load,
) -> Result<Transfer> {
    let mover = mover.map(|it| without_kernel_if(!suits_strided_kernels(&it, copy, load), &it));
    let thread_blocks = match (required_kernel(mover, copy.placement, load)?, mover) {
        (_, Some(mover)) if copy.placement == [Placement::Device; 2] => mover.strided_thread_blocks,
        (over_link, _) => over_link,
    };
    Ok(Transfer::Strided { thread_blocks })
}

/// Whether the strided kernels are the fastest route.
pub(crate) fn prefers_strided_kernels(mover: &MoverLimits, copy: &Checked<'_>, load: Load) -> bool {
    let Shape::Strided(strided) = &copy.shape else { return false };
    let layouts = strided.regions.len();
    let is_large = load.rows > layouts * FEW_ROWS
        || load.rows > layouts && load.bytes >= layouts * LARGE_LAYOUT_BYTES;
    let beats_driver = || {
        copy.placement == [Placement::Device; 2]
            || load.bytes / load.rows < ENGINE_ROW_BYTES
            || load.operations >= mover.kernel_min_entries
                && load.bytes / load.operations <= mover.kernel_max_link_entry_bytes
    };
    let can =
        suits_strided_kernels(mover, copy, load) && kernel_width(mover, copy.placement, load) > 0;
    can && is_large && load.rows >= mover.kernel_min_entries && beats_driver()
}
