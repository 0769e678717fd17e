//! Scattered and pageable copies at the speed of the hardware.

mod api;
mod config;
mod graph;
mod job;
mod kernel;
mod launch;
mod queue;
#[cfg(feature = "sim")]
pub(crate) mod stand_ins;
mod stats;
mod strided;
mod table;
mod workers;

pub use api::Mover;
pub use config::MoverConfig;
pub use queue::MoverQueue;
pub use stats::MoverStats;
