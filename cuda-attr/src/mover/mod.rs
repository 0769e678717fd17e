//! Scattered and pageable copies at the speed of the hardware.

#[rustfmt::skip]
mod abi;
mod api;
mod background;
mod config;
#[cfg(feature = "convert")]
mod convert;
mod core;
mod graph;
mod index_report;
mod indexed;
mod job;
mod kernel;
mod launch;
mod lazy_module;
#[forbid(unsafe_code)]
mod packed_box;
mod queue;
mod ring;
#[forbid(unsafe_code)]
pub(crate) mod route;
mod split;
mod staging;
#[cfg(feature = "sim")]
pub(crate) mod stand_ins;
mod stats;
mod steps;
mod strided;
pub(crate) mod table;
mod uncached;

use self::core::MoverCore;
pub use api::Mover;
pub use config::MoverConfig;
pub use indexed::{BlockIndex, DevicePairs};
pub use queue::MoverQueue;
pub use stats::MoverStats;
