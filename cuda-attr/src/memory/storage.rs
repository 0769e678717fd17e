//! The marker types and traits that say what a buffer owns or borrows. The crate root exports them as `storage`.

use std::fmt;

use super::allocation::Allocation;
use super::encoding::Encoding;
use crate::order::Tracker;

pub(crate) mod sealed {
    use super::{Allocation, Encoding, Tracker};

    pub trait Read {
        fn tracker(&self) -> &Tracker;

        #[inline(always)]
        fn encoding(&self) -> Option<Encoding> {
            None
        }
    }

    pub trait Write {
        fn tracker_mut(&mut self) -> &mut Tracker;
    }

    pub trait Host {}

    #[allow(private_interfaces, reason = "only this crate can name the trait")]
    pub trait Owned {
        fn split(&mut self) -> Self;
        fn allocation(&mut self) -> &mut Allocation;
    }
}

/// Memory that a copy can read.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// fn first(buffer: &Buffer<u8, impl storage::Storage>, stream: &Stream) -> Result<u8> {
///     Ok(buffer.view(..1)?.to_vec(stream)?[0])
/// }
/// assert_eq!(first(&device.alloc(4)?, &stream)?, first(&device.alloc_pinned(4)?, &stream)?);
/// # Ok::<(), Error>(())
/// ```
pub trait Storage: sealed::Read + Send + Sync {}

/// Memory that a copy can write.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// fn mark(buffer: &mut Buffer<u8, impl storage::StorageMut>, stream: &Stream) -> Result<()> {
///     buffer.fill(7, stream)
/// }
/// let mut gpu = device.alloc(2)?;
/// mark(&mut gpu.view_mut(1..)?, &stream)?;
/// assert_eq!(gpu.to_vec(&stream)?, [0, 7]);
/// # Ok::<(), Error>(())
/// ```
pub trait StorageMut: Storage + sealed::Write {}

/// Memory that the host can read and write too.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// fn sum(buffer: &Buffer<u32, impl storage::HostStorage>) -> Result<u32> {
///     Ok(buffer.as_slice()?.iter().sum())
/// }
/// assert_eq!(sum(&device.register(vec![1, 2])?)? + sum(&device.alloc_managed(2)?)?, 3);
/// # Ok::<(), Error>(())
/// ```
pub trait HostStorage: StorageMut + sealed::Host {}

/// Memory that a buffer owns, or borrows with no lifetime.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// fn halve<S: storage::OwnedStorage>(buffer: &mut Buffer<u8, S>) -> Result<Buffer<u8, S>> {
///     buffer.split_off(buffer.len() / 2)
/// }
/// assert_eq!(halve(&mut device.alloc(8)?)?.len(), 4);
/// # Ok::<(), Error>(())
/// ```
pub trait OwnedStorage: StorageMut + sealed::Owned + 'static {}

/// Device memory.
pub struct OnDevice(pub(crate) Allocation);

/// Page-locked host memory.
pub struct Pinned(pub(crate) Allocation);

/// Managed memory.
pub struct Managed(pub(crate) Allocation);

/// A `Vec`'s memory, page-locked.
pub struct Registered(pub(crate) Allocation);

/// Shared host memory, page-locked, which can only be read.
pub struct ReadOnly(pub(crate) Allocation);

/// An ordinary slice, which each copy has read by the time it returns.
pub struct Slice<'a>(pub(crate) Tracker, pub(crate) std::marker::PhantomData<&'a [u8]>);

/// A shared borrow of memory of any kind.
#[derive(Clone, Copy)]
pub struct Shared<'a> {
    pub(crate) tracker: &'a Tracker,
    pub(crate) encoding: Option<Encoding>,
}

/// An exclusive borrow of memory of any kind.
pub struct Exclusive<'a>(pub(crate) &'a mut Tracker);

macro_rules! storage {
    (mut $type:ty, |$this:ident| $tracker:expr) => {
        storage!($type, |$this| $tracker);

        impl StorageMut for $type {}

        impl sealed::Write for $type {
            fn tracker_mut(&mut self) -> &mut Tracker {
                let $this = self;
                &mut $tracker
            }
        }
    };
    ($type:ty, |$this:ident| $tracker:expr $(, $more:item)?) => {
        impl Storage for $type {}

        impl sealed::Read for $type {
            fn tracker(&self) -> &Tracker {
                let $this = self;
                &$tracker
            }

            $($more)?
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
        storage!(mut $type, |storage| storage.0.tracker);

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

            #[allow(private_interfaces)]
            fn allocation(&mut self) -> &mut Allocation {
                &mut self.0
            }
        }
    )*};
}

storage!(
    Shared<'_>,
    |storage| *storage.tracker,
    fn encoding(&self) -> Option<Encoding> {
        self.encoding
    }
);
storage!(mut Exclusive<'_>, |storage| *storage.0);
storage!(ReadOnly, |storage| storage.0.tracker);
storage!(Slice<'_>, |storage| storage.0);
storage!(mut OnDevice, |storage| storage.0.tracker);
host_storage!(Pinned, Managed, Registered);
owned_storage!(OnDevice, Pinned, Managed, Registered);
