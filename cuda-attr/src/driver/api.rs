//! Loads the driver's library, and turns the result codes of its calls into errors.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io, mem, ptr};

use super::support::DriverSupport;
use super::version::{Feature, Version};
#[cfg(feature = "sim")]
use crate::sim::Simulator;
use crate::sync::{Mutex, ignore_poison, lock, may_switch_threads};
use crate::sys::{CUresult, Functions, LIBRARY_NAME};
use crate::{Error, IoError, Result};

/// Calls a row of the table, and turns its result code into a `Result`.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),* $(,)?)) => {
        match $driver.functions().$name {
            Some(function) => $driver.check(stringify!($name), function($($argument),*)),
            None => Err($crate::Error::MissingSymbol { name: stringify!($name) }),
        }
    };
}
pub(crate) use call;

/// A pointer that the driver gave us, and that any thread may use.
pub(crate) struct Handle<T>(pub *mut T);

// SAFETY: the driver is thread-safe, and its handles are never dereferenced here.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: a shared reference only lets another thread copy the pointer, which the driver accepts from any thread.
unsafe impl<T> Sync for Handle<T> {}

/// Where the system's driver is tried after its plain name. WSL's folder can be off the library path.
const OTHER_PATHS: &[&str] =
    if cfg!(target_os = "linux") { &["/usr/lib/wsl/lib/libcuda.so.1"] } else { &[] };

/// A faulted context fails every `Drop`, so the list must not grow for ever.
const MAX_DROP_ERRORS: usize = 64;

/// The CUDA driver. Cloning is cheap, and two loads of one library give equal drivers.
///
/// ```
/// # use cuda_attr::*;
/// let driver = Driver::simulated(Default::default())?; // On a GPU: Driver::load()?
/// assert_eq!((driver.version(), driver.device_count()?), (Version::new(13, 2), 1));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Driver(Arc<Inner>);

struct Inner {
    functions: Functions,
    support: DriverSupport,
    drop_errors: Mutex<Vec<Error>>,
    #[cfg(feature = "sim")]
    simulator: Option<Simulator>,
}

impl Driver {
    /// Loads the system's driver: on Linux from the library path or else from WSL's folder, and on
    /// Windows from System32. This needs no GPU.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// let driver = match Driver::load() {
    ///     Err(Error::LibraryNotFound { .. } | Error::StubLibrary) => Driver::simulated(Default::default())?,
    ///     driver => driver?,
    /// };
    /// assert!(driver.supports(Feature::Baseline));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::LibraryNotFound`], [`Error::StubLibrary`], [`Error::MissingSymbol`], or
    /// [`Error::DriverTooOld`] below CUDA 12.0.
    #[doc(alias = "cuDriverGetVersion")]
    pub fn load() -> Result<Self> {
        // SAFETY: the library at each of these paths is the CUDA driver.
        search(LIBRARY_NAME, OTHER_PATHS, |path| unsafe { Self::load_from(path) })
    }

