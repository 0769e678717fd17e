//! Joint ownership of one allocation.

use std::sync::{Mutex, PoisonError};

use super::tracker::add_reader;
use crate::device::Fence;
use crate::lock;

/// Releases memory, given the work that may still use it; or leaks it, given `None`.
pub(crate) type Release = Box<dyn FnOnce(Option<Vec<Fence>>) + Send>;

/// Keeps an allocation until all who share it have gone. The buffer that owned it leaves its release
/// here when it is dropped.
#[derive(Default)]
pub(crate) struct Keeper(Mutex<Left>);

#[derive(Default)]
struct Left {
    fences: Vec<Fence>,
    must_leak: bool,
    release: Option<Release>,
}

impl Keeper {
    /// `fences` is `None` if the owner's work could not be waited for.
    pub fn leave(&self, fences: Option<Vec<Fence>>, release: Option<Release>) {
        let mut left = lock(&self.0);
        left.must_leak |= fences.is_none();
        fences.into_iter().flatten().for_each(|it| add_reader(&mut left.fences, it));
        left.release = left.release.take().or(release);
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let left = std::mem::take(self.0.get_mut().unwrap_or_else(PoisonError::into_inner));
        if let Some(release) = left.release {
            release((!left.must_leak).then_some(left.fences));
        }
    }
}
