//! What every plan keeps.

use std::slice;

use crate::copy::Placement;
use crate::copy::accelerator::Prepared;
use crate::copy::check::Checked;
use crate::copy::exec::Located;
use crate::copy::queue::Target;
use crate::copy::side::Place;
use crate::copy::submit::DeviceEntries;
use crate::stream::{Buffers, Tracker};
use crate::{Error, Result, Side};

/// A checked copy, with its entries on the device if the queue that planned it can use them.
pub(super) struct Stored {
    pub checked: Checked<'static>,
    placement: [Placement; 2],
    prepared: Option<Prepared>,
}

impl Stored {
    pub fn new(checked: &Checked<'_>, places: &[Place<'_>; 2], target: Target<'_>) -> Result<Self> {
        let copy = Located::new(checked, places, true);
        let prepared =
            target.accelerator.map_or(Ok(None), |accelerator| accelerator.prepare(&copy))?;
        Ok(Self { checked: checked.to_stored()?, placement: copy.placement(), prepared })
    }

    /// Checks that the sides live where the planned ones did.
    pub fn check_places(&self, places: &[Place<'_>; 2]) -> Result<()> {
        let has_moved =
            |&side: &Side| places[side as usize].placement != self.placement[side as usize];
        let moved = [Side::Source, Side::Destination].into_iter().find(has_moved);
        moved.map_or(Ok(()), |side| Err(Error::UnlikePlan { side, buffer: 0, what: "its device" }))
    }

    /// Runs `submit` with the entries on the device, if the target can use them.
    pub fn with_entries<R>(
        &self,
        target: Target<'_>,
        submit: impl FnOnce(Option<DeviceEntries<'_>>) -> R,
    ) -> R {
        let is_usable = |prepared: &&Prepared| {
            target.accelerator.is_some()
                && Placement::of(&prepared.memory, target.device()) == Placement::Device
        };
        let Some(Prepared { memory, table }) = self.prepared.as_ref().filter(is_usable) else {
            return submit(None);
        };
        let access = &mut Buffers::<_, Tracker> { reads: slice::from_ref(memory), writes: &mut [] };
        submit(Some(DeviceEntries { table: &*table.0, access }))
    }
}
