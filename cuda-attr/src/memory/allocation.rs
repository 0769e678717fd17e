//! Owned memory, which is released only once its work has finished.

#![allow(unsafe_code)]

use std::any::TypeId;
use std::mem;
use std::sync::Arc;

use crate::driver::Handle;
use crate::memory::memory_pool::{Block, PoolStore};
use crate::order::{Fences, SharedOwner, Tracker};
use crate::reclaim::{Backing, Resource};
use crate::{Error, Result};

/// The alignment of every allocation that the driver makes.
const DRIVER_ALIGNMENT: usize = 256;

pub(crate) struct Allocation {
    pub tracker: Tracker,
    /// The start of the host memory that is released. It dangles if there is none.
    pub host: Handle<u8>,
    pub release: Release,
    /// The element type of the `Vec` or the slice that the memory was, unless it has been split.
    pub vec_of: Option<TypeId>,
}

/// An allocation, with its address for the GPU.
pub(crate) type Placed = (u64, Allocation);

pub(crate) enum Release {
    /// The driver holds nothing of ours.
    Unlocked(Backing),
    /// It goes back to the driver, or to the cache for reuse.
    Resource(Resource),
    /// It is a block of this memory pool.
    ToPool(Arc<PoolStore>, Block),
    /// Unregistering failed, so the driver may or may not still hold the memory.
    InDoubt(Backing),
    /// Dropping this frees the memory, so that must not happen by accident.
    ByOwner(mem::ManuallyDrop<crate::device::Owner>),
    /// The memory has been split, and the tracker's shared owner releases it.
    Part { is_pooled: bool },
}

impl Release {
    pub const NOTHING: Self = Self::Unlocked(Backing::Borrowed);

    fn is_pooled(&self) -> bool {
        matches!(self, Self::ToPool(..) | Self::Part { is_pooled: true })
    }
}

impl Allocation {
    pub fn new(tracker: Tracker, host: *mut u8, release: Release) -> Self {
        Self { tracker, host: Handle(host), release, vec_of: None }
    }

    /// A second owner of the memory, with a record of its own.
    pub fn split(&mut self) -> Self {
        self.vec_of = None;
        let release = Release::Part { is_pooled: self.release.is_pooled() };
        Self::new(self.tracker.split(), self.host.0, release)
    }

    /// Like a drop, but leaves the release to the shared owner.
    fn leave_to(&mut self, shared_owner: Arc<SharedOwner>, release: Release) {
        let fences = match release.is_pooled() {
            true => Some(self.tracker.take_fences()),
            false => self.tracker.finish_or_leak(),
        };
        if let Release::Part { .. } = release {
            return shared_owner.leave(fences, None);
        }
        let tracker = Tracker::new(&self.tracker.device, self.tracker.facts.kind);
        let mut whole = Self::new(tracker, self.host.0, release);
        let release_whole = move |all: Option<Fences>| {
            match all {
                Some(fences) => whole.tracker.inherit(fences),
                None => whole.release = Release::NOTHING,
            }
            drop(whole);
        };
        shared_owner.leave(fences, Some(Box::new(release_whole)));
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let release = mem::replace(&mut self.release, Release::NOTHING);
        if let Some(shared_owner) = self.tracker.shared_owner.take() {
            return self.leave_to(shared_owner, release);
        }
        if let Release::ToPool(store, block) = release {
            // SAFETY: the allocation got the block from this store, and its tracker has seen every use of it.
            return unsafe { store.take_back(block, &mut self.tracker) };
        }
        let Some(zeroing) = self.tracker.finish_or_leak() else { return };
        let releases = self.tracker.device.releases();
        // SAFETY: the memory is ours, and no work but that zeroing uses it any more.
        unsafe {
            match release {
                // The owner may unmap the memory as soon as this returns.
                Release::Resource(
                    lent @ Resource::Registration { backing: Backing::Borrowed, .. },
                ) => lent.release(&releases.context),
                Release::Resource(resource) => releases.release(resource, zeroing),
                // An owner enters its context by itself.
                Release::ByOwner(owner) => drop(mem::ManuallyDrop::into_inner(owner)),
                Release::Unlocked(backing) => backing.free(self.host.0),
                Release::ToPool(..) | Release::InDoubt(_) | Release::Part { .. } => {}
            }
        }
    }
}

/// The size of `len` elements, if buffers can hold that many of that type.
pub(crate) fn byte_len<T>(len: usize) -> Result<usize> {
    let (size, align) = (size_of::<T>(), align_of::<T>());
    if size == 0 || align > DRIVER_ALIGNMENT {
        return Err(Error::UnsupportedElement { size, align });
    }
    checked_size(len, size)
}

pub(crate) fn checked_size(len: usize, size: usize) -> Result<usize> {
    let bytes = len.checked_mul(size).filter(|&bytes| bytes <= isize::MAX as usize);
    bytes.ok_or(Error::SizeOverflow { what: "the size in bytes", count: len, each: size })
}
