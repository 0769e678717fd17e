//! Works out the parameters of the kernels that copy any strided layout in one launch.

mod gather;
mod job;
mod many_axes;
mod patches;
mod tile;
