//! Copies between ranges of files and buffers.

mod batch;
mod open_file;
mod page_buffer;
mod runs;
mod status_flags;

pub use batch::FileBatch;
pub(crate) use open_file::{Flags, MAX_FILE_BYTES, OpenFile, PAGE};
pub(crate) use page_buffer::PageBuffer;
pub(crate) use runs::{FileFailure, Files, HostFragment, ReportProgress};
pub(crate) use status_flags::make_direct;
