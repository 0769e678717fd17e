//! Block pools: buffers that many threads and streams share, and that are ordered by block and by layer.

mod api;
mod backing;
mod backlog;
mod block_lock;
mod blocks;
mod call;
mod claim;
mod copy;
pub(crate) mod disk;
mod geometry;
mod give_back;
mod grid;
mod guard;
mod ledger;
mod stats;
mod transfer;
mod work;

pub use api::BlockPool;
pub(crate) use api::PoolState;
pub(crate) use backing::{PoolBacking, PoolFiles};
pub(crate) use blocks::BlockSet;
pub(crate) use claim::{BlockClaim, PoolUse};
pub use disk::InFiles;
pub use geometry::Geometry;
pub use guard::{BlockMut, BlockRef};
pub(crate) use ledger::Ledger;
pub use stats::BlockPoolStats;
pub use transfer::Transfer;
pub(crate) use work::Dependencies;
