//! Block pools: buffers that many threads and streams share, ordered by block and layer.

mod api;
mod backlog;
mod blocks;
mod call;
mod claim;
#[cfg(feature = "mover")]
mod failures;
mod geometry;
mod give_back;
mod guard;
#[cfg(feature = "mover")]
mod in_files;
mod ledger;
mod stats;
mod turn;
mod work;

pub use api::BlockPool;
pub(crate) use blocks::BlockSet;
pub(crate) use claim::{Claim, Uses};
pub use geometry::Geometry;
pub use guard::{BlockMut, BlockRef};
pub use stats::BlockPoolStats;
#[cfg(feature = "mover")]
pub(crate) use {failures::Failures, in_files::PoolFiles, work::Earlier};
