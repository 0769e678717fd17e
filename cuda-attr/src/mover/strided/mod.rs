//! The kernels that copy any strided layout in one launch.

#[forbid(unsafe_code)]
mod gather;
#[forbid(unsafe_code)]
mod job;
#[forbid(unsafe_code)]
mod patches;
#[forbid(unsafe_code)]
mod tile;

pub(super) use job::Kind;
