//! The few threads that wait for a device's events, and wake the tasks that await them.
//!
//! A stream's events complete in order, so only the first of each stream is watched. Up to
//! [`SLEEPERS`] threads each sleep in the driver on one of those, and one more thread polls the rest.
//! So no stream delays another. A driver callback would not do: host functions are skipped after a
//! fault, and a waker may drop buffers, while no CUDA call is allowed inside a callback.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::wakers::{LINGER, WakerThreads};
use crate::device::{RawEvent, StreamId};
use crate::order::Fence;
use crate::sync::{Condvar, Mutex, MutexGuard, ignore_poison, lock};
use crate::{Result, threads};

const SLEEPERS: usize = 4;

const SHORTEST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

/// How long to sleep between polls: a fraction of the time waited so far.
pub(crate) fn pause_after(waited: Duration) -> Duration {
    (waited / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

#[derive(Clone)]
pub(crate) enum Watched {
    /// With its stream and ticket, if we recorded it.
    Event(Arc<RawEvent>, Option<(StreamId, u64)>),
    /// It is always polled, since a wait for it would spin.
    Fence(Fence),
}

impl Watched {
    pub fn is_complete(&self) -> Result<bool> {
        match self {
            Self::Event(event, _) => event.is_complete(),
            Self::Fence(fence) => fence.is_complete(),
        }
    }

    fn wait(&self) -> Result<()> {
        match self {
            Self::Event(event, _) => event.synchronize("the event of a future"),
            Self::Fence(fence) => fence.wait("the transfer of a future"),
        }
    }
}

#[derive(Default)]
pub(crate) struct Watcher {
    state: Mutex<State>,
    for_sleepers: Condvar,
    for_poller: Condvar,
    pub waker_threads: Arc<WakerThreads>,
}

/// Where an entry stands: its stream, and its ticket there with a number that breaks ties.
type Key = (StreamId, (u64, u64));

#[derive(Default)]
struct State {
    streams: BTreeMap<StreamId, BTreeMap<(u64, u64), Entry>>,
    count: u64,
    sleepers: usize,
    idle_sleepers: usize,
    has_poller: bool,
}

struct Entry {
    task: Arc<Mutex<Task>>,
    since: Instant,
    /// A borrowed handle may be destroyed once its future is dropped, so no thread may sleep on it.
    may_sleep: bool,
    has_sleeper: bool,
}

struct Task {
    /// `None` once the future has been dropped.
    event: Option<Watched>,
    waker: Option<Waker>,
    result: Option<Result<()>>,
}

impl State {
    /// The first entry of each stream, unless a thread sleeps on it.
    fn unwatched(&mut self) -> impl Iterator<Item = (Key, &mut Entry)> {
        let firsts = self.streams.iter_mut().filter_map(|(&stream, entries)| {
            entries.iter_mut().next().map(|(&place, entry)| ((stream, place), entry))
        });
        firsts.filter(|(_, entry)| !entry.has_sleeper)
    }
}

impl Watcher {
    /// One of our threads runs `waker` once the event is complete, so it must be one of this crate's, and must not
    /// block.
    pub fn watch(self: &Arc<Self>, event: &Watched, waker: Waker) -> Result<Watch> {
        let (position, may_sleep) = match event {
            Watched::Event(event, at) => (*at, at.is_some() && !event.context.is_borrowed()),
            Watched::Fence(fence) => (Some((fence.stream(), fence.ticket())), false),
        };
        let (stream, ticket) = position.unwrap_or_else(|| (StreamId::unique(), 0));
        let task = Task { event: Some(event.clone()), waker: Some(waker), result: None };
        let task = Arc::new(Mutex::new(task));
        let entry =
            Entry { task: Arc::clone(&task), since: Instant::now(), may_sleep, has_sleeper: false };
        let mut state = lock(&self.state);
        state.count += 1;
        let key = (stream, (ticket, state.count));
        state.streams.entry(stream).or_default().insert(key.1, entry);
        let watch = Watch { watcher: Arc::clone(self), key, task };
        self.assign(state).map(|()| watch)
    }

    /// Sees to it that the first entry of each stream has a thread.
    fn assign(self: &Arc<Self>, mut state: MutexGuard<'_, State>) -> Result<()> {
        let available = state.idle_sleepers + SLEEPERS - state.sleepers;
        let (mut for_sleepers, mut needs_poller) = (0, false);
        for (_, entry) in state.unwatched().take(SLEEPERS + 1) {
            match entry.may_sleep && for_sleepers < available {
                true => for_sleepers += 1,
                false => needs_poller = true,
            }
        }
        (0..for_sleepers).for_each(|_| self.for_sleepers.notify_one());
        while state.idle_sleepers < for_sleepers {
            self.spawn(Self::sleep_on_events)?;
            state.sleepers += 1;
            state.idle_sleepers += 1;
        }
        if needs_poller && !state.has_poller {
            self.spawn(Self::poll_events)?;
            state.has_poller = true;
        } else if needs_poller {
            self.for_poller.notify_one();
        }
        Ok(())
    }

    fn spawn(self: &Arc<Self>, body: fn(&Arc<Self>)) -> Result<()> {
        let watcher = Arc::clone(self);
        threads::spawn("wait", "a thread to wait for an event", move || body(&watcher)).map(drop)
    }

    fn sleep_on_events(self: &Arc<Self>) {
        loop {
            let is_idle = |state: &mut State| !state.unwatched().any(|(_, entry)| entry.may_sleep);
            let waited = self.for_sleepers.wait_timeout_while(lock(&self.state), LINGER, is_idle);
            let mut state = ignore_poison(waited).0;
            state.idle_sleepers -= 1;
            let Some((key, entry)) = state.unwatched().find(|(_, entry)| entry.may_sleep) else {
                return state.sleepers -= 1;
            };
            entry.has_sleeper = true;
            let task = Arc::clone(&entry.task);
            drop(state);
            let event = lock(&task).event.clone();
            if let Some(result) = event.map(|event| event.wait()) {
                self.resolve(key, &task, result);
            }
            drop(task);
            lock(&self.state).idle_sleepers += 1;
        }
    }

    fn poll_events(self: &Arc<Self>) {
        let mut pause = Duration::ZERO;
        loop {
            let mut state = lock(&self.state);
            // Even a wait for no time overruns.
            if !pause.is_zero() {
                state = ignore_poison(self.for_poller.wait_timeout(state, pause)).0;
            }
            let is_idle = |state: &mut State| state.unwatched().next().is_none();
            let waited = self.for_poller.wait_timeout_while(state, LINGER, is_idle);
            let mut state = ignore_poison(waited).0;
            let Some(newest) = state.unwatched().map(|(_, entry)| entry.since).max() else {
                return state.has_poller = false;
            };
            let firsts = state.unwatched();
            let tasks = Vec::from_iter(firsts.map(|(key, entry)| (key, Arc::clone(&entry.task))));
            drop(state);
            // A long wait grows by less than a hundredth, and a short one by a pause.
            pause = (newest.elapsed() / 128).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            for (key, task) in tasks {
                // The lock keeps the future's drop from returning during the query.
                let polled = lock(&task).event.as_ref().map(|event| event.is_complete());
                if let Some(result) = polled.filter(|polled| *polled != Ok(false)) {
                    self.resolve(key, &task, result.map(drop));
                    pause = Duration::ZERO;
                }
            }
        }
    }

    fn resolve(self: &Arc<Self>, key: Key, task: &Mutex<Task>, result: Result<()>) {
        self.forget(key);
        let mut task = lock(task);
        task.result = Some(result);
        let waker = task.waker.take();
        drop(task);
        waker.into_iter().for_each(Waker::wake);
    }

    fn forget(self: &Arc<Self>, (stream, place): Key) {
        let mut state = lock(&self.state);
        let Some(entries) = state.streams.get_mut(&stream) else { return };
        entries.remove(&place);
        if entries.is_empty() {
            state.streams.remove(&stream);
        } else {
            // If no thread can start, the one that watched the last entry goes on to the next.
            let _ = self.assign(state);
        }
    }
}

/// An event that is being watched. Dropping it lets go of the event and the waker.
pub(crate) struct Watch {
    watcher: Arc<Watcher>,
    key: Key,
    task: Arc<Mutex<Task>>,
}

impl Watch {
    pub fn poll(&self) -> Poll<Result<()>> {
        lock(&self.task).result.clone().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.watcher.forget(self.key);
        let mut task = lock(&self.task);
        let _released = (task.event.take(), task.waker.take());
        drop(task);
    }
}
