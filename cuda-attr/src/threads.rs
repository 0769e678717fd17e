//! Starts this crate's threads, and tells whether they still exist.

use std::process;
use std::thread::{Builder, JoinHandle};

use crate::{Error, Result};

/// Starts a thread called `cuda-attr-<name>`. `purpose` names it in the error if the system refuses.
pub(crate) fn spawn(
    name: &str,
    purpose: &'static str,
    body: impl FnOnce() + Send + 'static,
) -> Result<JoinHandle<()>> {
    let started = Builder::new().name(format!("cuda-attr-{name}")).spawn(body);
    started.map_err(|cause| Error::CannotStart { what: purpose, reason: cause.to_string() })
}

/// The process that started some threads. A child of `fork` has none of them, so it must never wait for one.
#[derive(Clone, Copy)]
pub(crate) struct HomeProcess(u32);

impl HomeProcess {
    pub fn current() -> Self {
        Self(process::id())
    }

    pub fn is_current(self) -> bool {
        self.0 == process::id()
    }
}
