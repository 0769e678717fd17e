//! Taking pageable memory or files through pinned slots, a chunk at a time.

mod by_caller;
mod chunk;
mod files;
pub(crate) mod pipeline;
mod uncached;

pub(crate) use by_caller::by_caller;
pub(crate) use chunk::*;
pub(crate) use files::{Files, HostPart};
