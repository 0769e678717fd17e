//! What routing answers, and running the driver's own steps.

#![allow(unsafe_code)]

use std::sync::Arc;

use super::{DriverCalls, Located};
use crate::copy::route::DriverSteps;
use crate::copy::staging::{self, Staging};
use crate::device::ActiveStream;
use crate::stream::Keeper;
use crate::{Result, Route, Stream};

/// Where steps run.
#[derive(Clone, Copy)]
pub(crate) struct Executor<'a> {
    pub stream: &'a ActiveStream<'a>,
    /// The most entries of one driver call.
    pub batch_limit: usize,
}

impl<'a> Executor<'a> {
    #[inline(always)]
    pub fn new(stream: &'a ActiveStream<'a>, settings: &Stream) -> Self {
        Self { stream, batch_limit: settings.batch_limit() }
    }
}

/// How one copy is carried out.
pub(crate) trait Steps {
    /// With indices on the device, it is the most that they could move.
    fn bytes(&self) -> usize;

    /// Why this takes another of the driver's calls than the one that was asked for, if it does.
    fn fallback_reason(&self) -> Option<&'static str>;

    /// How a side goes through memory of ours, if one does. The driver is then never given that side.
    fn staging(&self) -> Option<&Staging> {
        None
    }

    /// Enqueues the copy. A side that is staged has been read or written on return. With `graph_owners`, the
    /// stream is capturing, and its graph must take those over.
    ///
    /// # Safety
    ///
    /// The steps must have been chosen for this copy and stream, and the copy must not be empty. Its memory
    /// must stay valid, and free of conflicting uses, until the stream has run it. A source that is pageable,
    /// or whose permitted order is not `Stream`, must be ready now.
    unsafe fn run(
        &self,
        copy: &Located<'_>,
        on: Executor<'_>,
        graph_owners: Option<&[Arc<Keeper>]>,
    ) -> Result<Route>;
}

impl Steps for DriverSteps {
    #[inline(always)]
    fn bytes(&self) -> usize {
        self.bytes
    }

    fn fallback_reason(&self) -> Option<&'static str> {
        self.fallback_reason
    }

    fn staging(&self) -> Option<&Staging> {
        self.staging.as_ref()
    }

    #[inline(always)]
    unsafe fn run(
        &self,
        copy: &Located<'_>,
        on: Executor<'_>,
        _: Option<&[Arc<Keeper>]>,
    ) -> Result<Route> {
        let calls = DriverCalls::new(on, self.call.method, copy);
        // SAFETY: the caller's contract. These steps are never chosen for a graph that owns memory.
        unsafe {
            match self.staging {
                None => calls.send(copy, self.call.takes_boxes),
                Some(staging) => staging::by_caller(&staging, copy, calls),
            }
        }
    }
}

/// The steps of one span that has no seams and is not staged. They pass the copy to no other function, so the
/// compiler can keep it in registers.
pub(crate) struct OneSpan(pub DriverSteps);

impl Steps for OneSpan {
    #[inline(always)]
    fn bytes(&self) -> usize {
        self.0.bytes
    }

    fn fallback_reason(&self) -> Option<&'static str> {
        self.0.fallback_reason
    }

    #[inline(always)]
    unsafe fn run(
        &self,
        copy: &Located<'_>,
        on: Executor<'_>,
        _: Option<&[Arc<Keeper>]>,
    ) -> Result<Route> {
        // SAFETY: the caller's contract.
        unsafe { on.send_span(self.0.call.method, copy, self.0.bytes) }
    }
}
