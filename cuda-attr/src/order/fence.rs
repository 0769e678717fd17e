//! Fences: a fence is a recorded event that stands for all the work on its stream up to that point.

use std::io::{self, Write};
use std::ops::Deref;
use std::process;
use std::sync::{Arc, Weak};

use crate::device::{Context, RawEvent, RawStream, StreamId};
use crate::sync::atomic::{AtomicBool, Ordering};
use crate::sync::{Mutex, lock};
use crate::sys::CUevent_flags;
use crate::{Error, Result};

/// More spare events than this are destroyed.
const MAX_SPARE: usize = 256;

/// One recorded event, shared by all the memory that its work touches.
#[derive(Clone)]
pub(crate) struct Fence(Pooled);

/// A reference to an event. The last one gives the event back to its pool.
#[derive(Clone)]
struct Pooled(Option<Arc<Inner>>);

impl Pooled {
    #[inline]
    fn unshared(&mut self) -> &mut Inner {
        self.0.as_mut().and_then(Arc::get_mut).expect("a spare event is not shared")
    }
}

impl Deref for Pooled {
    type Target = Arc<Inner>;

    #[inline]
    fn deref(&self) -> &Arc<Inner> {
        self.0.as_ref().expect("only a drop takes the event")
    }
}

impl Drop for Pooled {
    #[inline]
    fn drop(&mut self) {
        if let Some(inner) = self.0.take().filter(|inner| Arc::strong_count(inner) == 1) {
            EventPool::keep(inner);
        }
    }
}

struct Inner {
    event: RawEvent,
    home: Weak<EventPool>,
    stream: StreamId,
    ticket: u64,
    /// False if recording failed twice. Only a wait for the whole context then covers the work.
    recorded: bool,
    complete: AtomicBool,
}

impl Fence {
    #[inline]
    pub fn stream(&self) -> StreamId {
        self.0.stream
    }

    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.event.context
    }

    pub fn ticket(&self) -> u64 {
        self.0.ticket
    }

    /// The event that another stream can wait for, if there is one.
    pub fn event(&self) -> Option<&RawEvent> {
        self.0.recorded.then(|| &self.0.event)
    }

    /// Whether this fence covers all the work of `other`, which is on the same stream.
    #[inline]
    pub fn covers(&self, other: &Self) -> bool {
        self.0.ticket >= other.0.ticket
    }

    #[inline]
    pub fn is_known_complete(&self) -> bool {
        self.0.complete.load(Ordering::Acquire)
    }

    /// Gives up the fence, and returns its event if nothing else refers to it. It need not be
    /// complete: a stream that waits for an event waits for the record of that moment.
    #[inline(always)]
    pub fn reclaim(self) -> Option<SpareEvent> {
        (Arc::strong_count(&self.0) == 1).then_some(SpareEvent(self.0))
    }

    /// This waits only if the event could not be recorded, since nothing else would ever tell.
    pub fn is_complete(&self) -> Result<bool> {
        if !self.0.recorded {
            self.wait("work whose event could not be recorded")?;
        } else if !self.is_known_complete() && self.0.event.is_complete()? {
            self.0.complete.store(true, Ordering::Release);
        }
        Ok(self.is_known_complete())
    }

    /// Like [`is_complete`](Self::is_complete), where there is no caller to give an error to.
    pub fn has_completed(&self) -> bool {
        self.is_complete().unwrap_or_else(|error| {
            self.context().driver.report(Err(error));
            false
        })
    }

    /// `what` says, for a trace, what the caller is waiting for.
    pub fn wait(&self, what: &'static str) -> Result<()> {
        if !self.is_known_complete() {
            match self.0.recorded {
                true => self.0.event.synchronize(what)?,
                false => self.context().synchronize()?,
            }
            self.0.complete.store(true, Ordering::Release);
        }
        Ok(())
    }

    /// Waits for memory that is about to go away. If the wait fails, it waits for the context.
    pub fn finish(&self, what: &'static str) -> Result<(), FailedWait> {
        let Err(error) = self.wait(what) else { return Ok(()) };
        if error.is_context_fault() {
            return Err(FailedWait { error, outcome: Outcome::Faulted });
        }
        Err(match self.context().synchronize() {
            Ok(()) => {
                self.0.complete.store(true, Ordering::Release);
                FailedWait { error, outcome: Outcome::Finished }
            }
            Err(error) if error.is_context_fault() => {
                FailedWait { error, outcome: Outcome::Faulted }
            }
            Err(_) => FailedWait { error, outcome: Outcome::Unknown },
        })
    }
}

