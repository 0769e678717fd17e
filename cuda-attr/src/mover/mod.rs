//! Scattered and pageable copies at the speed of the hardware.

mod api;
mod config;
mod launch;
mod workers;

pub use api::{Mover, MoverQueue};
pub use config::MoverConfig;
