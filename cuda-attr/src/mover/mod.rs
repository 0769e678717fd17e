//! Scattered and pageable copies at the speed of the hardware.

mod api;
mod config;
mod graph;
mod job;
mod kernel;
mod launch;
mod table;
mod workers;

pub use api::{Mover, MoverQueue};
pub use config::MoverConfig;
