//! A pool's record of who uses which layers of which blocks.
//!
//! It holds uses, and nothing for each block or layer. The newest are in a short list, which a call joins
//! under the lock. The call takes along those that may conflict, and compares their blocks without the lock, so
//! threads hardly wait for each other. Older uses whose work is still queued move on to the [`Backlog`].

use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use super::backlog::Backlog;
use super::call::LedgerEntry;
use super::failures::Failures;
use super::transfer_stats::TransferCounters;
use super::work::Dependencies;
use crate::engine::follow_up::FollowUpList;
use crate::order::{Fence, Fences};
use crate::sync::{Mutex, MutexGuard, lock};

/// A tidy ledger has about this many uses in its short list, and is tidied again after as many more.
const RECENT_USES: usize = if cfg!(shuttle) { 1 } else { 24 };

pub(crate) struct Ledger {
    state: Mutex<State>,
    /// The work that the buffers came with, which comes before every use.
    pub(super) inherited: Fences,
    /// How many blocks have been read, and how many written.
    pub(super) counts: [AtomicU64; 2],
    /// The checks of copies that wrote blocks by indices on the device. A guard reports their errors.
    pub(super) follow_ups: FollowUpList,
    pub(crate) failures: Arc<Failures>,
    /// The jobs that read the pool, and those that write it.
    pub(super) jobs: Arc<[TransferCounters; 2]>,
}

#[derive(Default)]
pub(super) struct State {
    /// In the order of the calls.
    recent: Vec<LedgerEntry>,
    backlog: Backlog,
    /// How many uses there have been.
    listed: usize,
}

impl State {
    /// Gives `found` each earlier use that may conflict with this one.
    pub fn search(&mut self, ours: &LedgerEntry, mut found: impl FnMut(&LedgerEntry)) {
        self.backlog.search(ours, &mut found);
        self.recent.iter().filter(|listed| listed.may_conflict_with(ours)).for_each(found);
    }

    /// Returns whether it falls to the caller to [tidy](Ledger::tidy) the ledger.
    pub fn list(&mut self, listed: LedgerEntry) -> bool {
        self.recent.push(listed);
        self.listed += 1;
        self.listed.is_multiple_of(RECENT_USES)
    }

    fn uses(&self, with_backlog: bool) -> impl Iterator<Item = &LedgerEntry> {
        with_backlog.then(|| self.backlog.uses()).into_iter().flatten().chain(&self.recent)
    }
}

impl Ledger {
    pub(super) fn new(inherited: Fences) -> Self {
        Self {
            state: Mutex::default(),
            inherited,
            counts: Default::default(),
            follow_ups: FollowUpList::default(),
            failures: Default::default(),
            jobs: Default::default(),
        }
    }

    /// Whether a transfer in the background may be using some block.
    pub fn has_jobs(&self) -> bool {
        self.jobs.iter().any(TransferCounters::has_queued)
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Every use that may not have finished.
    pub(super) fn uses(&self) -> Vec<LedgerEntry> {
        self.lock().uses(true).cloned().collect()
    }

    /// All work that was queued through the pool, once no call is under way.
    pub(super) fn all_work(&self) -> Dependencies {
        let mut all = Dependencies::default();
        self.uses().iter().filter_map(|listed| listed.call.work()).for_each(|work| all.add(work));
        all
    }

    /// Forgets finished work, and shortens the list. It polls and drops fences outside the lock.
    pub(super) fn tidy(&self) {
        let state = self.lock();
        let sweeps = state.backlog.is_due_for_sweep();
        let polled = Vec::from_iter(state.uses(sweeps).map(|listed| listed.call.clone()));
        drop(state);
        poll(polled.iter().filter_map(|call| call.fence()).chain(self.inherited.iter()));

        let mut finished = Vec::with_capacity(polled.len());
        let mut state = self.lock();
        if sweeps {
            state.backlog.sweep(&mut finished);
        }
        let recent = mem::replace(&mut state.recent, Vec::with_capacity(2 * RECENT_USES));
        // A call ends after the earlier ones that it conflicts with. So looking at the newest first, none is
        // seen to have ended while one of those has not, and they enter the backlog in order.
        let older = recent.len().saturating_sub(RECENT_USES);
        let ended =
            Vec::from_iter(recent[..older].iter().rev().map(|listed| listed.call.work().is_some()));
        let mut ended = ended.into_iter().rev();
        for listed in recent {
            match ended.next() {
                _ if listed.call.is_known_finished() => finished.push(listed.call),
                Some(true) => state.backlog.insert(listed),
                _ => state.recent.push(listed),
            }
        }
        drop(state);
    }
}

/// A stream's fences complete in order, so each stream is polled only up to the first that has not.
fn poll<'a>(fences: impl Iterator<Item = &'a Fence>) {
    let mut fences = Vec::from_iter(fences.filter(|fence| !fence.is_known_complete()));
    fences.sort_unstable_by_key(|fence| (fence.stream(), fence.ticket()));
    for queue in fences.chunk_by(|first, second| first.stream() == second.stream()) {
        queue.iter().all(|fence| fence.has_completed());
    }
}
