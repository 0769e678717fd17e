//! Copies that convert numbers from one type to another.
//!
//! A kernel converts them, or for a slice or a file the host's threads may. The ordinary ring and staging do the rest,
//! but they know only one size of element, so `rescaled.rs` restates the copy for them.

#[rustfmt::skip]
pub(crate) mod abi;
mod job;
mod kernel;
mod number_type;
mod numbers;
mod on_host;
mod rescaled;
mod route;
mod sources;
mod staged_upload;
#[cfg(feature = "sim")]
mod stand_in;

pub(crate) use kernel::converting_kernels;
pub(crate) use number_type::{Conversion, require_number_type};
pub use number_type::{Number, NumberType};
pub(crate) use rescaled::Rescaled;
pub(crate) use route::{Restated, converting_route};
pub(crate) use staged_upload::StagedUpload;
#[cfg(feature = "sim")]
pub(crate) use stand_in::with_converting_kernels;
