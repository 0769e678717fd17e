//! The public copies. Each only describes its copy, has it checked, and submits it.

mod array;
mod batch;
mod block_pool;
mod blocks;
mod files;
mod fill;
mod managed;
mod plan;
mod pooled;
pub mod raw;
mod single;
mod strided;

pub use batch::{Batch, BatchEntry};
pub use files::FileBatch;
pub use plan::{BlockPoolPlan, Plan};
