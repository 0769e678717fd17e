//! The blocks of a pool that a failed transfer has spoiled.
//!
//! A transfer marks its blocks before it ends, and whatever uses them waits for that end before it looks here.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;

use super::blocks::BlockSet;
use crate::storage::OwnedStorage;
use crate::sync::atomic::{AtomicU64, Ordering};
use crate::sync::{Mutex, lock};
use crate::{BlockPool, Error, Result};

#[derive(Default)]
pub(crate) struct Failures {
    /// How many failures there have been.
    count: AtomicU64,
    blocks: Mutex<BTreeMap<usize, Vec<Mark>>>,
}

#[derive(Clone)]
struct Mark {
    layers: Range<usize>,
    /// How many failures came before this one.
    number: u64,
    cause: Arc<Error>,
}

impl Mark {
    fn meets(&self, layers: &Range<usize>) -> bool {
        self.layers.start.max(layers.start) < self.layers.end.min(layers.end)
    }
}

impl Failures {
    pub fn count(&self) -> u64 {
        self.count.load(Ordering::Acquire)
    }

    pub fn mark(&self, blocks: BlockSet<'_>, layers: &Range<usize>, cause: &Error) {
        // A chain of transfers keeps the first cause, and so does not grow.
        let cause = if let Error::SpoiledBlock { cause, .. } = cause { cause } else { cause };
        self.clear(blocks, layers, u64::MAX);
        let (mut marked, cause) = (lock(&self.blocks), Arc::new(cause.clone()));
        let mark = Mark {
            layers: layers.clone(),
            number: self.count.fetch_add(1, Ordering::AcqRel),
            cause,
        };
        blocks.iter().for_each(|block| marked.entry(block).or_default().push(mark.clone()));
    }

    /// Forgets what the first `count` failures did to these layers of these blocks.
    pub fn clear(&self, blocks: BlockSet<'_>, layers: &Range<usize>, count: u64) {
        if count == 0 {
            return;
        }
        let what_is_left = |mark: Mark| {
            let Range { start, end } = mark.layers;
            let ranges = if mark.number < count {
                [start..end.min(layers.start), start.max(layers.end)..end]
            } else {
                [start..end, 0..0]
            };
            ranges
                .into_iter()
                .filter(|layers| !layers.is_empty())
                .map(move |layers| Mark { layers, ..mark.clone() })
        };
        let mut marked = lock(&self.blocks);
        for block in blocks.iter() {
            let left =
                Vec::from_iter(marked.remove(&block).into_iter().flatten().flat_map(what_is_left));
            if !left.is_empty() {
                marked.insert(block, left);
            }
        }
    }

    fn list(&self, layers: &Range<usize>) -> Vec<usize> {
        let marked = lock(&self.blocks);
        marked
            .iter()
            .filter(|(_, marks)| marks.iter().any(|mark| mark.meets(layers)))
            .map(|(&block, _)| block)
            .collect()
    }

    /// Refuses if one of these blocks is spoiled in one of these layers.
    pub fn check(&self, blocks: BlockSet<'_>, layers: &Range<usize>) -> Result<()> {
        if self.count() == 0 {
            return Ok(());
        }
        let check = |(&block, marks): (&usize, &Vec<Mark>)| {
            let found = marks.iter().find(|mark| mark.meets(layers));
            found.map_or(Ok(()), |mark| {
                Err(Error::SpoiledBlock { block, cause: Box::new(Error::clone(&mark.cause)) })
            })
        };
        let marked = lock(&self.blocks);
        match blocks {
            BlockSet::All => marked.iter().try_for_each(check),
            _ => blocks.iter().filter_map(|block| marked.get_key_value(&block)).try_for_each(check),
        }
    }
}

impl<T: Pod, S: OwnedStorage> BlockPool<T, S> {
    /// Lists the blocks that are [spoiled](Error::SpoiledBlock) in any of this handle's layers, in order. It does not
    /// wait for transfers that are under way.
    pub fn spoiled_blocks(&self) -> Vec<usize> {
        let wanted = self.uses(BlockSet::All).wanted;
        wanted.ledger.failures.list(&wanted.layers)
    }

    /// Forgets that these blocks are [spoiled](Error::SpoiledBlock), in this handle's layers, so that they can
    /// be used for something else. What they hold is unknown. A transfer that has yet to fail spoils them again.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let (stream, mover) = (device.new_stream()?, Mover::new(&device, MoverConfig::new())?);
    /// # let (file, geometry) = (tempfile::tempfile()?, Geometry::layer_major(1, 4, 16));
    /// # file.set_len(64)?;
    /// # let disk = BlockPool::<u8, _>::in_raw_files(&device, vec![file.try_clone()?], geometry)?;
    /// # let host = BlockPool::new(vec![device.alloc_pinned(64)?], geometry)?;
    /// file.set_len(0)?;
    /// let restore = disk.copy_to(&host, &[(3, 1)], &mover.on(&stream)?, CopyAttributes::new())?;
    /// assert!(matches!(restore.wait(), Err(Error::FileBlock { block: 3, .. })));
    /// assert!(matches!(host.read_block(1), Err(Error::SpoiledBlock { block: 1, .. })));
    /// host.clear_failures(&host.spoiled_blocks())?;
    /// host.write_block(1)?.layer_mut(0)?.fill(0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::NoSuchBlock`].
    pub fn clear_failures(&self, blocks: &[usize]) -> Result<()> {
        blocks.iter().try_for_each(|&block| self.check_block(block))?;
        let wanted = self.uses(BlockSet::Listed(blocks)).wanted;
        wanted.ledger.failures.clear(wanted.blocks, &wanted.layers, u64::MAX);
        Ok(())
    }
}
