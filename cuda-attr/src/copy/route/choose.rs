//! The one place that chooses a route.

use super::{
    Capabilities, Load, MoverLimits, Staging, Steps, StreamState, Transfer, driver_method,
};
use crate::copy::check::{Checked, Placement, Shape, check_limit};
use crate::stream::OUTLIVES_BUFFERS;
use crate::{Error, Feature, Method, Policy, Result, Side};

/// One driver operation costs about as much as this many of the kernel's descriptors.
const ROWS_PER_OPERATION: usize = 512;
/// A copy of this size crosses the link in 50 µs or so, and then latency is what limits it.
const BRIEF_BYTES: usize = 2 << 20;
/// Below this, waking a worker costs more than it saves.
const MIN_CHUNK_BYTES: usize = 256 << 10;
/// A download of this size would not stay in the CPU's cache anyway, and is faster past it.
const UNCACHED_BYTES: usize = 32 << 20;
/// Bypassing the cache takes a memory fence for each row, so it needs rows of this size.
const UNCACHED_ROW_BYTES: usize = 16 << 10;

/// The first case that fits decides.
#[inline(always)]
pub(crate) fn choose(copy: &Checked<'_>, on: &Capabilities<'_>) -> Result<Steps> {
    let [from, to] = copy.placement;
    let is_span = matches!(copy.shape, Shape::Span(_));
    // A slice is staged. Any other source that may vanish has to be waited for.
    let is_slice = copy.short_lived_source && is_span && from == Placement::Pageable;
    let waits = copy.short_lived_source && !is_slice;

    // 1. A graph runs later and again, so it takes only raw copies whose source will still be there,
    //    and tables, if the caller will order them.
    let is_capturing = on.stream == StreamState::Capturing;
    let enters_graph = is_capturing && on.may_enter_graph && on.table.is_some();
    if is_capturing && !enters_graph && (on.tracked || copy.short_lived_source) {
        let short_lived = "a graph would read a DuringApiCall source after it is gone";
        return Err(Error::Capturing {
            why: if on.tracked { OUTLIVES_BUFFERS } else { short_lived },
        });
    }
    // 2. The driver would refuse a hint for a missing device, so every route does.
    match &copy.shape {
        Shape::List(list) => {
            list.attributes.iter().try_for_each(|it| it.check_hints(on.device_count))?
        }
        _ => copy.attributes.check_hints(on.device_count)?,
    }
    // 3. Only the kernel can read the user's indices, or be one node of a graph.
    let usable = |it: &MoverLimits| without_kernel_if(on.policy == Policy::Plain, it);
    if let Some(table) = on.table.filter(|it| enters_graph || it.unchecked.is_some()) {
        let thread_blocks = required_kernel(on.mover.map(usable), [from, to], table.load)?;
        return Ok(Steps {
            transfer: Transfer::Table { thread_blocks },
            staging: None,
            waits,
            enters_graph,
        });
    }
    //    Strided copies and pools can be too many boxes for any other route.
    let has_rows = matches!(copy.shape, Shape::Strided(_) | Shape::Blocks(_));
    let load = match on.table {
        Some(table) => table.load,
        None if has_rows || on.mover.is_some() => Load::of(copy, on.max_pitch),
        None => Load::default(),
    };
    check_limit("driver operations", load.operations)?;

    // 4. A mover takes what it is faster at. A graph would replay that after its memory was reused.
    let mover = on.mover.filter(|_| !is_capturing && load.bytes > 0);
    if let Some(mover) = mover.map(usable) {
        // 4a. Many small pieces that the device can reach: the kernel.
        //     It finds the rows of a block by itself, so there each counts as a piece.
        let is_blocks = matches!(copy.shape, Shape::Blocks(_));
        let pieces = if is_blocks { Load { operations: load.rows, ..load } } else { load };
        if let Some(thread_blocks) = kernel(&mover, [from, to], pieces) {
            let transfer = match on.table {
                Some(_) => Transfer::Table { thread_blocks },
                None => {
                    Transfer::Kernel { thread_blocks, load, fallback: asked_for(copy, on, load)? }
                }
            };
            return Ok(Steps { transfer, staging: None, waits, enters_graph });
        }
        // 4b. Enough pageable memory: its workers stage it, and case 4a or a batch moves each chunk.
        if let Some(staging) = staging(&mover, [from, to], load) {
            let (load, fallback) =
                (load.of_chunk(staging.chunk_bytes), method(Feature::CopyBatch, on)?);
            let transfer = match kernel(&mover, [Placement::Pinned, Placement::Device], load) {
                Some(thread_blocks) => Transfer::Kernel { thread_blocks, load, fallback },
                None => Transfer::Driver(fallback),
            };
            return Ok(Steps { transfer, staging: Some(staging), waits, enters_graph });
        }
    }

    // 5. The driver may read a slice after the call has returned, so it gets a pinned copy.
    let staging = is_slice.then_some(Staging {
        side: Side::Source,
        chunk_bytes: on.slot_bytes,
        by_mover: false,
        bypasses_cache: false,
    });
    let method = if to.may_be_pageable() || from.may_be_pageable() && !is_slice {
        // 6. On pageable memory an attributed call can write ahead of the stream, and can go on after
        //    a context fault, when no wait is left to cover it. Plain calls do neither.
        Method::Plain
    } else {
        // 7. The call that was asked for, or what the policy allows in its place.
        asked_for(copy, on, load)?
    };
    Ok(Steps { transfer: Transfer::Driver(method), staging, waits, enters_graph })
}

