//! What a [`Buffer`](crate::Buffer) owns or borrows.
//!
//! You need these names only to be generic over buffers. Each has an alias, such as
//! [`DeviceBuffer`](crate::DeviceBuffer).

use std::fmt;

use super::allocation::Allocation;
use crate::stream::Tracker;

pub(super) mod sealed {
    use super::Tracker;

    pub trait Read {
        fn tracker(&self) -> &Tracker;
    }

    pub trait Write {
        fn tracker_mut(&mut self) -> &mut Tracker;
    }

    pub trait Host {}

    pub trait Owned {
        fn split(&mut self) -> Self;
    }
}

/// Memory that a copy can read.
pub trait Storage: sealed::Read + Send + Sync {}

/// Memory that a copy can write.
pub trait StorageMut: Storage + sealed::Write {}

/// Memory that the host can read and write too.
pub trait HostStorage: StorageMut + sealed::Host {}

/// Memory that a buffer owns, or borrows with no lifetime.
pub trait OwnedStorage: StorageMut + sealed::Owned + 'static {}

/// Device memory.
pub struct OnDevice(pub(super) Allocation);

/// Page-locked host memory.
pub struct Pinned(pub(super) Allocation);

/// Managed memory.
pub struct Managed(pub(super) Allocation);

/// A `Vec`'s memory, page-locked.
pub struct Registered(pub(super) Allocation);

/// A shared borrow of memory of any kind.
#[derive(Clone, Copy)]
pub struct Shared<'a>(pub(super) &'a Tracker);

/// An exclusive borrow of memory of any kind.
pub struct Exclusive<'a>(pub(super) &'a mut Tracker);

macro_rules! storage {
    (mut $type:ty, |$this:ident| $tracker:expr) => {
        storage!($type, |$this| $tracker);

        impl StorageMut for $type {}

        impl sealed::Write for $type {
            #[inline]
            fn tracker_mut(&mut self) -> &mut Tracker {
                let $this = self;
                &mut $tracker
            }
        }
    };
    ($type:ty, |$this:ident| $tracker:expr) => {
        impl Storage for $type {}

        impl sealed::Read for $type {
            #[inline]
            fn tracker(&self) -> &Tracker {
                let $this = self;
                &$tracker
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(stringify!($type))
            }
        }
    };
}

macro_rules! host_storage {
    ($($type:ty),*) => {$(
        storage!(mut $type, |it| it.0.tracker);

        impl HostStorage for $type {}

        impl sealed::Host for $type {}
    )*};
}

macro_rules! owned_storage {
    ($($type:ident),*) => {$(
        impl OwnedStorage for $type {}

        impl sealed::Owned for $type {
            fn split(&mut self) -> Self {
                Self(self.0.split())
            }
        }
    )*};
}

storage!(Shared<'_>, |it| *it.0);
storage!(mut Exclusive<'_>, |it| *it.0);
storage!(mut OnDevice, |it| it.0.tracker);
host_storage!(Pinned, Managed, Registered);
owned_storage!(OnDevice, Pinned, Managed, Registered);
