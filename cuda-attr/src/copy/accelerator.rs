//! What a queue may add to the driver's routes, without the core depending on it.

#![allow(unsafe_code)]

use std::any::Any;
use std::panic::AssertUnwindSafe;

use super::exec::{Located, Steps};
use super::route::Capabilities;
use crate::{DeviceBuffer, Result, Route};
#[cfg(feature = "mover")]
use {
    super::{check::Checked, queue::Target, sides::Sides},
    crate::{Transfer, memory::Claim},
};

/// Carries a copy out by these steps, or with none by the core's own.
pub(crate) type Submit<'a> = dyn FnMut(Option<&dyn Steps>) -> Result<Route> + 'a;

pub(crate) trait Accelerator {
    /// Chooses steps for a copy, and returns what `submit` makes of them. On a capturing stream, only steps
    /// that can enter the graph may be chosen.
    fn route(
        &self,
        copy: &Located<'_>,
        on: &Capabilities<'_>,
        submit: &mut Submit<'_>,
    ) -> Result<Route>;

    /// Puts the entries of a plan on the device, if that helps.
    fn prepare(&self, copy: &Located<'_>) -> Result<Option<Prepared>>;

    /// Claims the blocks of a copy to or from a pool in files, and carries it out in the background.
    ///
    /// # Safety
    ///
    /// The copy must keep to the blocks of these sides.
    #[cfg(feature = "mover")]
    unsafe fn defer(
        &self,
        checked: &Checked<'_>,
        sides: Sides<'_, Claim<'_>>,
        target: Target<'_>,
    ) -> Result<Transfer>;
}

/// Entries on the device, and what only an accelerator knows about them.
pub(crate) struct Prepared {
    pub memory: DeviceBuffer<u64>,
    pub table: AssertUnwindSafe<Box<dyn Any + Send + Sync>>,
}
