//! Works out the parameters of the kernels that copy any strided layout in one launch.

mod gather;
mod job;
mod patches;
mod tile;

pub(crate) use job::StridedKernel;
