//! Which atomics a link supports.

mod capabilities;
mod query;

pub use capabilities::{AtomicCapabilities, AtomicOperation, AtomicTable};
