//! A module of kernels. A mover loads it at its start, and if memory runs out then, again when a copy needs it.

use std::ffi::CStr;
use std::sync::OnceLock;

use crate::driver::Handle;
use crate::sys::{CUfunc_st, CUresult};
use crate::{Device, Error, Result};

pub(crate) struct LazyModule {
    ptx: &'static CStr,
    names: &'static [&'static CStr],
    functions: OnceLock<Vec<Handle<CUfunc_st>>>,
    /// An error that another try would only repeat, at the cost of another wait for the whole device.
    lasting_error: OnceLock<Error>,
    /// Memory may be free again later, so this error does not stop the next try.
    out_of_memory: OnceLock<Error>,
}

impl LazyModule {
    pub fn new(ptx: &'static CStr, names: &'static [&'static CStr]) -> Self {
        Self {
            ptx,
            names,
            functions: OnceLock::new(),
            lasting_error: OnceLock::new(),
            out_of_memory: OnceLock::new(),
        }
    }

    #[inline]
    pub fn load(&self, device: &Device) -> Result<(), &Error> {
        if self.functions.get().is_some() {
            return Ok(());
        }
        if let Some(error) = self.lasting_error.get() {
            return Err(error);
        }
        match self
            .names
            .iter()
            .map(|name| device.engine().modules.function(self.ptx, name))
            .collect()
        {
            Ok(functions) => _ = self.functions.set(functions),
            Err(error) if Error::code(&error) == Some(CUresult::CUDA_ERROR_OUT_OF_MEMORY) => {
                return Err(self.out_of_memory.get_or_init(|| error));
            }
            Err(error) => return Err(self.lasting_error.get_or_init(|| error)),
        }
        Ok(())
    }

    /// Why the last try failed, if it did.
    pub fn error(&self) -> Option<&Error> {
        self.lasting_error
            .get()
            .or(self.out_of_memory.get())
            .filter(|_| self.functions.get().is_none())
    }

    /// The kernels, in the order of their names. They are valid while their device lives.
    pub fn functions(&self) -> &[Handle<CUfunc_st>] {
        self.functions.get().expect("a route takes only kernels that have loaded")
    }
}
