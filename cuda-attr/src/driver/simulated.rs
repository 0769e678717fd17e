//! Starting a simulated driver.

use super::api::Driver;
use crate::sim::{Config, Simulator};
use crate::{Error, Result};

impl Driver {
    /// Starts a simulated driver, which needs no GPU. Nothing else ever selects one.
    ///
    /// It runs a mover's kernels too, so every copy takes the route that it would take on a GPU.
    ///
    /// ```
    /// use cuda_attr::{Driver, Feature, sim::Config};
    ///
    /// let old = Driver::simulated(Config::new(12, 4))?;
    /// assert!(!old.supports(Feature::CopyBatch));
    /// assert_eq!(old.simulator().unwrap().problems(), []);
    /// # Ok::<(), cuda_attr::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::CannotStart`] if too many are alive, or [`Error::DriverTooOld`] below CUDA 12.0.
    pub fn simulated(config: Config) -> Result<Self> {
        #[cfg(feature = "mover")]
        let config = crate::engine::with_kernels(config);
        let refused = |reason| Error::CannotStart { what: "a simulated driver", reason };
        Self::from_simulator(Simulator::new(config).map_err(|cause| refused(cause.to_string()))?)
    }
}
