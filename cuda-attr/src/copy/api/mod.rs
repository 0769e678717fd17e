//! The public copies. Each only describes its copy, has it checked, and submits it.

mod array;
mod batch;
mod blocks;
mod managed;
mod pooled;
pub mod raw;
mod single;
mod strided;

pub use batch::Batch;
