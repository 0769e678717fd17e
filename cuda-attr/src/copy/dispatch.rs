//! The one way from a checked copy to the driver.

use std::cell::Cell;
use std::sync::Arc;

use super::send::Sender;
use super::work::{Span, Work};
use crate::device::Lane;
use crate::stream::{StreamState, Tracked, TrackedMut, Tracker, track};
use crate::{
    AccessOrder, CopyAttributes, Feature, MemoryKind, Method, Policy, Result, Route, Stream,
};

/// Where a copy runs: a [`Stream`], or with the `mover` feature a mover on a stream.
///
/// To choose at run time, pass a reference to a `&dyn Queue`. This trait is sealed.
pub trait Queue: sealed::Queue {}

pub(crate) mod sealed {
    #[allow(missing_debug_implementations)]
    pub struct Target<'a> {
        pub(crate) stream: &'a crate::Stream,
        pub(crate) engine: Option<&'a dyn super::Engine>,
    }

    pub trait Queue {
        fn target(&self) -> Target<'_>;
    }
}

impl Queue for Stream {}

impl sealed::Queue for Stream {
    #[inline]
    fn target(&self) -> sealed::Target<'_> {
        sealed::Target { stream: self, engine: None }
    }
}

macro_rules! forward_queue {
    ($($pointer:ty),*) => {$(
        impl<Q: Queue + ?Sized> Queue for $pointer {}

        impl<Q: Queue + ?Sized> sealed::Queue for $pointer {
            fn target(&self) -> sealed::Target<'_> {
                (**self).target()
            }
        }
    )*};
}

forward_queue!(&Q, &mut Q, Box<Q>, Arc<Q>);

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
            let usable = portable || lane.is_in(tracker.device.context());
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
    stream: &'a Stream,
    engine: Option<&'a dyn Engine>,
    pub state: StreamState,
    kept_stream_order: Cell<bool>,
}

impl<'a> Dispatch<'a> {
    /// For a copy between buffers, which a graph must not capture.
    #[inline]
    pub fn open(queue: &'a impl Queue, feature: Feature) -> Result<Self> {
        let target = queue.target();
        let lane = target.stream.tracked_lane()?;
        Self::new(target, lane, false, feature)
    }

    /// For a copy between plain addresses.
    pub fn open_raw(queue: &'a impl Queue, feature: Feature) -> Result<Self> {
        let target = queue.target();
        let lane = target.stream.lane()?;
        let capturing = lane.is_capturing()?;
        Self::new(target, lane, capturing, feature)
    }

    #[inline]
    fn new(
        target: sealed::Target<'a>,
        lane: Lane<'a>,
        capturing: bool,
        feature: Feature,
    ) -> Result<Self> {
        let sealed::Target { stream, engine } = target;
        let state = match () {
            () if capturing => StreamState::Capturing,
            () if lane.is_legacy() => StreamState::Legacy,
            () => StreamState::Ordinary,
        };
        let kept_stream_order = Cell::new(false);
        let mut dispatch =
            Self { lane, method: Method::Plain, stream, engine, state, kept_stream_order };
        dispatch.method = dispatch.method_for(feature)?;
        Ok(dispatch)
    }

    #[inline]
    pub fn policy(&self) -> Policy {
        match self.stream.policy() {
            // An engine was asked for the fastest route, whichever that is.
            Policy::Native if self.engine.is_some() => Policy::Compatible,
            policy => policy,
        }
    }

    #[inline]
    pub fn method_for(&self, feature: Feature) -> Result<Method> {
        self.policy().choose(self.lane.driver(), feature, self.state)
    }

    #[inline]
    pub fn check_hints(&self, attributes: CopyAttributes) -> Result<()> {
        attributes.hints().into_iter().try_for_each(|hint| self.lane.device.check_location(hint))
    }

    /// Checks the hints, and withdraws the permission to read early if a write may be pending.
    #[inline]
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
        Sender { lane: &self.lane, method, batch_limit: self.stream.batch_limit() }
    }

    /// Enqueues a copy between buffers.
    ///
    /// # Safety
    ///
    /// The work must read only `reads` or `writes`, and write only `writes`. Its attributes must
    /// have passed [`permit`](Self::permit).
    #[inline]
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
        let mut trackers =
            reads.iter().map(Tracked::tracker).chain(writes.iter().map(Tracked::tracker));
        let pageable = trackers.any(|it| it.kind == MemoryKind::Pageable);
        // SAFETY: `track` orders the work, and keeps the buffers alive under it.
        let mut route =
            track(&self.lane, reads, writes, || unsafe { self.untracked(work, reach, pageable) })?;
        route.kept_stream_order = self.kept_stream_order.get();
        Ok(route)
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
    #[inline]
    pub unsafe fn untracked(
        &self,
        work: Work<'_>,
        reach: [Reach; 2],
        pageable: bool,
    ) -> Result<Route> {
        let method = if pageable { Method::Plain } else { self.method };
        // SAFETY: the caller's contract.
        unsafe {
            match self.offer_to_engine(work, reach)? {
                Some(route) => Ok(route),
                None => self.sender(method).send(work),
            }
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
        // SAFETY: the caller's contract. An engine that takes the work is done with the source.
        if let Some(route) = unsafe { self.offer_to_engine(work, [Reach::Pageable, to]) }? {
            return Ok(route);
        }
        let (ring, mut route) = (self.lane.device.ring(), Route::NOTHING);
        for part in span.parts(ring.slot_bytes) {
            let sent = ring.lease(&self.lane, part.bytes).and_then(|mut lease| {
                let source = std::ptr::with_exposed_provenance(part.src as usize);
                // SAFETY: the caller vouches for the source, and the lease is as long.
                unsafe { lease.pointer().copy_from_nonoverlapping(source, part.bytes) };
                let work = Work::Single(Span { src: lease.address(), ..part }, attributes);
                // SAFETY: the lease keeps the source, and the caller the destination.
                lease.enqueue(&self.lane, || unsafe { self.sender(self.method).send(work) })
            });
            route = route.then_staged(sent.map_err(|error| error.after(route.calls() > 0, 0, 1))?);
        }
        Ok(route)
    }

    #[inline]
    unsafe fn offer_to_engine(&self, work: Work<'_>, reach: [Reach; 2]) -> Result<Option<Route>> {
        // A graph would replay an engine's work after its memory has been reused.
        let engine = self.engine.filter(|_| self.state != StreamState::Capturing);
        // SAFETY: the caller's contract.
        engine.map_or(Ok(None), |engine| unsafe { engine.copy(self, work, reach) })
    }
}
