//! A thin, sound wrapper for CUDA's memory copies, including batched ones and those with attributes, and for its atomic
//! capability queries. It loads the driver at run time, so one binary needs no toolkit, runs on every driver from CUDA
//! 12.0 on, and tells you when a call needs a newer one.
//!
//! ```
//! use cuda_attr::{AccessOrder, AtomicOperation, Driver};
//!
//! let device = Driver::simulated(Default::default())?.device(0)?; // On a GPU: Driver::load()?
//! let stream = device.new_stream()?;
//! let mut host = device.alloc_pinned::<f32>(1024)?;
//! let mut gpu = device.alloc::<f32>(1024)?;
//! host.as_mut_slice()?.fill(1.5);
//!
//! // This needs CUDA 13.2, unless the stream's `Policy` allows an older call.
//! host.copy_to_with(&mut gpu, &stream, AccessOrder::Any)?;
//! assert_eq!(gpu.to_vec(&stream)?, [1.5; 1024]);
//!
//! // This needs CUDA 13.0.
//! let table = device.host_atomic_capabilities(&[AtomicOperation::IntegerAdd])?;
//! println!("atomic adds on host memory: {}", table[AtomicOperation::IntegerAdd]);
//! # Ok::<(), cuda_attr::Error>(())
//! ```
//!
//! The [cookbook] has longer recipes, and the repository has a guide. Every example here runs on the simulator, except
//! those with cudarc.
//!
//! # By task
//!
//! | To | Use |
//! |---|---|
//! | Copy with attributes | [`Buffer::copy_to_with`], [`CopyAttributes`] |
//! | Decide whether an atomic is safe | [`Device::host_atomic_capabilities`], [`AtomicFacts::plan`] |
//! | Run on old drivers | [`Policy`], [`Driver::require`] |
//! | Copy a buffer, a part of one, or a slice | [`Buffer::copy_to`], [`Buffer::view`], [`Buffer::copy_from_slice`], [`Buffer::to_vec`] |
//! | Copy many pieces in one call | [`copy_batch`], [`Buffer::copy_blocks_to`], [`Batch`] |
//! | Upload several slices in one call | [`Device::wrap_slice`] |
//! | Allocate and drop without waiting | [`MemoryPool`] |
//! | Cut one allocation into tensors | [`Buffer::split_off`], [`Buffer::cast`], [`Buffer::fill`] |
//! | Copy boxes, and strided, transposed or flipped views | [`Buffer::copy_strided_to`], [`Layout`], [`Array`] |
//! | Use host memory that you have, unstaged | [`Stream::scope`], [`Device::register`], [`Device::register_read_only`] |
//! | Move scattered, strided or pageable memory fast, beside a running model | `Mover` |
//! | Move managed memory | [`Stream::prefetch`] |
//! | Launch your own kernels on these buffers | [`Stream::enqueue`] |
//! | Call the rest of the driver | [`Driver::lookup`], [`Device::with_context`], [`Driver::check`] |
//! | Work with cudarc, PyTorch or CuPy | `cudarc_0_19`, `dlpack` |
//! | Use another library's handles | [`Stream::borrow_raw`], [`DeviceBuffer::borrow_raw`], [`DeviceBuffer::from_owner`], [`raw`] |
//! | Wait without blocking | [`Event`] |
//! | React to an error | [`Error::kind`], [`Error::code`] |
//! | See what copies cost | [`Route`], [tracing](#tracing) |
//! | Test with no GPU | `Driver::simulated` |
//!
//! # Guarantees
//!
//! Safe code cannot corrupt memory, whatever it drops, forgets or panics in, and whichever driver
//! call fails. Bad input is an [`Error`] before anything is enqueued, except for what only the driver
//! can judge: a raw or lent range that leaves its allocation, and a prefetch to a missing NUMA node.
//! Entries before such a one may have run. Each call leaves the thread's current context as it found
//! it.
//!
//! A call returns without waiting for the GPU, unless its docs say that it waits or blocks. It then waits
//! only for the work that it depends on, unless they say that it waits for the whole device.
//!
//! The only kernels that this crate launches are the mover's. It does not compile or launch yours,
//! and wraps none of NVIDIA's libraries. It works beside a crate that does, such as cudarc.
//!
//! # Features
//!
//! - `bindgen` (default): generate the bindings from an installed `cuda.h`, where there is one.
//! - `mover`: the module `engine`, which moves caches and weights with kernels and threads of its own.
//! - `convert`: copies through a mover that convert numbers, with the types of `half` 2.
//! - `safetensors`: the module `weights`, which loads a model. It turns `convert` on.
//! - `sim`: the simulated driver.
//! - `cudarc-0_19`: safe use of cudarc's streams and slices. Your crate chooses cudarc's own features.
//! - `dlpack`: the module `dlpack`, which exchanges tensors with other libraries.
//! - `tracing`: the spans and events below.
//! - `serde`: `Serialize` and `Deserialize` for [`AtomicFacts`] and the planner's enums.
//! - `cli`: the `cuda-attr-info` binary.
//!
//! # Tracing
//!
//! All have the target `cuda_attr` and the level `DEBUG`. The texts are for people, and may change. A panic in
//! a subscriber is caught, and the call goes on.
//!
//! | Name | Kind | When | Fields |
//! |---|---|---|---|
//! | `copy` | Span | A checked copy or prefetch is routed and enqueued. It does not cover the GPU's own time | `entries`; then `bytes` and `route`, or `error` |
//! | `wait` | Span | The thread blocks on work that has not finished, or synchronizes a stream or a device | `what` |
//! | `fallback` | Event | A copy takes another route than was asked for, or a mover's kernel does not load | `why` |

