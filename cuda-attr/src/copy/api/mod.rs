//! The public copies. Each one only describes its copy, has it validated, and submits it.

mod array;
mod batch;
mod blocks;
mod fill;
mod managed;
mod new_memory;
pub mod raw;
mod single;
mod strided;

pub use batch::{Batch, BatchEntry};
