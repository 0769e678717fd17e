//! Locks blocks for one call at a time, in the order that the calls came.
//!
//! A call joins its ledgers at once, and then waits for the earlier calls that it conflicts with to end. Later
//! calls wait for it in the same way, so none overtakes it. But the call that it waits for may be a user's
//! `enqueue`, which may itself wait for such a later call. So a call that has waited long steps aside until its
//! obstacle has ended, and then joins again with twice the patience.

use std::ops::Range;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use super::blocks::BlockSet;
use super::call::{AccessMode, LedgerEntry, PoolCall};
use super::ledger::Ledger;
use super::work::{Dependencies, QueuedWork};
use crate::kinds::{DESTINATION, SOURCE};
use crate::scratch::Scratch;
use crate::{Error, Result};

const FIRST_PATIENCE: Duration = Duration::from_millis(5);

/// Some layers of some blocks of one pool.
#[derive(Clone)]
pub(crate) struct BlockRange<'a> {
    pub ledger: &'a Ledger,
    pub layers: Range<usize>,
    pub blocks: BlockSet<'a>,
}

impl BlockRange<'_> {
    /// Refuses if a transfer that was to write some of this has failed. All earlier ones must have ended.
    pub fn require_unspoiled(&self) -> Result<()> {
        self.ledger.failures.check(self.blocks, &self.layers)?;
        Ok(())
    }
}

/// The right to enqueue work on some blocks. If it is dropped before it has ended, it leaves no work.
pub(super) struct BlockLock<'a> {
    pub call: Arc<PoolCall>,
    /// What the reads must come after, and the writes.
    pub after: [Dependencies; 2],
    to_tidy: [Option<&'a Ledger>; 2],
}

impl<'a> BlockLock<'a> {
    /// `wanted` is what is read, and what is written. Unless it `may_wait`, another call that is under way
    /// gives `None`.
    pub fn take(wanted: [&BlockRange<'a>; 2], may_wait: bool) -> Result<Option<Self>> {
        let mut patience = if may_wait { FIRST_PATIENCE } else { Duration::ZERO };
        loop {
            let call = PoolCall::new([
                wanted[SOURCE].blocks.to_bitmap()?,
                wanted[DESTINATION].blocks.to_bitmap()?,
            ]);
            let mut lock = Self { call, after: Default::default(), to_tidy: [None; 2] };
            let rivals = lock.join(wanted);
            let Some(obstacle) = lock.come_after(&rivals, patience)? else { return Ok(Some(lock)) };
            drop(lock);
            if !may_wait {
                return Ok(None);
            }
            obstacle.wait(Duration::MAX);
            patience = patience.saturating_mul(2);
        }
    }

    /// Returns the earlier uses that may conflict with the reads, and with the writes. Both ledgers are
    /// locked together, in address order, so that any two calls have one order in both.
    fn join(&mut self, wanted: [&BlockRange<'a>; 2]) -> [Scratch<LedgerEntry>; 2] {
        let ours = [false, true].map(|is_write| {
            let layers = wanted[usize::from(is_write)].layers.clone();
            LedgerEntry::new(&self.call, AccessMode { layers, is_write })
                .filter(|listed| !listed.mode.layers.is_empty())
        });
        let (ledgers, mut rivals) =
            (wanted.map(|wanted| wanted.ledger), [(); 2].map(|()| Scratch::default()));
        for side in (0..2).filter(|&side| ours[side].is_some()) {
            self.after[side].fences.extend(ledgers[side].inherited.iter().cloned());
        }

        let first = usize::from(ptr::from_ref(ledgers[DESTINATION]) < ledgers[SOURCE]);
        let mut first_state = ledgers[first].lock();
        let mut second_state =
            (!ptr::eq(ledgers[SOURCE], ledgers[DESTINATION])).then(|| ledgers[1 - first].lock());
        for is_listing in [false, true] {
            for (side, ours) in
                ours.iter().enumerate().filter_map(|(side, ours)| Some((side, ours.as_ref()?)))
            {
                let state =
                    second_state.as_mut().filter(|_| side != first).unwrap_or(&mut first_state);
                if !is_listing {
                    state.search(ours, |rival| rivals[side].push(rival.clone()));
                } else if state.list(ours.clone()) {
                    self.to_tidy[side] = Some(ledgers[side]);
                }
            }
        }
        rivals
    }

    /// Collects the work of the rivals that do conflict. It returns one that did not end in time, if any.
    fn come_after(
        &mut self,
        rivals: &[Scratch<LedgerEntry>; 2],
        patience: Duration,
    ) -> Result<Option<Arc<PoolCall>>> {
        for (side, rivals) in rivals.iter().enumerate() {
            for rival in rivals.iter().filter(|rival| !rival.call.is_known_finished()) {
                let Some(block) = self.call.uses[side].blocks.first_shared(&rival.used().blocks)
                else {
                    continue;
                };
                let work = match rival.call.work() {
                    None if rival.call.is_on_this_thread() => {
                        return Err(Error::BlockInUse {
                            block,
                            by: "the `enqueue` that this call is inside",
                        });
                    }
                    None if !patience.is_zero() => rival.call.wait(patience),
                    work => work,
                };
                match work {
                    None => return Ok(Some(Arc::clone(&rival.call))),
                    Some(work) if work.is_held_guard() => {
                        return Err(Error::BlockInUse {
                            block,
                            by: "the host, until its guard is dropped",
                        });
                    }
                    Some(work) => self.after[side].add(work),
                }
            }
        }
        Ok(None)
    }
}

impl Drop for BlockLock<'_> {
    fn drop(&mut self) {
        self.call.end(QueuedWork::Nothing);
        self.to_tidy.into_iter().flatten().for_each(Ledger::tidy);
    }
}
