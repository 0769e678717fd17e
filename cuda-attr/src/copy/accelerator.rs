//! What a queue may add to the driver's routes, without the core depending on it.

use std::any::Any;
use std::panic::AssertUnwindSafe;

use super::exec::{Located, Steps};
use super::route::Capabilities;
use crate::{DeviceBuffer, Result, Route};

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
}

/// Entries on the device, and what only an accelerator knows about them.
pub(crate) struct Prepared {
    pub memory: DeviceBuffer<u64>,
    pub table: AssertUnwindSafe<Box<dyn Any + Send + Sync>>,
}
