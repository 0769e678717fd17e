//! Joint ownership of one allocation.

use std::mem;
use std::sync::{Mutex, PoisonError};

use super::tracker::add_reader;
use crate::device::Fence;
use crate::lock;

/// Releases memory, once it has been given the work that may still use it.
pub(crate) type Release = Box<dyn FnOnce(Vec<Fence>) + Send>;

/// Keeps an allocation until all who share it have gone. The buffer that owned it leaves its release
/// here when it is dropped.
#[derive(Default)]
pub(crate) struct Keeper(Mutex<(Vec<Fence>, Option<Release>)>);

impl Keeper {
    pub fn leave(&self, fences: Vec<Fence>, release: Option<Release>) {
        let (all, kept) = &mut *lock(&self.0);
        fences.into_iter().for_each(|it| add_reader(all, it));
        *kept = kept.take().or(release);
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let state = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        if let (fences, Some(release)) = mem::take(state) {
            release(fences);
        }
    }
}
