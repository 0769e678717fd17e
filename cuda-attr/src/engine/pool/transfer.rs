//! The handle of a copy between block pools that is under way.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use super::background::WorkHandle;
use crate::device::FollowUp;
use crate::engine::follow_up::FollowUps;
use crate::order::Fence;
use crate::stream::{Watched, Watcher};
use crate::{Completion, Device, Result, Route, Stream};

/// A copy between [block pools](crate::BlockPool) that has been enqueued. Poll it, wait for it, or
/// `.await` it. The copy goes on if this is dropped. If a copy in the background then fails, its error goes to
/// [`Driver::take_drop_errors`](crate::Driver::take_drop_errors).
///
/// ```
/// # use cuda_attr::{BlockPool, CopyAttributes, Driver, Geometry};
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// # let pool = BlockPool::new(vec![device.alloc::<u8>(8)?], Geometry::layer_major(1, 2, 4))?;
/// let transfer = pool.copy_to(&pool, &[(0, 1)], &stream, CopyAttributes::new())?;
/// assert_eq!(transfer.route().calls(), 1);
/// transfer.wait()?;
/// assert!(transfer.is_complete()?);
/// # Ok::<(), cuda_attr::Error>(())
/// ```
pub struct Transfer {
    route: Route,
    /// `None` if there was nothing to copy, or the host does it.
    fence: Option<Fence>,
    pub(crate) follow_ups: FollowUps,
    watcher: Arc<Watcher>,
    background: AssertUnwindSafe<Option<Arc<WorkHandle>>>,
}

impl Clone for Transfer {
    fn clone(&self) -> Self {
        Self {
            route: self.route,
            fence: self.fence.clone(),
            follow_ups: self.follow_ups.clone(),
            watcher: Arc::clone(&self.watcher),
            background: AssertUnwindSafe(self.background.clone()),
        }
    }
}

impl Transfer {
    pub(crate) fn new(route: Route, fence: Option<Fence>, device: &Device) -> Self {
        let (watcher, background) = (Arc::clone(device.watcher()), AssertUnwindSafe(None));
        Self { route, fence, follow_ups: FollowUps::NONE, watcher, background }
    }

    pub(super) fn in_background(route: Route, handle: Arc<WorkHandle>, device: &Device) -> Self {
        let follow_ups = FollowUps::of_call(Arc::clone(&handle) as _);
        Self {
            follow_ups,
            background: AssertUnwindSafe(Some(handle)),
            ..Self::new(route, None, device)
        }
    }

    /// How the copy is carried out.
    pub fn route(&self) -> Route {
        self.route
    }

    /// Whether the copy has finished. This does not wait.
    ///
    /// # Errors
    ///
    /// [`Error::Driver`](crate::Error::Driver), if some work faulted. With a pool in files, also
    /// [`Error::FileBlock`](crate::Error::FileBlock) or [`Error::SpoiledBlock`](crate::Error::SpoiledBlock).
    pub fn is_complete(&self) -> Result<bool> {
        Ok(self.fence.as_ref().map_or(Ok(true), Fence::is_complete)?
            && self.follow_ups.has_ended()?)
    }

    /// Waits until the copy has finished.
    ///
    /// # Errors
    ///
    /// [`Error::Driver`](crate::Error::Driver), if some work faulted. With a pool in files, also
    /// [`Error::FileBlock`](crate::Error::FileBlock) or [`Error::SpoiledBlock`](crate::Error::SpoiledBlock).
    pub fn wait(&self) -> Result<()> {
        self.fence.as_ref().map_or(Ok(()), |fence| fence.wait("a transfer"))?;
        self.follow_ups.wait()
    }

