//! Owners of memory that could not be dropped where they were given up.
//!
//! A graph lets go of its memory on a thread that may not call the driver, and another library's slice
//! cannot be freed while its stream is capturing. Dropping either can wait for the device or ruin a capture,
//! and we cannot see other libraries' captures. So only a call that may wait for the whole device drops them.

use std::mem;

use crate::Device;
use crate::sync::{Mutex, lock};

/// While it has entries, this list holds a `Device`, which owns the list. The cycle is deliberate: it keeps the device
/// from being destroyed on one of the driver's callback threads.
#[derive(Default)]
pub(crate) struct DeferredDrops(Mutex<State>);

#[derive(Default)]
struct State {
    owners: Vec<Box<dyn Send>>,
    device: Option<Device>,
}

impl DeferredDrops {
    /// Takes the owners, and a handle of the device that this list belongs to. It makes no driver call.
    pub fn add(&self, device: Device, owners: impl IntoIterator<Item = Box<dyn Send>>) {
        let mut state = lock(&self.0);
        state.owners.extend(owners);
        // The handle that this replaces is not the last, while the lock keeps the new one here.
        state.device = Some(device);
    }

    /// Drops the owners, and returns whether there were any. The caller must hold a handle of the device.
    pub fn collect(&self) -> bool {
        let State { owners, device: _device } = mem::take(&mut *lock(&self.0));
        !owners.is_empty()
    }
}
