//! The one way from a checked copy to the driver: route it, order it, run it and record it.
//!
//! On a capturing stream, the graph takes a share of the memory in place of the ordering and the record.

#![allow(unsafe_code)]

use std::any::Any;
use std::convert::identity;
use std::slice;
use std::sync::Arc;

use super::Placement;
use super::check::{Checked, Shape};
use super::exec::{Executor, Located, OneSpan, Steps};
use super::queue::{Sealed, Target};
use super::route::{self, Capabilities, DriverSteps, StreamState};
use super::side::{Bases, Place};
use crate::device::{ActiveStream, FailedWait};
use crate::scratch::Scratch;
use crate::stream::{Access, Both, Buffers, Keeper, Tracker, track};
use crate::{Result, Route, Side, Stream, trace};

/// A copy's entries, where they are on the device already.
pub(crate) struct DeviceEntries<'a> {
    /// The accelerator's own description of them.
    pub table: &'a dyn Any,
    /// The memory that they are in.
    pub access: &'a mut dyn Access,
}

/// Carries out a copy. A raw copy has no `access`.
///
/// # Safety
///
/// The copy, and its `entries`, must keep to these places, which were made for the target's device. `access`
/// must cover all of them that outlasts the call, or else the caller must keep the contract of
/// [`raw`](crate::raw).
pub(crate) unsafe fn submit(
    checked: &Checked<'_>,
    places: &[Place<'_>; 2],
    access: Option<&mut dyn Access>,
    entries: Option<DeviceEntries<'_>>,
    target: Target<'_>,
) -> Result<Route> {
    let mut copy = Located::new(checked, places, access.is_some());
    // SAFETY: the caller's contract.
    unsafe {
        match (access, entries) {
            (Some(own), Some(DeviceEntries { table, access: other })) => {
                copy.table = Some(table);
                submit_inline::<dyn Access, _>(
                    &copy,
                    Some(&mut Both { own, other }),
                    target,
                    identity,
                )
            }
            (access, _) => submit_inline(&copy, access, target, identity),
        }
    }
}

/// [`submit`] for one span between two buffers on a plain stream, where nanoseconds count.
///
/// It is a second instance of the same code, so what it calls is `#[inline(always)]`. It is kept out of line,
/// so that the compiler knows `checked` cannot change and drops the other shapes.
///
/// # Safety
///
/// Each tracker must look after the checked span at its address, have no seams, and not be short-lived.
#[inline(never)]
pub(super) unsafe fn submit_span(
    checked: &Checked<'_>,
    addresses: [u64; 2],
    source: &Tracker,
    destination: &mut Tracker,
    stream: &Stream,
) -> Result<Route> {
    let Shape::Span(len) = checked.shape else { unreachable!("the caller has one span") };
    let place = |tracker, address| {
        Place::new(Placement::of(tracker, stream.device()), Bases::One { address, len })
    };
    let places = std::mem::ManuallyDrop::new([
        place(source, addresses[0]),
        place(destination, addresses[1]),
    ]);
    let buffers =
        &mut Buffers { reads: slice::from_ref(source), writes: slice::from_mut(destination) };
    // SAFETY: the caller's contract.
    unsafe {
        submit_inline(
            &Located::new(checked, &places, true),
            Some(buffers),
            stream.target(),
            OneSpan,
        )
    }
}

/// The `unsafe` functions from here on have the contract of [`submit`]. Without an accelerator, what
/// `as_steps` makes of the driver's steps must suit the copy.
#[inline(always)]
unsafe fn submit_inline<A: Access + ?Sized, S: Steps>(
    copy: &Located<'_>,
    access: Option<&mut A>,
    target: Target<'_>,
    as_steps: impl FnOnce(DriverSteps) -> S,
) -> Result<Route> {
    trace::copy(
        || copy.checked.shape.entries(),
        Route::bytes,
        // SAFETY: the caller's contract.
        #[inline(always)]
        || unsafe { route_and_carry_out(copy, access, target, as_steps) },
    )
}

#[inline(always)]
unsafe fn route_and_carry_out<A: Access + ?Sized, S: Steps>(
    copy: &Located<'_>,
    mut access: Option<&mut A>,
    target: Target<'_>,
    as_steps: impl FnOnce(DriverSteps) -> S,
) -> Result<Route> {
    let stream = &target.stream.enter()?;
    let (on, executor) = (capabilities(stream, target)?, Executor::new(stream, target.stream));
    route::admit(copy, &on)?;
    let Some(accelerator) = target.accelerator else {
        // SAFETY: the caller's contract, and the steps are this copy's.
        return unsafe {
            carry_out(&as_steps(route::choose(copy, &on)?), copy, access, executor, false)
        };
    };
    let enters_graph = on.stream == StreamState::Capturing && copy.is_tracked;
    accelerator.route(copy, &on, &mut |steps| {
        let own_steps;
        let steps = match steps {
            Some(steps) => steps,
            None => {
                own_steps = route::choose(copy, &on)?;
                &own_steps
            }
        };
        // SAFETY: as above.
        unsafe { carry_out(steps, copy, access.as_deref_mut(), executor, enters_graph) }
    })
}

#[inline(always)]
unsafe fn carry_out(
    steps: &(impl Steps + ?Sized),
    copy: &Located<'_>,
    access: Option<&mut (impl Access + ?Sized)>,
    on: Executor<'_>,
    enters_graph: bool,
) -> Result<Route> {
    // Mixing drivers is a mistake even when there is nothing to copy.
    access.as_ref().map_or(Ok(()), |access| access.require_driver(on.stream.driver()))?;
    let bytes @ 1.. = steps.bytes() else { return Ok(Route::NOTHING) };
    trace::fallback(|| steps.fallback_reason());
    // SAFETY: the memory is looked after by the graph, by `track`, by the wait, or by the caller.
    let route = unsafe {
        match access {
            Some(access) if enters_graph => steps.run(copy, on, Some(&graph_owners(access))),
            Some(access) => run_in_order(steps, copy, access, on),
            None => run(steps, copy, on),
        }
    };
    route.map(|route| route.of_bytes(bytes))
}

/// The shares that a graph must take of this memory.
pub(crate) fn graph_owners(access: &(impl Access + ?Sized)) -> Vec<Arc<Keeper>> {
    let mut owners = Vec::new();
    access.each_tracker(&mut |tracker| {
        // The caller cannot order a launch after work that they cannot see.
        tracker.wait_for_zeroing();
        owners.extend((!tracker.must_release_at_drop).then(|| tracker.share()));
    });
    owners
}

#[inline(always)]
unsafe fn run(
    steps: &(impl Steps + ?Sized),
    copy: &Located<'_>,
    on: Executor<'_>,
) -> Result<Route> {
    if !copy.must_be_waited_for()
        || steps.staging().is_some_and(|staging| staging.side == Side::Source)
    {
        // SAFETY: the caller's contract.
        return unsafe { steps.run(copy, on, None) };
    }
    let (route, fence) = on.stream.fenced(
        // SAFETY: the caller's contract, and the source lasts until the wait has returned.
        #[inline(always)]
        || unsafe { steps.run(copy, on, None) },
    )?;
    let finished =
        fence.finish("the copy of a source that is gone on return").map_err(FailedWait::or_abort);
    route.and_then(|route| finished.map(|()| route))
}

#[inline(always)]
unsafe fn run_in_order(
    steps: &(impl Steps + ?Sized),
    copy: &Located<'_>,
    access: &mut (impl Access + ?Sized),
    on: Executor<'_>,
) -> Result<Route> {
    access.claim()?;
    let written = sources_being_written(copy, access)?;
    let why = "a write to the source may be pending, so it keeps stream order";
    trace::fallback(|| written.as_ref().map(|_| why));
    let keeps_order = if let Some(flags) = &written { &flags[..] } else { &[] };
    let copy = Located { keeps_order, ..*copy };
    let is_staged =
        |side| steps.staging().is_some_and(|staging| staging.side == side || staging.is_in_place);
    let is_exposed =
        |side: Side| copy.placement()[side as usize].may_be_pageable() && !is_staged(side);
    if is_exposed(Side::Source) || is_exposed(Side::Destination) {
        access.each_tracker(&mut Tracker::mark_exposed);
    }
    let route = track(
        on.stream,
        access,
        // SAFETY: the caller's contract, and a source that may yet be written keeps stream order.
        #[inline(always)]
        || unsafe { run(steps, &copy, on) },
    )?;
    Ok(route.keeping_stream_order(written.is_some()))
}

#[inline(always)]
pub(crate) fn capabilities<'a>(
    stream: &ActiveStream<'a>,
    target: Target<'_>,
) -> Result<Capabilities<'a>> {
    let state = if stream.is_capturing()? {
        StreamState::Capturing
    } else if stream.is_legacy() {
        StreamState::Legacy
    } else {
        StreamState::Ordinary
    };
    Ok(Capabilities {
        driver: stream.driver().support(),
        device_count: stream.device.device_count(),
        max_pitch: stream.device.max_pitch(),
        slot_bytes: stream.device.staging().slot_bytes,
        policy: target.policy,
        stream: state,
        may_enter_graph: target.may_enter_graph,
    })
}

/// For each source, whether an early read was asked for while a write may be pending; or `None` if
/// that holds for none. Such a read would race, so the permission is withdrawn.
#[inline(always)]
fn sources_being_written(
    copy: &Located<'_>,
    access: &(impl Access + ?Sized),
) -> Result<Option<Scratch<bool>>> {
    let is_read_early: &[bool] = match &copy.checked.shape {
        Shape::List(list) if !list.is_read_early.is_empty() => &list.is_read_early,
        // A short-lived source is no buffer, so nothing is queued on it.
        _ if copy.checked.attributes.reads_early() && !copy.places[0].is_short_lived => &[true],
        _ => return Ok(None),
    };
    let mut flags = Scratch::with_room(is_read_early.len())?;
    for (source, &is_early) in is_read_early.iter().enumerate() {
        flags.push(is_early && access.write_may_be_pending(source)?);
    }
    Ok(flags.contains(&true).then_some(flags))
}