    /// Loads the driver at `path`. The library is never unloaded.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// // SAFETY: there is no such file.
    /// let result = unsafe { Driver::load_from("/nowhere/libcuda.so.1") };
    /// assert!(matches!(result, Err(Error::LibraryNotFound { .. })));
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`load`](Self::load).
    ///
    /// # Safety
    ///
    /// Loading a library runs its code. If the file exists, it must be a CUDA driver, or else be
    /// harmless to load and export nothing under the name of a driver call.
    pub unsafe fn load_from(path: impl AsRef<Path>) -> Result<Self> {
        static LOADED: std::sync::Mutex<Vec<Driver>> = std::sync::Mutex::new(Vec::new());

        let path = path.as_ref();
        // SAFETY: the caller vouches for the library.
        let functions = unsafe { Functions::load(path) }
            .map_err(|cause| not_found(path, io::Error::other(cause)))?;
        // SAFETY: the table is a CUDA driver's, and its library stays loaded.
        let driver = unsafe { Self::from_functions(functions) }?;
        // Two paths to one library give one address.
        let identity =
            |driver: &Self| driver.functions().cuDriverGetVersion.map(|call| call as usize);
        let mut loaded = ignore_poison(LOADED.lock());
        if let Some(known) = loaded.iter().find(|known| identity(known) == identity(&driver)) {
            return Ok(known.clone());
        }
        loaded.push(driver.clone());
        Ok(driver)
    }

    /// Wraps a table that you filled yourself, to trace calls or to hide some. The result is a
    /// driver of its own, equal to no other.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let driver = Driver::simulated(Default::default())?;
    /// let mut functions = driver.functions().clone();
    /// functions.cuMemcpyWithAttributesAsync = None;
    /// // SAFETY: these are that driver's functions, and it outlives this one.
    /// let lesser = unsafe { Driver::from_functions(functions) }?;
    /// assert!(!lesser.supports(Feature::CopyWithAttributes));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::StubLibrary`], [`Error::MissingSymbol`], or [`Error::DriverTooOld`] below CUDA
    /// 12.0.
    ///
    /// # Safety
    ///
    /// Each function must behave as the CUDA driver's does, for as long as this driver or anything
    /// made from it lives.
    pub unsafe fn from_functions(functions: Functions) -> Result<Self> {
        Inner::new(functions).map(|inner| Self(Arc::new(inner)))
    }

    #[cfg(feature = "sim")]
    pub(crate) fn from_simulator(simulator: Simulator) -> Result<Self> {
        let inner = Inner::new(simulator.functions())?;
        Ok(Self(Arc::new(Inner { simulator: Some(simulator), ..inner })))
    }

    /// The simulator behind this driver, if it is a simulated one.
    #[cfg(feature = "sim")]
    pub fn simulator(&self) -> Option<&Simulator> {
        self.0.simulator.as_ref()
    }

    /// The newest CUDA version that the driver supports.
    pub fn version(&self) -> Version {
        self.0.support.version
    }

    /// Whether the driver has `feature`. This needs no GPU.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// let driver = Driver::simulated(sim::Config::new(12, 8))?;
    /// assert!(driver.supports(Feature::CopyBatch) && !driver.supports(Feature::Discard));
    /// # Ok::<(), Error>(())
    /// ```
    #[inline]
    pub fn supports(&self, feature: Feature) -> bool {
        self.0.support.has(feature)
    }

    /// Like [`supports`](Self::supports), with an error that says what to do.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// let error = Driver::simulated(sim::Config::new(13, 0))?.require(Feature::CopyWithAttributes).unwrap_err();
    /// assert!(error.to_string().contains("requires CUDA 13.2"));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::DriverTooOld`], or [`Error::MissingSymbol`] if the version promises too much.
    #[inline]
    pub fn require(&self, feature: Feature) -> Result<()> {
        self.0.support.require(feature)
    }

    pub(crate) fn support(&self) -> &DriverSupport {
        &self.0.support
    }

    /// The raw function table.
    pub fn functions(&self) -> &Functions {
        &self.0.functions
    }

    /// Looks up any driver call by its exact exported name, in the library that this driver was loaded from.
    ///
    /// `since` is the first CUDA version that exports the name. Include a suffix such as `_v2` where `cuda.h` maps the
    /// call to one. On the simulator, `sim::Config::symbol` supplies the calls that it does not model.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let driver = Driver::simulated(Default::default())?;
    /// type GetCount = unsafe extern "C" fn(*mut i32) -> sys::CUresult;
    /// // SAFETY: this is the call's signature in `cuda.h`.
    /// let get_count = unsafe { driver.lookup::<GetCount>(c"cuDeviceGetCount", Version::new(2, 0)) }?;
    /// # driver.device_count()?;
    /// let mut count = 0;
    /// // SAFETY: `count` is writable.
    /// driver.check("cuDeviceGetCount", unsafe { get_count(&mut count) })?;
    /// assert_eq!(count, 1);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::DriverTooOldForCall`] if the driver is older than `since`, or else [`Error::MissingSymbol`].
    ///
    /// # Safety
    ///
    /// `F` must be an `unsafe extern "C" fn` pointer with the call's signature.
    #[doc(alias = "cuGetProcAddress", alias = "dlsym")]
    pub unsafe fn lookup<F: Copy>(&self, name: &'static CStr, since: Version) -> Result<F> {
        const { assert!(size_of::<F>() == size_of::<usize>(), "`F` must be a function pointer") };
        let address = self.functions().lookup(name);
        let name = name.to_str().unwrap_or("a name that is not UTF-8");
        let found = self.version();
        if found < since {
            return Err(Error::DriverTooOldForCall { name, required: since, found });
        }
        let address = address.ok_or(Error::MissingSymbol { name })?;
        // SAFETY: the address is that of the function, and the caller promises that `F` is a pointer to it.
        Ok(unsafe { mem::transmute_copy(&address) })
    }

    /// Takes the errors that had no caller to go to, oldest first: those met in a `Drop`, or while
    /// restoring a thread's context. At most 64 are kept.
    ///
    /// Memory that such an error left in doubt was leaked, not freed.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// let fault = sim::Fault::new(sys::CUresult::CUDA_ERROR_UNKNOWN).on("cuStreamDestroy");
    /// device.driver().simulator().unwrap().set_fault(Some(fault));
    /// drop(device.new_stream()?);
    /// assert_eq!(device.driver().take_drop_errors().len(), 1);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn take_drop_errors(&self) -> Vec<Error> {
        mem::take(&mut lock(&self.0.drop_errors))
    }

    /// Keeps an error for [`take_drop_errors`](Self::take_drop_errors).
    #[inline]
    pub(crate) fn report(&self, result: Result<()>) {
        if let Err(error) = result {
            self.keep(error);
        }
    }

    #[cold]
    fn keep(&self, error: Error) {
        let mut errors = lock(&self.0.drop_errors);
        if errors.len() < MAX_DROP_ERRORS {
            errors.push(error);
        }
    }

    #[inline]
    pub(crate) fn require_same(&self, other: &Self) -> Result<()> {
        if self == other { Ok(()) } else { Err(Error::DifferentDrivers) }
    }

    /// Turns the result code of a raw driver call into a `Result`. `call` is the name that the error will show.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let driver = Driver::simulated(Default::default())?;
    /// let error = driver.check("cuModuleLoadData", sys::CUresult::CUDA_ERROR_INVALID_PTX).unwrap_err();
    /// assert_eq!(error.to_string(), "cuModuleLoadData failed with CUDA_ERROR_INVALID_PTX (218)");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Any code but `CUDA_SUCCESS` is an error, and [`Error::code`] returns it.
    #[inline]
    pub fn check(&self, call: &'static str, code: CUresult) -> Result<()> {
        may_switch_threads();
        if code == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(self.0.error(call, code)) }
    }
}

