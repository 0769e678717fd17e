//! A stream with its context current: the state in which work is enqueued.

use std::cell::Cell;
use std::sync::Arc;

use super::fence::{Fence, SpareEvent};
use crate::device::{Context, Entered, RawEvent, RawStream, StreamId, StreamLink};
use crate::sys::CUstream;
use crate::{Device, Driver, Error, Result};

pub(crate) struct ActiveStream<'a> {
    pub device: &'a Device,
    stream: &'a RawStream,
    pub id: StreamId,
    /// The latest fence of this call, while nothing has been enqueued after it. An enclosing [`fenced`](Self::fenced)
    /// shares it, which saves an event.
    last: Cell<Option<Fence>>,
    /// Whether this call has put work on another stream, and could not make this one wait for it.
    has_stray_work: Cell<bool>,
    _entered: Entered<'a>,
}

impl<'a> ActiveStream<'a> {
    /// `stream` must belong to `device`.
    #[inline(always)]
    pub fn enter(device: &'a Device, stream: &'a RawStream) -> Result<Self> {
        let _entered = device.context().enter()?;
        let (last, has_stray_work) = Default::default();
        Ok(Self { device, stream, id: stream.id(), last, has_stray_work, _entered })
    }

    pub fn driver(&self) -> &'a Driver {
        self.device.driver()
    }

    /// The handle for the next piece of work. Ask for it again after each [`fenced`](Self::fenced), because asking is
    /// what tells this stream that its latest fence no longer covers everything.
    #[inline]
    pub fn raw(&self) -> CUstream {
        self.last.take();
        self.stream.raw()
    }

    pub fn link(&self) -> &Arc<StreamLink> {
        self.stream.link()
    }

    pub fn is_legacy(&self) -> bool {
        self.stream.is_legacy()
    }

    pub fn is_in(&self, context: &Context) -> bool {
        self.device.as_raw() == context.raw()
    }

    #[inline(always)]
    pub fn is_capturing(&self) -> Result<bool> {
        self.stream.is_capturing()
    }

    #[inline(always)]
    pub fn refuse_capture(&self, why: &'static str) -> Result<()> {
        if self.is_capturing()? { Err(Error::Capturing { why }) } else { Ok(()) }
    }

    /// Runs `enqueue`, and returns its result with a fence that covers its work. There is a fence even
    /// if `enqueue` fails, since a failed call may have enqueued something.
    #[inline(always)]
    pub fn fenced<R>(&self, enqueue: impl FnOnce() -> Result<R>) -> Result<(Result<R>, Fence)> {
        let (result, fence) = self.fenced_by(self.event(None)?, enqueue);
        self.last.set(Some(fence.clone()));
        Ok((result.map_err(|error| *error), fence))
    }

    /// An event for a fence on this stream: the one that is offered, if that suits.
    #[inline(always)]
    pub fn event(&self, offered: Option<SpareEvent>) -> Result<SpareEvent> {
        self.device.events().take(offered)
    }

    /// [`fenced`](Self::fenced), with its event at hand. An error is boxed, so that success is cheap to pass on.
    #[inline(always)]
    pub fn fenced_by<R>(
        &self,
        spare: SpareEvent,
        enqueue: impl FnOnce() -> Result<R>,
    ) -> (Result<R, Box<Error>>, Fence) {
        let result = enqueue().map_err(Box::new);
        if self.has_stray_work.get() {
            return (result, spare.for_whole_context());
        }
        if let Some(fence) = self.last.take() {
            return (result, fence);
        }
        let (fence, recorded) = spare.record(self.stream, self.id);
        (result.and_then(|value| recorded.map(|()| value)), fence)
    }

    pub fn wait_event(&self, event: &RawEvent) -> Result<()> {
        self.last.take();
        self.stream.wait_event(event)
    }

    /// Orders later work after `fence`, which covers the part of this call that ran on a helper stream. If that fails,
    /// each fence that this call records from now on stands for the whole context, so that no memory is freed under the
    /// helper.
    pub fn join(&self, fence: &Fence) -> Result<()> {
        self.follow(fence).inspect_err(|_| self.has_stray_work.set(true))
    }

    /// Whether later work on this stream is ordered after `fence` as things stand.
    #[inline]
    pub fn follows(&self, fence: &Fence) -> bool {
        fence.stream() == self.id || fence.is_known_complete()
    }

    /// Orders later work on this stream after `fence`.
    #[inline(always)]
    pub fn follow(&self, fence: &Fence) -> Result<()> {
        if self.follows(fence) {
            return Ok(());
        }
        match fence.event() {
            Some(event) => self.wait_event(event),
            None => fence.wait("work whose event could not be recorded"),
        }
    }
}
