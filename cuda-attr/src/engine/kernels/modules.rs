//! Loaded kernels. Loading or unloading a module waits for the whole device, so each is loaded once
//! and stays until the device's last handle goes.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ptr;
use std::sync::Arc;

use crate::device::Context;
use crate::driver::{Handle, call};
use crate::sync::{Mutex, lock};
use crate::sys::{CUfunc_st, CUmod_st};
use crate::{Result, trace};

pub(crate) struct Modules {
    context: Arc<Context>,
    loaded: Mutex<Vec<(&'static CStr, Handle<CUmod_st>)>>,
}

impl Modules {
    pub fn new(context: &Arc<Context>) -> Self {
        Self { context: Arc::clone(context), loaded: Mutex::default() }
    }

    pub fn function(&self, ptx: &'static CStr, name: &CStr) -> Result<Handle<CUfunc_st>> {
        let (driver, _entered) = (&self.context.driver, self.context.enter_relaxed()?);
        let known = lock(&self.loaded)
            .iter()
            .find(|(source, _)| ptr::eq(*source, ptx))
            .map(|(_, module)| module.0);
        let (mut module, mut function) = (known.unwrap_or(ptr::null_mut()), ptr::null_mut());
        // Two threads may both get here and load it, which is better than one waiting for the other.
        if known.is_none() {
            let _span = trace::wait("the whole device, to load kernels", || true);
            // SAFETY: `module` is writable.
            unsafe { call!(driver, cuModuleLoadData(&mut module, ptx.as_ptr().cast())) }?;
            lock(&self.loaded).push((ptx, Handle(module)));
        }
        // SAFETY: the module is loaded, and `function` is writable.
        unsafe { call!(driver, cuModuleGetFunction(&mut function, module, name.as_ptr())) }?;
        Ok(Handle(function))
    }
}

impl Drop for Modules {
    fn drop(&mut self) {
        for (_, module) in lock(&self.loaded).drain(..) {
            // SAFETY: whoever launches a kernel holds the device until the launch has finished.
            self.context.release(|driver| unsafe { call!(driver, cuModuleUnload(module.0)) });
        }
    }
}