#![warn(missing_docs, clippy::missing_errors_doc)]
#![deny(unsafe_code)]
// A few of the core's private helpers serve only the engine. CI lints the build with the engine for dead code.
#![cfg_attr(not(feature = "mover"), allow(dead_code, unused_imports))]

use std::mem;
use std::panic::{self, AssertUnwindSafe};

pub mod atomics;
// `tests/tests/cookbook.rs` runs the recipes.
#[cfg(all(doc, not(doctest)))]
#[doc = include_str!("../COOKBOOK.md")]
pub mod cookbook {}
mod copy;
#[cfg(feature = "cudarc-0_19")]
pub mod cudarc_0_19;
mod device;
#[cfg(feature = "dlpack")]
pub mod dlpack;
mod driver;
#[cfg(feature = "mover")]
pub mod engine;
mod error;
mod kinds;
mod memory;
mod order;
mod reclaim;
mod scratch;
mod stream;
mod sync;
mod threads;
#[cfg_attr(not(feature = "tracing"), path = "no_trace.rs")]
mod trace;

/// What a [`Buffer`] owns or borrows.
///
/// You need these names only to write code that is generic over buffers. Each kind of buffer has an alias, such as
/// [`DeviceBuffer`].
pub mod storage {
    #[cfg(feature = "mover")]
    pub use crate::engine::pool::InFiles;
    pub use crate::memory::storage::*;
}

#[doc(no_inline)]
pub use atomics::{
    AtomicCapabilities, AtomicFacts, AtomicOperand, AtomicOperation, AtomicPlan, AtomicTable,
    DeviceFacts, Link, Residence, Strategy,
};
pub use bytemuck::Pod;
pub use copy::api::{copy_batch, raw};
pub use copy::{AccessOrder, Batch, BatchEntry, CopyAttributes, Queue, Route};
pub use cuda_attr_sys as sys;
#[cfg(feature = "sim")]
pub use cuda_attr_sys::sim;
pub use device::Device;
pub use driver::{Driver, Feature, Version};
pub use error::{Error, ErrorKind, IoError, Rejected, Result};
pub use kinds::{Location, MemoryKind, Side};
pub use memory::{
    Array, ArrayElement, Buffer, DeviceBuffer, Layout, ManagedBuffer, MemoryPool, MemoryPoolStats,
    PinnedBuffer, ReadOnlyBuffer, RegisteredBuffer, Scope, SliceBuffer, View, ViewMut,
};
pub use stream::{Completion, Event, Method, Policy, Stream};
// Every public name of the engine has a path at the root too.
#[cfg(feature = "mover")]
#[doc(no_inline)]
pub use engine::*;

/// Runs the user's code where a panic must go no further. The panic hook has reported it by then.
#[inline]
fn contain_panic<R>(body: impl FnOnce() -> R) -> Option<R> {
    // The payload's destructor is the user's code too.
    let discard = |payload| mem::forget(panic::catch_unwind(AssertUnwindSafe(|| drop(payload))));
    panic::catch_unwind(AssertUnwindSafe(body)).map_err(discard).ok()
}

#[allow(dead_code, reason = "Rust 1.88 does not count a use in an unnamed constant")]
const fn assert_shareable<T: Send + Sync>() {}

const _: () = {
    assert_shareable::<(Driver, Device, Stream, Event, Completion, Batch, Error, Scope<'_, '_>)>();
    assert_shareable::<(DeviceBuffer<u8>, PinnedBuffer<u8>, ManagedBuffer<u8>, Array<u8>)>();
    assert_shareable::<(RegisteredBuffer<u8>, ReadOnlyBuffer<u8>, SliceBuffer<'_, u8>)>();
    assert_shareable::<(View<'_, u8>, ViewMut<'_, u8>)>();
};
