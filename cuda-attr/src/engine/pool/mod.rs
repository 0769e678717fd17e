//! Block pools: buffers that many threads and streams share, and that are ordered by block and by layer.

mod api;
pub(crate) mod background;
mod backing;
mod backlog;
mod block_lock;
mod blocks;
mod call;
mod claim;
mod copy;
pub(crate) mod disk;
mod failures;
mod geometry;
mod give_back;
mod grid;
mod guard;
mod ledger;
#[cfg(feature = "convert")]
mod packed;
mod stats;
mod transfer;
mod transfer_stats;
mod work;

pub use api::BlockPool;
pub(crate) use api::PoolState;
pub(crate) use backing::PoolBacking;
pub(crate) use blocks::BlockSet;
pub(crate) use claim::BlockClaim;
pub use disk::{BlockFault, BlockKey, DiskOptions, InFiles, OpenFault, StoredBlock};
pub(crate) use failures::Failures;
pub use geometry::Geometry;
pub use guard::{BlockMut, BlockRef};
pub(crate) use ledger::Ledger;
pub use stats::BlockPoolStats;
pub use transfer::Transfer;
pub use transfer_stats::TransferStats;
pub(crate) use work::Dependencies;
