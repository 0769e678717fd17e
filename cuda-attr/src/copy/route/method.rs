//! Which of the driver's calls a policy takes for a feature.

use crate::driver::DriverSupport;
use crate::{Driver, Error, Feature, Method, Policy, Result};

/// The driver refuses attributed and batched calls on all but an ordinary stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StreamState {
    Ordinary,
    Legacy,
    Capturing,
}

impl Policy {
    /// The method by which `feature` would run on an ordinary stream of `driver`. This needs no
    /// GPU. A feature that moves no bytes gives [`Method::Nothing`].
    ///
    /// ```
    /// # use cuda_attr::*;
    /// let old = Driver::simulated(sim::Config::new(13, 0))?;
    /// assert_eq!(Policy::Compatible.method(&old, Feature::CopyWithAttributes)?, Method::Batch);
    /// assert!(Policy::Native.method(&old, Feature::CopyWithAttributes).is_err());
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::DriverTooOld`], if this policy leaves no way to run it.
    pub fn method(self, driver: &Driver, feature: Feature) -> Result<Method> {
        driver_method(feature, self, driver.support(), StreamState::Ordinary)
    }
}

#[inline(always)]
pub(crate) fn driver_method(
    feature: Feature,
    policy: Policy,
    driver: &DriverSupport,
    stream: StreamState,
) -> Result<Method> {
    match feature {
        Feature::Baseline => return Ok(Method::Plain),
        Feature::PinnedPool if policy != Policy::Native || driver.has(feature) => {
            return Ok(Method::Nothing);
        }
        _ => {}
    }
    let wants_plain = policy == Policy::Plain && feature.has_fallback();
    if wants_plain || stream != StreamState::Ordinary || !driver.has(feature) {
        return fall_back(feature, policy, driver, stream);
    }
    Ok(match feature {
        Feature::CopyWithAttributes | Feature::Copy3dWithAttributes => Method::WithAttributes,
        Feature::CopyBatch if driver.old_batch => Method::OldBatch,
        Feature::Copy3dBatch if driver.old_3d_batch => Method::OldBatch,
        Feature::AtomicCapabilities | Feature::AtomicReductionQuery => Method::Nothing,
        _ => Method::Batch,
    })
}

/// Gives the next best call after the feature's own, or the reason why there is none.
fn fall_back(
    feature: Feature,
    policy: Policy,
    driver: &DriverSupport,
    stream: StreamState,
) -> Result<Method> {
    if policy == Policy::Native || !feature.has_fallback() {
        return Err(match stream {
            StreamState::Ordinary => driver.require(feature).expect_err("it is not supported"),
            StreamState::Legacy => Error::LegacyStream { feature },
            StreamState::Capturing => Error::Capturing {
                why: "only plain copies can enter one; allow them with Policy::Compatible",
            },
        });
    }
    match feature {
        Feature::CopyWithAttributes => driver_method(Feature::CopyBatch, policy, driver, stream),
        Feature::Copy3dWithAttributes => {
            driver_method(Feature::Copy3dBatch, policy, driver, stream)
        }
        _ => Ok(Method::Plain),
    }
}
