//! A block pool's counters.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use bytemuck::Pod;

use super::api::BlockPool;
use super::work::QueuedWork;
use crate::storage::OwnedStorage;

/// What a [`BlockPool`] has been used for, through all its handles.
///
/// A block counts once for each copy or `enqueue` that names it, whatever the layers. A copy with
/// indices on the device counts as using every block.
///
/// ```
/// # use cuda_attr::{BlockPool, CopyAttributes, Driver, Geometry};
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// let pool = BlockPool::new(vec![device.alloc_pinned::<u8>(16)?], Geometry::layer_major(1, 4, 4))?;
/// pool.copy_to(&pool, &[(0, 1), (0, 2)], &stream, CopyAttributes::new())?;
/// let guard = pool.read_block(1)?;
/// let stats = pool.stats();
/// assert_eq!((stats.blocks_read, stats.blocks_written, stats.guarded_blocks), (2, 2, 1));
/// # Ok::<(), cuda_attr::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockPoolStats {
    /// Blocks that streams were given to read.
    pub blocks_read: u64,
    /// Blocks that streams were given to write.
    pub blocks_written: u64,
    /// Blocks that the host holds a guard of now.
    pub guarded_blocks: usize,
    /// The transfers in the background that read this pool. For a pool in files, those are its restores.
    pub reads: TransferStats,
    /// The transfers in the background that write this pool. For a pool in files, those are its spills.
    pub writes: TransferStats,
}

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

    fn read(&self) -> TransferStats {
        TransferStats {
            bytes: self.bytes.load(Ordering::Relaxed),
            queued: self.queued.load(Ordering::Relaxed),
            failures: self.failures.load(Ordering::Relaxed),
        }
    }
}

impl<T: Pod, S: OwnedStorage> BlockPool<T, S> {
    /// The pool's counters. This does not wait for any work.
    pub fn stats(&self) -> BlockPoolStats {
        let (ledger, uses) = (&self.shared.ledger, self.shared.ledger.uses());
        let guards =
            uses.iter().filter(|listed| listed.call.work().is_some_and(QueuedWork::is_held_guard));
        let guarded = BTreeSet::from_iter(guards.map(|listed| listed.used().blocks.first()));
        let [blocks_read, blocks_written] =
            ledger.counts.each_ref().map(|count| count.load(Ordering::Relaxed));
        let [reads, writes] = ledger.jobs.each_ref().map(TransferCounters::read);
        BlockPoolStats { blocks_read, blocks_written, guarded_blocks: guarded.len(), reads, writes }
    }
}
