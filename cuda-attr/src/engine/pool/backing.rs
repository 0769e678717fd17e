//! What holds the blocks of a pool: buffers, or files.

use std::sync::Arc;

use bytemuck::Pod;

use super::disk::PoolFiles;
use crate::Buffer;
use crate::order::{Tracked, Tracker};
use crate::storage::OwnedStorage;

pub(crate) enum PoolBacking<S> {
    Buffers(Vec<Buffer<u8, S>>),
    Files(Arc<PoolFiles>),
}

impl<S> PoolBacking<S> {
    pub fn buffers(&self) -> &[Buffer<u8, S>] {
        if let Self::Buffers(buffers) = self { buffers } else { &[] }
    }

    pub fn files(&self) -> Option<&Arc<PoolFiles>> {
        if let Self::Files(files) = self { Some(files) } else { None }
    }
}

impl<T: Pod, S: OwnedStorage> Buffer<T, S> {
    /// The same bytes, which must be whole and aligned elements of `U`.
    pub(crate) fn retyped<U: Pod>(self) -> Buffer<U, S> {
        Buffer::new(self.address_of(0), self.byte_len() / size_of::<U>(), self.storage)
    }
}

/// The trackers of a pool's buffers, whatever their storage type is.
pub(super) trait Trackers {
    fn each(&self, visit: &mut dyn FnMut(&Tracker));
}

impl<S: OwnedStorage> Trackers for PoolBacking<S> {
    fn each(&self, visit: &mut dyn FnMut(&Tracker)) {
        self.buffers().iter().map(Tracked::tracker).for_each(visit)
    }
}
