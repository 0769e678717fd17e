//! The storage type that marks a block pool whose blocks are in files.

use std::convert::Infallible;

use crate::memory::Allocation;
use crate::memory::storage::sealed;
use crate::order::Tracker;
use crate::storage::{OwnedStorage, Storage, StorageMut};

/// Files, as the storage of a [pool](crate::BlockPool::in_files). No buffer has this storage.
#[derive(Debug)]
pub struct InFiles(Infallible);

impl Storage for InFiles {}
impl StorageMut for InFiles {}
impl OwnedStorage for InFiles {}

impl sealed::Read for InFiles {
    fn tracker(&self) -> &Tracker {
        match self.0 {}
    }
}

impl sealed::Write for InFiles {
    fn tracker_mut(&mut self) -> &mut Tracker {
        match self.0 {}
    }
}

impl sealed::Owned for InFiles {
    fn split(&mut self) -> Self {
        match self.0 {}
    }

    #[allow(private_interfaces)]
    fn allocation(&mut self) -> &mut Allocation {
        match self.0 {}
    }
}
