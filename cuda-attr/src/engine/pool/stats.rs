//! A block pool's counters.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use bytemuck::Pod;

use super::api::BlockPool;
use super::transfer_stats::{TransferCounters, TransferStats};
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
    /// For a packed pool, the bytes that have crossed PCIe in its copies to and from a device. Bytes that did not pack
    /// count once their copy has run, and a graph's other bytes count only when it is captured. It is 0 for other
    /// pools.
    pub packed_bytes: u64,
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
        #[cfg(feature = "convert")]
        // SAFETY: this handle keeps the pool's memory alive.
        let packed_bytes =
            self.shared.packing.as_ref().map_or(0, |packing| unsafe { packing.moved_bytes() });
        #[cfg(not(feature = "convert"))]
        let packed_bytes = 0;
        BlockPoolStats {
            blocks_read,
            blocks_written,
            guarded_blocks: guarded.len(),
            reads,
            writes,
            packed_bytes,
        }
    }
}
