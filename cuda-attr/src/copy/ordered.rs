//! Orders a copy after the work that it conflicts with, runs it, and records it.
//!
//! Two types carry the proof that a copy is sound. A [`Request`] says that the copy stays inside its memory, and is
//! the only thing that `unsafe` code has to vouch for. An [`OrderedCopy`] adds that the memory is alive and ordered
//! for this stream, and only [`Request::run_in_order`] makes one.

#![allow(unsafe_code)]

use std::cell::Cell;

use super::endpoint::Endpoint;
use super::report::Route;
use super::resolved::ResolvedCopy;
use crate::copy::check::{Shape, ValidatedCopy};
use crate::copy::exec::{DriverCalls, Executor, upload_slices};
use crate::copy::route::{DriverCall, Workload};
use crate::kinds::SOURCE;
use crate::order::{Access, FailedWait, Tracker, track};
use crate::scratch::Scratch;
use crate::{Method, Result, Side, trace};

/// A validated copy, together with its memory. It is `pub` only so that a sealed trait can name it.
#[allow(missing_debug_implementations, private_bounds, private_interfaces)]
pub struct Request<'a, A: Access + ?Sized = dyn Access + 'a> {
    copy: ResolvedCopy<'a>,
    /// A raw copy has none, because its caller orders it.
    access: Option<&'a mut A>,
}

/// A copy whose memory stays alive, and free of conflicting uses, until the stream has run what is enqueued now.
///
/// A source that is pageable, or that the copy's permitted attributes let the driver read early, already holds its
/// final bytes. The `unsafe` functions that enqueue parts of a copy ask for "an ordered copy", and mean this.
pub(crate) struct OrderedCopy<'a> {
    copy: ResolvedCopy<'a>,
    pub on: Executor<'a>,
    /// For each side, whether the GPU never sees its address.
    is_staged: Cell<[bool; 2]>,
}

#[allow(private_bounds)]
impl<'a, A: Access + ?Sized> Request<'a, A> {
    /// # Safety
    ///
    /// - The copy must have been validated for these endpoints.
    /// - `access` must hold the trackers of every endpoint that is not short-lived. Without an `access`, the caller
    ///   must keep the contract of [`raw`](crate::raw).
    #[inline(always)]
    pub(crate) unsafe fn new(
        validated: &'a ValidatedCopy<'a>,
        endpoints: &'a [Endpoint<'a>; 2],
        access: Option<&'a mut A>,
    ) -> Self {
        Self { copy: ResolvedCopy::new(validated, endpoints, access.is_some()), access }
    }

    #[inline(always)]
    pub(crate) fn copy(&self) -> ResolvedCopy<'a> {
        self.copy
    }

    pub(crate) fn access(&self) -> Option<&A> {
        self.access.as_deref()
    }

    /// Makes the stream wait for conflicting work, calls `run` to enqueue the copy, and records it even if that fails.
    #[inline(always)]
    pub(crate) fn run_in_order(
        self,
        on: Executor<'_>,
        work: Workload,
        run: impl FnOnce(&OrderedCopy<'_>) -> Result<Route>,
    ) -> Result<Route> {
        // Mixing drivers is a mistake even when there is nothing to copy.
        if let Some(access) = &self.access {
            access.require_driver(on.stream.driver())?;
        }
        if work.bytes == 0 {
            return Ok(Route::NOTHING);
        }
        trace::fallback(|| work.fallback_reason);
        let route = match self.access {
            Some(access) => run_tracked(self.copy, access, on, run),
            None => OrderedCopy::new(self.copy, on).outlast_source(run),
        };
        route.map(|route| route.of_bytes(work.bytes))
    }
}

