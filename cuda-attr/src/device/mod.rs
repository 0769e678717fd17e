//! Devices, and the driver's handles that the layers above build on.

mod active_stream;
mod api;
mod context;
mod fence;
mod handles;
#[cfg(feature = "mover")]
mod module;
mod releases;
mod resource;
mod staging;
mod watcher;

pub(crate) use active_stream::ActiveStream;
pub use api::Device;
pub(crate) use context::{Context, Entered, Owner};
use fence::EventPool;
pub(crate) use fence::{FailedWait, Fence, SpareEvent};
pub(crate) use handles::{RawEvent, RawStream, StreamId};
#[cfg(feature = "mover")]
use module::Modules;
pub(crate) use releases::Releases;
pub(crate) use resource::{Backing, Resource};
pub(crate) use staging::{Lease, StagingPool};
pub(crate) use watcher::{Watch, Watched, Watcher, pause_after};
