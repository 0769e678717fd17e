//! The handle of a copy between block pools that is under way.

use std::fmt;
use std::sync::Arc;

use crate::device::FollowUp;
use crate::engine::follow_up::FollowUps;
use crate::order::Fence;
use crate::stream::{Watched, Watcher};
use crate::{Completion, Device, Result, Route, Stream};

/// A copy between [block pools](crate::BlockPool) that has been enqueued. Poll it, wait for it, or
/// `.await` it. The copy goes on if this is dropped.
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
#[derive(Clone)]
pub struct Transfer {
    route: Route,
    /// `None` if there was nothing to copy, or the host does it.
    fence: Option<Fence>,
    pub(crate) follow_ups: FollowUps,
    watcher: Arc<Watcher>,
}

impl Transfer {
    pub(crate) fn new(route: Route, fence: Option<Fence>, device: &Device) -> Self {
        Self { route, fence, follow_ups: FollowUps::NONE, watcher: Arc::clone(device.watcher()) }
    }

    /// How the copy is carried out.
    pub fn route(&self) -> Route {
        self.route
    }

    /// Whether the copy has finished. This does not wait.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let pool = BlockPool::new(vec![device.register(b"aabbcc".to_vec())?], Geometry::layer_major(1, 3, 2))?;
    /// let transfer = pool.copy_to(&pool, &[(0, 1)], &stream, CopyAttributes::new())?;
    /// stream.synchronize()?;
    /// assert!(transfer.is_complete()?);
    /// # Ok::<(), Error>(())
    /// ```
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
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let pool = BlockPool::new(vec![device.register(b"aabbcc".to_vec())?], Geometry::layer_major(1, 3, 2))?;
    /// pool.copy_to(&pool, &[(0, 1)], &stream, CopyAttributes::new())?.wait()?;
    /// assert!(pool.try_read_block(1)?.is_some());
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Driver`](crate::Error::Driver), if some work faulted. With a pool in files, also
    /// [`Error::FileBlock`](crate::Error::FileBlock) or [`Error::SpoiledBlock`](crate::Error::SpoiledBlock).
    pub fn wait(&self) -> Result<()> {
        self.fence.as_ref().map_or(Ok(()), |fence| fence.wait("a transfer"))?;
        self.follow_ups.wait()
    }
}

impl Stream {
    /// Makes later work on this stream wait for `transfer`, on the GPU. That is for work which the pools do
    /// not know of, such as a framework's kernels. A transfer to or from files is waited for on the host instead.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// let pool = BlockPool::new(vec![device.alloc::<u8>(8)?], Geometry::layer_major(1, 2, 4))?;
    /// let (copying, compute) = (device.new_stream()?, device.new_stream()?);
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

impl fmt::Debug for Transfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transfer").field("route", &self.route).finish_non_exhaustive()
    }
}
