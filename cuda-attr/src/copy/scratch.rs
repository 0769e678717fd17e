//! Working memory that each thread keeps, so that warm copies do not allocate.

use std::cell::Cell;
use std::thread::LocalKey;

/// Anything with room for more items than this is freed after use.
const KEPT_ITEMS: usize = 1 << 18;

pub(crate) trait Scratch: Default + 'static {
    fn clear(&mut self);
    fn capacity(&self) -> usize;
}

impl<T: 'static> Scratch for Vec<T> {
    fn clear(&mut self) {
        self.clear();
    }

    fn capacity(&self) -> usize {
        self.capacity()
    }
}

/// Lends this thread's value, cleared. A nested call gets a new one.
pub(crate) fn with_scratch<T: Scratch, R>(
    key: &'static LocalKey<Cell<T>>,
    body: impl FnOnce(&mut T) -> R,
) -> R {
    let mut scratch = key.try_with(Cell::take).unwrap_or_default();
    scratch.clear();
    let result = body(&mut scratch);
    if scratch.capacity() <= KEPT_ITEMS {
        // This fails only while the thread is exiting.
        let _ = key.try_with(|cell| cell.set(scratch));
    }
    result
}
