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
mod whole_buffers;

pub use batch::{Batch, BatchEntry};
pub use whole_buffers::copy_batch;
