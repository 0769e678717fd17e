//! A mover's counters.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Method, Route};

/// What a [`Mover`](crate::Mover) has done since it was made. A copy that enters a graph counts once,
/// and one that fails or is empty does not count.
///
/// ```
/// # use cuda_attr::{CopyAttributes, Driver, Mover, MoverConfig};
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let (stream, mover) = (device.new_stream()?, Mover::new(&device, MoverConfig::new())?);
/// let mut cache = device.alloc::<u8>(1 << 20)?;
/// let queue = mover.on(&stream)?;
/// cache.copy_from_slice(&vec![1; 1 << 20], &queue)?;
/// let pairs = Vec::from_iter((1..9).map(|block| (0, block)));
/// cache.copy_blocks_within(128, &pairs, &queue, CopyAttributes::new())?;
///
/// let stats = mover.stats();
/// assert_eq!((stats.copies, stats.bytes), (2, (1 << 20) + 1024));
/// assert_eq!((stats.kernel_copies, stats.staged_copies, stats.fallbacks), (1, 1, 0));
/// assert!(stats.pinned_bytes > 0);
/// # Ok::<(), cuda_attr::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MoverStats {
    /// Copies, by any route.
    pub copies: u64,
    /// The sum of their [bytes](Route::bytes).
    pub bytes: u64,
    /// Copies that a kernel carried out alone.
    pub kernel_copies: u64,
    /// Copies that crossed the link by copy engine, through the ring.
    pub ring_copies: u64,
    /// Copies that passed through pinned memory.
    pub staged_copies: u64,
    /// Copies, or chunks of them, that took a slower route for want of pinned memory, a slot of the ring, or
    /// the strided kernels. If this grows, raise [`pinned_bytes`](crate::MoverConfig::pinned_bytes), or read
    /// [`kernel_error`](crate::Mover::kernel_error).
    pub fallbacks: u64,
    /// The pinned memory that the mover holds now.
    pub pinned_bytes: usize,
    /// The device memory that its ring holds now.
    pub ring_bytes: usize,
}

#[derive(Default)]
pub(crate) struct Counters {
    copies: AtomicU64,
    bytes: AtomicU64,
    kernel_copies: AtomicU64,
    ring_copies: AtomicU64,
    staged_copies: AtomicU64,
    fallbacks: AtomicU64,
}

fn add(counter: &AtomicU64, amount: impl Into<u64>) {
    if let amount @ 1.. = amount.into() {
        counter.fetch_add(amount, Ordering::Relaxed);
    }
}

impl Counters {
    pub fn count_copy(&self, route: &Route) {
        add(&self.copies, route.calls() > 0);
        add(&self.bytes, route.bytes() as u64);
        add(&self.kernel_copies, route.method() == Method::Kernel);
        add(&self.ring_copies, route.method() == Method::Ring);
        add(&self.staged_copies, route.is_staged());
    }

    pub fn count_fallback(&self) {
        add(&self.fallbacks, true);
    }

    pub fn read(&self, pinned_bytes: usize, ring_bytes: usize) -> MoverStats {
        let read = |counter: &AtomicU64| counter.load(Ordering::Relaxed);
        MoverStats {
            copies: read(&self.copies),
            bytes: read(&self.bytes),
            kernel_copies: read(&self.kernel_copies),
            ring_copies: read(&self.ring_copies),
            staged_copies: read(&self.staged_copies),
            fallbacks: read(&self.fallbacks),
            pinned_bytes,
            ring_bytes,
        }
    }
}
