//! The future with which a task awaits an event.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use super::event::Event;
use super::wakers::Relay;
use super::watcher::{Watch, Watched, Watcher};
use crate::Result;
use crate::device::{FollowUp, FollowUpFuture};

/// The future of an [`Event`]. It needs no particular executor.
///
/// It resolves with an error if the context faults. Dropping or forgetting it is harmless: the work
/// goes on, and the buffers look after themselves. At most five threads wait for a device's events,
/// however many are awaited. Wakers run on a thread of their own, and one that blocks holds up nothing else.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// let event = stream.record_event()?;
/// let completion: Completion = event.clone().into_future();
/// tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(completion)?;
/// assert!(event.is_complete()?);
/// # Ok::<(), Error>(())
/// ```
#[must_use = "futures do nothing unless they are polled"]
pub struct Completion {
    /// The GPU's work, or `None` if there is none left to wait for.
    event: Option<Watched>,
    follow_up: Option<FollowUpFuture>,
    watcher: Arc<Watcher>,
    /// These two are set once a poll has found something to wait for.
    relay: Option<Arc<Relay>>,
    watch: Option<Watch>,
}

impl UnwindSafe for Completion {}
impl RefUnwindSafe for Completion {}

impl Completion {
    pub(crate) fn new(
        event: Option<Watched>,
        follow_up: Option<Arc<dyn FollowUp>>,
        watcher: Arc<Watcher>,
    ) -> Self {
        let follow_up = follow_up.map(FollowUp::into_future);
        Self { event, follow_up, watcher, relay: None, watch: None }
    }

    /// Makes the relay wake the task that is polling now.
    fn relay_to(&mut self, context: &Context<'_>) -> Arc<Relay> {
        let relay = self.relay.get_or_insert_with(|| Relay::new(&self.watcher.waker_threads));
        relay.replace(Some(context.waker().clone()));
        Arc::clone(relay)
    }

    fn poll_event(&mut self, context: &Context<'_>) -> Poll<Result<()>> {
        let Some(event) = self.event.clone() else { return Poll::Ready(Ok(())) };
        if self.watch.is_some() {
            self.relay_to(context);
        } else if !event.is_complete()? {
            let relay = self.relay_to(context);
            self.watch = Some(self.watcher.watch(&event, relay.into())?);
            return Poll::Pending;
        }
        self.watch.as_ref().map_or(Poll::Ready(Ok(())), Watch::poll)
    }
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = Completion;

    fn into_future(self) -> Completion {
        Completion::new(Some(Watched::Event(self.raw, self.position)), self.follow_up, self.watcher)
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        ready!(self.poll_event(context))?;
        if self.follow_up.is_none() {
            return Poll::Ready(Ok(()));
        }
        let relay = Waker::from(self.relay_to(context));
        let follow_up = self.follow_up.as_mut().expect("it was tested above");
        follow_up.as_mut().poll(&mut Context::from_waker(&relay))
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        // The watch goes first, so that the event is destroyed here and not on a waiting thread.
        self.watch = None;
        self.follow_up = None;
        self.relay.as_ref().map(|relay| relay.replace(None));
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion").finish_non_exhaustive()
    }
}
