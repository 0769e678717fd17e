//! The one place that chooses a route.

use super::{
    Capabilities, Load, MoverLimits, Staging, Steps, StreamState, Transfer, driver_method,
};
use crate::copy::check::{Checked, Placement, Shape, check_limit};
use crate::stream::OUTLIVES_BUFFERS;
use crate::{Error, Feature, Method, Policy, Result, Side};

/// One driver operation costs about as much as this many of the kernel's descriptors.
const ROWS_PER_OPERATION: usize = 512;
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

    // 1. A graph runs later and again, so it takes only raw copies whose source will still be there.
    if on.stream == StreamState::Capturing && (on.tracked || copy.short_lived_source) {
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
    // 3. Strided copies and pools can be too many boxes for any route.
    let has_rows = matches!(copy.shape, Shape::Strided(_) | Shape::Blocks(_));
    let load =
        if has_rows || on.mover.is_some() { Load::of(copy, on.max_pitch) } else { Load::default() };
    check_limit("driver operations", load.operations)?;

    // 4. A mover takes what it is faster at. A graph would replay that after its memory was reused.
    let mover = on.mover.filter(|_| on.stream != StreamState::Capturing && load.bytes > 0);
    if let Some(mover) = mover.map(|it| without_kernel_if(on.policy == Policy::Plain, it)) {
        // 4a. Many small pieces that the device can reach: the kernel.
        //     It finds the rows of a block by itself, so there each counts as a piece.
        let is_blocks = matches!(copy.shape, Shape::Blocks(_));
        let pieces = if is_blocks { Load { operations: load.rows, ..load } } else { load };
        if let Some(thread_blocks) = kernel(&mover, [from, to], pieces) {
            let transfer =
                Transfer::Kernel { thread_blocks, load, fallback: asked_for(copy, on, load)? };
            return Ok(Steps { transfer, staging: None, waits });
        }
        // 4b. Enough pageable memory: its workers stage it, and case 4a or a batch moves each chunk.
        if let Some(staging) = staging(&mover, [from, to], load) {
            let (load, fallback) =
                (load.of_chunk(staging.chunk_bytes), method(Feature::CopyBatch, on)?);
            let transfer = match kernel(&mover, [Placement::Pinned, Placement::Device], load) {
                Some(thread_blocks) => Transfer::Kernel { thread_blocks, load, fallback },
                None => Transfer::Driver(fallback),
            };
            return Ok(Steps { transfer, staging: Some(staging), waits });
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
    Ok(Steps { transfer: Transfer::Driver(method), staging, waits })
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
        MoverLimits { thread_blocks: 0, link_thread_blocks: 0, ..*mover }
    } else {
        *mover
    }
}

fn is_scattered(mover: &MoverLimits, load: Load) -> bool {
    load.operations >= mover.kernel_min_entries && load.rows / ROWS_PER_OPERATION <= load.operations
}

/// The thread blocks to launch, if the kernel is the fastest route.
fn kernel(mover: &MoverLimits, placement: [Placement; 2], load: Load) -> Option<u32> {
    use Placement::{Device, Pinned};
    let is_small = load.bytes / load.operations <= mover.kernel_max_link_entry_bytes;
    let thread_blocks = match placement {
        [Device, Device] => mover.thread_blocks,
        [Pinned, Device] | [Device, Pinned] if is_small => mover.link_thread_blocks,
        _ => 0,
    };
    (thread_blocks > 0 && is_scattered(mover, load)).then_some(thread_blocks)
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
