//! Transfers that go on after their call has returned: those to and from files, and copies that must follow them.
//!
//! Such a transfer claims its blocks at once, as any copy does, and becomes a *job*. When all the work that it depends
//! on has ended, the job is cut into *pieces* of a few megabytes at most, which a mover's disk threads share. A thread
//! runs a piece from start to end, and uses the GPU through a stream of its own. So no stream ever waits for the host,
//! and no piece waits for another job.

mod countdown;
mod cut;
mod file_piece;
mod job;
mod job_copy;
mod memory_copy;
mod schedule;
mod side;
mod submit;
mod threads;
mod work;

pub(crate) use side::{DescribeSide, PoolSide};
pub(crate) use submit::{defer_behind_files, submit_with_files};
pub(crate) use threads::DiskThreads;
pub(crate) use work::{BackgroundWork, WorkHandle};