#[inline(always)]
fn run_tracked(
    copy: ResolvedCopy<'_>,
    access: &mut (impl Access + ?Sized),
    on: Executor<'_>,
    run: impl FnOnce(&OrderedCopy<'_>) -> Result<Route>,
) -> Result<Route> {
    access.claim()?;
    let being_written = sources_being_written(&copy, access)?;
    let why = "a write to the source may be pending, so it keeps stream order";
    trace::fallback(|| being_written.as_ref().map(|_| why));
    let keeps_order = if let Some(flags) = &being_written { &flags[..] } else { &[] };

    let ordered = OrderedCopy::new(ResolvedCopy { keeps_order, ..copy }, on);
    let route = track(
        on.stream,
        access,
        #[inline(always)]
        || ordered.outlast_source(run),
    );
    if ordered.exposes(Side::Source) || ordered.exposes(Side::Destination) {
        access.each_tracker(&mut Tracker::mark_exposed);
    }
    Ok(route?.keeping_stream_order(being_written.is_some()))
}

/// Says for each source whether the copy asks for an early read while a write may be pending. Such a read would race,
/// so the permission is withdrawn. The result is `None` if no source is affected.
#[inline(always)]
fn sources_being_written(
    copy: &ResolvedCopy<'_>,
    access: &(impl Access + ?Sized),
) -> Result<Option<Scratch<bool>>> {
    let is_read_early: &[bool] = match &copy.validated.shape {
        Shape::List(list) if !list.is_read_early.is_empty() => &list.is_read_early,
        // A short-lived source is not a buffer, so no write to it can be queued.
        _ if copy.validated.attributes.reads_early() && !copy.endpoints[SOURCE].is_short_lived => {
            &[true]
        }
        _ => return Ok(None),
    };
    let mut flags = Scratch::with_room(is_read_early.len())?;
    for (source, &is_early) in is_read_early.iter().enumerate() {
        flags.push(is_early && access.write_may_be_pending(source)?);
    }
    Ok(flags.contains(&true).then_some(flags))
}

impl<'a> OrderedCopy<'a> {
    #[inline(always)]
    fn new(copy: ResolvedCopy<'a>, on: Executor<'a>) -> Self {
        // A slice that is free on return is staged by every route.
        Self { copy, on, is_staged: Cell::new([copy.is_from_slice(), false]) }
    }

    #[inline(always)]
    pub fn copy(&self) -> &ResolvedCopy<'a> {
        &self.copy
    }

    /// Enqueues the whole copy with the driver's calls. `bytes` only tunes the staging of slices.
    pub fn send(&self, call: DriverCall, bytes: usize) -> Result<Route> {
        let encoding = self.copy.endpoints[SOURCE].encoding;
        assert!(encoding.is_none(), "the driver cannot convert numbers");
        let method = if self.copy.needs_plain_calls() { Method::Plain } else { call.method };
        let calls = DriverCalls::new(self.on, method, &self.copy);
        // SAFETY: `self` proves that the copy is ordered, and pageable memory reaches the driver only by plain calls.
        // A slice is host memory that the caller has borrowed for this call.
        unsafe {
            if self.copy.is_from_slice() {
                upload_slices(&self.copy, calls, bytes)
            } else {
                calls.send(&self.copy, call.takes_boxes)
            }
        }
    }

    /// Notes that the host copies this side during the call, so that nothing needs to wait for the GPU on its account.
    ///
    /// # Safety
    ///
    /// No work that is enqueued for this copy may use an address of that side.
    pub unsafe fn mark_staged(&self, side: Side) {
        let mut is_staged = self.is_staged.get();
        is_staged[side as usize] = true;
        self.is_staged.set(is_staged);
    }

    /// Whether the GPU may have been given the address of pageable memory on this side.
    #[inline(always)]
    fn exposes(&self, side: Side) -> bool {
        self.copy.placement()[side as usize].may_be_pageable()
            && !self.is_staged.get()[side as usize]
    }

    /// Calls `run`. If the GPU reads a source that may be gone once the call returns, this then waits for the GPU.
    #[inline(always)]
    fn outlast_source(&self, run: impl FnOnce(&Self) -> Result<Route>) -> Result<Route> {
        if !self.copy.must_be_waited_for() {
            return run(self);
        }
        let (route, fence) = self.on.stream.fenced(
            #[inline(always)]
            || run(self),
        )?;
        if self.is_staged.get()[SOURCE] {
            return route;
        }
        let finished = fence.finish("the copy of a source that is gone on return");
        let finished = finished.map_err(FailedWait::or_abort);
        route.and_then(|route| finished.map(|()| route))
    }
}
