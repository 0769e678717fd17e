//! Awaiting an event.
//!
//! A thread of ours waits for the event, and wakes the task. A driver callback would not do: host
//! functions are skipped after a fault, and a waker may drop buffers, while no CUDA call is allowed
//! inside a callback.

use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Instant;
use std::{fmt, mem, thread};

use super::event::pause_after;
use crate::device::StreamId;
use crate::{Error, Event, Result, lock};

/// The future of an [`Event`]. It needs no particular executor.
///
/// It resolves with an error if the context faults. Dropping or forgetting it is harmless: the work
/// goes on, and the buffers look after themselves.
#[must_use = "futures do nothing unless they are polled"]
pub struct Completion {
    shared: Arc<Mutex<Shared>>,
    watched: bool,
}

struct Shared {
    /// `None` once the future has been dropped.
    event: Option<Event>,
    waker: Option<Waker>,
    result: Option<Result<()>>,
}

/// A thread that waits for events of one stream, which complete in order.
struct Waiter {
    id: u64,
    stream: StreamId,
    /// The ticket of the event that the thread is waiting for. An earlier one must not queue here.
    reached: u64,
    queue: BTreeMap<(u64, u64), Arc<Mutex<Shared>>>,
}

static WAITERS: Mutex<Vec<Waiter>> = Mutex::new(Vec::new());

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = Completion;

    fn into_future(self) -> Completion {
        let shared = Shared { event: Some(self), waker: None, result: None };
        Completion { shared: Arc::new(Mutex::new(shared)), watched: false }
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let waker = context.waker().clone();
        let mut shared = lock(&self.shared);
        if let Some(result) = &shared.result {
            return Poll::Ready(result.clone());
        }
        // A waker's destructor is the user's code, so it runs outside the lock.
        let _stale = shared.waker.replace(waker);
        let event = shared.event.clone().filter(|_| !self.watched);
        drop(shared);
        if let Some(event) = event {
            if event.is_complete()? {
                return Poll::Ready(Ok(()));
            }
            watch(&event, Arc::clone(&self.shared))?;
            self.watched = true;
        }
        Poll::Pending
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        let mut shared = lock(&self.shared);
        let released = (shared.event.take(), shared.waker.take());
        drop(shared);
        drop(released);
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion").finish_non_exhaustive()
    }
}

fn watch(event: &Event, shared: Arc<Mutex<Shared>>) -> Result<()> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);

    // A borrowed handle may be destroyed once the future is dropped, so nothing may block on it.
    let Some((stream, ticket)) = event.position.filter(|_| !event.raw.context.is_borrowed()) else {
        return spawn(move || poll_until_complete(&shared));
    };
    let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
    let mut waiters = lock(&WAITERS);
    match waiters.iter_mut().find(|it| it.stream == stream && it.reached <= ticket) {
        Some(waiter) => drop(waiter.queue.insert((ticket, id), shared)),
        None => {
            spawn(move || wait_in_order(id))?;
            waiters.push(Waiter { id, stream, reached: 0, queue: [((ticket, id), shared)].into() });
        }
    }
    Ok(())
}

fn spawn(body: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = thread::Builder::new().name("cuda-attr-wait".to_owned()).spawn(body);
    let what = "a thread to wait for an event";
    thread.map(drop).map_err(|reason| Error::CannotStart { what, reason: reason.to_string() })
}

fn wait_in_order(id: u64) {
    let next = || {
        let mut waiters = lock(&WAITERS);
        let index = waiters.iter().position(|it| it.id == id)?;
        let Some(((ticket, _), shared)) = waiters[index].queue.pop_first() else {
            waiters.swap_remove(index);
            return None;
        };
        waiters[index].reached = ticket;
        Some(shared)
    };
    while let Some(shared) = next() {
        let event = lock(&shared).event.clone();
        if let Some(result) = event.map(|event| event.synchronize()) {
            resolve(&shared, result);
        }
    }
}

fn poll_until_complete(shared: &Mutex<Shared>) {
    let start = Instant::now();
    loop {
        // The lock keeps the future's drop from returning during the query.
        let polled = lock(shared).event.as_ref().map(Event::is_complete);
        match polled {
            None => return,
            Some(Ok(false)) => thread::sleep(pause_after(start.elapsed())),
            Some(result) => return resolve(shared, result.map(drop)),
        }
    }
}

fn resolve(shared: &Mutex<Shared>, result: Result<()>) {
    let mut shared = lock(shared);
    shared.result = Some(result);
    let waker = shared.waker.take();
    drop(shared);
    // One task's broken waker must not strand the tasks queued behind it.
    if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| waker.map(Waker::wake))) {
        // The payload's destructor is the user's code too.
        mem::forget(panic::catch_unwind(AssertUnwindSafe(|| drop(payload))));
    }
}
