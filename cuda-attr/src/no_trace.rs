//! Takes the place of `trace.rs` without the feature `tracing`. Each of these compiles to nothing.

use crate::{Result, Route};

pub(crate) struct Entered;

#[inline(always)]
pub(crate) fn copy(_entries: usize, enqueue: impl FnOnce() -> Result<Route>) -> Result<Route> {
    enqueue()
}

pub(crate) fn wait(_what: &'static str, _blocks: impl FnOnce() -> bool) -> Option<Entered> {
    None
}

pub(crate) fn fallback(_why: impl FnOnce() -> Option<&'static str>) {}
