//! Choosing a driver call. Nothing here calls the driver.

use std::fmt;

use crate::{Driver, Error, Feature, Result};

/// What a stream does when the driver, or the stream itself, cannot take the call asked for.
///
/// A fallback may drop a hint, but never a guarantee.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Policy {
    /// Return an error that names the version needed.
    #[default]
    Native,
    /// Take the newest call that gives the same bytes: the single call with attributes, a batch,
    /// a batch with the old signature, or plain calls.
    Compatible,
    /// Always take plain calls.
    Plain,
}

/// The kind of call that moved the bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
#[non_exhaustive]
pub enum Method {
    /// There were no bytes to move.
    Nothing,
    /// Calls that every driver has, one for each entry, without attributes.
    #[doc(alias = "cuMemcpyAsync", alias = "cuMemcpy3DAsync")]
    Plain,
    /// CUDA 13.2's single copy with attributes.
    WithAttributes,
    /// A batch.
    Batch,
    /// A batch with the signature of CUDA 12.8 and 12.9.
    OldBatch,
    /// The mover's copy kernel.
    Kernel,
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Nothing => "nothing",
            Self::Plain => "plain",
            Self::WithAttributes => "with attributes",
            Self::Batch => "batch",
            Self::OldBatch => "batch (12.8 signature)",
            Self::Kernel => "kernel",
        })
    }
}

/// The driver refuses attributed and batched calls on all but an ordinary stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StreamState {
    Ordinary,
    Legacy,
    Capturing,
}

impl Policy {
    /// The method by which `feature` would run on an ordinary stream of `driver`. This needs no
    /// GPU. A feature that is only a query gives [`Method::Nothing`].
    ///
    /// # Errors
    ///
    /// [`Error::DriverTooOld`], if this policy leaves no way to run it.
    pub fn method(self, driver: &Driver, feature: Feature) -> Result<Method> {
        self.choose(driver, feature, StreamState::Ordinary)
    }

    #[inline(always)]
    pub(crate) fn choose(
        self,
        driver: &Driver,
        feature: Feature,
        state: StreamState,
    ) -> Result<Method> {
        if feature == Feature::Baseline {
            return Ok(Method::Plain);
        }
        let wants_plain = self == Self::Plain && feature.has_fallback();
        if wants_plain || state != StreamState::Ordinary || !driver.supports(feature) {
            return self.fall_back(driver, feature, state);
        }
        let functions = driver.functions();
        Ok(match feature {
            Feature::CopyWithAttributes | Feature::Copy3dWithAttributes => Method::WithAttributes,
            Feature::CopyBatch if functions.cuMemcpyBatchAsync_v2.is_none() => Method::OldBatch,
            Feature::Copy3dBatch if functions.cuMemcpy3DBatchAsync_v2.is_none() => Method::OldBatch,
            Feature::AtomicCapabilities | Feature::AtomicReductionQuery => Method::Nothing,
            _ => Method::Batch,
        })
    }

    /// The feature's own call is not to be made: this gives the next best, or the reason.
    fn fall_back(self, driver: &Driver, feature: Feature, state: StreamState) -> Result<Method> {
        if self == Self::Native || !feature.has_fallback() {
            return Err(match state {
                StreamState::Ordinary => driver.require(feature).expect_err("it is not supported"),
                StreamState::Legacy => Error::LegacyStream { feature },
                StreamState::Capturing => Error::Capturing {
                    why: "only plain copies can enter one; allow them with Policy::Compatible",
                },
            });
        }
        match feature {
            Feature::CopyWithAttributes => self.choose(driver, Feature::CopyBatch, state),
            Feature::Copy3dWithAttributes => self.choose(driver, Feature::Copy3dBatch, state),
            _ => Ok(Method::Plain),
        }
    }
}
