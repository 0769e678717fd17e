//! Takes pageable memory and files through slots of pinned memory, a chunk at a time.

mod chunk;
mod packed_box;
mod pipeline;
mod rows;
mod stager;
mod task;
mod workers;

pub(crate) use chunk::Chunk;
pub(crate) use packed_box::has_many_short_rows;
pub(crate) use pipeline::stage;
pub(crate) use rows::{RowFragment, Staging};
pub(crate) use workers::Workers;
