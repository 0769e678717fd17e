//! Deciding which of the driver's calls carry out a checked copy. Nothing here calls the driver.

mod boxes;
mod choose;
mod method;
mod size;

pub(crate) use boxes::{BoxCopy, BoxPlan, BoxSide};
pub(crate) use choose::*;
pub(crate) use method::{StreamState, driver_method};
pub(crate) use size::CopySize;
