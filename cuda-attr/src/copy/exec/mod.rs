//! The executors, which carry out the steps that routing chose. None of them chooses again.

mod accelerator;
mod chunk;
mod descriptors;
mod driver;
mod files;
mod host;
mod located;
mod run;
mod send;
mod staging;
mod task;
mod transfer;
pub(crate) mod uncached;

pub(crate) use accelerator::Accelerator;
pub(crate) use driver::{DriverCalls, input};
pub(crate) use files::Files;
pub(crate) use located::{Addresses, ArrayHandle, Located, Piece, Span};
pub(crate) use run::run;
pub(crate) use task::{Board, Task, TaskRunner};
pub(crate) use transfer::Executors;
