//! The public `Mover`.

use std::fmt;
use std::sync::Arc;

use super::config::MoverConfig;
use super::state::MoverState;
use super::stats::MoverStats;
use crate::{Device, Error, Result};
#[cfg(doc)]
use crate::{Policy, Route};

/// Sends each copy by the fastest route that leaves other kernels alone: the driver, a ring on the device, a
/// copy kernel, a strided kernel, or staging by worker threads.
///
/// Give [`mover.on(&stream)`](Self::on) to any copy, safe or raw, in place of the stream. The
/// checks and guarantees stay the same, and the [`Route`] says which way the bytes went.
///
/// ```
/// # use cuda_attr::{CopyAttributes, Driver, Method, Mover, MoverConfig};
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// # let (host, mut gpu) = (device.alloc_pinned::<u8>(1 << 20)?, device.alloc::<u8>(1 << 20)?);
/// let mover = Mover::new(&device, MoverConfig::new())?;
/// let pairs = Vec::from_iter((0..100).map(|block| (99 - block, block)));
/// let route = host.copy_blocks_to(&mut gpu, 4096, &pairs, &mover.on(&stream)?, CopyAttributes::new())?;
/// assert_eq!((route.method(), route.calls()), (Method::Kernel, 1));
/// # Ok::<(), cuda_attr::Error>(())
/// ```
///
/// Make one for a device, and share it among threads and streams. It holds a loaded kernel, worker
/// threads and bounded pinned memory. A copy blocks only while its own stream's share of that memory is
/// in use; if other streams hold it all, the driver's calls take over. A staged download returns once
/// its bytes have arrived. Dropping a mover waits for its work.
///
/// What lies in long runs on the host crosses the link by copy engine, through a
/// [ring](MoverConfig::ring_bytes) on the device, and costs a running model least. So keep the layers of a
/// block together on the host, as [`Geometry::block_major`](crate::Geometry::block_major) does, and list pairs
/// in the host's order. Everything else crosses by a kernel that keeps little in flight.
///
/// A large copy pauses after [every few megabytes](MoverConfig::link_turn_bytes), so that the small copies of other
/// streams do not wait for all of it.
///
/// The kernel passes compute work that is queued, by its [priority](MoverConfig::priority), but must
/// wait for some running thread block to end.
///
/// A mover works on every driver and stream, so [`Policy::Native`] acts as [`Policy::Compatible`].
/// Under [`Policy::Plain`] it launches no kernel. The kernel and staging keep stream order, and
/// have no use for hints.
pub struct Mover {
    pub(super) state: Arc<MoverState>,
}

impl Mover {
    /// Starts the workers. A device's first mover also loads all the kernels, which waits for the whole device. That
    /// takes a second or two the first time, and some milliseconds once the driver has cached the compiled code. If a
    /// kernel does not load, the mover uses the driver, and [`kernel_error`](Self::kernel_error) says why.
    ///
    /// # Errors
    ///
    /// [`Error::TooSmall`], [`Error::CannotStart`] or [`Error::Driver`].
    pub fn new(device: &Device, config: MoverConfig) -> Result<Self> {
        MoverState::new(device, config).map(|state| Self { state })
    }

    /// Why a kernel did not load, if one did not. If memory ran out, later copies try again, and this is `None` once
    /// one has succeeded.
    pub fn kernel_error(&self) -> Option<&Error> {
        let error = self.state.kernel.copying.error().or(self.state.kernel.strided.error());
        #[cfg(feature = "convert")]
        let error =
            error.or(self.state.convert_kernels.error()).or(self.state.packing_kernels.error());
        error
    }

    /// The mover's counters. This does not wait for any work.
    pub fn stats(&self) -> MoverStats {
        self.state.counters.read(self.state.staging.held_bytes(), self.state.ring.held_bytes())
    }
}

impl Drop for Mover {
    fn drop(&mut self) {
        self.state.disk_threads.finish();
    }
}

impl fmt::Debug for Mover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mover")
            .field("device", &self.state.device.ordinal())
            .field("config", &self.state.config)
            .field("kernel_error", &self.kernel_error())
            .finish_non_exhaustive()
    }
}
