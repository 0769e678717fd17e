//! All that one simulated driver knows, and the checks that its calls share.

use std::collections::{HashMap, HashSet};
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};
use std::time::Instant;

use super::memory::{Kind, Memory};
use super::pool::Pool;
use super::schedule::{Clock, Schedule, Work};
use super::user_object::UserObject;
use super::{Config, Fault, LoggedCopy, Problem};
use crate::*;

pub(super) type Answer<T = ()> = Result<T, CUresult>;

pub(super) const INVALID_VALUE: CUresult = CUresult::CUDA_ERROR_INVALID_VALUE;

/// Calls that a capture forbids, unless it or the calling thread is in relaxed mode.
const FORBIDDEN_DURING_CAPTURE: [&str; 10] = [
    "cuMemAlloc",
    "cuMemFree",
    "cuMemHostAlloc",
    "cuMemHostRegister",
    "cuMemHostUnregister",
    "cuMemPool",
    "cuEventQuery",
    "cuEventSynchronize",
    "cuStreamQuery",
    "cuStreamSynchronize",
];

pub(super) struct Context {
    pub handle: usize,
    pub references: usize,
}

pub(super) struct Stream {
    pub device: usize,
    pub priority: i32,
    /// Whether it and the legacy stream wait for each other.
    pub is_blocking: bool,
    pub polls: u32,
}

pub(super) struct Capture {
    pub mode: CUstreamCaptureMode,
    pub thread: ThreadId,
    pub invalidated: bool,
    pub handle: usize,
    pub graph: Vec<Work>,
    /// Work that goes at the end of the graph.
    pub last: Vec<Work>,
}

pub(super) struct Event {
    pub device: usize,
    pub timed: bool,
    /// Where it was last recorded.
    pub stream: Option<usize>,
    pub clock: Clock,
    pub time: Option<Arc<OnceLock<Instant>>>,
    pub polls: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Array {
    pub address: u64,
    /// Width, height and depth, in elements.
    pub extent: [usize; 3],
    pub element_bytes: usize,
}

pub(super) struct State {
    pub config: Config,
    pub initialised: bool,
    pub contexts: Vec<Context>,
    /// Each thread's stack of contexts, as device ordinals.
    pub stacks: HashMap<ThreadId, Vec<usize>>,
    pub capture_modes: HashMap<ThreadId, CUstreamCaptureMode>,
    pub enabled_peers: HashSet<(usize, usize)>,
    pub streams: HashMap<usize, Stream>,
    /// A device's legacy stream, or with a thread its per-thread stream.
    pub default_streams: HashMap<(usize, Option<ThreadId>), usize>,
    pub captures: HashMap<usize, Capture>,
    pub events: HashMap<usize, Event>,
    pub arrays: HashMap<usize, Array>,
    pub graphs: HashMap<usize, Vec<Work>>,
    /// Each with the references that its creator still holds.
    pub user_objects: HashMap<usize, (Arc<UserObject>, u32)>,
    pub modules: HashSet<usize>,
    pub pools: HashMap<usize, Pool>,
    /// How many threads are in a call that holds up all the others.
    pub stalls: usize,
    pub memory: Memory,
    pub schedule: Schedule,
    pub fault: Option<Fault>,
    pub problems: Vec<Problem>,
    pub calls: HashMap<&'static str, u64>,
    pub copy_log: Vec<LoggedCopy>,
    /// The call in progress.
    pub call: &'static str,
    /// Set by a call that must not return before this work has finished.
    pub blocks_until: Option<Clock>,
    /// Set by a wait, to the streams whose finished frees the driver then learns of.
    pub waited_streams: Vec<usize>,
}

/// No handle is used twice, even by another simulator, so a stale one is always noticed.
pub(super) fn new_handle() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub(super) fn as_pointer<T>(handle: usize) -> *mut T {
    ptr::without_provenance_mut(handle)
}

pub(super) fn require(condition: bool) -> Answer {
    if condition { Ok(()) } else { Err(INVALID_VALUE) }
}

/// # Safety
///
/// `out` must be null or writable.
pub(super) unsafe fn answer<T>(out: *mut T, value: T) -> Answer {
    require(!out.is_null())?;
    // SAFETY: it is not null, so the caller vouches for it.
    unsafe { out.write(value) };
    Ok(())
}

impl State {
    pub fn new(config: Config) -> Self {
        let context = |_| Context { handle: new_handle(), references: 0 };
        Self {
            initialised: false,
            contexts: (0..config.devices).map(context).collect(),
            stacks: HashMap::new(),
            capture_modes: HashMap::new(),
            enabled_peers: HashSet::new(),
            streams: HashMap::new(),
            default_streams: HashMap::new(),
            captures: HashMap::new(),
            events: HashMap::new(),
            arrays: HashMap::new(),
            graphs: HashMap::new(),
            user_objects: HashMap::new(),
            modules: HashSet::new(),
            pools: HashMap::new(),
            stalls: 0,
            memory: Memory::default(),
            schedule: Schedule::new(config.timing),
            fault: None,
            problems: Vec::new(),
            calls: HashMap::new(),
            copy_log: Vec::new(),
            call: "",
            blocks_until: None,
            waited_streams: Vec::new(),
            config,
        }
    }

