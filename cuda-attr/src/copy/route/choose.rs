//! The one place that chooses among the driver's routes.

use super::method::{StreamState, driver_method};
use super::size::CopySize;
use crate::copy::ResolvedCopy;
use crate::copy::check::{Shape, check_limit};
use crate::driver::DriverSupport;
use crate::error::{DRIVER_CANNOT_CONVERT, DRIVER_OPERATIONS, OUTLIVES_BUFFERS, STAGED_IN_GRAPH};
use crate::kinds::SOURCE;
use crate::{Error, Feature, Method, Policy, Result};

/// All that routing knows besides the copy.
#[derive(Clone, Copy)]
pub(crate) struct RoutingFacts<'a> {
    pub driver: &'a DriverSupport,
    pub device_count: usize,
    /// The longest distance between rows that the driver's 3D calls take.
    pub max_pitch: usize,
    pub policy: Policy,
    pub stream: StreamState,
    /// Whether the caller has undertaken to order the launches of a graph.
    pub may_enter_graph: bool,
}

/// How the driver carries out a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DriverRoute {
    /// For a slice that is staged, this is the call between the pinned memory and the destination.
    pub call: DriverCall,
    pub work: Workload,
}

/// What every route tells the code that orders a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Workload {
    /// The most bytes that the copy can move.
    pub bytes: usize,
    /// Why the route takes another driver call than the one that was asked for, if it does.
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
pub(crate) fn admit(copy: &ResolvedCopy<'_>, on: &RoutingFacts<'_>) -> Result<()> {
    // A graph runs later and again, so its memory must be ordered by the caller, and still be there.
    if on.stream == StreamState::Capturing {
        if copy.is_tracked && !on.may_enter_graph {
            return Err(Error::Capturing { why: OUTLIVES_BUFFERS });
        }
        if !copy.is_tracked && copy.endpoints[SOURCE].is_short_lived {
            let why = "a graph would read a DuringApiCall source after it is gone";
            return Err(Error::Capturing { why });
        }
    }
    // The driver would refuse a hint for a missing device, so every route does.
    let hinted = match &copy.validated.shape {
        Shape::List(list) => list.hinted_device,
        _ => copy.validated.attributes.hinted_device(),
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
pub(crate) fn choose_driver_route(
    copy: &ResolvedCopy<'_>,
    on: &RoutingFacts<'_>,
) -> Result<DriverRoute> {
    if on.stream == StreamState::Capturing && copy.is_tracked {
        return Err(STAGED_IN_GRAPH);
    }
    if copy.endpoints[SOURCE].encoding.is_some() {
        return Err(DRIVER_CANNOT_CONVERT);
    }
    let size = CopySize::of(copy, on.max_pitch);
    check_limit(DRIVER_OPERATIONS, size.operations)?;
    let policy = if copy.needs_plain_calls() { Policy::Plain } else { on.policy };
    let call = driver_call(copy, size, &RoutingFacts { policy, ..*on })?;
    let fallback_reason = fallback_reason(copy.validated.feature, call.method, on);
    Ok(DriverRoute { call, work: Workload { bytes: size.bytes, fallback_reason } })
}

/// The call that was asked for, or what the policy allows in its place.
#[inline(always)]
pub(crate) fn driver_call(
    copy: &ResolvedCopy<'_>,
    size: CopySize,
    on: &RoutingFacts<'_>,
) -> Result<DriverCall> {
    let method = |feature| driver_method(feature, on.policy, on.driver, on.stream);
    let is_strided = matches!(copy.validated.shape, Shape::Strided(_));
    // Blocks go as boxes only where that takes fewer operations.
    let has_boxed_blocks = !is_strided && size.operations < size.rows;
    let is_single = size.operations <= 1 && !copy.is_registered_in_pieces();
    let feature = if has_boxed_blocks { Feature::Copy3dBatch } else { copy.validated.feature };
    let method = match method(feature)? {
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
    on: &RoutingFacts<'_>,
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
