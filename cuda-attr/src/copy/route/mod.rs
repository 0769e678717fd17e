//! Deciding how a checked copy is carried out. Nothing here calls the driver.

mod boxes;
mod choose;
mod kernels;
mod load;
mod method;
mod slab;
mod staging;
mod steps;
#[cfg(test)]
mod tests;

pub(crate) use boxes::{BoxCopy, BoxPlan, BoxSide};
pub(crate) use choose::{choose, weakened};
#[cfg(feature = "mover")]
pub(crate) use kernels::{kernel_width, prefers_strided_kernels};
pub(crate) use load::Load;
pub(crate) use method::{StreamState, driver_method};
pub(crate) use slab::{Slab, has_many_short_rows};
pub(crate) use steps::{Capabilities, MoverLimits, Staging, Steps, Table, Transfer};
