//! Copies between ranges of files and buffers.

mod batch;
mod open_file;
mod runs;

pub use batch::FileBatch;
pub(crate) use open_file::{OpenFile, PAGE, make_direct};
pub(crate) use runs::{FileFailure, Files, HostFragment, ReportProgress};
