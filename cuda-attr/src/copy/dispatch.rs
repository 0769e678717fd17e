//! The one way from a checked copy to the driver.

use std::cell::Cell;

use super::queue::Target;
use super::send::Sender;
use super::work::{Span, Work};
use crate::device::Lane;
use crate::stream::{StreamState, Tracked, TrackedMut, Tracker, track};
use crate::{AccessOrder, CopyAttributes, Feature, MemoryKind, Method, Policy, Result, Route};

/// Something that can carry out a copy by other means than the driver's own calls.
pub(crate) trait Engine {
    /// Enqueues the work, or returns `None` to leave it to the driver. If it takes the work, it is
    /// done with any pageable memory on return.
    ///
    /// # Safety
    ///
    /// As for [`Sender::send`]; and `reach` must be true of every part of the work.
    unsafe fn copy(
        &self,
        dispatch: &Dispatch<'_>,
        work: Work<'_>,
        reach: [Reach; 2],
    ) -> Result<Option<Route>>;
}

/// Who can touch one side of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// The stream's own device.
    Device,
    /// The stream's device, over its link to the host. Some parts may be device memory.
    Link,
    /// The host alone.
    Pageable,
    /// Managed memory, a peer's, a mixture, or unknown: only the driver knows how.
    Driver,
}

impl Reach {
    pub fn of_kind(kind: MemoryKind) -> Self {
        match kind {
            MemoryKind::Device => Self::Device,
            MemoryKind::Pinned => Self::Link,
            MemoryKind::Pageable => Self::Pageable,
            MemoryKind::Managed => Self::Driver,
        }
    }

    pub fn of(lane: &Lane<'_>, buffers: &[impl Tracked]) -> Self {
        let reach = |tracker: &Tracker| {
            let portable = tracker.kind != MemoryKind::Device && !tracker.foreign;
            let usable =
                portable || lane.is_in(tracker.device.context()) && !tracker.in_other_context;
            if usable { Self::of_kind(tracker.kind) } else { Self::Driver }
        };
        let mixed = |a, b| match (a, b) {
            _ if a == b => a,
            (Self::Device, Self::Link) | (Self::Link, Self::Device) => Self::Link,
            _ => Self::Driver,
        };
        buffers.iter().map(|it| reach(it.tracker())).reduce(mixed).unwrap_or(Self::Driver)
    }
}

/// One copy on its way. Opening it settles the method, and enqueues nothing.
pub(crate) struct Dispatch<'a> {
    pub lane: Lane<'a>,
    pub method: Method,
    pub policy: Policy,
    pub state: StreamState,
    batch_limit: usize,
    engine: Option<&'a dyn Engine>,
    kept_stream_order: Cell<bool>,
}

impl<'a> Dispatch<'a> {
    /// For a copy between buffers, which a graph must not capture.
    #[inline(always)]
    pub fn open(target: Target<'a>, feature: Feature) -> Result<Self> {
        let lane = target.stream.tracked_lane()?;
        Self::new(target, lane, false, feature)
    }

    /// For a copy between plain addresses.
    pub fn open_raw(target: Target<'a>, feature: Feature) -> Result<Self> {
        let lane = target.stream.lane()?;
        let capturing = lane.is_capturing()?;
        Self::new(target, lane, capturing, feature)
    }

    #[inline(always)]
    fn new(target: Target<'a>, lane: Lane<'a>, capturing: bool, feature: Feature) -> Result<Self> {
        let Target { stream, engine } = target;
        let state = match () {
            () if capturing => StreamState::Capturing,
            () if lane.is_legacy() => StreamState::Legacy,
            () => StreamState::Ordinary,
        };
        let policy = match stream.policy() {
            // An engine was asked for the fastest route, whichever that is.
            Policy::Native if engine.is_some() => Policy::Compatible,
            policy => policy,
        };
        let method = policy.choose(lane.driver(), feature, state)?;
        // A graph would replay an engine's work after its memory has been reused.
        let engine = engine.filter(|_| !capturing);
        let (batch_limit, kept_stream_order) = (stream.batch_limit(), Cell::new(false));
        Ok(Self { lane, method, policy, state, batch_limit, engine, kept_stream_order })
    }

    pub fn method_for(&self, feature: Feature) -> Result<Method> {
        self.policy.choose(self.lane.driver(), feature, self.state)
    }

    #[inline(always)]
    pub fn check_hints(&self, attributes: CopyAttributes) -> Result<()> {
        let [source, destination] = attributes.hints();
        self.lane.device.check_location(source)?;
        self.lane.device.check_location(destination)
    }

