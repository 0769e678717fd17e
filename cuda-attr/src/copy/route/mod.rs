//! Decides which of the driver's calls carry out a validated copy. Nothing here calls the driver.

mod boxes;
mod choose;
mod method;
mod size;

pub(crate) use boxes::{BoxCopy, BoxPlan, BoxSide};
pub(crate) use choose::{
    DriverCall, DriverRoute, RoutingFacts, Workload, admit, choose_driver_route, driver_call,
    fallback_reason,
};
pub(crate) use method::{StreamState, driver_method};
pub(crate) use size::CopySize;
