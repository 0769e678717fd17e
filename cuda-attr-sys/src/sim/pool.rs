//! What a stream-ordered pool holds. It counts bytes, and does not model fragmentation.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::memory::Kind;
use super::schedule::Clock;

pub(super) struct Pool {
    pub kind: Kind,
    pub device: usize,
    /// The devices that can reach its memory.
    pub accessors: BTreeSet<usize>,
    pub max_bytes: usize,
    /// Whether an allocation that finds it full may wait for another stream's free.
    pub may_wait: bool,
    /// A destroyed pool stays until its memory has been freed, and the host has waited for that.
    pub is_destroyed: bool,
    pub used: usize,
    pub reserved: usize,
    /// For each stream, the frees that the host has not waited for, oldest first.
    frees: BTreeMap<usize, VecDeque<Free>>,
    /// The bytes of those frees.
    freeing: usize,
}

struct Free {
    after: Clock,
    bytes: usize,
}

impl Pool {
    pub fn new(kind: Kind, device: usize, max_bytes: usize) -> Self {
        Self {
            kind,
            device,
            accessors: (kind == Kind::Device).then_some(device).into_iter().collect(),
            max_bytes,
            may_wait: true,
            is_destroyed: false,
            used: 0,
            reserved: 0,
            frees: BTreeMap::new(),
            freeing: 0,
        }
    }

    pub fn idle_bytes(&self) -> usize {
        self.reserved - self.used - self.freeing
    }

    pub fn trim(&mut self, kept_bytes: usize) {
        self.reserved = self.reserved.min(kept_bytes.max(self.used + self.freeing));
    }

    pub fn free(&mut self, stream: usize, after: Clock, bytes: usize) {
        self.frees.entry(stream).or_default().push_back(Free { after, bytes });
        (self.used, self.freeing) = (self.used - bytes, self.freeing + bytes);
    }

    /// Makes the oldest frees of each stream idle, for as long as `accept` says and `wanted` bytes are not.
    /// It is given the stream, and the work that the free comes after.
    pub fn reclaim(&mut self, wanted: usize, mut accept: impl FnMut(usize, &Clock) -> bool) {
        for (&stream, queue) in &mut self.frees {
            while let missing @ 1.. =
                wanted.saturating_sub(self.reserved - self.used - self.freeing)
                && let Some(free) = queue.front_mut().filter(|free| accept(stream, &free.after))
            {
                let taken = missing.min(free.bytes);
                (free.bytes, self.freeing) = (free.bytes - taken, self.freeing - taken);
                if free.bytes == 0 {
                    queue.pop_front();
                }
            }
        }
        self.frees.retain(|_, queue| !queue.is_empty());
    }

    pub fn freeing_streams(&self) -> impl Iterator<Item = usize> {
        self.frees.keys().copied()
    }

    pub fn freeing_bytes(&self) -> usize {
        self.freeing
    }
}
