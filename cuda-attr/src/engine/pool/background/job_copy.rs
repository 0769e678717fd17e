//! The copy that a job makes, and the errors of its pairs. Each pair succeeds or fails by itself.

use std::sync::OnceLock;

use super::memory_copy::{Copier, FailedCopy};
use super::side::PoolSide;
use crate::engine::pool::Dependencies;
use crate::order::Fences;
use crate::sync::{Mutex, lock};
use crate::{Error, Result};

pub(super) struct JobCopy {
    pub copier: Copier,
    pub sides: [PoolSide; 2],
    /// With files, they are sorted by their blocks in the files.
    pub pairs: Box<[Pair]>,
    /// What the job comes after. Later, it also collects the work that the job's pieces leave on the GPU.
    pub awaited: Mutex<Dependencies>,
}

#[derive(Clone, Copy)]
pub(super) struct Pair {
    /// Its index in the caller's list.
    pub entry: usize,
    /// Its source, and its destination.
    pub blocks: [usize; 2],
}

impl JobCopy {
    /// Makes the job's end wait for work that a piece has left on the GPU.
    pub fn end_after(&self, fences: Fences) {
        lock(&self.awaited).fences.extend(fences);
    }

    pub fn keep_unfinished(&self, failed: FailedCopy) -> Error {
        self.end_after(failed.unfinished);
        failed.error
    }
}

/// The first error of each pair. The later pieces skip such a pair.
pub(super) struct PairErrors(Vec<OnceLock<Error>>);

impl PairErrors {
    pub fn new(pairs: usize) -> Self {
        Self(vec![OnceLock::new(); pairs])
    }

    pub fn get(&self, pair: usize) -> Option<&Error> {
        self.0[pair].get()
    }

    pub fn is_good(&self, pair: usize) -> bool {
        self.get(pair).is_none()
    }

    pub fn note(&self, pair: usize, result: Result<()>) {
        if let Err(error) = result {
            self.0[pair].get_or_init(|| error);
        }
    }

    pub fn note_for_all(&self, result: &Result<()>) {
        (0..self.0.len()).for_each(|pair| self.note(pair, result.clone()));
    }
}
