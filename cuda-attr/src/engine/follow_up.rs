//! The parts of a call that the driver does not know of, but that a wait for the call's stream must cover.
//!
//! Such a *follow-up* is either work that a host thread does after the call has returned, or an error that only the
//! GPU can find. Each device lists its follow-ups by stream, and every wait that a user asks for looks there.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{self, Poll};

use super::latch::{Latch, Subscription};
use crate::Result;
use crate::device::{FollowUp, FollowUpFuture, RawStream, StreamId};
use crate::order::Fence;
use crate::sync::{Mutex, lock};

/// A list is first swept once it has this many entries, and after that whenever it has doubled.
const FIRST_SWEEP: usize = 16;

/// The follow-up of one call.
pub(crate) trait FollowUpItem: Send + Sync {
    /// The latch that opens when the host's work ends, if there is such work.
    fn latch(&self) -> Option<&Latch>;

    /// Blocks until the host's work has ended.
    fn wait(&self);

    /// The error that this waiter must get.
    fn result_for(&self, waiter: Waiter) -> Result<()>;

    /// This may poll the driver, but does not block.
    fn progress(&self) -> Progress;
}

/// What a wait was for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Waiter {
    /// The call itself, through a handle that it returned. Such a wait gets the call's error every time.
    Call,
    Stream(StreamId),
    AllStreams,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    Pending,
    /// It has ended with an error that no wait has returned yet.
    Failed,
    /// No later wait needs it.
    Done,
}

/// The follow-ups that one wait covers.
#[derive(Clone)]
pub(crate) struct FollowUps {
    items: Vec<Arc<dyn FollowUpItem>>,
    waiter: Waiter,
}

// A panic cannot leave a follow-up half changed, so the handles that hold these can cross `catch_unwind`.
impl UnwindSafe for FollowUps {}
impl RefUnwindSafe for FollowUps {}

impl FollowUps {
    pub const NONE: Self = Self { items: Vec::new(), waiter: Waiter::Call };

    pub fn of_call(item: Arc<dyn FollowUpItem>) -> Self {
        Self { items: vec![item], waiter: Waiter::Call }
    }

    pub fn unless_empty(self) -> Option<Arc<dyn FollowUp>> {
        if self.items.is_empty() { None } else { Some(Arc::new(self)) }
    }

    /// The latest follow-up whose host work has not ended. The earlier ones usually end before it.
    fn last_running(&self) -> Option<&Arc<dyn FollowUpItem>> {
        self.items.iter().rfind(|item| item.latch().is_some_and(|latch| !latch.is_open()))
    }
}

impl FollowUp for FollowUps {
    fn wait(&self) -> Result<()> {
        self.items.iter().for_each(|item| item.wait());
        self.result()
    }

    fn has_ended(&self) -> Result<bool> {
        if self.last_running().is_some() { Ok(false) } else { self.result().map(|()| true) }
    }

    /// The other errors count as reported by the first.
    fn result(&self) -> Result<()> {
        self.items.iter().map(|item| item.result_for(self.waiter)).fold(Ok(()), Result::and)
    }

    fn into_future(self: Arc<Self>) -> FollowUpFuture {
        Box::pin(Ending { follow_ups: self, subscription: None })
    }
}

/// Resolves once the host's work of some follow-ups has ended.
struct Ending {
    follow_ups: Arc<FollowUps>,
    subscription: Option<(Arc<dyn FollowUpItem>, Subscription)>,
}

impl Ending {
    fn unsubscribe(&mut self) {
        if let Some((item, subscription)) = self.subscription.take() {
            item.latch().inspect(|latch| latch.unsubscribe(subscription));
        }
    }
}

impl Future for Ending {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Result<()>> {
        self.unsubscribe();
        let Some(running) = self.follow_ups.last_running().cloned() else {
            return Poll::Ready(self.follow_ups.result());
        };
        let subscription = running.latch().map(|latch| latch.subscribe(context.waker().clone()));
        self.subscription = subscription.map(|subscription| (running, subscription));
        Poll::Pending
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        self.unsubscribe();
    }
}

/// Follow-ups that may not be done, by the stream that their call was given.
#[derive(Default)]
pub(crate) struct FollowUpList {
    /// The number of entries. While it is 0, as in most programs, a wait takes no lock.
    len: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The default id stands for work that may run on any stream.
    streams: BTreeMap<StreamId, StreamEntries>,
    len_after_sweep: usize,
}

#[derive(Default)]
struct StreamEntries {
    /// The stream's handle, and whether it is ours.
    handle: Option<(usize, bool)>,
    /// Each follow-up with its ticket on the stream, oldest first.
    entries: VecDeque<(u64, Arc<dyn FollowUpItem>)>,
}

