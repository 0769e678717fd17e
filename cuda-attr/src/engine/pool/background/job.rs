//! One transfer in the background, from its first piece to its end.

#![allow(unsafe_code)]

use std::mem;
use std::sync::{Arc, OnceLock};

use super::file_piece::{FileProgress, FileSide};
use super::job_copy::{JobCopy, PairErrors};
use super::memory_copy::wait_for;
use super::schedule::Demand;
use super::threads::{Reservation, Task};
use super::work::{BackgroundWork, Outcome};
use crate::engine::pool::BlockSet;
use crate::kinds::{DESTINATION, SOURCE};
use crate::stream::Watch;
use crate::sync::lock;
use crate::{Error, Route};

pub(super) struct Job {
    pub work: Arc<BackgroundWork>,
    pub reservation: Reservation,
    pub demand: Demand,
    pub route: Route,
    pub copy: JobCopy,
    /// It is `None` for a copy between two pools in memory, which is one piece.
    pub files: Option<FileSide>,
    /// These wake the job. They are dropped with it, since a waker must not drop its own watch.
    pub watches: Vec<Watch>,
    pub progress: OnceLock<Box<Progress>>,
}

/// What the pieces of a job share. A job that is only waiting does not hold this memory yet.
pub(super) struct Progress {
    errors: PairErrors,
    files: FileProgress,
}

impl Task for Job {
    unsafe fn run(&self, piece: usize) {
        let Progress { errors, files: progress } = self.progress();
        // SAFETY: the caller has given the blocks to this job, and this piece to this thread.
        unsafe {
            match &self.files {
                Some(files) => {
                    files.row_mover(&self.copy, errors, progress).run(files.cut.piece(piece))
                }
                None => self.copy_between_pools(errors),
            }
        }
    }

    fn release(self: Arc<Self>) {
        let Some(job) = Arc::into_inner(self) else { return };
        let outcome = job.settle();
        // The mover's drop waits for the reservation, and the pools' drops wait for the work. All else that the job
        // holds goes before those two, so this thread is never its last owner.
        let (work, _reservation) = job.dismantle();
        work.end(outcome);
    }
}

impl Job {
    /// The first caller checks what the earlier work has left in the blocks.
    fn progress(&self) -> &Progress {
        self.progress.get_or_init(|| {
            let JobCopy { sides: [source, destination], pairs, awaited, .. } = &self.copy;
            let errors = PairErrors::new(pairs.len());
            errors.note_for_all(&lock(awaited).wait());
            for (index, pair) in pairs.iter().enumerate() {
                errors.note(index, source.require_unspoiled(pair.blocks[SOURCE]));
                if destination.part.is_some() {
                    errors.note(index, destination.require_unspoiled(pair.blocks[DESTINATION]));
                }
            }
            let files = self
                .files
                .as_ref()
                .map_or(Ok(FileProgress::default()), |files| files.begin(&self.copy));
            let files = files
                .inspect_err(|error| errors.note_for_all(&Err(error.clone())))
                .unwrap_or_default();
            Box::new(Progress { errors, files })
        })
    }

    /// # Safety
    ///
    /// As for [`Task::run`].
    unsafe fn copy_between_pools(&self, errors: &PairErrors) {
        let JobCopy { copier, sides, pairs, .. } = &self.copy;
        let good = (0..pairs.len()).filter(|&pair| errors.is_good(pair));
        let pairs = Vec::from_iter(good.map(|pair| pairs[pair].blocks.into()));
        let operands = sides.each_ref().map(|side| side.operand(0..side.layers.len()));
        // SAFETY: the caller has reserved the blocks, and the job's outcome passes on any unfinished work.
        let enqueued =
            copier.with_stream(|stream| unsafe { copier.enqueue(operands, &pairs, stream) });
        errors.note_for_all(
            &enqueued.and_then(wait_for).map_err(|failed| self.copy.keep_unfinished(failed)),
        );
    }

    fn dismantle(self) -> (Arc<BackgroundWork>, Reservation) {
        (self.work, self.reservation)
    }

    /// Records which destinations hold their new bytes, and which are spoiled.
    fn settle(&self) -> Outcome {
        let Progress { errors, files: progress } = self.progress();
        let JobCopy { copier, sides, pairs, awaited } = &self.copy;
        errors.note_for_all(&lock(awaited).wait());
        if self.work.is_cancelled() {
            errors.note_for_all(&Err(Error::Cancelled));
        }

        let (failures, layers) = (&sides[DESTINATION].failures, &sides[DESTINATION].layers);
        let destinations = Vec::from_iter(pairs.iter().map(|pair| pair.blocks[DESTINATION]));
        failures.clear(BlockSet::Listed(&destinations), layers, failures.count());
        if let Some(files) = &self.files {
            files.row_mover(&self.copy, errors, progress).commit();
        }
        let mut failed = Vec::from_iter(
            (0..pairs.len()).filter_map(|pair| Some((pairs[pair], errors.get(pair)?))),
        );
        failed.sort_unstable_by_key(|(pair, _)| pair.entry);
        for (pair, error) in &failed {
            failures.mark(BlockSet::Listed(&[pair.blocks[DESTINATION]]), layers, error);
        }

        let bytes = self.route.bytes() / pairs.len() * (pairs.len() - failed.len());
        let has_failed = failed.iter().any(|(_, error)| **error != Error::Cancelled);
        for (side, pool) in sides.iter().enumerate() {
            pool.counters[side].end(bytes, has_failed);
        }
        if let Some(mover) = copier.mover.as_ref().filter(|_| bytes > 0) {
            mover.counters.count_copy(&self.route.of_bytes(bytes));
        }
        let fences = mem::take(&mut lock(awaited).fences);
        Outcome {
            result: failed.first().map_or(Ok(()), |&(_, error)| Err(error.clone())),
            failed_pairs: failed.iter().map(|(pair, _)| pair.blocks.into()).collect(),
            unfinished: fences.into_iter().filter(|fence| !fence.is_known_complete()).collect(),
        }
    }
}
