//! Resources that are kept for reuse, each with the work that may still use it.

use std::collections::BTreeMap;
use std::mem;
use std::ops::RangeInclusive;

use super::resource::{Resource, ResourceClass};
use crate::device::StreamId;
use crate::order::{Fence, Fences};
use crate::sync::{Mutex, lock};

/// An entry weighs a page at least, so that a bound on the weight also bounds their number.
const MIN_WEIGHT: usize = 4096;
/// A search gives up after this many queues whose oldest entry is busy.
const MAX_PROBES: usize = 16;

/// Entries of one class that wait for one stream form a queue. They become ready in order, so a search
/// looks only at the oldest, and costs the same however many there are.
#[derive(Default)]
pub(crate) struct ReuseCache(Mutex<State>);

#[derive(Default)]
struct State {
    entries: BTreeMap<Key, CachedResource>,
    weight: usize,
    count: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    class: ResourceClass,
    /// The stream of the entry's first fence. An entry without fences has the default id, which sorts first.
    stream: StreamId,
    ticket: u64,
    number: u64,
}

impl Key {
    fn first_of(class: ResourceClass, stream: StreamId) -> Self {
        Self { class, stream, ticket: 0, number: 0 }
    }
}

pub(crate) struct CachedResource {
    pub resource: Resource,
    pub pending: Fences,
}

impl CachedResource {
    fn weight(&self) -> usize {
        self.resource.bytes().max(MIN_WEIGHT)
    }
}

impl State {
    fn remove(&mut self, key: &Key) -> Option<CachedResource> {
        self.entries.remove(key).inspect(|entry| self.weight -= entry.weight())
    }
}

impl ReuseCache {
    /// Returns about how many bytes the cache now holds.
    pub fn put(&self, entry: CachedResource) -> usize {
        let first = entry.pending.iter().next();
        let (stream, ticket) =
            first.map(|fence| (fence.stream(), fence.ticket())).unwrap_or_default();
        let mut state = lock(&self.0);
        state.count += 1;
        state.weight += entry.weight();
        let key = Key { class: entry.resource.class(), stream, ticket, number: state.count };
        state.entries.insert(key, entry);
        state.weight
    }

    /// Takes an entry of the lowest of these classes whose fences all pass `is_ready`. That runs outside
    /// the lock, so it may poll.
    pub fn take(
        &self,
        classes: RangeInclusive<ResourceClass>,
        is_ready: impl Fn(&Fence) -> bool,
    ) -> Option<CachedResource> {
        let start = Key::first_of(*classes.start(), StreamId::default());
        self.search(start, |key| classes.contains(&key.class), is_ready)
    }

    /// Takes an entry of this class that only this stream may still use.
    pub fn take_behind(&self, class: ResourceClass, stream: StreamId) -> Option<CachedResource> {
        let is_in_queue = |key: &Key| (key.class, key.stream) == (class, stream);
        self.search(Key::first_of(class, stream), is_in_queue, |fence| fence.stream() == stream)
    }

    fn search(
        &self,
        mut start: Key,
        is_wanted: impl Fn(&Key) -> bool,
        is_ready: impl Fn(&Fence) -> bool,
    ) -> Option<CachedResource> {
        for _ in 0..MAX_PROBES {
            let state = lock(&self.0);
            let (&key, entry) =
                state.entries.range(start..).next().filter(|(key, _)| is_wanted(key))?;
            let pending = entry.pending.clone();
            drop(state);
            if !pending.iter().all(&is_ready) {
                start = Key { ticket: u64::MAX, number: u64::MAX, ..key };
            } else if let Some(entry) = lock(&self.0).remove(&key) {
                return Some(entry);
            }
        }
        None
    }

    /// Takes the largest entry, whatever it waits for.
    pub fn take_largest(&self) -> Option<CachedResource> {
        let mut state = lock(&self.0);
        let key = *state.entries.last_key_value()?.0;
        state.remove(&key)
    }

    pub fn take_all(&self) -> impl ExactSizeIterator<Item = CachedResource> + use<> {
        let mut state = lock(&self.0);
        state.weight = 0;
        mem::take(&mut state.entries).into_values()
    }
}