    pub fn dispatch(
        &mut self,
        name: &'static str,
        call: &mut dyn FnMut(&mut Self) -> Answer,
    ) -> Answer {
        self.call = name;
        *self.calls.entry(name).or_default() += 1;
        // Naming an error needs no context, so it works after any fault.
        if name == "cuGetErrorName" {
            return call(self);
        }
        if let Some(fault) = self.schedule.ended_by {
            return Err(fault);
        }
        if let Some(strike) = self.fault.as_mut().and_then(|fault| fault.strike(name)) {
            if strike.ends_all_work {
                self.problems.extend(self.schedule.end_all_work(strike.code));
            }
            if strike.enqueues {
                call(self)?;
            }
            return Err(strike.code);
        }
        if !self.initialised && !matches!(name, "cuInit" | "cuDriverGetVersion") {
            return Err(CUresult::CUDA_ERROR_NOT_INITIALIZED);
        }
        self.guard_captures(name)?;
        let answer = call(self);
        self.schedule.tick();
        answer
    }

    /// Fails a call that some capture forbids, and ruins that capture.
    fn guard_captures(&mut self, name: &str) -> Answer {
        const GLOBAL: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
        const RELAXED: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        if self.captures.is_empty() {
            return Ok(());
        }
        let thread = thread::current().id();
        let ours = self.capture_modes.get(&thread).copied().unwrap_or(GLOBAL);
        let is_listed = FORBIDDEN_DURING_CAPTURE.iter().any(|prefix| name.starts_with(prefix));
        let waits_for = if name == "cuCtxSynchronize" { Some(self.current()?) } else { None };
        let mut answer = Ok(());
        for (stream, capture) in &mut self.captures {
            let binds_us = match capture.thread == thread {
                true => capture.mode != RELAXED && ours != RELAXED,
                false => capture.mode == GLOBAL && ours == GLOBAL,
            };
            if is_listed && binds_us || waits_for == Some(self.streams[stream].device) {
                capture.invalidated = true;
                answer = Err(CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
            }
        }
        answer
    }

    pub fn device(&self, device: CUdevice) -> Answer<usize> {
        let ordinal = usize::try_from(device).ok().filter(|&ordinal| ordinal < self.config.devices);
        ordinal.ok_or(CUresult::CUDA_ERROR_INVALID_DEVICE)
    }

    /// The device whose context is current on this thread.
    pub fn current(&mut self) -> Answer<usize> {
        let stack = self.stacks.get(&thread::current().id());
        let &device =
            stack.and_then(|stack| stack.last()).ok_or(CUresult::CUDA_ERROR_INVALID_CONTEXT)?;
        if self.contexts[device].references == 0 {
            return Err(self.invalid_handle("context"));
        }
        Ok(device)
    }

    pub fn invalid_handle(&mut self, kind: &str) -> CUresult {
        self.problems
            .push(Problem::Invalid(format!("{} got a {kind} that is not alive", self.call)));
        CUresult::CUDA_ERROR_INVALID_HANDLE
    }

    /// The key in `streams` of the stream that `handle` names on this thread.
    pub fn stream(&mut self, handle: CUstream) -> Answer<usize> {
        if handle.addr() > CU_STREAM_PER_THREAD.addr() {
            let alive = self.streams.contains_key(&handle.addr());
            return if alive { Ok(handle.addr()) } else { Err(self.invalid_handle("stream")) };
        }
        let device = self.current()?;
        let thread = (handle == CU_STREAM_PER_THREAD).then(|| thread::current().id());
        let key = *self.default_streams.entry((device, thread)).or_insert_with(new_handle);
        self.streams.entry(key).or_insert(Stream {
            device,
            priority: 0,
            is_blocking: true,
            polls: 0,
        });
        Ok(key)
    }

    pub fn classify(&mut self, address: u64, bytes: usize) -> Answer<Kind> {
        self.memory.classify(address, bytes).map_err(|problem| {
            self.problems.extend(problem);
            INVALID_VALUE
        })
    }

    /// Queues work, or adds it to the graph that the stream is capturing.
    pub fn enqueue(&mut self, stream: usize, work: Work) {
        let work = Work { call: self.call, ..work };
        match self.captures.get_mut(&stream) {
            Some(capture) => capture.graph.push(work),
            None => {
                self.wait_implicitly(stream);
                self.problems.extend(self.schedule.enqueue(stream, work));
            }
        }
    }

    /// The legacy stream waits for every blocking stream of its device, and they for it.
    pub fn wait_implicitly(&mut self, key: usize) {
        let Stream { device, is_blocking: true, .. } = self.streams[&key] else { return };
        let Some(&legacy) = self.default_streams.get(&(device, None)) else { return };
        for (&other, stream) in &self.streams {
            if stream.is_blocking && stream.device == device && (key == legacy || other == legacy) {
                self.schedule.order_after(key, &self.schedule.clock(other));
            }
        }
    }

    /// The bytes that no allocation and no pool holds.
    pub fn free_bytes(&self) -> usize {
        let pooled = self.pools.values().map(|pool| pool.reserved - pool.used).sum();
        (self.config.memory_bytes - self.memory.used).saturating_sub(pooled)
    }

    /// Pools give their idle memory up, if that is what it takes.
    pub fn make_room(&mut self, bytes: usize) -> bool {
        if bytes > self.free_bytes() {
            self.pools.values_mut().for_each(|pool| pool.trim(0));
        }
        bytes <= self.free_bytes()
    }

    /// Ends a wait for these streams.
    pub fn learn_of_frees(&mut self, streams: &[usize]) {
        self.pools.retain(|_, pool| {
            pool.reclaim(usize::MAX, |stream, after| {
                streams.contains(&stream) && self.schedule.has_run(after)
            });
            if pool.is_destroyed {
                pool.trim(0);
            }
            !pool.is_destroyed || pool.reserved > 0
        });
    }

    pub fn live_resources(&self) -> Vec<String> {
        let count = |count: usize, kind: &str| vec![kind.to_owned(); count];
        let memory =
            self.memory.live().map(|found| format!("{} bytes ({:?})", found.bytes, found.kind));
        [
            memory.collect(),
            count(
                self.contexts.iter().map(|context| context.references).sum(),
                "context reference",
            ),
            count(self.streams.len() - self.default_streams.len(), "stream"),
            count(self.events.len(), "event"),
            count(self.graphs.len(), "graph"),
            count(self.user_objects.len(), "user object"),
            count(self.modules.len(), "module"),
            count(self.pools.values().filter(|pool| !pool.is_destroyed).count(), "memory pool"),
        ]
        .concat()
    }
}
