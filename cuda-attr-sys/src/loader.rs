//! Fills the table from a shared library.

use std::error::Error;
use std::ffi::{CStr, c_void};
use std::path::Path;
use std::sync::Arc;
use std::{fmt, ptr};

use libloading::Library;

use crate::Functions;
use crate::table::OtherSymbols;

/// The name under which the system's driver is installed.
pub const LIBRARY_NAME: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

/// A library could not be opened. It prints the system's reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoadError(String);

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for LoadError {}

impl Functions {
    /// Opens the library at `path`, such as [`LIBRARY_NAME`], and looks up every row.
    ///
    /// The library is never unloaded: the driver keeps threads of its own. On Windows,
    /// [`LIBRARY_NAME`] is looked for in System32 only.
    ///
    /// # Errors
    ///
    /// The library cannot be opened. A missing symbol is no error; its row is `None`.
    ///
    /// # Safety
    ///
    /// The library's initialisers must be safe to run, and whatever it exports under a driver
    /// call's name must have that call's signature.
    pub unsafe fn load(path: impl AsRef<Path>) -> Result<Self, LoadError> {
        // SAFETY: the caller vouches for the initialisers.
        let library = unsafe { open(path.as_ref()) }
            .map_err(|error| LoadError(error.source().unwrap_or(&error).to_string()))?;
        let library: &'static Library = Box::leak(Box::new(library));
        let lookup = |name: &CStr| {
            // SAFETY: an address is only read here, and the library is never unloaded.
            unsafe { library.get::<*const c_void>(name) }.map_or(ptr::null(), |symbol| *symbol)
        };
        // SAFETY: the caller promises that each symbol has its row's signature.
        let functions = unsafe { Self::load_with(lookup) };
        Ok(Self { other_symbols: Some(OtherSymbols(Arc::new(lookup))), ..functions })
    }
}

/// # Safety
///
/// The library's initialisers must be safe to run.
unsafe fn open(path: &Path) -> Result<Library, libloading::Error> {
    // The usual search starts in folders where anyone may have put a file of that name.
    #[cfg(windows)]
    if path.as_os_str().eq_ignore_ascii_case(LIBRARY_NAME) {
        use libloading::os::windows::{LOAD_LIBRARY_SEARCH_SYSTEM32, Library};
        // SAFETY: the caller promises that the library's initialisers are safe to run.
        return unsafe { Library::load_with_flags(LIBRARY_NAME, LOAD_LIBRARY_SEARCH_SYSTEM32) }
            .map(Into::into);
    }
    // SAFETY: the caller promises that the library's initialisers are safe to run.
    unsafe { Library::new(path.as_os_str()) }
}
