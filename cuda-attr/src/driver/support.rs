//! Works out which features a driver has, from its version and the symbols that it exports.

use super::version::{Feature, Version};
use crate::sys::Functions;
use crate::{Error, Result};

pub(crate) struct DriverSupport {
    pub version: Version,
    /// For each feature, a call that it needs and that the library lacks.
    missing: Missing,
    /// For each feature, whether the version and the calls are both there.
    available: [bool; Feature::ALL.len()],
    /// Whether the batch has only the signature of CUDA 12.8.
    pub old_batch: bool,
    pub old_3d_batch: bool,
}

impl DriverSupport {
    pub fn new(version: Version, functions: &Functions) -> Self {
        let missing = std::array::from_fn(|index| missing_symbol(functions, Feature::ALL[index]));
        let old_batch = functions.cuMemcpyBatchAsync_v2.is_none();
        let old_3d_batch = functions.cuMemcpy3DBatchAsync_v2.is_none();
        Self::lacking(version, missing, [old_batch, old_3d_batch])
    }

    pub fn lacking(version: Version, missing: Missing, old_batches: [bool; 2]) -> Self {
        let [old_batch, old_3d_batch] = old_batches;
        let available = std::array::from_fn(|index| {
            version >= Feature::ALL[index].required_version() && missing[index].is_none()
        });
        Self { version, missing, available, old_batch, old_3d_batch }
    }

    #[inline(always)]
    pub fn has(&self, feature: Feature) -> bool {
        self.available[feature as usize]
    }

    pub fn require(&self, feature: Feature) -> Result<()> {
        let (required, found) = (feature.required_version(), self.version);
        if found < required {
            return Err(Error::DriverTooOld { feature, required, found });
        }
        self.missing[feature as usize].map_or(Ok(()), |name| Err(Error::MissingSymbol { name }))
    }
}

type Missing = [Option<&'static str>; Feature::ALL.len()];

fn missing_symbol(functions: &Functions, feature: Feature) -> Option<&'static str> {
    macro_rules! unless {
        ($name:ident) => {
            functions.$name.is_none().then_some(stringify!($name))
        };
    }
    match feature {
        Feature::Baseline | Feature::AtomicReductionQuery => None,
        Feature::CopyBatch => unless!(cuMemcpyBatchAsync_v2).and(unless!(cuMemcpyBatchAsync)),
        Feature::Copy3dBatch => unless!(cuMemcpy3DBatchAsync_v2).and(unless!(cuMemcpy3DBatchAsync)),
        Feature::PrefetchBatch => {
            unless!(cuMemPrefetchBatchAsync).or(unless!(cuMemDiscardAndPrefetchBatchAsync))
        }
        Feature::PinnedPool => unless!(cuMemPoolCreate),
        Feature::Discard => unless!(cuMemDiscardBatchAsync),
        Feature::AtomicCapabilities => {
            unless!(cuDeviceGetHostAtomicCapabilities).or(unless!(cuDeviceGetP2PAtomicCapabilities))
        }
        Feature::CopyWithAttributes => unless!(cuMemcpyWithAttributesAsync),
        Feature::Copy3dWithAttributes => unless!(cuMemcpy3DWithAttributesAsync),
    }
}
