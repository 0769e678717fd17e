//! Running the steps of a copy.

#![allow(unsafe_code)]

use super::staging::stage;
use super::{Executors, Located};
use crate::copy::route::Steps;
use crate::{Result, Route};

/// Enqueues the copy. A side that is staged has been read or written on return.
///
/// # Safety
///
/// `steps` must have been chosen for this copy and these executors, and the copy must not be empty.
/// Its memory must stay valid, and free of conflicting uses, until the stream has run it. A source
/// that is pageable, or whose permitted order is not `Stream`, must be ready now.
#[inline(always)]
pub(crate) unsafe fn run(steps: &Steps, copy: &Located<'_>, on: &Executors<'_>) -> Result<Route> {
    // SAFETY: the caller's contract.
    unsafe {
        match &steps.staging {
            None => on.transfer(steps.transfer, copy),
            Some(staging) => stage(staging, steps.transfer, copy, on),
        }
    }
}
