//! Sound, thin wrappers for CUDA's copies and atomic capability queries.

#![warn(missing_docs, clippy::missing_errors_doc)]
#![deny(unsafe_code)]

use std::sync::{Mutex, MutexGuard, PoisonError};

#[allow(unsafe_code)]
mod array;
mod atomics;
#[allow(unsafe_code)]
mod copy;
#[allow(unsafe_code)]
mod device;
#[allow(unsafe_code)]
mod driver;
mod error;
mod kinds;
#[allow(unsafe_code)]
mod memory;
#[cfg(feature = "mover")]
#[allow(unsafe_code)]
mod mover;
#[allow(unsafe_code)]
mod stream;
mod version;

pub use array::{Array, ArrayElement};
pub use atomics::{
    AtomicCapabilities, AtomicFacts, AtomicOperand, AtomicOperation, AtomicPlan, AtomicTable,
    DeviceFacts, Link, Residence, Strategy,
};
pub use bytemuck::Pod;
pub use copy::{AccessOrder, Batch, CopyAttributes, Queue, Route, raw};
pub use cuda_attr_sys as sys;
#[cfg(feature = "sim")]
pub use cuda_attr_sys::sim;
pub use device::Device;
pub use driver::Driver;
pub use error::{Error, Rejected, Result};
pub use kinds::{Location, MemoryKind, Side};
pub use memory::{
    Buffer, DeviceBuffer, Layout, ManagedBuffer, PinnedBuffer, RegisteredBuffer, Scope, View,
    ViewMut, storage,
};
#[cfg(feature = "mover")]
pub use mover::{Mover, MoverConfig, MoverQueue};
pub use stream::{Completion, Event, Method, Policy, Stream};
pub use version::{Feature, Version};

/// No lock here guards an invariant that a panic could break, so poison is ignored.
#[inline]
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

const fn assert_shareable<T: Send + Sync>() {}

const _: () = {
    assert_shareable::<(Driver, Device, Stream, Event, Completion, Batch, Error, Scope<'_, '_>)>();
    assert_shareable::<(DeviceBuffer<u8>, PinnedBuffer<u8>, ManagedBuffer<u8>, RegisteredBuffer<u8>)>(
    );
    assert_shareable::<(View<'_, u8>, ViewMut<'_, u8>, Array<u8>)>();
};
