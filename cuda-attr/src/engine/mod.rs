//! The optional engine, with which an inference server moves its caches and weights. It needs the feature `mover`.
//!
//! The core of this crate wraps driver calls. The engine adds whatever needs kernels, files, threads or stored
//! copies, and every core copy can use it unchanged: pass [`mover.on(&stream)`](Mover::on) in place of the stream.
//!
//! | To | Use |
//! |---|---|
//! | Move scattered, strided or pageable memory fast, beside a running model | [`Mover`] |
//! | Share a key-value cache among threads and streams | [`BlockPool`] |
//! | Restore that cache layer by layer, or spill it to disk | [`BlockPool::layers`], [`DiskOptions`], [`BlockPool::keyed`] |
//! | Validate a copy once, and replay it | [`Plan`], [`BlockPool::plan_copy_to`] |
//! | Take block indices from device memory | [`DevicePairs`] |
//! | Put copies into a CUDA graph | [`MoverQueue::capturable`] |
//! | Read or write ranges of files | [`FileBatch`] |
//! | Convert numbers on the way (feature `convert`) | `Buffer::converted`, `BlockPool::converted` |
//! | Move a `bf16` cache faster than the link (feature `convert`) | `BlockPool::packed` |
//! | Load a model's weights (feature `safetensors`) | The module `weights` |
//! | See what copies cost | [`Mover::stats`], [`BlockPool::stats`] |
//!
//! Every name here also has a path at the crate root.

#[cfg(feature = "convert")]
mod convert;
mod copy;
mod device_state;
mod files;
mod follow_up;
mod fork;
#[cfg(all(test, shuttle))]
mod interleavings;
mod kernels;
mod latch;
mod mover;
#[cfg(feature = "convert")]
mod packing;
mod plan;
pub(crate) mod pool;
mod ring;
mod staging;
mod stored;
mod submit;
#[cfg(feature = "safetensors")]
pub mod weights;

#[cfg(feature = "convert")]
pub use convert::{Number, NumberType};
pub use files::FileBatch;
#[cfg(feature = "sim")]
pub(crate) use kernels::with_kernels;
pub use mover::{BlockIndex, DevicePairs, Mover, MoverConfig, MoverQueue, MoverStats};
pub use plan::{BlockPoolPlan, Plan};
pub use pool::{
    BlockFault, BlockKey, BlockMut, BlockPool, BlockPoolStats, BlockRef, DiskOptions, Geometry,
    OpenFault, StoredBlock, Transfer, TransferStats,
};

use crate::storage::{OnDevice, Pinned};

const _: () = {
    crate::assert_shareable::<(BlockPool<u8, Pinned>, BlockMut<'_, u8, Pinned>, Transfer)>();
    crate::assert_shareable::<(Plan, BlockPoolPlan<u8, Pinned, OnDevice>)>();
};
