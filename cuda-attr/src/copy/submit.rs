//! The one way from a checked copy to the driver: route it, order it, run it and record it.

#![allow(unsafe_code)]

use std::slice;

use super::check::{Checked, Placement, Shape};
use super::exec::{self, Addresses, Executors, Located};
use super::queue::{Sealed, Target};
use super::route::{Capabilities, MoverLimits, StreamState, Transfer, choose, weakened};
use crate::device::{ActiveStream, FailedWait};
use crate::scratch::Scratch;
use crate::stream::{Access, Buffers, Tracker, track};
use crate::{AccessOrder, CopyAttributes, Result, Route, Stream, trace};

/// Carries out a copy. A raw copy has no `access`.
///
/// # Safety
///
/// The copy must have been checked for the memory at `addresses`, as seen from the target's device.
/// `access` must cover all of that memory but a short-lived source, or else the caller must keep the
/// contract of [`raw`](crate::raw).
pub(super) unsafe fn submit(
    copy: &Checked<'_>,
    addresses: Addresses<'_>,
    access: Option<&mut dyn Access>,
    target: Target<'_>,
) -> Result<Route> {
    // SAFETY: the caller's contract.
    unsafe { submit_inline(copy, addresses, access, target) }
}

/// [`submit`] for one span between two buffers on a plain stream, where nanoseconds count. It is another
/// instance of the same code, from which the compiler drops every other case. That is why what it calls is
/// `#[inline(always)]`, and why it is not: only of a parameter does the compiler know that no driver call
/// changes it.
///
/// # Safety
///
/// As for [`submit`].
#[inline(never)]
pub(super) unsafe fn submit_span(
    checked: &Checked<'_>,
    [src, dst]: [u64; 2],
    (source, destination): (&Tracker, &mut Tracker),
    stream: &Stream,
) -> Result<Route> {
    let [from, to] = checked.placement;
    assert!(matches!(checked.shape, Shape::Span(_)) && !checked.short_lived_source);
    assert!(from != Placement::File && to != Placement::File);
    let buffers =
        &mut Buffers { reads: slice::from_ref(source), writes: slice::from_mut(destination) };
    // SAFETY: the caller's contract.
    unsafe {
        submit_inline(checked, Addresses::new(&[src], &[dst]), Some(buffers), stream.target())
    }
}

/// # Safety
///
/// As for [`submit`].
#[inline(always)]
unsafe fn submit_inline(
    checked: &Checked<'_>,
    addresses: Addresses<'_>,
    access: Option<&mut (impl Access + ?Sized)>,
    target: Target<'_>,
) -> Result<Route> {
    let span = trace::copy(|| checked.shape.entries());
    // SAFETY: the caller's contract.
    let result = unsafe { carry_out(checked, addresses, access, target) }.map(|it| {
        it.of_bytes(addresses.table.map_or_else(|| checked.shape.bytes(), |it| it.load.bytes))
    });
    span.record(result.as_ref().map(|it| (it.bytes(), it)));
    if let (Ok(route), Some(mover)) = (&result, target.mover) {
        mover.count_copy(route);
    }
    result
}

/// # Safety
///
/// As for [`submit`].
#[inline(always)]
unsafe fn carry_out(
    checked: &Checked<'_>,
    addresses: Addresses<'_>,
    mut access: Option<&mut (impl Access + ?Sized)>,
    target: Target<'_>,
) -> Result<Route> {
    let stream = &target.stream.enter()?;
    let table = addresses.table;
    let on = Capabilities { table, ..capabilities(stream, target, access.is_some())? };
    let mut steps = choose(checked, &on)?;
    if let Some(mover) = target.mover.filter(|_| steps.needs_strided_kernels())
        && !mover.load_strided_kernels()
    {
        mover.count_fallback("the strided kernels did not load");
        let limits = MoverLimits { has_strided_kernels: false, ..*mover.limits() };
        steps = choose(checked, &Capabilities { mover: Some(&limits), ..on })?;
    }
    // Mixing drivers is a mistake even when there is nothing to copy.
    access.as_ref().map_or(Ok(()), |it| it.require_driver(stream.driver()))?;
    if table.map_or_else(|| checked.shape.is_empty(), |it| it.load.bytes == 0) {
        return Ok(Route::NOTHING);
    }
    trace::fallback(|| weakened(checked, &on, &steps));
    if let (true, Some(access)) = (steps.enters_graph, &access) {
        let copy = Located { checked, addresses, keeps_order: &[] };
        // SAFETY: the caller's contract.
        return unsafe { enter_graph(steps.transfer, &copy, &**access, stream, target) };
    }

    let mut written = None;
    if let Some(access) = &mut access {
        access.claim()?;
        written = sources_being_written(checked, &**access)?;
        trace::fallback(|| {
            written
                .as_ref()
                .map(|_| "a write to the source may be pending, so it keeps stream order")
        });
    }
    let copy = Located { checked, addresses, keeps_order: written.as_ref().map_or(&[], |it| it) };
    let on = Executors { stream, batch_limit: target.stream.batch_limit(), mover: target.mover };
    // SAFETY: the steps were chosen for this copy. Its memory is looked after by `track`, by the wait
    // below, or by the caller, and a source that may yet be written keeps stream order.
    unsafe {
        match access {
            Some(access) => {
                let route = track(
                    stream,
                    access,
                    #[inline(always)]
                    || exec::run(&steps, &copy, &on),
                )?;
                Ok(route.keeping_stream_order(written.is_some()))
            }
            None if steps.waits => {
                let (route, fence) = stream.fenced(None, || exec::run(&steps, &copy, &on))?;
                let finished = fence
                    .finish("the copy of a source that is gone on return")
                    .map_err(FailedWait::or_abort);
                route.and_then(|route| finished.map(|()| route))
            }
            None => exec::run(&steps, &copy, &on),
        }
    }
}

