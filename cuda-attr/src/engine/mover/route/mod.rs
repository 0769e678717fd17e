//! Decides which route a copy takes through a mover. Nothing here calls the driver.

mod choice;
mod first;
mod kernels;
mod limits;
mod ring;
mod split;
mod staging;

pub(crate) use choice::{Choice, LazyKernels, choose_route};
pub(crate) use first::{MoverRoute, prefers_strided_kernels};
#[cfg(feature = "convert")]
pub(crate) use kernels::required;
pub(crate) use kernels::{CopyKernel, CopyLaunch, SIDES_OUT_OF_REACH};
#[cfg(feature = "convert")]
pub(crate) use limits::BATCH_ENTRY_BYTES;
pub(crate) use limits::{LaunchWidth, MoverLimits};
pub(crate) use ring::{RingChunks, RingRoute};
pub(crate) use split::{EntryRoute, Split};
pub(crate) use staging::StagedRoute;
