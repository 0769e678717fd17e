//! What a mover adds to the executors, without the core depending on it.

#![allow(unsafe_code)]

use super::{Located, Task};
use crate::copy::route::{Load, MoverLimits};
use crate::device::{ActiveStream, StagingPool};
use crate::{Result, Route};

pub(crate) trait Accelerator {
    fn limits(&self) -> &MoverLimits;

    fn staging(&self) -> &StagingPool;

    /// Has a worker run the task, or else runs it here.
    ///
    /// # Safety
    ///
    /// As for [`Task::run`]. All that the task borrows must live until it has signalled.
    unsafe fn start(&self, task: Task<'_>);

    /// Enqueues the copy kernel. It returns `None` if it ran out of memory for descriptors, perhaps
    /// after it had enqueued a part.
    ///
    /// # Safety
    ///
    /// Routing must have chosen the kernel for this copy. The memory must stay valid, and free of
    /// conflicting uses, until the stream has run it.
    unsafe fn launch(
        &self,
        stream: &ActiveStream<'_>,
        copy: &Located<'_>,
        load: Load,
        thread_blocks: u32,
    ) -> Result<Option<Route>>;
}
