//! Loads the CUDA driver, and knows which features its version has.

mod api;
mod queries;
#[cfg(feature = "sim")]
mod simulated;
mod support;
mod version;

pub use api::Driver;
pub(crate) use api::{Handle, call};
pub(crate) use support::DriverSupport;
pub use version::{Feature, Version};
