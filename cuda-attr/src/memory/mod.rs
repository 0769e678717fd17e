//! Buffers, views, layouts, arrays and memory pools.

mod alloc;
mod allocation;
pub(crate) mod array;
mod buffer;
mod describe;
mod encoding;
mod enqueue;
mod foreign;
mod into_raw;
mod large;
mod layout;
mod layout_ref;
pub(crate) mod memory_pool;
mod owned;
mod parts;
mod range;
mod register;
mod residence;
mod scope;
pub(crate) mod storage;

pub(crate) use allocation::{Allocation, Release, byte_len, checked_size};
pub use array::{Array, ArrayElement};
pub use buffer::{
    Buffer, DeviceBuffer, ManagedBuffer, PinnedBuffer, ReadOnlyBuffer, RegisteredBuffer,
    SliceBuffer, View, ViewMut,
};
pub(crate) use describe::describe;
pub(crate) use encoding::Encoding;
pub use layout::Layout;
pub(crate) use layout::MAX_DIMENSIONS;
pub(crate) use layout_ref::LayoutRef;
pub use memory_pool::{MemoryPool, MemoryPoolStats};
pub(crate) use range::resolve;
#[cfg(target_os = "linux")]
pub(crate) use register::{device_address, register_range};
pub use scope::Scope;
pub(crate) use scope::{lend_briefly, write_new_vec};
