//! Awaiting an event.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use crate::device::{Watch, Watched, Watcher};
use crate::{Event, Result};

/// The future of an [`Event`] or a [`Transfer`](crate::Transfer). It needs no particular executor.
///
/// It resolves with an error if the context faults. Dropping or forgetting it is harmless: the work
/// goes on, and the buffers look after themselves. At most five threads wait for a device's events,
/// however many are awaited.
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
    /// `None` if there is nothing to wait for.
    event: Option<Watched>,
    watcher: Arc<Watcher>,
    watch: Option<Watch>,
    #[cfg(feature = "mover")]
    on_host: Option<crate::device::HostWatch>,
}

impl Completion {
    pub(crate) fn new(event: Option<Watched>, watcher: Arc<Watcher>) -> Self {
        Self {
            event,
            watcher,
            watch: None,
            #[cfg(feature = "mover")]
            on_host: None,
        }
    }

    /// Awaits this work of the host's instead, if there is any.
    #[cfg(feature = "mover")]
    pub(crate) fn after(mut self, on_host: Option<crate::device::HostWatch>) -> Self {
        self.on_host = on_host;
        self
    }
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = Completion;

    fn into_future(self) -> Completion {
        Completion::new(Some(Watched::Event(self.raw, self.position)), self.watcher)
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        #[cfg(feature = "mover")]
        if let Some(watch) = &self.on_host {
            return watch.poll(context.waker().clone());
        }
        let Self { event, watcher, watch, .. } = &mut *self;
        match (&watch, event) {
            (Some(watch), _) => return watch.poll(context.waker().clone()),
            (None, Some(event)) if !event.is_complete()? => {
                *watch = Some(watcher.watch(event, context.waker().clone())?)
            }
            _ => return Poll::Ready(Ok(())),
        }
        Poll::Pending
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        // First, so that the event is destroyed here and not on a waiting thread.
        self.watch = None;
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion").finish_non_exhaustive()
    }
}
