//! The one place that chooses among the driver's routes.

use super::{CopySize, StreamState, driver_method};
use crate::copy::Placement;
use crate::copy::check::{Shape, check_limit};
use crate::copy::exec::Located;
use crate::copy::staging::Staging;
use crate::error::{CONVERTS_WITHOUT_MOVER, DRIVER_OPERATIONS, STAGED_IN_GRAPH};
use crate::stream::OUTLIVES_BUFFERS;
use crate::support::Support;
use crate::{Error, Feature, Method, Policy, Result, Side};

/// All that routing knows besides the copy.
#[derive(Clone, Copy)]
pub(crate) struct Capabilities<'a> {
    pub driver: &'a Support,
    pub device_count: usize,
    /// The longest distance between rows that the driver's 3D calls take.
    pub max_pitch: usize,
    /// The most that the device's own staging memory takes at once.
    pub slot_bytes: usize,
    pub policy: Policy,
    pub stream: StreamState,
    /// Whether the caller has undertaken to order the launches of a graph.
    pub may_enter_graph: bool,
}

/// How the driver carries out a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DriverSteps {
    /// With staging, these are the calls between pinned memory and the other side.
    pub call: DriverCall,
    pub staging: Option<Staging>,
    pub bytes: usize,
    pub fallback_reason: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DriverCall {
    pub method: Method,
    /// Whether it takes 3D boxes, and not spans.
    pub takes_boxes: bool,
}

/// Refuses what no route could take.
#[inline(always)]
pub(crate) fn admit(copy: &Located<'_>, on: &Capabilities<'_>) -> Result<()> {
    // A graph runs later and again, so its memory must be ordered by the caller, and still be there.
    if on.stream == StreamState::Capturing {
        if copy.is_tracked && !on.may_enter_graph {
            return Err(Error::Capturing { why: OUTLIVES_BUFFERS });
        }
        if !copy.is_tracked && copy.places[0].is_short_lived {
            return Err(Error::Capturing {
                why: "a graph would read a DuringApiCall source after it is gone",
            });
        }
    }
    // The driver would refuse a hint for a missing device, so every route does.
    let hinted = match &copy.checked.shape {
        Shape::List(list) => list.hinted_device,
        _ => copy.checked.attributes.hinted_device(),
    };
    match hinted {
        Some(ordinal) if ordinal >= on.device_count => {
            Err(Error::NoSuchDevice { ordinal, count: on.device_count })
        }
        _ => Ok(()),
    }
}

/// The copy must have been [admitted](admit).
#[inline(always)]
pub(crate) fn choose(copy: &Located<'_>, on: &Capabilities<'_>) -> Result<DriverSteps> {
    if on.stream == StreamState::Capturing && copy.is_tracked {
        return Err(STAGED_IN_GRAPH);
    }
    if copy.places[0].conversion.is_some() {
        return Err(CONVERTS_WITHOUT_MOVER);
    }
    let (size, [from, to]) = (CopySize::of(copy, on.max_pitch), copy.placement());
    check_limit(DRIVER_OPERATIONS, size.operations)?;

    // The driver cannot reach a file, and may read a slice after the call has returned, so it gets a pinned
    // copy of either.
    let staged_side = match (from, to) {
        (Placement::File, _) => Some(Side::Source),
        (_, Placement::File) => Some(Side::Destination),
        _ => copy.is_from_slice().then_some(Side::Source),
    };
    let staging = staged_side.map(|side| Staging::new(copy, side, size.bytes, on.slot_bytes));
    // On pageable memory an attributed call can write ahead of the stream, and can go on after a context
    // fault, when no wait is left to cover it. Plain calls do neither.
    let is_pageable = to.may_be_pageable() || from.may_be_pageable() && !copy.is_from_slice();
    let call = driver_call(
        copy,
        size,
        &Capabilities { policy: if is_pageable { Policy::Plain } else { on.policy }, ..*on },
    )?;
    let fallback_reason = fallback_reason(copy.checked.feature, call.method, on);
    Ok(DriverSteps { call, staging, bytes: size.bytes, fallback_reason })
}

/// The call that was asked for, or what the policy allows in its place.
#[inline(always)]
pub(crate) fn driver_call(
    copy: &Located<'_>,
    size: CopySize,
    on: &Capabilities<'_>,
) -> Result<DriverCall> {
    let method = |feature| driver_method(feature, on.policy, on.driver, on.stream);
    let is_strided = matches!(copy.checked.shape, Shape::Strided(_));
    // Blocks go as boxes only where that takes fewer operations.
    let has_boxed_blocks = !is_strided && size.operations < size.rows;
    let is_single = size.operations <= 1 && !copy.has_seams();
    let method =
        match method(if has_boxed_blocks { Feature::Copy3dBatch } else { copy.checked.feature })? {
            // Every driver with the single calls has the new batches too.
            Method::WithAttributes if !is_single => Method::Batch,
            // A raw strided copy has no form of its own for one box.
            Method::Batch if is_strided && size.operations == 1 && !copy.is_tracked => {
                method(Feature::Copy3dWithAttributes).unwrap_or(Method::Batch)
            }
            method => method,
        };
    Ok(DriverCall { method, takes_boxes: is_strided || has_boxed_blocks })
}

/// Why this method is another than the feature's own call, if it is.
#[inline(always)]
pub(crate) fn fallback_reason(
    feature: Feature,
    method: Method,
    on: &Capabilities<'_>,
) -> Option<&'static str> {
    if feature == Feature::Baseline || on.policy == Policy::Plain {
        return None;
    }
    match on.stream {
        StreamState::Legacy => Some("the legacy stream takes only plain calls"),
        StreamState::Capturing => Some("a capturing stream takes only plain calls"),
        _ if !on.driver.has(feature) => Some("the driver is too old for the call"),
        _ => (method == Method::Plain).then_some("pageable memory takes only plain calls"),
    }
}
