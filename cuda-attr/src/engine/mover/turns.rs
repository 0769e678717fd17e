//! Shares the GPU's copy engines with other streams, by sending a large copy in *turns* of a few megabytes.
//!
//! A copy engine serves one stream until that stream has no copy ready, so a model's small copies would wait for the
//! whole of ours. A one-byte fill between two turns takes our stream off the engine for a moment, which lets them pass.
//! That works only while the engine has no other large copy to go on with. So in each direction one stream at a time
//! *holds* the engine, and the mover sends the large copies of its other streams by kernel.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::sync::TryLockError;
use std::{iter, slice};

use crate::copy::exec::{BoxEntry, Executor, Pacer, SpanEntry};
use crate::copy::route::{BoxCopy, Workload};
use crate::copy::{OrderedCopy, Placement, Request, Span};
use crate::driver::call;
use crate::order::{ActiveStream, BufferAccess, Fence, NO_READS, track};
use crate::scratch::Scratch;
use crate::storage::OnDevice;
use crate::sync::{Mutex, MutexGuard};
use crate::{Buffer, DeviceBuffer, Error, MemoryKind, MoverConfig, Result, Route, Side};

/// A copy that is this many times shorter than a turn is itself a small copy, and needs no hold on the engine. The link
/// carries such copies about as fast as a thread can enqueue them, so they do not pile up.
const SMALL_COPIES_PER_TURN: usize = 48;
/// No element of an array is larger than this, so a row may be cut at any multiple of it.
const MIN_TURN_BYTES: usize = 16;

/// The holder keeps the link full. What a kernel has in flight then queues up inside the GPU, where it holds up a
/// model's own memory accesses, so the kernel must be very narrow.
const BESIDE_THE_HOLDER: EngineUse<'static> = EngineUse::ByKernel { narrowing: 8 };
/// See [`MoverConfig::gentle_downloads`].
const GENTLE_DOWNLOAD: EngineUse<'static> = EngineUse::ByKernel { narrowing: 2 };

pub(crate) struct CopyEngines {
    turn_bytes: usize,
    has_gentle_downloads: bool,
    /// For uploads, and for downloads. No thread ever waits for these locks.
    engines: [Mutex<CopyEngine>; 2],
}

#[derive(Default)]
struct CopyEngine {
    /// The end of the last large copy that used the engine. Until then, its stream holds the engine.
    last_use: Option<Fence>,
    /// The bytes that have been enqueued since the last pause.
    sent_bytes: usize,
    /// The byte that each pause fills.
    pause_byte: Option<DeviceBuffer<u8>>,
}

/// How one copy may use the copy engine of its direction.
pub(crate) enum EngineUse<'a> {
    /// The copy is small, or does not cross the link.
    Free,
    InTurns(Hold<'a>),
    /// A kernel should take the copy, with this many times fewer thread blocks than usual.
    ByKernel {
        narrowing: u32,
    },
}

pub(crate) struct Hold<'a> {
    engine: MutexGuard<'a, CopyEngine>,
    turn_bytes: usize,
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
    pub fn new(config: &MoverConfig, has_link_kernel: bool) -> Self {
        let turn_bytes = (config.link_turn_bytes / MIN_TURN_BYTES).max(1) * MIN_TURN_BYTES;
        Self {
            turn_bytes,
            has_gentle_downloads: config.gentle_downloads && has_link_kernel,
            engines: Default::default(),
        }
    }

    pub fn turn_bytes(&self) -> usize {
        self.turn_bytes
    }

    /// Decides for a copy of `bytes` whose `host` side is in host memory or a file. This never waits.
    pub fn request(
        &self,
        stream: &ActiveStream<'_>,
        host: Side,
        bytes: usize,
    ) -> Result<EngineUse<'_>> {
        if bytes < self.turn_bytes / SMALL_COPIES_PER_TURN {
            return Ok(EngineUse::Free);
        }
        if self.has_gentle_downloads && host == Side::Destination {
            return Ok(GENTLE_DOWNLOAD);
        }
        let engine = match self.engines[host as usize].try_lock() {
            Ok(engine) => engine,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return Ok(BESIDE_THE_HOLDER),
        };
        if let Some(last_use) = &engine.last_use
            && !stream.follows(last_use)
            && (last_use.event().is_none() || !last_use.is_complete()?)
        {
            return Ok(BESIDE_THE_HOLDER);
        }
        Ok(EngineUse::InTurns(Hold { engine, turn_bytes: self.turn_bytes }))
    }
}

