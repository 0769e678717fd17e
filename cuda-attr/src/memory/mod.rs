//! Buffers, views, layouts and arrays.

mod alloc;
mod allocation;
mod array;
mod block_pool;
mod buffer;
#[cfg(feature = "convert")]
mod converted;
mod describe;
mod enqueue;
mod foreign;
mod large;
mod layout;
mod layout_ref;
mod memory_pool;
mod owned;
mod parts;
mod range;
mod register;
mod residence;
mod scope;
pub mod storage;

pub(crate) use allocation::{byte_len, checked_size};
pub use array::{Array, ArrayElement};
pub use block_pool::{BlockMut, BlockPool, BlockPoolStats, BlockRef, Geometry};
pub(crate) use block_pool::{BlockSet, Claim, Uses};
#[cfg(feature = "mover")]
pub(crate) use block_pool::{Earlier, Failures, PoolFiles};
pub use buffer::{
    Buffer, DeviceBuffer, ManagedBuffer, PinnedBuffer, ReadOnlyBuffer, RegisteredBuffer,
    SliceBuffer, View, ViewMut,
};
pub(crate) use describe::describe;
pub use layout::Layout;
pub(crate) use layout::MAX_DIMENSIONS;
pub(crate) use layout_ref::LayoutRef;
pub use memory_pool::{MemoryPool, MemoryPoolStats};
pub use scope::Scope;
pub(crate) use scope::{lend_briefly, write_new_vec};
