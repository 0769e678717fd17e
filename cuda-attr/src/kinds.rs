//! Small vocabulary that errors and the layers above share.

use std::fmt;

/// What kind of memory an address belongs to.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// assert_eq!(device.register(vec![0_u8])?.kind(), MemoryKind::Pinned);
/// # Ok::<(), Error>(())
/// ```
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
/// let (text, mut gpu) = (device.register(b"abcd".to_vec())?, device.alloc::<u8>(4)?);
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

impl Side {
    /// Takes a value for this side and one for the other, and gives the source's first.
    #[inline]
    pub(crate) fn pair<T>(self, this: T, other: T) -> [T; 2] {
        if self == Self::Source { [this, other] } else { [other, this] }
    }
}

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
