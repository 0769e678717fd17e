//! Devices, and the driver's handles that the layers above build on.

mod active_stream;
mod api;
#[cfg(feature = "mover")]
mod caches;
mod context;
mod driver_pool;
mod fence;
mod fences;
mod follow_up;
mod frees;
mod handles;
#[cfg(feature = "mover")]
mod host_work;
mod latch;
#[cfg(feature = "mover")]
mod module;
mod releases;
mod resource;
mod returned;
mod shelf;
mod staging;
mod stream_link;
mod wakers;
mod watcher;

pub(crate) use active_stream::ActiveStream;
pub use api::Device;
#[cfg(feature = "mover")]
pub(crate) use caches::{Cache, Caches};
pub(crate) use context::{Context, Entered, Owner};
pub(crate) use driver_pool::DriverPool;
use driver_pool::PoolAccess;
use fence::EventPool;
pub(crate) use fence::{FailedWait, Fence, SpareEvent};
pub(crate) use fences::Fences;
pub(crate) use follow_up::{FollowUp, FollowUpList, FollowUps, Progress, Waiter};
use frees::Frees;
pub(crate) use handles::{RawEvent, RawStream, StreamId};
#[cfg(feature = "mover")]
pub(crate) use host_work::{HostWork, Outcome};
pub(crate) use latch::{Latch, Subscription};
#[cfg(feature = "mover")]
use module::Modules;
pub(crate) use releases::Releases;
pub(crate) use resource::{Backing, Class, Resource};
pub(crate) use returned::Returned;
pub(crate) use shelf::{Shelf, Shelved};
pub(crate) use staging::{Lease, StagingPool};
pub(crate) use stream_link::StreamLink;
pub(crate) use wakers::{Relay, WakerThreads};
pub(crate) use watcher::{Watch, Watched, Watcher, pause_after};
