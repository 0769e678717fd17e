//! Scattered and pageable copies at the speed of the hardware.

mod api;
mod config;
mod job;
mod kernel;
mod launch;
mod workers;

pub use api::{Mover, MoverQueue};
pub use config::MoverConfig;
