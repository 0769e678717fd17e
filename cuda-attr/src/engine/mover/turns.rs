//! Shares the GPU's copy engines with other streams, by sending a large copy in *turns* of a few megabytes.
//!
//! A copy engine serves one stream until that stream has no copy ready, so a model's small copies would wait for the
//! whole of ours. A one-byte fill between two turns takes our stream off the engine for a moment, which lets them pass.
//! That works only while the engine has no other large copy to go on with. So in each direction one stream at a time
//! *holds* the engine, and the mover sends the large copies of its other streams by kernel.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::iter;
use std::sync::TryLockError;

use super::pauses::Pauses;
use super::turn_length::{LONGEST_TURN_BYTES, TurnLength};
use crate::copy::exec::{BoxEntry, Executor, Pacer, SpanEntry};
use crate::copy::route::{BoxCopy, Workload};
use crate::copy::{OrderedCopy, Placement, Request, Span};
use crate::order::{ActiveStream, Fence};
use crate::scratch::Scratch;
use crate::sync::{Mutex, MutexGuard};
use crate::{Device, Error, MoverConfig, Result, Route, Side};

/// A copy that is this many times shorter than the longest turn is itself a small copy, and needs no hold on the
/// engine. The link carries such copies about as fast as a thread can enqueue them, so they do not pile up.
const SMALL_COPIES_PER_TURN: usize = 48;

/// The holder keeps the link full. What a kernel has in flight then queues up inside the GPU, where it holds up a
/// model's own memory accesses, so the kernel must be very narrow.
const NARROWING_BESIDE_THE_HOLDER: u32 = 8;
/// See [`MoverConfig::gentle_downloads`].
const GENTLE_NARROWING: u32 = 2;

pub(crate) struct CopyEngines {
    longest_turn_bytes: usize,
    has_gentle_downloads: bool,
    pauses: Pauses,
    /// For uploads, and for downloads. No thread ever waits for these locks.
    engines: [Mutex<CopyEngine>; 2],
}

struct CopyEngine {
    /// The end of the last large copy that used the engine. Until then, its stream holds the engine.
    last_use: Option<Fence>,
    turn: TurnLength,
    /// The bytes that have been enqueued since the last pause.
    sent_bytes: usize,
}

/// How one copy may use the copy engine of its direction.
#[derive(Default)]
pub(crate) struct EngineUse<'a> {
    /// If this is set, a kernel should take the copy, with this many times fewer thread blocks than usual.
    pub narrowing: Option<u32>,
    /// If this is set, whatever the driver copies goes in turns.
    pacing: Option<Pacing<'a>>,
}

struct Pacing<'a> {
    engines: &'a CopyEngines,
    /// It is `None` if another stream holds the engine.
    hold: Option<MutexGuard<'a, CopyEngine>>,
}

/// The side that is in host memory, if the other is in the device's.
pub(crate) fn host_side(placement: [Placement; 2]) -> Option<Side> {
    use Placement::{Array, Device, Pageable, PartlyPageable, Pinned};
    match placement {
        [Pinned | Pageable | PartlyPageable, Device | Array] => Some(Side::Source),
        [Device | Array, Pinned | Pageable | PartlyPageable] => Some(Side::Destination),
        _ => None,
    }
}

impl CopyEngines {
    pub fn new(device: &Device, config: &MoverConfig, has_link_kernel: bool) -> Result<Self> {
        let turn =
            || config.link_turn_bytes.map_or_else(TurnLength::following_link, TurnLength::fixed);
        let engine = |_| Mutex::new(CopyEngine { last_use: None, turn: turn(), sent_bytes: 0 });
        let pauses = Pauses::default();
        pauses.allocate(device)?;
        Ok(Self {
            longest_turn_bytes: config.link_turn_bytes.unwrap_or(LONGEST_TURN_BYTES),
            has_gentle_downloads: config.gentle_downloads && has_link_kernel,
            pauses,
            engines: std::array::from_fn(engine),
        })
    }

    /// Decides for a copy that enters a graph. We cannot know what will run beside it, so a large one goes by kernel.
    pub fn request_for_graph(&self, bytes: usize) -> EngineUse<'_> {
        EngineUse { narrowing: (bytes > self.longest_turn_bytes).then_some(1), pacing: None }
    }

    /// Decides for a copy of `bytes` whose `host` side is in host memory or a file. This never waits.
    pub fn request(
        &self,
        stream: &ActiveStream<'_>,
        host: Side,
        bytes: usize,
    ) -> Result<EngineUse<'_>> {
        if bytes < self.longest_turn_bytes / SMALL_COPIES_PER_TURN {
            return Ok(EngineUse::default());
        }
        let hold = self.try_hold(stream, host)?;
        let narrowing = match self.has_gentle_downloads && host == Side::Destination {
            true => Some(GENTLE_NARROWING),
            false => hold.is_none().then_some(NARROWING_BESIDE_THE_HOLDER),
        };
        Ok(EngineUse { narrowing, pacing: Some(Pacing { engines: self, hold }) })
    }

    fn try_hold(
        &self,
        stream: &ActiveStream<'_>,
        host: Side,
    ) -> Result<Option<MutexGuard<'_, CopyEngine>>> {
        let mut engine = match self.engines[host as usize].try_lock() {
            Ok(engine) => engine,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return Ok(None),
        };
        if let Some(last_use) = &engine.last_use
            && !stream.follows(last_use)
            && (last_use.event().is_none() || !last_use.is_complete()?)
        {
            return Ok(None);
        }
        engine.turn.update()?;
        Ok(Some(engine))
    }
}

