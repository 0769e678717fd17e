//! Carrying out the steps that routing chose. Nothing here chooses again.

mod calls;
mod descriptors;
mod driver;
mod located;
mod steps;

pub(crate) use calls::input;
pub(crate) use descriptors::ArrayHandle;
pub(crate) use driver::DriverCalls;
pub(crate) use located::{Located, Piece, Span};
pub(crate) use steps::{Executor, OneSpan, Steps};
