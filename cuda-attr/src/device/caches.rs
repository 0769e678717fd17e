//! Memory that others keep for reuse, and give up when the device is trimmed.

use std::sync::{Arc, Weak};

use crate::sync::{Mutex, lock};

pub(crate) trait Cache: Send + Sync {
    /// Releases what no call is using, and returns whether there was any.
    fn give_up(&self) -> bool;
}

#[derive(Default)]
pub(crate) struct Caches(Mutex<Vec<Weak<dyn Cache>>>);

impl Caches {
    pub fn add(&self, cache: &Arc<impl Cache + 'static>) {
        let mut caches = lock(&self.0);
        caches.retain(|known| known.strong_count() > 0);
        caches.push(Arc::downgrade(cache) as _);
    }

    pub fn give_up(&self) -> bool {
        let caches = lock(&self.0).clone();
        caches.iter().filter_map(Weak::upgrade).fold(false, |any, cache| cache.give_up() | any)
    }
}
