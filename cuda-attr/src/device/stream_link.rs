//! A reference to a stream that does not keep it alive, for freeing memory in that stream's order.

#![allow(unsafe_code)]

use std::sync::Arc;

use super::{Context, RawEvent, StreamId};
use crate::Result;
use crate::driver::Handle;
use crate::sync::atomic::{AtomicBool, Ordering};
use crate::sync::{RwLock, ignore_poison};
use crate::sys::{CUevent_flags, CUstream, CUstream_st};

pub(crate) struct StreamLink {
    id: u64,
    /// Only the stream's own drop writes, so readers never wait for each other.
    state: RwLock<State>,
    /// Whether it has frees that the host has not waited for.
    pub(super) has_frees: AtomicBool,
    /// Whether the device lists it among the streams that may have some.
    pub(super) is_listed: AtomicBool,
}

enum State {
    Open(Handle<CUstream_st>),
    /// With the end of its work, if that has frees.
    Closed(Option<Arc<RawEvent>>),
}

impl StreamLink {
    /// # Safety
    ///
    /// The stream must stay alive until the link has been closed.
    pub(super) unsafe fn new(id: u64, stream: CUstream) -> Self {
        Self {
            id,
            state: RwLock::new(State::Open(Handle(stream))),
            has_frees: false.into(),
            is_listed: false.into(),
        }
    }

    /// Runs `body` on the stream, unless that has been dropped.
    #[inline]
    pub(super) fn with<R>(&self, body: impl FnOnce(CUstream, StreamId) -> R) -> Option<R> {
        match &*ignore_poison(self.state.read()) {
            State::Open(stream) => Some(body(stream.0, StreamId::of(self.id, stream.0))),
            State::Closed(_) => None,
        }
    }

    /// An event after the stream's frees, unless it is capturing. The context must be current.
    pub(super) fn end(&self, context: &Arc<Context>) -> Result<Option<Arc<RawEvent>>> {
        ignore_poison(self.state.read()).end(context)
    }

    pub(super) fn close(&self, context: &Arc<Context>) {
        let (mut state, mut end) = (ignore_poison(self.state.write()), None);
        if self.has_frees.load(Ordering::Acquire) {
            context.release(|_| state.end(context).map(|event| end = event));
        }
        *state = State::Closed(end);
    }
}

impl State {
    fn end(&self, context: &Arc<Context>) -> Result<Option<Arc<RawEvent>>> {
        match self {
            Self::Closed(end) => Ok(end.clone()),
            // SAFETY: an open link's stream is alive.
            Self::Open(stream) if !unsafe { context.takes_work_now(stream.0) } => Ok(None),
            Self::Open(stream) => {
                let event = RawEvent::create(context, CUevent_flags::CU_EVENT_DISABLE_TIMING.0)?;
                event.record(stream.0).map(|()| Some(Arc::new(event)))
            }
        }
    }
}
