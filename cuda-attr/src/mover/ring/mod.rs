//! Crossing the link by copy engine, through slots on the device.
//!
//! A kernel that crosses the link competes with a model for the memory system, and a copy engine hardly does.
//! But an engine is fast only on long runs. So it moves the host's runs to or from a slot, and a kernel
//! scatters or gathers there, within the device, in a few microseconds.

mod pipeline;
#[forbid(unsafe_code)]
mod runs;
mod slots;

pub(super) use pipeline::copy_through_ring;
pub(super) use runs::{WholeBlocks, host_runs};
pub(super) use slots::Ring;
