//! Takes a validated copy to the driver: it enters the stream, chooses a route, and runs the copy in order.

#![allow(unsafe_code)]

use std::any::Any;
use std::mem::ManuallyDrop;
use std::slice;

use bytemuck::Pod;

use super::attributes::CopyAttributes;
use super::endpoint::{Bases, Endpoint};
use super::ordered::Request;
use super::placement::Placement;
use super::report::Route;
use super::resolved::ResolvedCopy;
use crate::copy::check::{Shape, ValidatedCopy};
use crate::copy::exec::Executor;
use crate::copy::route::{RoutingFacts, StreamState, admit, choose_driver_route};
use crate::order::{ActiveStream, BufferAccess, RegistrationBounds, Tracked, TrackedMut, Tracker};
use crate::storage::{Storage, StorageMut};
use crate::{Buffer, Device, Feature, Policy, Result, Stream, trace};

/// The stream behind a queue, and the rules for copies on it. It is `pub` only so that a sealed trait can name it.
#[allow(missing_debug_implementations)]
#[derive(Clone, Copy)]
pub struct QueueTarget<'a> {
    pub(crate) stream: &'a Stream,
    pub(crate) policy: Policy,
    /// Whether the user has promised to order the launches of a graph that captures the copy.
    pub(crate) may_enter_graph: bool,
    /// The state of a queue that is more than a stream. Only the code that defines that queue looks inside.
    pub(crate) extension: Option<&'a dyn Any>,
}

impl<'a> QueueTarget<'a> {
    pub(crate) fn of(stream: &'a Stream) -> Self {
        Self { stream, policy: stream.policy(), may_enter_graph: false, extension: None }
    }

    pub(crate) fn device(self) -> &'a Device {
        self.stream.device()
    }

    /// Gathers what routing needs to know. `stream` is this target's stream, with its context entered.
    #[inline(always)]
    pub(crate) fn routing_facts<'s>(self, stream: &ActiveStream<'s>) -> Result<RoutingFacts<'s>> {
        let state = match stream.is_capturing()? {
            true => StreamState::Capturing,
            false if stream.is_legacy() => StreamState::Legacy,
            false => StreamState::Ordinary,
        };
        Ok(RoutingFacts {
            driver: stream.driver().support(),
            device_count: stream.device.device_count(),
            max_pitch: stream.device.max_pitch(),
            policy: self.policy,
            stream: state,
            may_enter_graph: self.may_enter_graph,
        })
    }
}

/// Enters the target's stream, refuses a copy that no route could take, and then calls `route_and_run`.
#[inline(always)]
pub(crate) fn with_stream(
    copy: &ResolvedCopy<'_>,
    target: QueueTarget<'_>,
    route_and_run: impl FnOnce(Executor<'_>, &RoutingFacts<'_>) -> Result<Route>,
) -> Result<Route> {
    trace::copy(
        copy.validated.shape.entries(),
        #[inline(always)]
        || {
            let stream = &target.stream.enter()?;
            let facts = target.routing_facts(stream)?;
            admit(copy, &facts)?;
            route_and_run(Executor::new(stream, target.stream), &facts)
        },
    )
}

/// Carries out a copy with the driver's own copy calls.
pub(crate) fn submit_to_driver(request: Request<'_>, target: QueueTarget<'_>) -> Result<Route> {
    let copy = request.copy();
    with_stream(&copy, target, |on, facts| {
        let route = choose_driver_route(&copy, facts)?;
        request.run_in_order(on, route.work, |ordered| ordered.send(route.call, route.work.bytes))
    })
}

/// Copies a whole buffer to another on a plain stream, by a shorter path than [`submit_to_driver`]. It returns `None`
/// for the rare buffers that need more than one driver call.
#[inline(always)]
pub(crate) fn try_submit_span<T: Pod>(
    source: &Buffer<T, impl Storage>,
    destination: &mut Buffer<T, impl StorageMut>,
    stream: &Stream,
    feature: Feature,
    attributes: CopyAttributes,
) -> Option<Result<Route>> {
    let (from, to) = (source.tracker().facts, destination.tracker().facts);
    let is_in_pieces = from.bounds.min(to.bounds) != RegistrationBounds::NONE;
    let needs_more = is_in_pieces || from.is_short_lived || source.encoding().is_some();
    if needs_more || source.len() != destination.len() {
        return None;
    }
    // A span has nothing to drop, but the compiler would still emit the code to drop the other shapes.
    let validated =
        ManuallyDrop::new(ValidatedCopy::new(Shape::Span(source.byte_len()), feature, attributes));
    let addresses = [source.address_of(0), destination.address_of(0)];
    // SAFETY: the addresses and the trackers are those of the two buffers, which both have the span's length. The
    // test above has ruled out a short-lived source, an encoded one, and memory that is registered in pieces.
    Some(unsafe {
        submit_span(&validated, addresses, source.tracker(), destination.tracker_mut(), stream)
    })
}

/// A second instance of [`submit_to_driver`], for which everything that it calls is `#[inline(always)]`. It stays out
/// of line itself, so that the compiler knows that `validated` cannot change, and drops the code for other shapes.
///
/// # Safety
///
/// Each tracker must belong to memory that holds the whole span at its address, is not registered in pieces, and
/// outlives the call.
#[inline(never)]
unsafe fn submit_span(
    validated: &ValidatedCopy<'_>,
    addresses: [u64; 2],
    source: &Tracker,
    destination: &mut Tracker,
    stream: &Stream,
) -> Result<Route> {
    let Shape::Span(len) = validated.shape else { unreachable!("the caller has one span") };
    let endpoint = |tracker, address| {
        Endpoint::new(Placement::of(tracker, stream.device()), Bases::One { address, len })
    };
    let [from, to] = addresses;
    let endpoints = ManuallyDrop::new([endpoint(source, from), endpoint(destination, to)]);
    let access =
        &mut BufferAccess { reads: slice::from_ref(source), writes: slice::from_mut(destination) };
    // SAFETY: the caller promises that the span fits both endpoints, and `access` holds their trackers.
    let request = unsafe { Request::new(validated, &endpoints, Some(access)) };
    let copy = request.copy();
    with_stream(
        &copy,
        QueueTarget::of(stream),
        #[inline(always)]
        |on, facts| {
            let route = choose_driver_route(&copy, facts)?;
            request.run_in_order(
                on,
                route.work,
                // SAFETY: `ordered` proves that the memory is alive and ordered. The copy is one span of `len`
                // bytes that is neither staged nor registered in pieces, and the router chose the method for it.
                #[inline(always)]
                |ordered| unsafe { on.send_span(route.call.method, ordered.copy(), len) },
            )
        },
    )
}
