//! Starts this crate's threads.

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
