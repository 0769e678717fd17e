//! The one slot through which a layer above the core adds state to a device, and work to a wait.

use std::any::Any;
use std::panic::RefUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;

use super::handles::RawStream;
use crate::Result;
use crate::order::Fence;

/// State that lives as long as a device does, and that the device's waits and trims must take into account.
pub(crate) trait Extension: Any + Send + Sync + RefUnwindSafe {
    /// Returns whatever a wait for this scope must cover besides the GPU's work.
    fn follow_up(&self, scope: WaitScope<'_>) -> Option<Arc<dyn FollowUp>>;

    /// Forgets finished follow-ups. With `gives_up_caches` it also releases memory that it keeps for reuse, and
    /// returns whether there was any.
    fn release_unused(&self, gives_up_caches: bool) -> bool;
}

/// The work that a wait is for.
#[derive(Clone, Copy)]
pub(crate) enum WaitScope<'a> {
    /// Everything that a stream has been given so far.
    Stream(&'a RawStream),
    /// The work on a fence's stream, up to that fence.
    UpTo(&'a Fence),
    Device,
}

/// The part of some calls that the driver does not know of: work that a host thread does after they have returned,
/// or an error that only a kernel can find.
pub(crate) trait FollowUp: Send + Sync + RefUnwindSafe {
    /// Returns the first error so far, without waiting.
    fn result(&self) -> Result<()>;

    /// Whether the host's work has ended. Once it has, this returns the first error.
    fn has_ended(&self) -> Result<bool>;

    /// Blocks until the host's work has ended, and returns the first error.
    fn wait(&self) -> Result<()>;

    /// The same wait as a future. The waker that polls it runs on one of this crate's threads, and must not block.
    fn into_future(self: Arc<Self>) -> FollowUpFuture;
}

pub(crate) type FollowUpFuture = Pin<Box<dyn Future<Output = Result<()>> + Send + Sync>>;
