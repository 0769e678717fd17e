//! The executors, which carry out the steps that routing chose. None of them chooses again.

mod accelerator;
mod descriptors;
mod driver;
mod host;
mod located;
mod run;
mod staging;
mod transfer;
pub(crate) mod uncached;

pub(crate) use accelerator::Accelerator;
pub(crate) use driver::{DriverCalls, input};
pub(crate) use host::Task;
pub(crate) use located::{Addresses, ArrayHandle, Located, Span};
pub(crate) use run::run;
pub(crate) use transfer::Executors;
