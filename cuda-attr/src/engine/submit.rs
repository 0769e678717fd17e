//! The engine's one way in: it submits a copy that may have files, or entries on the device, on a stream or a mover.

#![allow(unsafe_code)]

use std::ops::ControlFlow;

use super::copy::{EngineCopy, EntrySource};
use crate::copy::check::ValidatedCopy;
use crate::copy::route::{DriverRoute, RoutingFacts, choose_driver_route};
use crate::copy::{Endpoint, QueueTarget, Request, Sides, with_stream};
use crate::engine::files::{Files, ReportProgress};
use crate::engine::kernels::Table;
use crate::engine::mover::route::{StagedRoute, choose_route};
use crate::engine::mover::{MoverState, route_and_run};
#[cfg(feature = "convert")]
use crate::engine::packing::PackedSide;
use crate::engine::staging::stage;
use crate::order::{Access, ActiveStream, Fence, SpareEvent, Tracker};
use crate::{Driver, Policy, Result, Route};

/// What a copy of the engine's has besides its two endpoints.
#[derive(Clone, Copy)]
pub(crate) struct Extras<'a> {
    pub table: Option<&'a Table>,
    pub files: Option<Files<'a>>,
    pub progress: ReportProgress<'a>,
    #[cfg(feature = "convert")]
    pub packed: Option<PackedSide<'a>>,
}

impl Extras<'_> {
    pub const NONE: Self = Self {
        table: None,
        files: None,
        progress: &|_| ControlFlow::Continue(()),
        #[cfg(feature = "convert")]
        packed: None,
    };
}

/// A copy's entries in device memory, and the trackers of that memory.
pub(crate) struct DeviceEntries<'a> {
    pub table: &'a Table,
    pub access: &'a mut dyn Access,
}

/// # Safety
///
/// A table must keep the copy inside the request's endpoints, and the request's trackers must cover its memory. An
/// endpoint that stands for files must come with those files, and one in a packed pool with its packed side.
pub(crate) unsafe fn submit_to_engine(
    request: Request<'_>,
    extras: Extras<'_>,
    target: QueueTarget<'_>,
) -> Result<Route> {
    // SAFETY: this function has the same contract.
    let route = unsafe { submit_uncounted(request, extras, target) }?;
    MoverState::behind(target).inspect(|mover| mover.counters.count_copy(&route));
    Ok(route)
}

/// Like [`submit_to_engine`], for a piece of a transfer that the mover's statistics count as a whole.
///
/// # Safety
///
/// As for [`submit_to_engine`].
pub(crate) unsafe fn submit_uncounted(
    request: Request<'_>,
    extras: Extras<'_>,
    target: QueueTarget<'_>,
) -> Result<Route> {
    let entries = extras.table.map_or(EntrySource::Host, EntrySource::Device);
    let copy = EngineCopy { resolved: request.copy(), files: extras.files, entries };
    with_stream(&copy, target, |on, facts| {
        #[cfg(feature = "convert")]
        if let Some(packed) = extras.packed {
            let mover = MoverState::behind(target).map(|mover| &**mover);
            // SAFETY: the caller promises that this side of the request is that packed pool.
            return unsafe { packed.route_and_run(mover, request, on, facts) };
        }
        if let Some(mover) = MoverState::behind(target) {
            // SAFETY: `copy` is the request's own, with the table and the files that the caller vouches for.
            return unsafe { route_and_run(mover, request, &copy, on, facts, extras.progress) };
        }
        assert!(extras.table.is_none(), "only a mover's kernel reads a table");
        let DriverRoute { call, work } = choose_driver_route(&copy, facts)?;
        request.run_in_order(on, work, |ordered| match copy.file_side() {
            None => ordered.send(call, work.bytes),
            Some(side) => {
                let staged = StagedRoute::by_caller(
                    &copy,
                    side,
                    work.bytes,
                    on.stream.device.staging().slot_bytes,
                );
                // SAFETY: `ordered` is this copy, and the route stages the side that is in files.
                unsafe { stage(None, &staged, &copy, ordered, extras.progress) }
            }
        })
    })
}

