//! Keeps one allocation alive for several owners, such as the parts of a split buffer.

use std::mem;

use super::fences::Fences;
use crate::sync::{Mutex, ignore_poison, lock};

/// Releases memory, given the work that may still use it; or leaks it, given `None`.
pub(crate) type ReleaseFn = Box<dyn FnOnce(Option<Fences>) + Send>;

/// Keeps an allocation until all who share it have gone. The buffer that owned it leaves its release
/// here when it is dropped.
#[derive(Default)]
pub(crate) struct SharedOwner {
    pending: Mutex<Fences>,
    ending: Mutex<Ending>,
}

#[derive(Default)]
struct Ending {
    must_leak: bool,
    release: Option<ReleaseFn>,
}

impl SharedOwner {
    /// `fences` is `None` if the owner's work could not be waited for.
    pub fn leave(&self, fences: Option<Fences>, release: Option<ReleaseFn>) {
        let mut ending = lock(&self.ending);
        ending.must_leak |= fences.is_none();
        ending.release = ending.release.take().or(release);
        drop(ending);
        fences.into_iter().flatten().for_each(|fence| Fences::add_shared(&self.pending, fence));
    }
}

impl Drop for SharedOwner {
    fn drop(&mut self) {
        let Ending { must_leak, release } = mem::take(ignore_poison(self.ending.get_mut()));
        if let Some(release) = release {
            release((!must_leak).then(|| mem::take(ignore_poison(self.pending.get_mut()))));
        }
    }
}
