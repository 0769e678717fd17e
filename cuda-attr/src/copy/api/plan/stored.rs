//! What every plan keeps.

use crate::copy::check::{Checked, Placement};
use crate::copy::queue::Target;
use crate::copy::route::Table;
use crate::copy::with_buffers::TableUse;
use crate::stream::Tracked;
use crate::{DeviceBuffer, Error, Result, Route, Side};

/// A checked copy, with its entries on the device if a mover's kernel can take it.
pub(super) struct Stored {
    pub checked: Checked<'static>,
    table: Option<(Table, DeviceBuffer<u64>)>,
}

impl Stored {
    pub fn new(checked: Checked<'_>, buffers: [usize; 2], target: Target<'_>) -> Result<Self> {
        let table = target.mover.map(|it| it.tabulate(&checked, buffers)).transpose()?.flatten();
        Ok(Self { checked: checked.into_owned(), table })
    }

    /// Checks where the sides live, and runs `submit` with the table if the target can use it.
    pub fn with_table(
        &self,
        placement: [Placement; 2],
        target: Target<'_>,
        submit: impl FnOnce(Option<TableUse<'_>>) -> Result<Route>,
    ) -> Result<Route> {
        if let Some(side) = (0..2).find(|&it| placement[it] != self.checked.placement[it]) {
            return Err(Error::UnlikePlan { side: SIDES[side], buffer: 0, what: "its device" });
        }
        let is_usable = |memory| {
            target.mover.is_some()
                && Placement::of(memory, target.stream.device()) == Placement::Device
        };
        match self.table.as_ref().filter(|it| is_usable(&it.1)) {
            Some((table, memory)) => {
                submit(Some(TableUse { table, reads: &[memory.tracker()], writes: None }))
            }
            None => submit(None),
        }
    }
}

pub(super) const SIDES: [Side; 2] = [Side::Source, Side::Destination];
