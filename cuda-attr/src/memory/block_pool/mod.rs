//! Block pools: buffers that many threads and streams share, ordered block by block.

mod api;
mod claim;
mod geometry;
mod guard;
#[forbid(unsafe_code)]
mod ledger;
mod stats;

pub use api::BlockPool;
pub(crate) use claim::{BlockSet, Claim, Uses};
pub use geometry::Geometry;
pub use guard::{BlockMut, BlockRef};
pub use stats::BlockPoolStats;
