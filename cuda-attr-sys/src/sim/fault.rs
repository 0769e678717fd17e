//! Calls that fail on request.

use crate::CUresult;

/// A driver call that is going to fail.
///
/// ```
/// # use cuda_attr::{sim::*, sys::CUresult, *};
/// # let driver = Driver::simulated(Config::default())?;
/// # let (device, simulator) = (driver.device(0)?, driver.simulator().unwrap());
/// simulator.set_fault(Some(Fault::new(CUresult::CUDA_ERROR_OUT_OF_MEMORY).on("cuMemHostAlloc")));
/// assert!(matches!(device.alloc_pinned::<u8>(1), Err(Error::OutOfMemory { .. })));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Fault {
    code: CUresult,
    prefix: String,
    skip: u64,
    for_good: bool,
    after_enqueuing: bool,
    struck: bool,
}

/// What a fault does to one call.
pub(super) struct Strike {
    pub code: CUresult,
    pub enqueues: bool,
    pub ends_all_work: bool,
}

impl Fault {
    /// The next call answers `code`, once. A [context fault](CUresult::is_context_fault) lasts, as
    /// on a GPU: queued work ends without running, and every later call fails.
    ///
    /// # Panics
    ///
    /// `code` is `CUDA_SUCCESS`.
    pub fn new(code: CUresult) -> Self {
        assert!(code != CUresult::CUDA_SUCCESS, "a fault cannot be a success");
        let (prefix, for_good) = (String::new(), code.is_context_fault());
        Self { code, prefix, skip: 0, for_good, after_enqueuing: false, struck: false }
    }

    /// Only calls whose names start with `prefix` can set the fault off.
    ///
    /// ```
    /// # use cuda_attr::{sim::*, sys::CUresult, *};
    /// # let driver = Driver::simulated(Config::default())?;
    /// # let (device, simulator) = (driver.device(0)?, driver.simulator().unwrap());
    /// simulator.set_fault(Some(Fault::new(CUresult::CUDA_ERROR_UNKNOWN).on("cuStreamCreate")));
    /// assert!(device.name().is_ok() && device.new_stream().is_err());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn on(mut self, prefix: &str) -> Self {
        prefix.clone_into(&mut self.prefix);
        self
    }

    /// Lets this many such calls succeed first.
    pub fn after(mut self, calls: u64) -> Self {
        self.skip = calls;
        self
    }

    /// Every call after the first failure fails too.
    pub fn for_good(mut self) -> Self {
        self.for_good = true;
        self
    }

    /// A copy, fill or launch that fails enqueues its work all the same.
    ///
    /// ```
    /// # use cuda_attr::{sim::*, sys::CUresult, *};
    /// # let driver = Driver::simulated(Config::default())?;
    /// # let (device, simulator) = (driver.device(0)?, driver.simulator().unwrap());
    /// let stream = device.new_stream()?;
    /// let mut gpu = device.alloc::<u8>(2)?;
    /// simulator.set_fault(Some(Fault::new(CUresult::CUDA_ERROR_UNKNOWN).on("cuMemcpy").after_enqueuing()));
    /// assert!(gpu.copy_from_slice(b"ab", &stream).is_err());
    /// assert_eq!(gpu.to_vec(&stream)?, b"ab");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn after_enqueuing(mut self) -> Self {
        self.after_enqueuing = true;
        self
    }

    pub(super) fn strike(&mut self, call: &str) -> Option<Strike> {
        if self.struck {
            return self.for_good.then_some(Strike {
                code: self.code,
                enqueues: false,
                ends_all_work: false,
            });
        }
        if !call.starts_with(&self.prefix) {
            return None;
        }
        if self.skip > 0 {
            self.skip -= 1;
            return None;
        }
        self.struck = true;
        let is_work =
            ["cuMemcpy", "cuMemset", "cuLaunch"].iter().any(|prefix| call.starts_with(prefix));
        let ends_all_work = self.code.is_context_fault();
        let enqueues = self.after_enqueuing && is_work && !ends_all_work;
        Some(Strike { code: self.code, enqueues, ends_all_work })
    }
}
