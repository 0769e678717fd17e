//! The one place that chooses a route.

use super::kernels::{
    kernel, prefers_strided_kernels, required_kernel, strided_kernels, without_kernel_if,
};
use super::{
    Capabilities, Load, MoverLimits, Steps, StreamState, Transfer, driver_method, staging,
};
use crate::copy::check::{Checked, Placement, Shape, check_limit};
use crate::error::DRIVER_OPERATIONS;
use crate::stream::OUTLIVES_BUFFERS;
use crate::{Error, Feature, Method, Policy, Result, Side};

/// The first case that fits decides.
#[inline(always)]
pub(crate) fn choose(copy: &Checked<'_>, on: &Capabilities<'_>) -> Result<Steps> {
    let [from, to] = copy.placement;
    let is_span = matches!(copy.shape, Shape::Span(_));
    // A slice is staged. Any other source that may vanish has to be waited for.
    let is_slice = copy.short_lived_source && is_span && from == Placement::Pageable;
    let waits = copy.short_lived_source && !is_slice;

    // 1. A graph runs later and again, so it takes only raw copies whose source will still be there,
    //    and tables and layouts, if the caller will order them.
    let is_capturing = on.stream == StreamState::Capturing;
    let is_strided = matches!(copy.shape, Shape::Strided(_));
    let is_layout = is_strided && on.tracked && !copy.placement.contains(&Placement::File);
    let enters_graph = is_capturing && on.may_enter_graph && (on.table.is_some() || is_layout);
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
    let has_rows = is_strided || matches!(copy.shape, Shape::Blocks(_));
    let load = match on.table {
        Some(table) => table.load,
        None if has_rows || on.mover.is_some() => Load::of(copy, on.max_pitch),
        None => Load::default(),
    };
    let steps = |transfer, staging| Ok(Steps { transfer, staging, waits, enters_graph });
    if enters_graph {
        return steps(strided_kernels(on.mover.map(usable), copy, load)?, None);
    }
    //    Strided copies and pools can be too many boxes for any route that lists them.
    let within_limit = || check_limit(DRIVER_OPERATIONS, load.operations);

    // 4. A mover takes what it is faster at. A graph would replay that after its memory was reused.
    let mover = on.mover.filter(|_| !is_capturing && load.bytes > 0);
    if let Some(mover) = mover.map(usable) {
        // 4a. Large layouts that the device can reach: the strided kernels.
        if prefers_strided_kernels(&mover, copy, load) {
            return steps(strided_kernels(Some(mover), copy, load)?, None);
        }
        // 4b. Many small pieces that the device can reach: the kernel.
        //     It finds the rows of a block by itself, so there each counts as a piece.
        let is_blocks = matches!(copy.shape, Shape::Blocks(_));
        let pieces = if is_blocks { Load { operations: load.rows, ..load } } else { load };
        if let Some(thread_blocks) = kernel(&mover, [from, to], pieces) {
            within_limit()?;
            let transfer = match on.table {
                Some(_) => Transfer::Table { thread_blocks },
                None => {
                    Transfer::Kernel { thread_blocks, load, fallback: asked_for(copy, on, load)? }
                }
            };
            return steps(transfer, None);
        }
        // 4c. Files, or enough pageable memory: its workers stage it, and 4a, 4b or the driver moves
        //     each chunk.
        if let Some(staging) = staging::by_mover(&mover, copy, on, load) {
            if staging.slab_thread_blocks == 0 {
                within_limit()?;
            }
            let other_side = copy.placement[1 - staging.side as usize];
            let fallback = match other_side {
                Placement::Device => method(Feature::CopyBatch, on)?,
                _ => Method::Plain,
            };
            let load = load.of_chunk(staging.chunk_bytes);
            let transfer = match kernel(&mover, [Placement::Pinned, other_side], load) {
                Some(thread_blocks) => Transfer::Kernel { thread_blocks, load, fallback },
                None => Transfer::Driver(fallback),
            };
            return steps(transfer, Some(staging));
        }
    }
    within_limit()?;

    // 5. The driver cannot reach a file, and may read a slice after the call has returned, so it gets a
    //    pinned copy of either.
    let staging = match (&copy.shape, from, to) {
        (&Shape::Span(bytes), ..) if is_slice => Some((Side::Source, bytes)),
        (_, Placement::File, _) => Some((Side::Source, load.bytes)),
        (_, _, Placement::File) => Some((Side::Destination, load.bytes)),
        _ => None,
    };
    let staging = staging.map(|(side, bytes)| staging::by_caller(side, bytes, on.slot_bytes));
    let method = if to.may_be_pageable() || from.may_be_pageable() && !is_slice {
        // 6. On pageable memory an attributed call can write ahead of the stream, and can go on after
        //    a context fault, when no wait is left to cover it. Plain calls do neither.
        Method::Plain
    } else {
        // 7. The call that was asked for, or what the policy allows in its place.
        asked_for(copy, on, load)?
    };
    steps(Transfer::Driver(method), staging)
}

/// Why these steps take another of the driver's calls than the one that was asked for, if they do.
pub(crate) fn weakened(
    copy: &Checked<'_>,
    on: &Capabilities<'_>,
    steps: &Steps,
) -> Option<&'static str> {
    let Transfer::Driver(method) = steps.transfer else { return None };
    if copy.feature == Feature::Baseline || on.policy == Policy::Plain {
        return None;
    }
    match on.stream {
        StreamState::Legacy => Some("the legacy stream takes only plain calls"),
        StreamState::Capturing => Some("a capturing stream takes only plain calls"),
        _ if !on.driver.has(copy.feature) => Some("the driver is too old for the call"),
        _ => (method == Method::Plain).then_some("pageable memory takes only plain calls"),
    }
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
