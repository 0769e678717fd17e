//! The blocks of a pool that a failed transfer has spoiled.
//!
//! A transfer marks its blocks before it ends, and whatever uses them waits for that end before it looks here.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::engine::pool::BlockSet;
use crate::sync::atomic::{AtomicU64, Ordering};
use crate::sync::{Mutex, lock};
use crate::{Error, Result};

#[derive(Default)]
pub(crate) struct Failures {
    /// How many transfers have failed.
    count: AtomicU64,
    blocks: Mutex<BTreeMap<usize, Vec<Mark>>>,
}

#[derive(Clone)]
struct Mark {
    layers: Range<usize>,
    /// How many transfers had failed before this one.
    number: u64,
    cause: Arc<Error>,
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

    /// Refuses if one of these blocks is spoiled in one of these layers.
    pub fn check(&self, blocks: BlockSet<'_>, layers: &Range<usize>) -> Result<()> {
        if self.count() == 0 {
            return Ok(());
        }
        let check = |(&block, marks): (&usize, &Vec<Mark>)| {
            let found = marks
                .iter()
                .find(|mark| mark.layers.start.max(layers.start) < mark.layers.end.min(layers.end));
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