fn not_found(path: &Path, cause: io::Error) -> Error {
    let reason = cause.to_string();
    Error::LibraryNotFound { path: path.to_owned(), reason, source: IoError::new(cause) }
}

/// Loads the first library that opens. If none does, the error gives the reason for each.
fn search<T>(first: &str, others: &[&str], load: impl Fn(&str) -> Result<T>) -> Result<T> {
    let mut result = load(first);
    for other in others {
        let Err(Error::LibraryNotFound { reason, .. }) = &mut result else { break };
        match load(other) {
            Err(Error::LibraryNotFound { reason: why, .. }) => {
                *reason += &format!("; nor from {other}: {why}");
            }
            found => return found,
        }
    }
    result
}

impl Inner {
    /// Asks the table for its version. Each caller has made sure that the functions are a real driver's.
    fn new(functions: Functions) -> Result<Self> {
        let name = "cuDriverGetVersion";
        let get_version = functions.cuDriverGetVersion.ok_or(Error::MissingSymbol { name })?;
        let mut raw = 0;
        // SAFETY: `raw` is writable.
        let code = unsafe { get_version(&mut raw) };
        let inner = Self {
            support: DriverSupport::new(Version::from_raw(raw.try_into().unwrap_or(0)), &functions),
            functions,
            drop_errors: Mutex::default(),
            #[cfg(feature = "sim")]
            simulator: None,
        };
        if code != CUresult::CUDA_SUCCESS {
            return Err(inner.error(name, code));
        }
        inner.support.require(Feature::Baseline)?;
        Ok(inner)
    }

    #[cold]
    fn error(&self, call: &'static str, code: CUresult) -> Error {
        match code {
            CUresult::CUDA_ERROR_STUB_LIBRARY => Error::StubLibrary,
            CUresult::CUDA_ERROR_NO_DEVICE => Error::NoDevice,
            CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH
            | CUresult::CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE => {
                Error::DriverMismatch { library: self.support.version, code }
            }
            _ => Error::Driver { call, code, name: code.name().or_else(|| self.error_name(code)) },
        }
    }

    /// Asks the driver for the name of a code that is newer than our bindings.
    fn error_name(&self, code: CUresult) -> Option<&'static str> {
        let mut name = ptr::null();
        // SAFETY: `name` is writable.
        let answer = unsafe { self.functions.cuGetErrorName?(code, &mut name) };
        if answer != CUresult::CUDA_SUCCESS || name.is_null() {
            return None;
        }
        // SAFETY: it is a static string of a library that is never unloaded.
        unsafe { CStr::from_ptr(name) }.to_str().ok()
    }
}

impl PartialEq for Driver {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Driver {}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        #[cfg(feature = "sim")]
        if self.simulator().is_some() {
            f.write_str("simulated ")?;
        }
        write!(f, "CUDA {} driver", self.0.support.version)
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Driver({self})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_path_is_tried_only_if_no_earlier_one_opens() {
        let load = |path: &str| match path {
            "stub" => Err(Error::StubLibrary),
            "driver" => Ok(()),
            _ => Err(not_found(path.as_ref(), io::Error::other("absent"))),
        };
        assert_eq!(search("missing", &["driver"], load), Ok(()));
        assert_eq!(search("stub", &["driver"], load), Err(Error::StubLibrary));
        let text = search("usual", &["wsl"], load).unwrap_err().to_string();
        assert!(text.contains("from usual: absent; nor from wsl: absent"), "{text}");
    }
}
