//! Awaiting an event.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::device::Watch;
use crate::{Event, Result};

/// The future of an [`Event`]. It needs no particular executor.
///
/// It resolves with an error if the context faults. Dropping or forgetting it is harmless: the work
/// goes on, and the buffers look after themselves. At most five threads wait for a device's events,
/// however many are awaited.
#[must_use = "futures do nothing unless they are polled"]
pub struct Completion {
    event: Event,
    watch: Option<Watch>,
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = Completion;

    fn into_future(self) -> Completion {
        Completion { event: self, watch: None }
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { event, watch } = &mut *self;
        match watch {
            Some(watch) => return watch.poll(context.waker().clone()),
            None if event.is_complete()? => return Poll::Ready(Ok(())),
            None => {
                *watch = Some(event.watcher.watch(
                    &event.raw,
                    event.position,
                    context.waker().clone(),
                )?)
            }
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
