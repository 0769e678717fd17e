//! The host's work on a chunk, in pieces that threads can share.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::Thread;

use super::chunk::Chunk;
use super::host::Failure;
use crate::sync::{Mutex, lock};

/// The most chunks of one copy that are under way at once.
pub(super) const WINDOW: usize = 32;

/// A mover's worker threads.
pub(crate) trait TaskRunner {
    /// Wakes the workers, since tasks are about to come.
    fn rouse(&self);

    /// # Safety
    ///
    /// As for [`Task::run`]. All that the task borrows must live until its board shows it done.
    unsafe fn push(&self, task: Task<'_>);

    /// Runs a piece of one of this board's tasks here, and returns false if none is waiting.
    fn help(&self, board: &Board) -> bool;
}

/// Where the tasks of one copy report. Chunks go by their numbers.
pub(crate) struct Board {
    /// For each place of the window, the bytes of its slot that no thread has finished with.
    remaining: [AtomicUsize; WINDOW],
    /// The earliest in the copy.
    failure: Mutex<Option<(usize, Failure)>>,
}

impl Board {
    pub(super) fn new() -> Self {
        Self { remaining: [const { AtomicUsize::new(0) }; WINDOW], failure: Mutex::new(None) }
    }

    pub(super) fn is_running(&self, number: usize) -> bool {
        self.remaining[number % WINDOW].load(Ordering::Acquire) > 0
    }

    pub(super) fn fail(&self, number: usize, failure: Failure) {
        let mut first = lock(&self.failure);
        if first.as_ref().is_none_or(|it| (number, failure.offset) < (it.0, it.1.offset)) {
            *first = Some((number, failure));
        }
    }

    /// The earlier chunks, and this one, must be done.
    pub(super) fn take_failure(&self, number: usize) -> Option<Failure> {
        lock(&self.failure).take_if(|it| it.0 == number).map(|it| it.1)
    }
}

/// A range of one chunk's slot that is yet to be copied.
#[derive(Clone)]
pub(crate) struct Task<'a> {
    chunk: Chunk<'a>,
    number: usize,
    slot: u64,
    range: Range<usize>,
    piece_bytes: usize,
    board: &'a Board,
    caller: Thread,
}

// SAFETY: all that a task borrows is `Sync` but the files' progress, which a task never calls.
unsafe impl Send for Task<'_> {}

#[cfg_attr(not(feature = "mover"), expect(dead_code))]
impl<'a> Task<'a> {
    /// Marks the chunk as running, until pieces that make up all of `bytes` have run.
    pub(super) fn new(
        (number, chunk): (usize, Chunk<'a>),
        (slot, bytes): (u64, usize),
        piece_bytes: usize,
        board: &'a Board,
    ) -> Self {
        board.remaining[number % WINDOW].store(bytes, Ordering::Relaxed);
        let caller = std::thread::current();
        Self { chunk, number, slot, range: 0..bytes, piece_bytes, board, caller }
    }

    pub fn is_on(&self, board: &Board) -> bool {
        ptr::eq(self.board, board)
    }

    /// Takes the first piece, unless that is all that is left.
    pub fn split_off_piece(&mut self) -> Option<Self> {
        let range = self.range.start..self.range.start + self.piece_bytes;
        (range.end < self.range.end).then(|| {
            self.range.start = range.end;
            Self { range, ..self.clone() }
        })
    }

    /// Copies the range. The signal is apart from the task, so that no borrow outlasts it.
    ///
    /// # Safety
    ///
    /// As for [`Chunk::copy_range`].
    pub unsafe fn run(self) -> Signal {
        let Self { chunk, number, slot, range, board, caller, .. } = self;
        let (remaining, bytes) = (&board.remaining[number % WINDOW], range.len());
        // SAFETY: the caller's contract.
        if let Err(failure) = unsafe { chunk.copy_range(slot, range) } {
            board.fail(number, failure);
        }
        Signal { remaining, bytes, caller }
    }
}

/// Dropping this tells the board that a piece is done.
pub(crate) struct Signal {
    remaining: *const AtomicUsize,
    bytes: usize,
    caller: Thread,
}

impl Drop for Signal {
    fn drop(&mut self) {
        // SAFETY: the caller keeps the board alive until it has seen the count reach 0.
        if unsafe { (*self.remaining).fetch_sub(self.bytes, Ordering::Release) } == self.bytes {
            self.caller.unpark();
        }
    }
}
