//! Gives memory back without stalling the device, and keeps some of it for reuse.
//!
//! | Resource | Who owns it once its buffer is dropped | What its release waits for |
//! |---|---|---|
//! | Device memory | `Frees`, which frees it in the order of an idle stream | Nothing on the host |
//! | Pinned, managed or registered memory, and arrays | The device's `ReuseCache`, up to 256 MiB | The whole device, at the next trim |
//! | A block of a `MemoryPool` | The `DriverPool` again, in stream order | Nothing on the host |
//! | A dropped `DriverPool` | `Releases` | Its last free, which later calls poll |
//! | Pinned memory for staging | The `StagingPool`, until that is dropped | The fence of each lease |
//! | Memory that a graph or another library let go of | `DeferredDrops` | The next trim |

mod deferred_drops;
mod driver_pool;
mod frees;
mod releases;
mod resource;
mod reuse_cache;
mod staging_pool;

pub(crate) use deferred_drops::DeferredDrops;
pub(crate) use driver_pool::{DriverPool, PoolAccess};
pub(crate) use releases::Releases;
pub(crate) use resource::{Backing, Resource, ResourceClass};
pub(crate) use reuse_cache::{CachedResource, ReuseCache};
pub(crate) use staging_pool::{Lease, StagingPool};
