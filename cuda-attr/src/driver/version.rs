//! Driver versions, and the features that each one brings.

use std::fmt;

#[cfg(feature = "serde")]
use serde::{Deserialize, Serialize};

/// A CUDA version, such as 13.2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    major: u32,
    minor: u32,
}

impl Version {
    /// CUDA `major`.`minor`.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }

    /// The 13 of 13.2.
    pub const fn major(self) -> u32 {
        self.major
    }

    /// The 2 of 13.2.
    pub const fn minor(self) -> u32 {
        self.minor
    }

    pub(crate) const fn from_raw(raw: u32) -> Self {
        Self::new(raw / 1000, raw % 1000 / 10)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}.{}", self.major, self.minor))
    }
}

/// Something that only drivers from a certain version on can do.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// assert_eq!(Feature::CopyBatch.required_version(), Version::new(12, 8));
/// assert!(device.driver().supports(Feature::CopyBatch));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(Serialize, Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Feature {
    /// Streams, buffers and plain copies: CUDA 12.0. An older driver does not load.
    Baseline,
    /// Many copies in one call: CUDA 12.8.
    #[doc(alias = "cuMemcpyBatchAsync")]
    CopyBatch,
    /// Many 3D copies in one call: CUDA 12.8.
    #[doc(alias = "cuMemcpy3DBatchAsync")]
    #[cfg_attr(feature = "serde", serde(rename = "copy_3d_batch"))]
    Copy3dBatch,
    /// Many prefetches of managed memory in one call: CUDA 13.0.
    #[doc(alias = "cuMemPrefetchBatchAsync", alias = "cuMemDiscardAndPrefetchBatchAsync")]
    PrefetchBatch,
    /// Discarding managed memory: CUDA 13.0.
    #[doc(alias = "cuMemDiscardBatchAsync")]
    Discard,
    /// Asking which atomic operations work between a GPU and host memory, or between two GPUs: CUDA 13.0.
    #[doc(alias = "cuDeviceGetHostAtomicCapabilities", alias = "cuDeviceGetP2PAtomicCapabilities")]
    AtomicCapabilities,
    /// Whether stream memory operations can do atomic reductions: CUDA 13.1.
    #[doc(alias = "CU_DEVICE_ATTRIBUTE_ATOMIC_REDUCTION_SUPPORTED")]
    AtomicReductionQuery,
    /// One copy with attributes: CUDA 13.2.
    #[doc(alias = "cuMemcpyWithAttributesAsync")]
    CopyWithAttributes,
    /// One 3D copy with attributes: CUDA 13.2.
    #[doc(alias = "cuMemcpy3DWithAttributesAsync")]
    #[cfg_attr(feature = "serde", serde(rename = "copy_3d_with_attributes"))]
    Copy3dWithAttributes,
    /// The driver's own pools of pinned memory: CUDA 12.2.
    #[doc(alias = "CU_MEM_LOCATION_TYPE_HOST_NUMA")]
    PinnedPool,
}

impl Feature {
    /// Every feature. New ones are added at the end.
    pub const ALL: &[Self] = &[
        Self::Baseline,
        Self::CopyBatch,
        Self::Copy3dBatch,
        Self::PrefetchBatch,
        Self::Discard,
        Self::AtomicCapabilities,
        Self::AtomicReductionQuery,
        Self::CopyWithAttributes,
        Self::Copy3dWithAttributes,
        Self::PinnedPool,
    ];

    /// The first version that has this feature.
    pub const fn required_version(self) -> Version {
        self.release().0
    }

    /// The first version, and the driver branch that shipped it.
    pub(crate) const fn release(self) -> (Version, u32) {
        match self {
            Self::Baseline => (Version::new(12, 0), 525),
            Self::CopyBatch | Self::Copy3dBatch => (Version::new(12, 8), 570),
            Self::PrefetchBatch | Self::Discard | Self::AtomicCapabilities => {
                (Version::new(13, 0), 580)
            }
            Self::PinnedPool => (Version::new(12, 2), 535),
            Self::AtomicReductionQuery => (Version::new(13, 1), 590),
            Self::CopyWithAttributes | Self::Copy3dWithAttributes => (Version::new(13, 2), 595),
        }
    }

    /// Whether older calls give the same result.
    pub(crate) const fn has_fallback(self) -> bool {
        let is_query = matches!(self, Self::AtomicCapabilities | Self::AtomicReductionQuery);
        !is_query && !matches!(self, Self::Baseline | Self::Discard)
    }
}

impl fmt::Display for Feature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Baseline => "cuda-attr",
            Self::CopyBatch => "batched copy",
            Self::Copy3dBatch => "batched 3D copy",
            Self::PrefetchBatch => "batched prefetch",
            Self::Discard => "discarding managed memory",
            Self::AtomicCapabilities => "atomic capability query",
            Self::AtomicReductionQuery => "atomic reduction query",
            Self::CopyWithAttributes => "copy with attributes",
            Self::Copy3dWithAttributes => "3D copy with attributes",
            Self::PinnedPool => "pinned memory pool",
        })
    }
}
