//! Routes a copy through a mover, loads the kernels that the route needs, and runs it.

#![allow(unsafe_code)]

use super::graph::enter_graph;
use super::state::MoverState;
use super::turns::{EngineUse, host_side};
use crate::copy::check::positions;
use crate::copy::exec::{DriverCalls, Executor};
use crate::copy::route::{RoutingFacts, StreamState};
use crate::copy::{OrderedCopy, Placement, Request};
#[cfg(feature = "convert")]
use crate::engine::convert::Restated;
use crate::engine::copy::EngineCopy;
use crate::engine::files::ReportProgress;
use crate::engine::kernels::NO_DESCRIPTORS;
use crate::engine::mover::route::{Choice, EntryRoute, MoverRoute, Split, choose_route};
use crate::engine::ring::copy_through_ring;
use crate::engine::staging::stage;
use crate::{CopyAttributes, Policy, Result, Route};

/// # Safety
///
/// `copy` must be the request's own copy, with a table or files that meet the contract of
/// [`submit_to_engine`](crate::engine::submit::submit_to_engine).
pub(crate) unsafe fn route_and_run(
    mover: &MoverState,
    request: Request<'_>,
    copy: &EngineCopy<'_>,
    on: Executor<'_>,
    facts: &RoutingFacts<'_>,
    progress: ReportProgress<'_>,
) -> Result<Route> {
    let mut limits = mover.limits().without_kernels_if(facts.policy == Policy::Plain);
    let engine_use = engine_use(mover, copy, on, facts)?;
    if let Some(narrowing) = engine_use.narrowing {
        limits = limits.sparing_copy_engines(narrowing);
    }
    // Each module that fails to load is struck from the limits, so this goes round three times at most.
    loop {
        #[cfg(feature = "convert")]
        let restated = match Restated::of(copy, facts, &limits) {
            Err(error) if !limits.has_converting_kernels => {
                return Err(mover.convert_kernels.error().cloned().unwrap_or(error));
            }
            restated => restated?,
        };
        #[cfg(feature = "convert")]
        let copy = &restated.as_ref().map_or(*copy, |restated| restated.copy(copy));
        #[cfg(feature = "convert")]
        let progress = &|bytes| {
            progress(copy.rescaled().map_or(bytes, |rescaled| rescaled.source_bytes(bytes)))
        };

        let choice = choose_route(copy, facts, &limits)?;
        if !mover.load_kernels(choice.module_needed(copy), &mut limits) {
            continue;
        }
        if facts.stream == StreamState::Capturing
            && let Some(access) = request.access()
        {
            // SAFETY: the router lets a tracked copy into a capture only from a queue that the user has made
            // capturable, and it chose this route for this copy.
            return unsafe { enter_graph(mover, &choice, copy, access, on) };
        }
        // SAFETY: `copy` describes the same memory as `ordered`, and the router chose the route for it.
        let enqueue =
            |ordered: &OrderedCopy<'_>| unsafe { run(mover, &choice, copy, ordered, progress) };
        return engine_use.run_in_order(request, on, choice.work, enqueue);
    }
}

fn engine_use<'a>(
    mover: &'a MoverState,
    copy: &EngineCopy<'_>,
    on: Executor<'_>,
    facts: &RoutingFacts<'_>,
) -> Result<EngineUse<'a>> {
    let mut placement = copy.placement();
    if let Some(side) = copy.file_side() {
        placement[side as usize] = Placement::Pinned;
    }
    let Some(host) = host_side(placement) else { return Ok(EngineUse::default()) };
    let bytes = copy.bytes();
    match facts.stream {
        StreamState::Capturing if copy.is_tracked => Ok(mover.engines.request_for_graph(bytes)),
        StreamState::Capturing => Ok(EngineUse::default()),
        _ => mover.engines.request(on.stream, host, bytes),
    }
}

