//! Spans and events for the feature `tracing`. Without it, each of these compiles to nothing.
//!
//! Their names and fields are part of the public API, and the crate's docs list them. A subscriber is the
//! user's code, and none of its panics gets out: that could skip a wait, or the record of queued work.

#![cfg_attr(not(feature = "tracing"), allow(unused_variables))]

use std::fmt::Display;

#[cfg(feature = "tracing")]
use tracing::field::{Empty, display};
#[cfg(feature = "tracing")]
use tracing::level_filters::{LevelFilter, STATIC_MAX_LEVEL};

#[cfg(feature = "tracing")]
use crate::contain_panic;

#[cfg(feature = "tracing")]
const TARGET: &str = "cuda_attr";

/// A span that lasts until this is dropped.
#[must_use]
pub(crate) struct Entered(#[cfg(feature = "tracing")] Option<tracing::Span>);

/// Asking the subscriber itself would take a callsite of another name, which a filter by name refuses.
#[cfg(feature = "tracing")]
#[inline]
fn may_be_listening() -> bool {
    STATIC_MAX_LEVEL >= LevelFilter::DEBUG && LevelFilter::current() >= LevelFilter::DEBUG
}

/// Covers a copy from its routing until it has been enqueued, and records its bytes and route, or its error.
#[inline(always)]
pub(crate) fn copy<R: Display, E: Display>(
    entries: impl FnOnce() -> usize,
    bytes: impl FnOnce(&R) -> usize,
    enqueue: impl FnOnce() -> Result<R, E>,
) -> Result<R, E> {
    #[cfg(feature = "tracing")]
    {
        let entered = Entered::new(|| {
            tracing::debug_span!(
                target: TARGET, "copy",
                entries = entries(), bytes = Empty, route = Empty, error = Empty
            )
        });
        let outcome = enqueue();
        if let Some(span) = &entered.0 {
            contain_panic(|| match &outcome {
                Ok(route) => span.record("bytes", bytes(route)).record("route", display(route)),
                Err(error) => span.record("error", display(error)),
            });
        }
        outcome
    }
    #[cfg(not(feature = "tracing"))]
    enqueue()
}

impl Entered {
    /// Each call of the subscriber is contained by itself. With `tracing`'s own guard, one that panics
    /// would close the span while it unwinds, and a second panic there aborts.
    #[cfg(feature = "tracing")]
    #[inline]
    fn new(create: impl FnOnce() -> tracing::Span) -> Self {
        let span = contain_panic(create);
        contain_panic(|| span.as_ref()?.with_subscriber(|(id, subscriber)| subscriber.enter(id)));
        Self(span)
    }
}

#[cfg(feature = "tracing")]
impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        contain_panic(|| self.0.as_ref()?.with_subscriber(|(id, subscriber)| subscriber.exit(id)));
        contain_panic(|| drop(self.0.take()));
    }
}

/// Covers a wait of this thread for `what`. `blocks` is asked only if someone may be listening.
#[inline(always)]
pub(crate) fn wait(what: &'static str, blocks: impl FnOnce() -> bool) -> Entered {
    #[cfg(feature = "tracing")]
    if may_be_listening() && blocks() {
        return Entered::new(|| tracing::debug_span!(target: TARGET, "wait", what));
    }
    Entered(
        #[cfg(feature = "tracing")]
        None,
    )
}

/// Says that a copy takes a slower or weaker route than was asked for, if `why` gives a reason. That is
/// asked only if someone may be listening.
#[inline(always)]
pub(crate) fn fallback(why: impl FnOnce() -> Option<&'static str>) {
    #[cfg(feature = "tracing")]
    if may_be_listening()
        && let Some(why) = why()
    {
        contain_panic(|| tracing::debug!(name: "fallback", target: TARGET, why, "fallback"));
    }
}
