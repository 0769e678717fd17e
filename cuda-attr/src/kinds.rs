//! The small enums that errors and copies share: kinds of memory, sides and locations.

use std::fmt;

/// What kind of memory an address belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// A GPU's own memory.
    Device,
    /// Host memory that the driver allocated or registered, and that the GPU can reach.
    Pinned,
    /// Memory that migrates between the host and the GPUs.
    Managed,
    /// Ordinary host memory.
    Pageable,
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Device => "device",
            Self::Pinned => "pinned",
            Self::Managed => "managed",
            Self::Pageable => "pageable",
        })
    }
}

/// One side of a copy.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// let text = device.register(b"abcd".to_vec())?;
/// let mut gpu = device.alloc::<u8>(4)?;
/// let error = text.copy_blocks_to(&mut gpu, 2, &[(0, 9)], &stream, CopyAttributes::new()).unwrap_err();
/// assert!(matches!(error, Error::BlockOutOfRange { side: Side::Destination, .. }));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// The side that is read.
    Source,
    /// The side that is written.
    Destination,
}

/// The index of the source in an array that has a value for each side of a copy.
pub(crate) const SOURCE: usize = Side::Source as usize;
/// The index of the destination in such an array.
pub(crate) const DESTINATION: usize = Side::Destination as usize;

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Source => "source",
            Self::Destination => "destination",
        })
    }
}

/// A place where managed memory can reside.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// let table = device.alloc_managed::<u8>(4096)?;
/// assert_eq!(stream.prefetch(&[(table.view(..)?, Location::Device(0))])?.bytes(), 4096);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias = "CUmemLocation")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Location {
    /// The device with this ordinal.
    Device(usize),
    /// Host memory.
    Host,
    /// Host memory on this NUMA node.
    HostNuma(u16),
    /// Host memory on the NUMA node nearest to the calling thread.
    HostNumaCurrent,
}
