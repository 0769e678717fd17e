//! Memory pools, whose buffers are allocated and dropped without waiting for the GPU.

mod api;
mod fallback;
mod store;

pub use api::MemoryPool;
pub use store::MemoryPoolStats;
pub(crate) use store::{Block, PoolStore};
