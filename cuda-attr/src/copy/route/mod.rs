//! Deciding how a checked copy is carried out. Nothing here calls the driver.

mod boxes;
mod choose;
mod load;
mod method;
mod steps;
#[cfg(test)]
mod tests;

pub(crate) use boxes::{BoxCopy, BoxPlan, BoxSide};
pub(crate) use choose::choose;
#[cfg(feature = "mover")]
pub(crate) use choose::kernel_width;
pub(crate) use load::Load;
pub(crate) use method::{StreamState, driver_method};
pub(crate) use steps::{Capabilities, MoverLimits, Staging, Steps, Table, Transfer};
