//! Buffers that are allocated and dropped without waiting for the GPU.

mod api;
mod stand_in;
mod store;

pub use api::MemoryPool;
pub use store::MemoryPoolStats;
pub(super) use store::{Block, Store};