    /// Checks the hints, and withdraws the permission to read early if a write may be pending.
    #[inline(always)]
    pub fn permit(
        &self,
        attributes: CopyAttributes,
        source: &impl Tracked,
    ) -> Result<CopyAttributes> {
        self.check_hints(attributes)?;
        if attributes.order == AccessOrder::Stream || !source.tracker().write_may_be_pending()? {
            return Ok(attributes);
        }
        self.kept_stream_order.set(true);
        Ok(attributes.src_access_order(AccessOrder::Stream))
    }

    #[inline]
    pub fn sender(&self, method: Method) -> Sender<'_> {
        Sender { lane: &self.lane, method, batch_limit: self.batch_limit }
    }

    /// Enqueues a copy between buffers.
    ///
    /// # Safety
    ///
    /// The work must read only `reads` or `writes`, and write only `writes`. Its attributes must
    /// have passed [`permit`](Self::permit).
    #[inline(always)]
    pub unsafe fn tracked(
        &self,
        reads: &[impl Tracked],
        writes: &mut [impl TrackedMut],
        work: Work<'_>,
    ) -> Result<Route> {
        if work.is_empty() {
            return self.nothing(reads, writes);
        }
        let reach = self.engine.map_or([Reach::Driver; 2], |_| {
            let to = Reach::of(&self.lane, writes);
            [if reads.is_empty() { to } else { Reach::of(&self.lane, reads) }, to]
        });
        let pageable = any_pageable(reads) || any_pageable(writes);
        // SAFETY: `track` orders the work, and keeps the buffers alive under it.
        let route = track(
            &self.lane,
            reads,
            writes,
            #[inline(always)]
            || unsafe { self.untracked(work, reach, pageable) },
        )?;
        Ok(route.keeping_stream_order(self.kept_stream_order.get()))
    }

    /// Mixing drivers is a mistake even when there is nothing to copy.
    pub fn nothing(&self, reads: &[impl Tracked], writes: &[impl Tracked]) -> Result<Route> {
        crate::stream::require_one_driver(&self.lane, reads, writes).map(|()| Route::NOTHING)
    }

    /// Work that may touch `pageable` memory goes by plain calls, which are done with it on the
    /// calling thread. An attributed call can write a host destination ahead of the stream, and can
    /// go on copying after a context fault has been reported, when no wait is left to cover it.
    ///
    /// # Safety
    ///
    /// As for [`Engine::copy`].
    #[inline(always)]
    pub unsafe fn untracked(
        &self,
        work: Work<'_>,
        reach: [Reach; 2],
        pageable: bool,
    ) -> Result<Route> {
        let method = if pageable { Method::Plain } else { self.method };
        // SAFETY: the caller's contract.
        unsafe {
            if let Some(engine) = self.engine
                && let Some(route) = engine.copy(self, work, reach)?
            {
                return Ok(route);
            }
            self.sender(method).send(work)
        }
    }

    /// Enqueues a copy from pageable memory, and is done with that memory on return. The driver's
    /// own promise to that effect does not hold, so the bytes go through pinned memory of ours.
    ///
    /// # Safety
    ///
    /// The source must be readable, the destination as for [`Sender::send`], and the stream not
    /// capturing.
    pub unsafe fn upload(
        &self,
        span: Span,
        attributes: CopyAttributes,
        to: Reach,
    ) -> Result<Route> {
        // Nothing writes the pinned copy later, and `DuringApiCall` would block on it.
        let attributes = match attributes.order {
            AccessOrder::Stream => attributes,
            _ => attributes.src_access_order(AccessOrder::Any),
        };
        let work = Work::Single(span, attributes);
        if let Some(engine) = self.engine
            // SAFETY: the caller's contract. An engine that takes the work is done with the source.
            && let Some(route) = unsafe { engine.copy(self, work, [Reach::Pageable, to]) }?
        {
            return Ok(route);
        }
        let (ring, mut route) = (self.lane.device.ring(), Route::NOTHING);
        for part in span.parts(ring.slot_bytes) {
            let sent = ring.lease(&self.lane, part.bytes).and_then(|mut lease| {
                let source = std::ptr::with_exposed_provenance(part.src as usize);
                // SAFETY: the caller vouches for the source, and the lease is as long.
                unsafe { lease.pointer().copy_from_nonoverlapping(source, part.bytes) };
                let work = Work::Single(Span { src: lease.address(), ..part }, attributes);
                // The engine has declined this copy, and `Reach::Driver` keeps it from the parts.
                // SAFETY: the lease keeps the source, and the caller the destination.
                let send =
                    || unsafe { self.untracked(work, [Reach::Driver; 2], to == Reach::Pageable) };
                lease.enqueue(&self.lane, send)
            });
            route = route.then_staged(sent.map_err(|error| error.after(route.calls() > 0, 0, 1))?);
        }
        Ok(route)
    }
}

#[inline(always)]
fn any_pageable(buffers: &[impl Tracked]) -> bool {
    buffers.iter().any(|it| it.tracker().kind == MemoryKind::Pageable)
}