/// What is known about some work after a wait for it has failed. The best case comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Finished,
    Faulted,
    Unknown,
}

pub(crate) struct FailedWait {
    error: Error,
    outcome: Outcome,
}

impl FailedWait {
    /// Finishes every fence, even after a failure, and returns the worst outcome.
    pub fn finish_all<'a>(
        fences: impl IntoIterator<Item = &'a Fence>,
        what: &'static str,
    ) -> Result<(), Self> {
        let failures = fences.into_iter().filter_map(|fence| fence.finish(what).err());
        failures.max_by_key(|failed| failed.outcome).map_or(Ok(()), Err)
    }

    /// Whether the work may still be running.
    pub fn is_in_doubt(&self) -> bool {
        self.outcome == Outcome::Unknown
    }

    pub fn into_error(self) -> Error {
        self.error
    }

    /// Reports the failure for memory that we own, and can therefore leak. Returns whether the memory may be freed.
    pub fn report(self, context: &Arc<Context>) -> bool {
        context.driver.report(Err(self.error.clone()));
        if self.is_in_doubt() {
            // Releasing the last reference to the context would free the memory after all.
            std::mem::forget(Arc::clone(context));
        }
        self.outcome == Outcome::Finished
    }

    /// Handles the failure for borrowed memory, which its owner is about to reuse. If the GPU may still touch it, there
    /// is no safe way to go on, so this aborts.
    pub fn or_abort(self) -> Error {
        if self.is_in_doubt() {
            // `eprintln!` panics if stderr is closed, and unwinding would release the memory.
            let _ = writeln!(
                io::stderr(),
                "cuda-attr: aborting, because the GPU may still be using borrowed memory and \
                 every wait for it failed: {}",
                self.error
            );
            process::abort();
        }
        self.error
    }
}

/// An event that nothing else refers to. Recording it makes a fence.
pub(crate) struct SpareEvent(Pooled);

impl SpareEvent {
    /// Covers all that `stream`, whose context must be current, has been given. The fence is
    /// valid even if recording fails.
    #[inline(always)]
    pub fn record(mut self, stream: &RawStream, id: StreamId) -> (Fence, Result<(), Box<Error>>) {
        let inner = self.0.unshared();
        (inner.stream, inner.ticket) = (id, stream.next_ticket());
        *inner.complete.get_mut() = false;
        let result = stream.record(&inner.event).map_err(Box::new);
        // The caller gets the first error even if a second try works.
        inner.recorded = result.is_ok() || stream.record(&inner.event).is_ok();
        (Fence(self.0), result)
    }

    /// Makes a fence that stands for all work in the context, since no event covers some of that work.
    #[cold]
    pub fn for_whole_context(mut self) -> Fence {
        let inner = self.0.unshared();
        // An id of its own keeps later work on any stream from counting as ordered after it.
        (inner.stream, inner.recorded) = (StreamId::unique(), false);
        *inner.complete.get_mut() = false;
        Fence(self.0)
    }
}

/// Reuses events, so that a warm copy neither creates one nor allocates.
pub(crate) struct EventPool {
    context: Arc<Context>,
    spare: Mutex<Vec<Arc<Inner>>>,
}

impl EventPool {
    pub fn new(context: &Arc<Context>) -> Arc<Self> {
        let spare = Mutex::new(Vec::with_capacity(MAX_SPARE));
        Arc::new(Self { context: Arc::clone(context), spare })
    }

    /// The pool's context must be current.
    #[inline(always)]
    pub fn take(self: &Arc<Self>, offered: Option<SpareEvent>) -> Result<SpareEvent> {
        match offered {
            Some(spare) if spare.0.home.as_ptr() == Arc::as_ptr(self) => Ok(spare),
            _ => {
                let spare = lock(&self.spare).pop();
                Ok(SpareEvent(Pooled(Some(spare.map_or_else(|| self.create(), Ok)?))))
            }
        }
    }

    #[cold]
    fn create(self: &Arc<Self>) -> Result<Arc<Inner>> {
        Ok(Arc::new(Inner {
            event: RawEvent::create(&self.context, CUevent_flags::CU_EVENT_DISABLE_TIMING.0)?,
            home: Arc::downgrade(self),
            stream: StreamId::default(),
            ticket: 0,
            recorded: false,
            complete: AtomicBool::new(false),
        }))
    }

    fn keep(event: Arc<Inner>) {
        let Some(pool) = event.home.upgrade() else { return };
        let mut spare = lock(&pool.spare);
        if spare.len() < MAX_SPARE {
            spare.push(event);
        }
    }
}
