//! Heap memory that direct I/O accepts.

use std::ops::{Deref, DerefMut};

use super::open_file::PAGE;
use crate::Result;
use crate::scratch::make_room;

/// Whole pages of bytes, which start at a page's boundary.
#[derive(Default)]
pub(crate) struct PageBuffer {
    storage: Vec<u8>,
    start: usize,
    len: usize,
}

impl PageBuffer {
    /// The fewest pages that hold this many bytes.
    pub fn zeroed(bytes: usize) -> Result<Self> {
        let (len, mut storage) = (bytes.next_multiple_of(PAGE), Vec::<u8>::new());
        make_room(&mut storage, len + PAGE)?;
        storage.resize(len + PAGE, 0);
        let start = storage.as_ptr().addr().wrapping_neg() % PAGE;
        Ok(Self { storage, start, len })
    }
}

impl Deref for PageBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.storage[self.start..][..self.len]
    }
}

impl DerefMut for PageBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.start..][..self.len]
    }
}