/// Refuses a copy for which this target has no route.
pub(crate) fn require_route(
    copy: &EngineCopy<'_>,
    facts: &RoutingFacts<'_>,
    target: QueueTarget<'_>,
) -> Result<()> {
    let Some(mover) = MoverState::behind(target) else {
        return choose_driver_route(copy, facts).map(drop);
    };
    let limits = mover.limits().without_kernels_if(facts.policy == Policy::Plain);
    #[cfg(feature = "convert")]
    if let Some(restated) = crate::engine::convert::Restated::of(copy, facts, &limits)? {
        return choose_route(&restated.copy(copy), facts, &limits).map(drop);
    }
    choose_route(copy, facts, &limits).map(drop)
}

impl<A: Access> Sides<'_, A> {
    /// Like [`submit`](Self::submit), for a copy whose entries may be on the device. It returns the trackers too.
    ///
    /// # Safety
    ///
    /// The copy must have been validated for these sides, which must be in memory. The `entries` must keep it inside
    /// them, and need a target that is a mover.
    pub unsafe fn submit_with(
        self,
        validated: &ValidatedCopy<'_>,
        entries: Option<DeviceEntries<'_>>,
        target: QueueTarget<'_>,
    ) -> Result<(Route, A)> {
        let (endpoints, access) = self.into_parts();
        let mut own = access.expect("the engine copies only tracked memory");
        // SAFETY: this function has the same contract, and `own` tracks the two sides.
        let route = unsafe {
            submit_with_entries(validated, &endpoints, &mut own, (entries, Extras::NONE), target)
        }?;
        Ok((route, own))
    }
}

/// # Safety
///
/// As for [`Sides::submit_with`], and `own` must track the memory of both endpoints.
pub(crate) unsafe fn submit_with_entries(
    validated: &ValidatedCopy<'_>,
    endpoints: &[Endpoint<'_>; 2],
    own: &mut dyn Access,
    (entries, extras): (Option<DeviceEntries<'_>>, Extras<'_>),
    target: QueueTarget<'_>,
) -> Result<Route> {
    let table = entries.as_ref().map(|entries| entries.table);
    let mut combined;
    let access: &mut dyn Access = match entries {
        Some(entries) => {
            combined = CombinedAccess { own, other: entries.access };
            &mut combined
        }
        None => own,
    };
    // SAFETY: the caller has validated the copy and its entries, and `access` covers the sides and the table.
    unsafe {
        submit_to_engine(
            Request::new(validated, endpoints, Some(access)),
            Extras { table, ..extras },
            target,
        )
    }
}

/// The trackers of a copy's two sides, and of the memory that holds its entries.
struct CombinedAccess<'a, 'b> {
    own: &'a mut dyn Access,
    other: &'b mut dyn Access,
}

impl Access for CombinedAccess<'_, '_> {
    fn require_driver(&self, driver: &Driver) -> Result<()> {
        self.own.require_driver(driver).and(self.other.require_driver(driver))
    }

    fn each_tracker(&self, visit: &mut dyn FnMut(&Tracker)) {
        self.own.each_tracker(visit);
        self.other.each_tracker(visit);
    }

    fn claim(&mut self) -> Result<()> {
        self.own.claim().and_then(|()| self.other.claim())
    }

    fn write_may_be_pending(&self, source: usize) -> Result<bool> {
        self.own.write_may_be_pending(source)
    }

    fn order(&mut self, stream: &ActiveStream<'_>) -> Result<Option<SpareEvent>> {
        Ok(self.own.order(stream)?.or(self.other.order(stream)?))
    }

    fn record(&mut self, fence: Fence) {
        self.other.record(fence.clone());
        self.own.record(fence);
    }
}
