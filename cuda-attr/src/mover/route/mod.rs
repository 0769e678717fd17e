//! Which of a mover's ways a copy takes, if any. Nothing here calls the driver.

mod choose;
mod kernels;
mod limits;
mod staging;

pub(crate) use choose::{Way, choose};
pub(crate) use kernels::{CopyKernel, CopyLaunch, prefers_strided_kernels};
pub(crate) use limits::Limits;
pub(crate) use staging::Staged;
