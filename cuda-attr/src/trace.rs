//! Spans and events for the feature `tracing`. Without it, `no_trace.rs` takes this module's place.
//!
//! Their names and fields are part of the public API, and the crate's docs list them. A subscriber is the
//! user's code, and none of its panics gets out: that could skip a wait, or the record of queued work.

use tracing::field::{Empty, display};
use tracing::level_filters::{LevelFilter, STATIC_MAX_LEVEL};
use tracing::{Span, debug, debug_span};

use crate::{Result, Route, contain_panic};

const TARGET: &str = "cuda_attr";

/// A span that lasts until this is dropped.
#[must_use]
pub(crate) struct Entered(Option<Span>);

/// Asking the subscriber itself would take a callsite of another name, which a filter by name refuses.
#[inline]
fn may_be_listening() -> bool {
    STATIC_MAX_LEVEL >= LevelFilter::DEBUG && LevelFilter::current() >= LevelFilter::DEBUG
}

/// Covers a copy from its routing until it has been enqueued, and records its bytes and route, or its error.
#[inline(always)]
pub(crate) fn copy(entries: usize, enqueue: impl FnOnce() -> Result<Route>) -> Result<Route> {
    let entered = Entered::new(
        || debug_span!(target: TARGET, "copy", entries, bytes = Empty, route = Empty, error = Empty),
    );
    let outcome = enqueue();
    if let Some(span) = &entered.0 {
        contain_panic(|| match &outcome {
            Ok(route) => span.record("bytes", route.bytes()).record("route", display(route)),
            Err(error) => span.record("error", display(error)),
        });
    }
    outcome
}

impl Entered {
    /// Each call of the subscriber is contained by itself. With `tracing`'s own guard, one that panics
    /// would close the span while it unwinds, and a second panic there aborts.
    #[inline]
    fn new(create: impl FnOnce() -> Span) -> Self {
        let span = contain_panic(create);
        contain_panic(|| span.as_ref()?.with_subscriber(|(id, subscriber)| subscriber.enter(id)));
        Self(span)
    }
}

impl Drop for Entered {
    #[inline]
    fn drop(&mut self) {
        contain_panic(|| self.0.as_ref()?.with_subscriber(|(id, subscriber)| subscriber.exit(id)));
        contain_panic(|| drop(self.0.take()));
    }
}

/// Covers a wait of this thread for `what`. `blocks` is asked only if someone may be listening.
#[inline(always)]
pub(crate) fn wait(what: &'static str, blocks: impl FnOnce() -> bool) -> Option<Entered> {
    let enter = || Entered::new(|| debug_span!(target: TARGET, "wait", what));
    (may_be_listening() && blocks()).then(enter)
}

/// Says that a copy takes a slower or weaker route than was asked for, if `why` gives a reason. That is
/// asked only if someone may be listening.
#[inline(always)]
pub(crate) fn fallback(why: impl FnOnce() -> Option<&'static str>) {
    if let Some(why) = may_be_listening().then(why).flatten() {
        contain_panic(|| debug!(name: "fallback", target: TARGET, why, "fallback"));
    }
}
