//! What the engine keeps for each device: its loaded kernels, its follow-ups, and the rings of its movers.

use std::any::Any;
use std::panic::RefUnwindSafe;
use std::sync::{Arc, Weak};

use super::follow_up::FollowUpList;
use crate::Device;
use crate::device::{Extension, FollowUp, WaitScope};
use crate::engine::kernels::Modules;
use crate::engine::ring::Ring;
use crate::sync::{Mutex, lock};

pub(crate) struct DeviceState {
    /// Dropping these waits for the launches behind them, so they come before the modules.
    pub follow_ups: FollowUpList,
    rings: Mutex<Vec<Weak<Ring>>>,
    pub modules: Modules,
}

// Every field is behind a lock, and no lock guards an invariant that a panic could break.
impl RefUnwindSafe for DeviceState {}

impl Device {
    pub(crate) fn engine(&self) -> &DeviceState {
        let create = || DeviceState {
            follow_ups: FollowUpList::default(),
            rings: Mutex::default(),
            modules: Modules::new(self.context()),
        };
        let state: &dyn Any = &**self.extension_slot().get_or_init(|| Box::new(create()));
        state.downcast_ref().expect("the engine is a device's only extension")
    }
}

impl DeviceState {
    /// Lets a trim of the device take back the ring's memory.
    pub fn add_ring(&self, ring: &Arc<Ring>) {
        let mut rings = lock(&self.rings);
        rings.retain(|known| known.strong_count() > 0);
        rings.push(Arc::downgrade(ring));
    }
}

impl Extension for DeviceState {
    fn follow_up(&self, scope: WaitScope<'_>) -> Option<Arc<dyn FollowUp>> {
        match scope {
            WaitScope::Stream(stream) => self.follow_ups.of_stream(stream),
            WaitScope::UpTo(fence) => self.follow_ups.up_to(fence),
            WaitScope::Device => self.follow_ups.all(),
        }
        .unless_empty()
    }

    fn release_unused(&self, gives_up_caches: bool) -> bool {
        self.follow_ups.sweep();
        let rings = if gives_up_caches { lock(&self.rings).clone() } else { Vec::new() };
        rings.iter().filter_map(Weak::upgrade).fold(false, |any, ring| ring.give_up() | any)
    }
}
