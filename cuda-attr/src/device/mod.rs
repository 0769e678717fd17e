//! Devices, and the driver's handles that the layers above build on.

mod active_stream;
mod api;
mod context;
mod fence;
mod handles;
mod staging;

pub(crate) use active_stream::ActiveStream;
pub use api::Device;
pub(crate) use context::{Context, Entered};
use fence::EventPool;
pub(crate) use fence::{FailedWait, Fence, SpareEvent};
pub(crate) use handles::{RawEvent, RawStream, StreamId};
pub(crate) use staging::{Lease, StagingPool, alloc_pinned};