impl FollowUpList {
    /// Lists a follow-up at the place of `fence`, which was recorded on `stream`.
    pub fn add(&self, stream: &RawStream, fence: &Fence, item: Arc<dyn FollowUpItem>) {
        self.insert(
            stream.id(),
            Some((stream.raw().addr(), stream.is_owned())),
            fence.ticket(),
            item,
        );
    }

    /// Lists a follow-up of work that the user may launch on any stream, at any time.
    pub fn add_for_every_stream(&self, item: Arc<dyn FollowUpItem>) {
        self.insert(StreamId::default(), None, 0, item);
    }

    /// What a wait for everything on `stream` so far must cover.
    pub fn of_stream(&self, stream: &RawStream) -> FollowUps {
        let id = stream.id();
        // A foreign stream gets a new id each time that it is wrapped. Between two of ours, an equal handle only
        // means that the driver has reused it.
        let is_alias =
            |(handle, is_owned)| handle == stream.raw().addr() && !(is_owned && stream.is_owned());
        self.select(Waiter::Stream(id), u64::MAX, |other, handle| {
            other == id || other.is_on_thread_of(id) && handle.is_some_and(is_alias)
        })
    }

    /// What a wait for the work up to `fence` must cover.
    pub fn up_to(&self, fence: &Fence) -> FollowUps {
        let id = fence.stream();
        self.select(Waiter::Stream(id), fence.ticket(), |other, _| other == id)
    }

    pub fn all(&self) -> FollowUps {
        self.select(Waiter::AllStreams, u64::MAX, |_, _| true)
    }

    fn select(
        &self,
        waiter: Waiter,
        last_ticket: u64,
        is_wanted: impl Fn(StreamId, Option<(usize, bool)>) -> bool,
    ) -> FollowUps {
        if self.len.load(Ordering::Acquire) == 0 {
            return FollowUps::NONE;
        }
        let state = lock(&self.state);
        let streams = state
            .streams
            .iter()
            .filter(|&(&id, of)| id == StreamId::default() || is_wanted(id, of.handle));
        let entries =
            streams.flat_map(|(_, of)| &of.entries).filter(|(ticket, _)| *ticket <= last_ticket);
        let mut items = Vec::from_iter(entries.map(|(_, item)| Arc::clone(item)));
        drop(state);
        let done = items.iter().take_while(|item| item.progress() == Progress::Done).count();
        self.remove(Vec::from_iter(items.drain(..done)));
        FollowUps { items, waiter }
    }

    fn insert(
        &self,
        id: StreamId,
        handle: Option<(usize, bool)>,
        ticket: u64,
        item: Arc<dyn FollowUpItem>,
    ) {
        let mut state = lock(&self.state);
        let stream = state.streams.entry(id).or_default();
        stream.handle = handle;
        stream.entries.push_back((ticket, item));
        let len = self.len.fetch_add(1, Ordering::AcqRel) + 1;
        let is_due = len >= FIRST_SWEEP.max(2 * state.len_after_sweep);
        drop(state);
        if is_due {
            self.sweep();
        }
    }

    /// Bounds the list of a program that never waits through us. Each stream keeps only its first error.
    pub fn sweep(&self) {
        let streams =
            Vec::from_iter(lock(&self.state).streams.values().map(|of| of.entries.clone()));
        let mut unneeded = Vec::new();
        for entries in streams {
            let mut has_error = false;
            for (_, item) in entries {
                match item.progress() {
                    Progress::Pending => {}
                    Progress::Failed if !has_error => has_error = true,
                    Progress::Failed | Progress::Done => unneeded.push(item),
                }
            }
        }
        self.remove(unneeded);
        lock(&self.state).len_after_sweep = self.len.load(Ordering::Acquire);
    }

    /// The last references are in `items`, so no destructor runs under the lock.
    fn remove(&self, mut items: Vec<Arc<dyn FollowUpItem>>) {
        if items.is_empty() {
            return;
        }
        let address = |item: &Arc<dyn FollowUpItem>| Arc::as_ptr(item).addr();
        items.sort_unstable_by_key(address);
        let mut state = lock(&self.state);
        state.streams.retain(|_, of| {
            of.entries
                .retain(|(_, item)| items.binary_search_by_key(&address(item), address).is_err());
            !of.entries.is_empty()
        });
        self.len.store(state.streams.values().map(|of| of.entries.len()).sum(), Ordering::Release);
        drop(state);
    }
}