impl EngineUse<'_> {
    /// Like [`Request::run_in_order`], and under a hold, the driver calls of `enqueue` go in turns.
    pub fn run_in_order(
        self,
        request: Request<'_>,
        on: Executor<'_>,
        work: Workload,
        enqueue: impl FnOnce(&OrderedCopy<'_>) -> Result<Route>,
    ) -> Result<Route> {
        let Self::InTurns(Hold { engine, turn_bytes }) = self else {
            return request.run_in_order(on, work, enqueue);
        };
        let turns = Turns {
            stream: on.stream,
            entries: request.copy().validated.shape.entries(),
            turn_bytes,
            sent_bytes: Cell::new(engine.sent_bytes),
            is_used: Cell::new(false),
            engine: RefCell::new(engine),
        };
        let paced = Executor { pacer: Some(&turns), ..on };
        request.run_in_order(paced, work, |ordered| turns.record(|| enqueue(ordered)))
    }
}

/// Paces the driver calls of one copy.
struct Turns<'a> {
    engine: RefCell<MutexGuard<'a, CopyEngine>>,
    stream: &'a ActiveStream<'a>,
    entries: usize,
    turn_bytes: usize,
    sent_bytes: Cell<usize>,
    is_used: Cell<bool>,
}

impl Turns<'_> {
    /// Calls `enqueue`. If that uses the engine, the stream holds it until the work has ended.
    fn record(&self, enqueue: impl FnOnce() -> Result<Route>) -> Result<Route> {
        let (route, fence) = self.stream.fenced(enqueue)?;
        if self.is_used.get() {
            let mut engine = self.engine.borrow_mut();
            engine.sent_bytes = self.sent_bytes.get();
            engine.last_use = Some(fence);
        }
        route
    }

    fn pause(&self) -> Result<()> {
        self.sent_bytes.set(0);
        let mut engine = self.engine.borrow_mut();
        let byte = match &mut engine.pause_byte {
            Some(byte) => byte,
            none => match self.stream.device.alloc_uninit::<u8>(1, MemoryKind::Device) {
                Ok((address, allocation)) => {
                    none.insert(Buffer::new(address, 1, OnDevice(allocation)))
                }
                // A full device is no reason to fail a copy that would work without its pauses.
                Err(Error::OutOfMemory { .. }) => return Ok(()),
                Err(error) => return Err(error),
            },
        };
        let address = byte.address_of(0);
        let access = &mut BufferAccess { reads: NO_READS, writes: slice::from_mut(byte) };
        track(self.stream, access, || {
            // SAFETY: the byte is ours, and `track` orders and records its use.
            unsafe {
                call!(self.stream.driver(), cuMemsetD8Async(address, 0, 1, self.stream.raw()))
            }
        })
    }

    /// Sends the items in groups that each fit in what is left of a turn. No item may be longer than a turn.
    fn send_in_turns<T: Copy + 'static>(
        &self,
        items: impl Iterator<Item = (usize, T)>,
        bytes_of: impl Fn(&T) -> usize,
        send: impl Fn(&[(usize, T)]) -> Result<Route>,
    ) -> Result<Route> {
        self.is_used.set(true);
        let fits =
            |(_, item): &(usize, T)| self.sent_bytes.get() + bytes_of(item) <= self.turn_bytes;
        let mut items = items.peekable();
        let mut group = Scratch::default();
        let mut route = Route::NOTHING;
        while let Some(&first) = items.peek() {
            let mut send_group = || {
                if !fits(&first) {
                    self.pause()?;
                }
                group.clear();
                while let Some(item) = items.next_if(fits) {
                    self.sent_bytes.set(self.sent_bytes.get() + bytes_of(&item.1));
                    group.make_room(1)?;
                    group.push(item);
                }
                send(&group)
            };
            let sent = send_group().map_err(|error| match error {
                Error::PartlySubmitted { .. } => error,
                _ => error.after(route.calls() > 0, first.0, self.entries),
            })?;
            route = route.then(sent, false);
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
