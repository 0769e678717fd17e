//! A set of fences that stands for some queued work.

use std::{slice, vec};

use super::fence::Fence;
use crate::device::StreamId;
use crate::sync::{Mutex, lock};

/// A shared set is first polled once it has this many streams.
const FEW_STREAMS: usize = 8;

/// The last fence on each stream. A stream's fences complete in order, so that one covers the others.
#[derive(Clone, Default)]
pub(crate) struct Fences(Vec<Fence>);

impl Fences {
    /// Returns the fence that is no longer needed, if the stream had one already.
    #[inline(always)]
    pub fn add(&mut self, mut fence: Fence) -> Option<Fence> {
        let Some(known) = self.0.iter_mut().find(|known| known.stream() == fence.stream()) else {
            self.0.push(fence);
            return None;
        };
        if fence.covers(known) {
            std::mem::swap(known, &mut fence);
        }
        Some(fence)
    }

    /// Adds to a set that threads share. Finished streams are forgotten before the set grows, so it can
    /// outlive any number of them. No driver call is made under the lock.
    #[inline(always)]
    pub fn add_shared(shared: &Mutex<Self>, fence: Fence) {
        let mut set = lock(shared);
        let replaced = set.add(fence);
        let is_full = replaced.is_none() && set.0.len() >= FEW_STREAMS.max(set.0.capacity());
        drop(set);
        if is_full {
            Self::forget_finished(shared);
        }
    }

    #[cold]
    fn forget_finished(shared: &Mutex<Self>) {
        let polled = lock(shared).clone();
        polled.iter().for_each(|fence| _ = fence.has_completed());
        let mut set = lock(shared);
        set.retain(|fence| !fence.is_known_complete());
        let pending = set.0.len();
        set.0.reserve(pending);
    }

    pub fn iter(&self) -> slice::Iter<'_, Fence> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn has_stream(&self, stream: StreamId) -> bool {
        self.iter().any(|fence| fence.stream() == stream)
    }

    #[inline]
    pub fn clear(&mut self) {
        // The usual case then makes no call to drop nothing.
        if !self.0.is_empty() {
            self.0.clear();
        }
    }

    pub fn retain(&mut self, keep: impl FnMut(&Fence) -> bool) {
        self.0.retain(keep);
    }
}

/// Fences that are known to be complete are left out.
impl Extend<Fence> for Fences {
    fn extend<I: IntoIterator<Item = Fence>>(&mut self, fences: I) {
        for fence in fences.into_iter().filter(|fence| !fence.is_known_complete()) {
            self.add(fence);
        }
    }
}

impl FromIterator<Fence> for Fences {
    fn from_iter<I: IntoIterator<Item = Fence>>(fences: I) -> Self {
        let mut set = Self::default();
        set.extend(fences);
        set
    }
}

impl IntoIterator for Fences {
    type Item = Fence;
    type IntoIter = vec::IntoIter<Fence>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
