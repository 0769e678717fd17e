//! Staging by worker threads, with a kernel to move each chunk where that is faster.

mod chunk;
mod stager;
mod task;
mod workers;

pub(super) use chunk::MoverChunk;
pub(super) use stager::stage;
pub(super) use workers::Workers;
