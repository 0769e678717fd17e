//! Each case is written once, and runs on the simulator or, with `CUDA_ATTR_TEST=gpu`, on a GPU.

#![cfg_attr(not(feature = "engine"), allow(dead_code, unused_imports))]

mod arrays;
mod atomics;
#[cfg(target_os = "linux")]
#[cfg(feature = "engine")]
mod background;
mod bad_input;
mod batches;
#[cfg(feature = "engine")]
mod block_pools;
mod buffers;
mod building_on;
#[cfg(target_os = "linux")]
#[cfg(feature = "engine")]
mod checkpoints;
#[cfg(feature = "engine")]
mod converting;
#[cfg(target_os = "linux")]
#[cfg(feature = "engine")]
mod disk_cache;
#[cfg(target_os = "linux")]
#[cfg(feature = "engine")]
mod disk_opening;
mod dlpack;
mod driver_facts;
mod events;
#[cfg(target_os = "linux")]
#[cfg(feature = "engine")]
mod file_calls;
#[cfg(target_os = "linux")]
#[cfg(feature = "engine")]
mod file_pools;
#[cfg(target_os = "linux")]
#[cfg(feature = "engine")]
mod files;
mod foreign;
#[cfg(feature = "engine")]
mod graphs;
#[cfg(feature = "engine")]
mod huge;
#[cfg(feature = "engine")]
mod indexed;
#[cfg(feature = "engine")]
mod layouts;
mod managed;
mod memory_pools;
#[cfg(feature = "engine")]
mod mixed;
#[cfg(feature = "engine")]
mod mover;
mod never_wait;
mod ordering;
#[cfg(target_os = "linux")]
mod owners;
#[cfg(feature = "engine")]
mod packed;
mod parts;
mod peers;
#[cfg(feature = "engine")]
mod plans;
mod policies;
#[cfg(feature = "engine")]
mod pool_layers;
#[cfg(feature = "engine")]
mod pool_records;
mod raw_layer;
mod releases;
#[cfg(feature = "engine")]
mod ring;
mod scopes;
mod strided;
#[cfg(feature = "engine")]
mod turns;
mod virtual_memory;
#[cfg(feature = "engine")]
mod with_cudarc;

/// What most cases need.
mod prelude {
    pub use cuda_attr::sim::Config;
    pub use cuda_attr::*;
    pub use cuda_attr_tests::memory::Kind;
    pub use cuda_attr_tests::random::{self, ORDERS, pick};
    pub use cuda_attr_tests::{
        Rig, SIZES, assert_error, both_kernels, cu, each_rig, ok, on_gpu, one_rig, pattern,
        simulated,
    };
    pub use fastrand::Rng;

    pub const NONE: CopyAttributes = CopyAttributes::new();
    pub const ANY: CopyAttributes = NONE.src_access_order(AccessOrder::Any);
    pub const DURING: CopyAttributes = NONE.src_access_order(AccessOrder::DuringApiCall);

    pub fn pinned(rig: &Rig, bytes: &[u8]) -> Result<PinnedBuffer<u8>> {
        let mut buffer = rig.device.alloc_pinned(bytes.len())?;
        buffer.as_mut_slice()?.copy_from_slice(bytes);
        Ok(buffer)
    }

    /// A buffer with no work pending.
    pub fn on_device(rig: &Rig, bytes: &[u8]) -> Result<DeviceBuffer<u8>> {
        let (mut buffer, stream) = (rig.device.alloc(bytes.len())?, rig.stream()?);
        buffer.copy_from_slice(bytes, &stream)?;
        stream.synchronize()?;
        Ok(buffer)
    }

    pub fn file_of(bytes: &[u8]) -> std::fs::File {
        let mut file = tempfile::tempfile().expect("a file opens");
        std::io::Write::write_all(&mut file, bytes).expect("the file is writable");
        file
    }

    pub fn reversed(blocks: usize) -> Vec<(usize, usize)> {
        (0..blocks).map(|block| (block, blocks - 1 - block)).collect()
    }

    pub fn reverse_blocks(bytes: &[u8], len: usize) -> Vec<u8> {
        bytes.chunks(len).rev().flatten().copied().collect()
    }
}
