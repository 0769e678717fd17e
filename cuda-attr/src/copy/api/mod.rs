//! The public copies. Each only describes its copy, has it checked, and submits it.

mod array;
mod batch;
mod block_pool;
mod blocks;
mod files;
mod fill;
#[cfg(feature = "mover")]
mod indexed;
mod managed;
mod plan;
mod pooled;
pub mod raw;
mod single;
mod strided;

pub use batch::{Batch, BatchEntry};
pub use files::FileBatch;
#[cfg(feature = "mover")]
pub use indexed::DevicePairs;
pub use plan::{BlockPoolPlan, Plan};
