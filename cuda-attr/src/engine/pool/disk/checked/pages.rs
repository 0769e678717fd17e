//! Keeps the pages of the index in memory, and writes changed ones back whole, as direct I/O requires.
//!
//! A page is read when it is first needed, and then stays. So opening a pool reads none, and what a process has once
//! seen of a block does not change under it, whatever happens to the file.

use std::collections::{BTreeSet, HashMap};
use std::io::ErrorKind;
use std::ops::Range;
use std::{iter, mem};

use crate::engine::files::{OpenFile, PAGE, PageBuffer};
use crate::sync::{Mutex, MutexGuard, lock};
use crate::{Error, Result};

/// One call of the system takes at most this many pages.
const RUN_PAGES: u64 = 256;

pub(super) struct PageCache {
    pages: Mutex<Pages>,
    /// Held while pages are written, so that an older version never lands after a newer one.
    writing: Mutex<()>,
    /// Whether the file was new, so that every page which we do not hold is all zeros.
    is_blank: bool,
}

#[derive(Default)]
pub(super) struct Pages {
    by_number: HashMap<u64, Box<[u8; PAGE]>>,
    changed: BTreeSet<u64>,
}

impl PageCache {
    pub fn new(is_blank: bool) -> Self {
        Self { pages: Mutex::default(), writing: Mutex::default(), is_blank }
    }

    /// Makes sure that these bytes of the file are held. Bytes beyond its end count as zeros.
    pub fn load(&self, file: &OpenFile<'_>, bytes: Range<u64>) -> Result<()> {
        if self.is_blank {
            return Ok(());
        }
        let numbers = bytes.start / PAGE as u64..bytes.end.div_ceil(PAGE as u64);
        let pages = self.lock();
        let missing =
            Vec::from_iter(numbers.filter(|number| !pages.by_number.contains_key(number)));
        drop(pages);

        for run in runs(&missing) {
            let mut buffer = PageBuffer::zeroed(run.len() * PAGE)?;
            match file.read(&mut buffer, run[0] * PAGE as u64) {
                Err((offset, cause)) if cause.kind() != ErrorKind::UnexpectedEof => {
                    return Err(Error::file(0, offset, cause));
                }
                _ => {}
            }
            let mut pages = self.lock();
            for (&number, page) in run.iter().zip(buffer.as_chunks().0) {
                // Another thread may have read the page meanwhile, and changed it.
                pages.by_number.entry(number).or_insert_with(|| Box::new(*page));
            }
        }
        Ok(())
    }

    pub fn lock(&self) -> MutexGuard<'_, Pages> {
        lock(&self.pages)
    }

    /// Gives the operating system every page that was changed before this call.
    pub fn write_back(&self, file: &OpenFile<'_>) -> Result<()> {
        let _writing = lock(&self.writing);
        let changed = Vec::from_iter(mem::take(&mut self.lock().changed));
        let written = runs(&changed).try_for_each(|run| {
            let (mut buffer, start) = (PageBuffer::zeroed(run.len() * PAGE)?, run[0] * PAGE as u64);
            self.lock().read(start, &mut buffer);
            file.write(&buffer, start).map_err(|(offset, cause)| Error::file(0, offset, cause))
        });
        // Another transfer may have changed some of these pages, and must not take them for written.
        written.inspect_err(|_| self.lock().changed.extend(&changed))
    }
}

/// Cuts sorted page numbers into runs of neighbours.
fn runs(numbers: &[u64]) -> impl Iterator<Item = &[u64]> {
    numbers.chunk_by(|number, next| number + 1 == *next && !next.is_multiple_of(RUN_PAGES))
}

/// Cuts `len` bytes from `start` at the ends of pages. Each part is a page's number, a range in that page, and a range
/// in those bytes.
fn parts(start: u64, len: usize) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let mut done = 0;
    iter::from_fn(move || {
        let offset = start + done as u64;
        let first = offset as usize % PAGE;
        let taken = (PAGE - first).min(len - done);
        done += taken;
        (taken > 0).then_some((offset / PAGE as u64, first..first + taken, done - taken..done))
    })
}

/// The bytes must have been [loaded](PageCache::load).
impl Pages {
    pub fn read(&self, start: u64, bytes: &mut [u8]) {
        for (number, in_page, in_bytes) in parts(start, bytes.len()) {
            match self.by_number.get(&number) {
                Some(page) => bytes[in_bytes].copy_from_slice(&page[in_page]),
                None => bytes[in_bytes].fill(0),
            }
        }
    }

    pub fn write(&mut self, start: u64, bytes: &[u8]) {
        for (number, in_page, in_bytes) in parts(start, bytes.len()) {
            self.by_number.entry(number).or_insert_with(|| Box::new([0; PAGE]))[in_page]
                .copy_from_slice(&bytes[in_bytes]);
            self.changed.insert(number);
        }
    }
}
