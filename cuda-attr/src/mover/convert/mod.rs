//! Copies that convert numbers.
//!
//! A kernel converts, or with a slice or a file the host's threads may. All else about the copy is done by the
//! ordinary ring and staging, which know only one size of element. `rescaled.rs` restates the copy for them.

#[rustfmt::skip]
mod abi;
mod job;
mod kernel;
#[forbid(unsafe_code)]
mod numbers;
mod on_host;
#[forbid(unsafe_code)]
mod rescaled;
#[forbid(unsafe_code)]
mod route;
#[cfg(feature = "sim")]
pub(super) mod stand_in;
mod steps;

pub(super) use kernel::converting_kernels;
pub(super) use rescaled::Rescaled;
pub(super) use steps::route;
