//! The part that every plan has: a validated copy, and perhaps its entries in device memory.

use std::slice;

use crate::copy::check::ValidatedCopy;
use crate::copy::{Endpoint, Placement, QueueTarget, ResolvedCopy};
use crate::engine::copy::EngineCopy;
use crate::engine::kernels::UploadedTable;
use crate::engine::mover::MoverState;
use crate::engine::submit::DeviceEntries;
use crate::order::{BufferAccess, Tracker};
use crate::{Error, Result, Side};

/// A checked copy, with its entries on the device if the queue that planned it can use them.
pub(super) struct StoredCopy {
    pub validated: ValidatedCopy<'static>,
    placement: [Placement; 2],
    prepared: Option<UploadedTable>,
}

impl StoredCopy {
    pub fn new(
        validated: &ValidatedCopy<'_>,
        endpoints: &[Endpoint<'_>; 2],
        target: QueueTarget<'_>,
    ) -> Result<Self> {
        let copy = ResolvedCopy::new(validated, endpoints, true);
        let prepared = match MoverState::behind(target) {
            Some(mover) => mover.upload_entries(&EngineCopy::plain(copy))?,
            None => None,
        };
        Ok(Self { validated: validated.to_stored()?, placement: copy.placement(), prepared })
    }

    /// Checks that the sides live where the planned ones did.
    pub fn check_placement(&self, endpoints: &[Endpoint<'_>; 2]) -> Result<()> {
        let has_moved =
            |&side: &Side| endpoints[side as usize].placement != self.placement[side as usize];
        let moved = [Side::Source, Side::Destination].into_iter().find(has_moved);
        moved.map_or(Ok(()), |side| Err(Error::UnlikePlan { side, buffer: 0, what: "its device" }))
    }

    /// Runs `submit` with the entries on the device, if the target can use them.
    pub fn with_entries<R>(
        &self,
        target: QueueTarget<'_>,
        submit: impl FnOnce(Option<DeviceEntries<'_>>) -> R,
    ) -> R {
        let is_usable = |prepared: &&UploadedTable| {
            MoverState::behind(target).is_some()
                && Placement::of(&prepared.memory, target.device()) == Placement::Device
        };
        let Some(UploadedTable { memory, table }) = self.prepared.as_ref().filter(is_usable) else {
            return submit(None);
        };
        let access =
            &mut BufferAccess::<_, Tracker> { reads: slice::from_ref(memory), writes: &mut [] };
        submit(Some(DeviceEntries { table, access }))
    }
}
