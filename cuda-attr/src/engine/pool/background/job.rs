//! One transfer in the background, from its first piece to its end. Each of its pairs succeeds or fails by itself.

#![allow(unsafe_code)]

use std::mem;
use std::sync::{Arc, OnceLock};

use super::file_piece::{FileProgress, FileSide};
use super::memory_copy::{Copier, FailedCopy, wait_for};
use super::schedule::Demand;
use super::side::PoolSide;
use super::threads::Reservation;
use super::work::{BackgroundWork, Outcome};
use crate::engine::pool::{BlockSet, Dependencies};
use crate::kinds::{DESTINATION, SOURCE};
use crate::order::Fences;
use crate::stream::Watch;
use crate::sync::{Mutex, lock};
use crate::{Error, Result, Route};

pub(super) struct Job {
    pub work: Arc<BackgroundWork>,
    pub reservation: Reservation,
    pub demand: Demand,
    pub route: Route,
    pub copier: Copier,
    pub sides: [PoolSide; 2],
    /// With files, they are sorted by their blocks in the files.
    pub pairs: Box<[Pair]>,
    /// It is `None` for a copy between two pools in memory, which is one piece.
    pub files: Option<FileSide>,
    /// What the job comes after. Later, it also collects the work that the job's pieces leave on the GPU.
    pub earlier: Mutex<Dependencies>,
    /// These wake the job. They are dropped with it, since a waker must not drop its own watch.
    pub watches: Vec<Watch>,
    pub progress: OnceLock<Box<Progress>>,
}

#[derive(Clone, Copy)]
pub(super) struct Pair {
    /// Its index in the caller's list.
    pub entry: usize,
    /// Its source, and its destination.
    pub blocks: [usize; 2],
}

/// What the pieces of a job share. A job that is only waiting does not hold this memory yet.
pub(super) struct Progress {
    /// The first error of each pair. The later pieces skip such a pair.
    errors: Vec<OnceLock<Error>>,
    pub files: FileProgress,
}

impl Progress {
    pub fn is_good(&self, pair: usize) -> bool {
        self.errors[pair].get().is_none()
    }

    pub fn note(&self, pair: usize, result: Result<()>) {
        if let Err(error) = result {
            self.errors[pair].get_or_init(|| error);
        }
    }

    pub fn note_for_all(&self, result: &Result<()>) {
        (0..self.errors.len()).for_each(|pair| self.note(pair, result.clone()));
    }
}

impl Job {
    /// The first caller checks what the earlier work has left in the blocks.
    fn progress(&self) -> &Progress {
        self.progress.get_or_init(|| {
            let files = self.files.as_ref().map(|files| files.begin(self)).transpose();
            let started =
                lock(&self.earlier).wait().and(files.as_ref().map(drop).map_err(Clone::clone));
            let errors = self.pairs.iter().map(|_| OnceLock::new()).collect();
            let progress = Progress { errors, files: files.ok().flatten().unwrap_or_default() };
            progress.note_for_all(&started);

            let [source, destination] = &self.sides;
            for (index, pair) in self.pairs.iter().enumerate() {
                progress.note(index, source.require_unspoiled(pair.blocks[SOURCE]));
                if destination.part.is_some() {
                    progress.note(index, destination.require_unspoiled(pair.blocks[DESTINATION]));
                }
            }
            Box::new(progress)
        })
    }

    /// # Safety
    ///
    /// The job's pools must be alive, and nothing else may use its blocks. Each piece must be run at most once.
    pub unsafe fn run(&self, piece: usize) {
        let progress = self.progress();
        // SAFETY: the caller has given the blocks to this job, and this piece to this thread.
        unsafe {
            match &self.files {
                Some(files) => files.run(self, progress, piece),
                None => self.copy_between_pools(progress),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run).
    unsafe fn copy_between_pools(&self, progress: &Progress) {
        let good = (0..self.pairs.len()).filter(|&pair| progress.is_good(pair));
        let pairs = Vec::from_iter(good.map(|pair| self.pairs[pair].blocks.into()));
        let operands = self.sides.each_ref().map(|side| side.operand(0..side.layers.len()));
        // SAFETY: the caller has reserved the blocks, and the job's outcome passes on any unfinished work.
        let enqueued = self
            .copier
            .with_stream(|stream| unsafe { self.copier.enqueue(operands, &pairs, stream) });
        let copied = enqueued.and_then(wait_for);
        progress.note_for_all(&copied.map_err(|failed| self.keep_unfinished(failed)));
    }

    /// Makes the job's end wait for work that a piece has left on the GPU.
    pub fn end_after(&self, fences: Fences) {
        lock(&self.earlier).fences.extend(fences);
    }

    pub fn keep_unfinished(&self, failed: FailedCopy) -> Error {
        self.end_after(failed.unfinished);
        failed.error
    }

    /// Ends the job, once no piece is running and none will start.
    pub fn end(self) {
        let outcome = self.settle();
        // The mover's drop waits for the reservation, and the pools' drops wait for the work. All else that the job
        // holds goes before those two, so this thread is never its last owner.
        let (work, _reservation) = self.dismantle();
        work.end(outcome);
    }

    fn dismantle(self) -> (Arc<BackgroundWork>, Reservation) {
        (self.work, self.reservation)
    }

    /// Records which destinations hold their new bytes, and which are spoiled.
    fn settle(&self) -> Outcome {
        let (progress, destination) = (self.progress(), &self.sides[DESTINATION]);
        progress.note_for_all(&lock(&self.earlier).wait());
        if self.work.is_cancelled() {
            progress.note_for_all(&Err(Error::Cancelled));
        }
        let destinations = Vec::from_iter(self.pairs.iter().map(|pair| pair.blocks[DESTINATION]));
        let failures = &destination.failures;
        failures.clear(BlockSet::Listed(&destinations), &destination.layers, failures.count());
        if let Some(files) = &self.files {
            files.end(self, progress);
        }

        let errors = self.pairs.iter().zip(&progress.errors);
        let mut failed =
            Vec::from_iter(errors.filter_map(|(pair, error)| Some((pair, error.get()?))));
        failed.sort_unstable_by_key(|(pair, _)| pair.entry);
        for (pair, error) in &failed {
            failures.mark(
                BlockSet::Listed(&[pair.blocks[DESTINATION]]),
                &destination.layers,
                error,
            );
        }

        let bytes = self.route.bytes() / self.pairs.len() * (self.pairs.len() - failed.len());
        let has_failed = failed.iter().any(|(_, error)| **error != Error::Cancelled);
        for (side, pool) in self.sides.iter().enumerate() {
            pool.counters[side].end(bytes, has_failed);
        }
        if let Some(mover) = self.copier.mover.as_ref().filter(|_| bytes > 0) {
            mover.counters.count_copy(&self.route.of_bytes(bytes));
        }
        Outcome {
            result: failed.first().map_or(Ok(()), |&(_, error)| Err(error.clone())),
            failed_pairs: failed.iter().map(|(pair, _)| pair.blocks.into()).collect(),
            unfinished: mem::take(&mut lock(&self.earlier).fences)
                .into_iter()
                .filter(|fence| !fence.is_known_complete())
                .collect(),
        }
    }
}
