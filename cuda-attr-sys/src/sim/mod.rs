//! A simulated driver, for tests on machines with no GPU.
//!
//! It moves real bytes and is as awkward as a real driver may be. It runs work as late as stream
//! order allows, reorders batches, hands out memory full of junk, has only the symbols of its
//! version, refuses what the real driver refuses, and reads a large pageable source after a
//! `DURING_API_CALL` copy has returned. It reports races, use after free and leaks, counts calls,
//! and can fail any of them. Freeing memory and loading a module wait for every kernel, as on a GPU.
//!
//! It cannot run PTX: give it a Rust stand-in for each kernel with [`Config::kernel`].

use std::error::Error;
use std::ffi::CStr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, ptr};

use crate::table::OtherSymbols;
use crate::{CUdeviceptr, CUmemcpyAttributes, Functions};

mod calls;
mod config;
mod fault;
mod kernel;
mod memory;
mod pool;
mod schedule;
mod slots;
mod state;
mod user_object;

pub use config::{AtomicMasks, Config, Timing};
pub use fault::Fault;
pub use kernel::{KernelRun, Launch};
use state::State;

/// One simulated driver. Several can run side by side.
///
/// Clones share the driver. Its function table works until the last clone is dropped.
///
/// ```
/// # use cuda_attr::{sim::*, *};
/// # let driver = Driver::simulated(Config::default())?;
/// # let (device, simulator) = (driver.device(0)?, driver.simulator().unwrap());
/// device.alloc::<u8>(2)?.copy_from_slice(b"ab", &device.new_stream()?)?;
/// assert_eq!((simulator.calls("cuMemcpy"), simulator.problems()), (1, vec![]));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Simulator(Arc<slots::Slot>);

impl Simulator {
    /// Starts a driver.
    ///
    /// # Errors
    ///
    /// 128 simulators are alive already.
    pub fn new(config: Config) -> Result<Self, TooManySimulators> {
        slots::Slot::claim(State::new(config)).map(|slot| Self(Arc::new(slot)))
    }

    /// The calls that this driver's version exports.
    pub fn functions(&self) -> Functions {
        let Config { version, symbols, .. } = self.state().config.clone();
        let lookup = move |name: &CStr| {
            ptr::with_exposed_provenance(symbols.get(name).copied().unwrap_or(0))
        };
        Functions {
            other_symbols: Some(OtherSymbols(Arc::new(lookup))),
            ..self.0.functions(version)
        }
    }

    /// What the program has done wrong so far.
    pub fn problems(&self) -> Vec<Problem> {
        self.state().problems.clone()
    }

    /// Describes each resource that has not been released. Once every handle has been dropped,
    /// these are leaks.
    ///
    /// ```
    /// # use cuda_attr::{sim::*, *};
    /// let driver = Driver::simulated(Config::default())?;
    /// let buffer = driver.device(0)?.alloc::<u8>(1)?;
    /// assert!(!driver.simulator().unwrap().live_resources().is_empty());
    /// drop(buffer);
    /// assert!(driver.simulator().unwrap().live_resources().is_empty());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn live_resources(&self) -> Vec<String> {
        self.state().live_resources()
    }

    /// How often the calls whose names start with `prefix` have been made. An empty prefix counts
    /// them all.
    pub fn calls(&self, prefix: &str) -> u64 {
        let state = self.state();
        state.calls.iter().filter(|(name, _)| name.starts_with(prefix)).map(|(_, n)| n).sum()
    }

    /// Takes the copies logged since the last call. See [`Config::log_copies`].
    pub fn take_copies(&self) -> Vec<LoggedCopy> {
        std::mem::take(&mut self.state().copy_log)
    }

    /// Arms a fault in place of the current one; `None` disarms it. A context fault that has
    /// struck lasts all the same.
    pub fn set_fault(&self, fault: Option<Fault>) {
        self.state().fault = fault;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }
}

impl fmt::Debug for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulator").finish_non_exhaustive()
    }
}

/// Where the bytes behind a simulated address are kept.
///
/// Device addresses carry a tag in their top byte, so that a host access by mistake crashes. A
/// kernel's stand-in removes the tag with this function.
///
/// ```
/// # use cuda_attr::{sim::*, *};
/// # let driver = Driver::simulated(Config::default())?;
/// # let (device, simulator) = (driver.device(0)?, driver.simulator().unwrap());
/// let text = device.register(b"ab".to_vec())?;
/// // SAFETY: the buffer is alive, and no work is queued on it.
/// assert_eq!(unsafe { host_pointer(text.address()).read() }, b'a');
/// # Ok::<(), Error>(())
/// ```
pub fn host_pointer(address: CUdeviceptr) -> *mut u8 {
    ptr::with_exposed_provenance_mut(memory::untagged(address) as usize)
}

/// A misuse of the driver that real hardware may punish only now and then.
///
/// ```
/// # use cuda_attr::{sim::*, *};
/// # let driver = Driver::simulated(Config::default())?;
/// # let (device, simulator) = (driver.device(0)?, driver.simulator().unwrap());
/// let gpu = device.alloc::<u8>(1)?;
/// let memset = device.driver().functions().cuMemsetD8Async.unwrap();
/// for stream in [device.new_stream()?, device.new_stream()?] {
///     // SAFETY: the buffer outlives the work. It is not declared, so nothing orders the two writes.
///     stream.enqueue(&[], &mut [], |raw| unsafe { memset(gpu.address(), 1, 1, raw) })?;
/// }
/// device.synchronize()?;
/// assert!(matches!(simulator.problems()[..], [Problem::Race(_)]));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Problem {
    /// Two accesses to the same bytes, at least one of them a write, that nothing orders.
    Race(String),
    /// Memory was used after its release, or released under work that nobody waited for.
    UseAfterFree(String),
    /// A handle or a device address that the driver never gave out, or has taken back.
    Invalid(String),
}

/// One entry of a copy call, as the driver received it.
///
/// ```
/// # use cuda_attr::{sim::*, *};
/// let driver = Driver::simulated(Config::default().log_copies(true))?;
/// let device = driver.device(0)?;
/// let simulator = driver.simulator().unwrap();
/// device.alloc::<u8>(2)?.copy_from_slice(b"ab", &device.new_stream()?)?;
/// assert!(matches!(simulator.take_copies()[..], [LoggedCopy { call: "cuMemcpyAsync", bytes: 2, .. }]));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LoggedCopy {
    /// The call's exported name.
    pub call: &'static str,
    /// The entry's size.
    pub bytes: usize,
    /// The entry's attributes, if the call takes any.
    pub attributes: Option<CUmemcpyAttributes>,
}

/// Every slot for a simulator is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TooManySimulators;

impl fmt::Display for TooManySimulators {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} simulated drivers are alive already; drop one first", slots::COUNT)
    }
}

impl Error for TooManySimulators {}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
