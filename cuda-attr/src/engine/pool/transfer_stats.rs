//! Counts a pool's transfers in the background.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

/// Counts one direction of a pool's transfers in the background: those to or from files, and the copies that were
/// deferred behind them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransferStats {
    /// The bytes of the blocks that have arrived, in transfers that have ended.
    pub bytes: u64,
    /// The transfers that are waiting or running now.
    pub queued: usize,
    /// The transfers in which some block failed. Cancelling is not a failure.
    pub failures: u64,
}

#[derive(Default)]
pub(crate) struct TransferCounters {
    bytes: AtomicU64,
    queued: AtomicUsize,
    failures: AtomicU64,
}

impl TransferCounters {
    pub fn begin(&self) {
        self.queued.fetch_add(1, Ordering::Relaxed);
    }

    pub fn end(&self, bytes: usize, has_failed: bool) {
        self.bytes.fetch_add(bytes as u64, Ordering::Relaxed);
        self.failures.fetch_add(has_failed.into(), Ordering::Relaxed);
        self.queued.fetch_sub(1, Ordering::Relaxed);
    }

    pub fn has_queued(&self) -> bool {
        self.queued.load(Ordering::Relaxed) > 0
    }

    pub fn read(&self) -> TransferStats {
        TransferStats {
            bytes: self.bytes.load(Ordering::Relaxed),
            queued: self.queued.load(Ordering::Relaxed),
            failures: self.failures.load(Ordering::Relaxed),
        }
    }
}
