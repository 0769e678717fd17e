//! Which of a mover's ways a copy takes, if any. Nothing here calls the driver.

mod choose;
mod kernels;
mod limits;
mod ring;
mod split;
mod staging;

pub(crate) use choose::{Way, choose, prefers_strided_kernels};
#[cfg(feature = "convert")]
pub(super) use kernels::required;
pub(crate) use kernels::{CopyKernel, CopyLaunch};
pub(crate) use limits::{Limits, Width};
pub(crate) use ring::{RingChunks, RingWay};
pub(crate) use split::{Split, Taker};
pub(crate) use staging::Staged;
