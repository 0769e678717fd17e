//! The mover: a queue that sends each copy by the fastest route that leaves other kernels alone.

mod api;
mod config;
mod graph;
mod index_report;
mod indexed;
mod pauses;
mod queue;
#[forbid(unsafe_code)]
pub(crate) mod route;
#[cfg(test)]
mod routing_table;
mod state;
mod stats;
mod submit;
mod turn_length;
mod turns;

pub use api::Mover;
pub use config::MoverConfig;
#[cfg(feature = "convert")]
pub(crate) use graph::{graph_owners, keep_alive};
pub use indexed::{BlockIndex, DevicePairs};
pub use queue::MoverQueue;
pub(crate) use state::MoverState;
pub use stats::MoverStats;
pub(crate) use submit::route_and_run;