/// # Safety
///
/// `copy` must describe the same memory as `ordered`, and `choice` must have been made for it.
unsafe fn run(
    mover: &MoverState,
    choice: &Choice,
    copy: &EngineCopy<'_>,
    ordered: &OrderedCopy<'_>,
    progress: ReportProgress<'_>,
) -> Result<Route> {
    let on = ordered.on;
    let launches = mover.launches(on.stream);
    let entries = copy.validated.shape.entries();
    // SAFETY: `ordered` proves that the copy is ordered, and each executor gets the route that was chosen for it.
    unsafe {
        if let Some(ring) = &choice.ring
            && let Some(route) = copy_through_ring(mover, ring, copy, on)?
        {
            return Ok(route);
        }
        match &choice.route {
            MoverRoute::Driver(call) => ordered.send(*call, choice.work.bytes),
            MoverRoute::Kernel { launch, fallback } => match launches.copy(launch, copy)? {
                Some(route) => Ok(route),
                // No part of a copy overlaps another, so it does no harm to repeat what the kernel has done.
                None => {
                    mover.count_fallback(NO_DESCRIPTORS);
                    ordered.send(
                        fallback.expect("the user's pairs need no descriptors"),
                        choice.work.bytes,
                    )
                }
            },
            MoverRoute::Strided(width) => launches.strided(copy.whole_pieces(), *width, entries),
            MoverRoute::Split(split) => copy_in_groups(mover, split, copy, on),
            MoverRoute::Staged(staged) => stage(Some(mover), staged, copy, ordered, progress),
            #[cfg(feature = "convert")]
            MoverRoute::Converting(width) => {
                let rescaled = copy.rescaled().expect("a converting copy is restated");
                launches
                    .recorded(|| rescaled.launch(mover, on.stream, copy.pieces(), *width, entries))
            }
        }
    }
}

/// Sends each group of a mixed batch's entries by the route that suits it.
///
/// # Safety
///
/// The copy must be ordered, and the split must have been chosen for it.
unsafe fn copy_in_groups(
    mover: &MoverState,
    split: &Split,
    copy: &EngineCopy<'_>,
    on: Executor<'_>,
) -> Result<Route> {
    let launches = mover.launches(on.stream);
    let calls = DriverCalls::new(on, split.call.method, copy);
    let entries = copy.validated.shape.entries();
    let no_hints = CopyAttributes::new();

    let send = |group: EntryRoute| {
        let pieces = copy.whole_pieces().filter(move |piece| split.entry_route(piece) == group);
        let rows = pieces.clone().flat_map(|piece| {
            (0..positions(piece.axes)).map(move |row| (piece.entry, piece.row(row)))
        });
        // SAFETY: the pieces and the rows belong to the ordered copy, and the split has matched them to this route.
        unsafe {
            match (group, split.strided, &split.launch) {
                (EntryRoute::StridedKernels, Some(width), _) => {
                    return launches.strided(pieces, width, entries);
                }
                (EntryRoute::CopyKernel, _, Some(launch)) => {
                    match launches.spans(launch, rows.clone(), entries)? {
                        Some(route) => return Ok(route),
                        None => mover.count_fallback(NO_DESCRIPTORS),
                    }
                }
                _ => {}
            }
            if split.call.takes_boxes {
                calls.send_boxes(pieces, entries, [None; 2], no_hints)
            } else {
                calls.in_short_calls().send_spans(
                    rows.map(|(entry, span)| (entry, (span, no_hints))),
                    entries,
                    entries,
                )
            }
        }
    };
    let mut route = Route::NOTHING;
    for group in [EntryRoute::StridedKernels, EntryRoute::CopyKernel, EntryRoute::Driver] {
        // The groups are not in the caller's order, so after a failure no entry is sure to have been copied.
        let sent = send(group).map_err(|error| error.after(route.calls() > 0, 0, entries))?;
        route = route.then(sent, false);
    }
    Ok(route)
}
