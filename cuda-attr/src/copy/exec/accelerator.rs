//! What a mover adds to the executors, without the core depending on it.

#![allow(unsafe_code)]

use std::sync::Arc;

use super::{Located, TaskRunner};
use crate::copy::check::Checked;
use crate::copy::route::{Load, MoverLimits, Table};
use crate::device::{ActiveStream, StagingPool};
use crate::stream::Keeper;
use crate::{DeviceBuffer, Result, Route};

pub(crate) trait Accelerator {
    fn limits(&self) -> &MoverLimits;

    fn staging(&self) -> &StagingPool;

    fn count_copy(&self, route: &Route);

    /// Counts, and traces, a slower route than the one that was chosen.
    fn count_fallback(&self, why: &'static str);

    fn workers(&self) -> Option<&dyn TaskRunner>;

    /// Loads the strided kernels the first time, and returns whether they are there.
    fn load_strided_kernels(&self) -> bool;

    /// Enqueues one launch for each layout. `owners` is as for [`launch_table`](Self::launch_table).
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch), and the strided kernels must be loaded.
    unsafe fn launch_strided(
        &self,
        stream: &ActiveStream<'_>,
        copy: &Located<'_>,
        thread_blocks: u32,
        owners: Option<Vec<Arc<Keeper>>>,
    ) -> Result<Route>;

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

    /// Puts the entries of a copy on the device, unless the kernel could not take it in one launch, or
    /// the strided kernels need no entries for it.
    fn tabulate(
        &self,
        copy: &Checked<'_>,
        buffers: [usize; 2],
    ) -> Result<Option<(Table, DeviceBuffer<u64>)>>;

    /// Enqueues one launch on the copy's table. With `owners`, the stream is capturing, and its graph
    /// takes those over.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch), of the table too.
    unsafe fn launch_table(
        &self,
        stream: &ActiveStream<'_>,
        copy: &Located<'_>,
        thread_blocks: u32,
        owners: Option<Vec<Arc<Keeper>>>,
    ) -> Result<Route>;
}
