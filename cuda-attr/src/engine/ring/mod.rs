//! Moves bytes over PCIe with the GPU's copy engines, through a ring of slots in device memory.
//!
//! A kernel that reads or writes host memory competes with a model for the memory system, and a copy engine hardly
//! does. But a copy engine is fast only on long contiguous runs. So it moves the host's runs to or from a slot, and a
//! kernel then scatters or gathers within the device, which takes a few microseconds.

mod contents;
mod pipeline;
mod runs;
mod slots;

pub(crate) use contents::copy_through_ring;
#[cfg(feature = "convert")]
pub(crate) use pipeline::{SlotContents, through_slots};
pub(crate) use runs::{WholeBlocks, host_runs};
pub(crate) use slots::Ring;