    /// Stops a transfer to or from files, or a copy that is deferred behind one. This call does not wait.
    ///
    /// The transfer finishes the pieces that are running and starts no more. It then ends with
    /// [`Error::Cancelled`](crate::Error::Cancelled), and all its destinations are
    /// [spoiled](crate::Error::SpoiledBlock). A transfer that has ended already stays as it is, and so does a copy that
    /// the GPU has been given. A wait tells you which happened.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let (stream, mover) = (device.new_stream()?, Mover::new(&device, MoverConfig::new())?);
    /// # let geometry = Geometry::layer_major(1, 4, 16);
    /// # let disk = BlockPool::<u8, _>::in_files(&device, vec![tempfile::tempfile()?], geometry)?;
    /// # let host = BlockPool::new(vec![device.alloc_pinned(64)?], geometry)?;
    /// let spill = host.copy_to(&disk, &[(0, 3)], &mover.on(&stream)?, CopyAttributes::new())?;
    /// spill.cancel();
    /// match spill.wait() {
    ///     Err(Error::Cancelled) => assert_eq!(disk.spoiled_blocks(), [3]),
    ///     ended_first => ended_first?,
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn cancel(&self) {
        self.background.iter().for_each(|handle| handle.cancel());
    }

    /// The pairs of a transfer in the background that did not arrive, in the order that you gave them. All its other
    /// pairs did. This waits for such a transfer, and is empty for a copy that the GPU has been given.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let (stream, mover) = (device.new_stream()?, Mover::new(&device, MoverConfig::new())?);
    /// # let (queue, geometry) = (mover.on(&stream)?, Geometry::layer_major(1, 4, 16));
    /// # let disk = BlockPool::<u8, _>::in_files(&device, vec![tempfile::tempfile()?], geometry)?;
    /// # let host = BlockPool::new(vec![device.alloc_pinned(64)?], geometry)?;
    /// host.copy_to(&disk, &[(0, 0)], &queue, CopyAttributes::new())?;
    /// let restore = disk.copy_to(&host, &[(0, 2), (1, 3)], &queue, CopyAttributes::new())?;
    /// assert_eq!(restore.failed_pairs(), [(1, 3)]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn failed_pairs(&self) -> &[(usize, usize)] {
        self.background.as_ref().map_or(&[], |handle| handle.failed_pairs())
    }
}

impl Stream {
    /// Makes later work on this stream wait for `transfer`, on the GPU. That is for work which the pools do
    /// not know of, such as a framework's kernels. A transfer in the background, such as one to or from files, is
    /// waited for on the host instead.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// let pool = BlockPool::new(vec![device.alloc::<u8>(8)?], Geometry::layer_major(1, 2, 4))?;
    /// let copying = device.new_stream()?;
    /// let compute = device.new_stream()?;
    /// let transfer = pool.copy_to(&pool, &[(0, 1)], &copying, CopyAttributes::new())?;
    /// compute.wait_transfer(&transfer)?;
    /// compute.synchronize()?;
    /// assert!(transfer.is_complete()?);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::DifferentDrivers`](crate::Error::DifferentDrivers),
    /// [`Error::Capturing`](crate::Error::Capturing), and those of [`Transfer::wait`].
    #[doc(alias = "cuStreamWaitEvent")]
    pub fn wait_transfer(&self, transfer: &Transfer) -> Result<()> {
        let stream = self.enter()?;
        stream.refuse_capture("it cannot wait for work outside that graph")?;
        let Some(fence) = &transfer.fence else { return transfer.wait() };
        stream.driver().require_same(&fence.context().driver)?;
        stream.follow(fence)
    }
}

impl IntoFuture for Transfer {
    type Output = Result<()>;
    type IntoFuture = Completion;

    fn into_future(self) -> Completion {
        Completion::new(
            self.fence.map(Watched::Fence),
            self.follow_ups.unless_empty(),
            self.watcher,
        )
    }
}

/// Awaiting a reference leaves you the transfer, so that you can cancel it after a timeout, or list its failed pairs.
impl IntoFuture for &Transfer {
    type Output = Result<()>;
    type IntoFuture = Completion;

    fn into_future(self) -> Completion {
        self.clone().into_future()
    }
}

impl fmt::Debug for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transfer").field("route", &self.route).finish_non_exhaustive()
    }
}