#[inline(always)]
fn asked_for(copy: &Checked<'_>, on: &Capabilities<'_>, load: Load) -> Result<Method> {
    let is_strided = matches!(copy.shape, Shape::Strided(_));
    let has_boxes = matches!(copy.shape, Shape::Blocks(_)) && load.operations < load.rows;
    Ok(match method(if has_boxes { Feature::Copy3dBatch } else { copy.feature }, on)? {
        // Every driver with the single 3D call has the new batch too.
        Method::WithAttributes if is_strided && load.operations > 1 => Method::Batch,
        // A raw strided copy has no form of its own for one box.
        Method::Batch if is_strided && load.operations == 1 && !on.tracked => {
            method(Feature::Copy3dWithAttributes, on).unwrap_or(Method::Batch)
        }
        method => method,
    })
}

#[inline(always)]
fn method(feature: Feature, on: &Capabilities<'_>) -> Result<Method> {
    let policy = match on.policy {
        // A mover was asked for the fastest route, whichever that is.
        Policy::Native if on.mover.is_some() => Policy::Compatible,
        policy => policy,
    };
    driver_method(feature, policy, on.driver, on.stream)
}

fn without_kernel_if(forbidden: bool, mover: &MoverLimits) -> MoverLimits {
    if forbidden {
        MoverLimits { thread_blocks: 0, link_thread_blocks: 0, brief_thread_blocks: 0, ..*mover }
    } else {
        *mover
    }
}

fn is_scattered(mover: &MoverLimits, load: Load) -> bool {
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
fn kernel(mover: &MoverLimits, placement: [Placement; 2], load: Load) -> Option<u32> {
    let is_small = load.bytes / load.operations <= mover.kernel_max_link_entry_bytes;
    let is_faster = is_scattered(mover, load) && (is_small || placement == [Placement::Device; 2]);
    Some(kernel_width(mover, placement, load)).filter(|&it| it > 0 && is_faster)
}

fn required_kernel(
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

fn staging(mover: &MoverLimits, placement: [Placement; 2], load: Load) -> Option<Staging> {
    let side = match placement {
        [Placement::Pageable, Placement::Device] => Side::Source,
        [Placement::Device, Placement::Pageable] => Side::Destination,
        _ => return None,
    };
    let is_large = load.bytes >= mover.staging_min_bytes;
    // Staging hands the rows on one by one, which only the kernel does faster than a box.
    let is_faster = match mover.link_thread_blocks {
        0 => is_large && load.rows == load.operations,
        _ => is_large || is_scattered(mover, load),
    };
    let share = load.bytes / (2 * mover.workers).max(1);
    is_faster.then(|| Staging {
        side,
        chunk_bytes: share.max(MIN_CHUNK_BYTES).next_multiple_of(4096).min(mover.slot_bytes),
        by_mover: true,
        bypasses_cache: side == Side::Destination
            && load.bytes >= UNCACHED_BYTES
            && load.bytes / load.rows >= UNCACHED_ROW_BYTES,
    })
}
