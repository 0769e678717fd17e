//! Block pools in files, and their transfers, which go on after the call has returned.
//!
//! A transfer claims its blocks at once, as any copy does. Once all the work that it depends on has ended, a disk
//! thread runs it as a blocking copy on a stream of its own. So no stream ever waits for the host, and no disk thread
//! waits for another transfer.

mod completion;
mod failures;
mod in_files;
mod job;
mod storage;
mod threads;

pub(crate) use completion::DiskCompletion;
pub(crate) use failures::Failures;
pub(crate) use job::submit_in_background;
pub use storage::InFiles;
pub(crate) use threads::DiskThreads;