impl EngineUse<'_> {
    /// Like [`Request::run_in_order`], but the driver calls of a large copy go in turns. That includes a copy that a
    /// kernel should take but cannot, such as one to an array.
    pub fn run_in_order(
        self,
        request: Request<'_>,
        on: Executor<'_>,
        work: Workload,
        enqueue: impl FnOnce(&OrderedCopy<'_>) -> Result<Route>,
    ) -> Result<Route> {
        let Some(Pacing { engines, mut hold }) = self.pacing else {
            return request.run_in_order(on, work, enqueue);
        };
        // Without the hold we do not know what this stream has sent before, so the copy starts with a pause.
        let turn = TurnLength::fixed(engines.longest_turn_bytes);
        let mut unheld = CopyEngine { last_use: None, sent_bytes: turn.bytes(), turn };
        let engine = hold.as_deref_mut().unwrap_or(&mut unheld);
        let turns = Turns {
            stream: on.stream,
            pauses: &engines.pauses,
            entries: request.copy().validated.shape.entries(),
            turn_bytes: engine.turn.bytes(),
            is_used: Cell::new(false),
            engine: RefCell::new(engine),
        };
        let paced = Executor { pacer: Some(&turns), ..on };
        request.run_in_order(paced, work, |ordered| turns.record(|| enqueue(ordered)))
    }
}

/// Paces the driver calls of one copy.
struct Turns<'a> {
    engine: RefCell<&'a mut CopyEngine>,
    pauses: &'a Pauses,
    stream: &'a ActiveStream<'a>,
    entries: usize,
    turn_bytes: usize,
    is_used: Cell<bool>,
}

impl Turns<'_> {
    /// Calls `enqueue`. If that uses the engine, the stream holds it until the work has ended.
    fn record(&self, enqueue: impl FnOnce() -> Result<Route>) -> Result<Route> {
        let (route, fence) = self.stream.fenced(enqueue)?;
        if self.is_used.get() {
            self.pauses.keep_until(fence.clone());
            self.engine.borrow_mut().last_use = Some(fence);
        }
        route
    }

    /// Sends the items in groups that each fit in what is left of a turn. No item may be longer than a turn.
    fn send_in_turns<T: Copy + 'static>(
        &self,
        items: impl Iterator<Item = (usize, T)>,
        bytes_of: impl Fn(&T) -> usize,
        send: impl Fn(&[(usize, T)]) -> Result<Route>,
    ) -> Result<Route> {
        self.is_used.set(true);
        let engine = &mut **self.engine.borrow_mut();
        let fits = |sent_bytes: usize, item: &T| sent_bytes + bytes_of(item) <= self.turn_bytes;
        let mut items = items.peekable();
        let mut group = Scratch::default();
        let mut route = Route::NOTHING;
        while let Some(&(first_entry, first)) = items.peek() {
            let mut send_group = || {
                if !fits(engine.sent_bytes, &first) {
                    engine.sent_bytes = 0;
                    // SAFETY: only `record` runs a pacer, and it passes its fence on.
                    unsafe { self.pauses.enqueue(self.stream) }?;
                }
                let sent_before = engine.sent_bytes;
                group.clear();
                while let Some(item) = items.next_if(|(_, item)| fits(engine.sent_bytes, item)) {
                    engine.sent_bytes += bytes_of(&item.1);
                    group.make_room(1)?;
                    group.push(item);
                }
                let group_bytes = engine.sent_bytes - sent_before;
                let is_timed = engine.turn.start_timing(self.stream, group_bytes)?;
                route = route.then(send(&group)?, false);
                if is_timed { engine.turn.end_timing(self.stream, group_bytes) } else { Ok(()) }
            };
            send_group().map_err(|error| match error {
                Error::PartlySubmitted { .. } => error,
                _ => error.after(route.calls() > 0, first_entry, self.entries),
            })?;
        }
        Ok(route)
    }
}

impl Pacer for Turns<'_> {
    fn spans(
        &self,
        spans: &mut dyn Iterator<Item = SpanEntry>,
        send: &dyn Fn(&[SpanEntry]) -> Result<Route>,
    ) -> Result<Route> {
        let most = self.turn_bytes;
        let parts = spans.flat_map(|(entry, (span, attributes))| {
            (0..span.bytes).step_by(most).map(move |at| (entry, (span.part(at, most), attributes)))
        });
        self.send_in_turns(parts, |(span, _): &(Span, _)| span.bytes, send)
    }

    fn boxes(
        &self,
        boxes: &mut dyn Iterator<Item = BoxEntry>,
        send: &dyn Fn(&[BoxEntry]) -> Result<Route>,
    ) -> Result<Route> {
        let bytes_of = |copy: &BoxCopy| copy.row_bytes * copy.height * copy.depth;
        let mut halves = Scratch::<BoxEntry>::default();
        let parts = iter::from_fn(|| {
            let (entry, mut part) = halves.pop().or_else(|| boxes.next())?;
            while bytes_of(&part) > self.turn_bytes {
                halves.extend(part.halve(self.turn_bytes, 1).map(|second| (entry, second)));
            }
            Some((entry, part))
        });
        self.send_in_turns(parts, bytes_of, send)
    }
}
