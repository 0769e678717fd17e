//! Vectors whose memory goes back to their thread, so that warm copies do not allocate.

use std::any::Any;
use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use crate::{Error, MemoryKind, Result};

/// A thread keeps no vector with room for more items than this, and no more than these in all.
const KEPT_ITEMS: usize = 1 << 18;
const KEPT_VECTORS: usize = 32;
const KEPT_BYTES: usize = 16 << 20;

thread_local! {
    static KEPT: RefCell<Vec<Kept>> = RefCell::default();
}

/// An empty vector of any type, and its capacity.
struct Kept {
    vector: Box<dyn Any>,
    bytes: usize,
}

/// Like `reserve`, but running out of memory is an error.
#[inline]
pub(crate) fn make_room<T>(vector: &mut Vec<T>, count: usize) -> Result<()> {
    if vector.capacity() - vector.len() >= count { Ok(()) } else { grow(vector, count) }
}

#[cold]
fn grow<T>(vector: &mut Vec<T>, count: usize) -> Result<()> {
    let bytes = vector.len().saturating_add(count).saturating_mul(size_of::<T>());
    vector.try_reserve(count).or(Err(Error::out_of_memory(bytes, MemoryKind::Pageable)))
}

/// A vector that owns its memory, and may be stored or sent like any other.
#[allow(clippy::box_collection, reason = "the box is what the thread keeps, whatever its type")]
pub(crate) struct Scratch<T: 'static>(Option<Box<Vec<T>>>);

impl<T> Scratch<T> {
    /// An empty vector with room for `count` items.
    pub fn with_room(count: usize) -> Result<Self> {
        let mut scratch = Self::default();
        scratch.make_room(count).map(|()| scratch)
    }

    #[inline]
    pub fn make_room(&mut self, count: usize) -> Result<()> {
        make_room(self, count)
    }

    /// Frees the memory instead of leaving it to the thread.
    pub fn discard(mut self) {
        self.0 = None;
    }
}

impl<T> From<Vec<T>> for Scratch<T> {
    fn from(vector: Vec<T>) -> Self {
        Self(Some(Box::new(vector)))
    }
}

impl<T> Default for Scratch<T> {
    fn default() -> Self {
        let take = |kept: &RefCell<Vec<Kept>>| {
            let mut kept = kept.borrow_mut();
            let index = kept.iter().rposition(|kept| kept.vector.is::<Vec<T>>())?;
            kept.remove(index).vector.downcast().ok()
        };
        Self(Some(KEPT.try_with(take).ok().flatten().unwrap_or_default()))
    }
}

impl<T> Drop for Scratch<T> {
    fn drop(&mut self) {
        let Some(mut vector) = self.0.take().filter(|vector| vector.capacity() <= KEPT_ITEMS)
        else {
            return;
        };
        vector.clear();
        let bytes = vector.capacity() * size_of::<T>();
        // This fails only while the thread is exiting.
        let _ = KEPT.try_with(|kept| {
            let mut kept = kept.borrow_mut();
            if bytes <= KEPT_BYTES {
                // The least recently used make way.
                while kept.len() == KEPT_VECTORS
                    || bytes + kept.iter().map(|kept| kept.bytes).sum::<usize>() > KEPT_BYTES
                {
                    kept.remove(0);
                }
                kept.push(Kept { vector, bytes });
            }
        });
    }
}

impl<T> Deref for Scratch<T> {
    type Target = Vec<T>;

    #[inline]
    fn deref(&self) -> &Vec<T> {
        self.0.as_ref().expect("only a drop takes the vector")
    }
}

impl<T> DerefMut for Scratch<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Vec<T> {
        self.0.as_mut().expect("only a drop takes the vector")
    }
}