/// Adds the copy to the graph that is being captured, and makes that an owner of the memory.
///
/// # Safety
///
/// As for [`submit`], and routing must have let the copy enter the graph.
unsafe fn enter_graph(
    transfer: Transfer,
    copy: &Located<'_>,
    access: &(impl Access + ?Sized),
    stream: &ActiveStream<'_>,
    target: Target<'_>,
) -> Result<Route> {
    let mover = target.mover.expect("only a mover enters a graph");
    let mut owners = Vec::new();
    access.each_tracker(&mut |tracker| {
        // The caller cannot order a launch after work that they cannot see.
        tracker.wait_for_zeroing();
        owners.extend((!tracker.must_release_at_drop).then(|| tracker.share()));
    });
    // SAFETY: the graph keeps our memory alive, and the user has undertaken the rest.
    unsafe {
        match transfer {
            Transfer::Table { thread_blocks } => {
                mover.launch_table(stream, copy, thread_blocks, Some(owners))
            }
            Transfer::Strided { thread_blocks } => {
                mover.launch_strided(stream, copy, thread_blocks, Some(owners))
            }
            _ => unreachable!("only a kernel with no descriptors enters a graph"),
        }
    }
}

#[inline(always)]
pub(super) fn capabilities<'a>(
    stream: &ActiveStream<'a>,
    target: Target<'a>,
    tracked: bool,
) -> Result<Capabilities<'a>> {
    Ok(Capabilities {
        driver: stream.driver().support(),
        device_count: stream.device.device_count(),
        max_pitch: stream.device.max_pitch(),
        slot_bytes: stream.device.ring().slot_bytes,
        policy: target.stream.policy(),
        stream: match () {
            () if stream.is_capturing()? => StreamState::Capturing,
            () if stream.is_legacy() => StreamState::Legacy,
            () => StreamState::Ordinary,
        },
        tracked,
        mover: target.mover.map(|it| it.limits()),
        table: None,
        may_enter_graph: target.may_enter_graph,
    })
}

/// For each source, whether an early read was asked for while a write may be pending; or `None` if
/// that holds for none. Such a read would race, so the permission is withdrawn.
#[inline(always)]
fn sources_being_written(
    copy: &Checked<'_>,
    access: &(impl Access + ?Sized),
) -> Result<Option<Scratch<bool>>> {
    let is_early = |it: &CopyAttributes| it.order != AccessOrder::Stream;
    let mut flags = match &copy.shape {
        Shape::List(list) if list.attributes.iter().any(is_early) => {
            let mut flags = Scratch::default();
            for item in
                list.items.iter().filter(|it| is_early(&list.attributes[it.attributes as usize]))
            {
                let (source, len) = (item.buffers[0] as usize, flags.len());
                flags.resize(len.max(source + 1), false);
                flags[source] = true;
            }
            flags
        }
        // A short-lived source is no buffer, so nothing is queued on it.
        _ if is_early(&copy.attributes) && !copy.short_lived_source => {
            let mut flags = Scratch::default();
            flags.push(true);
            flags
        }
        _ => return Ok(None),
    };
    for (source, flag) in flags.iter_mut().enumerate().filter(|(_, flag)| **flag) {
        *flag = access.write_may_be_pending(source)?;
    }
    Ok(flags.contains(&true).then_some(flags))
}
