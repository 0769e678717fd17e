//! The ring's memory, and how streams share it.
//!
//! A stream takes only slots that it used last, or that nothing uses any more, so it never waits for another.

#![allow(unsafe_code)]

use std::mem;
use std::sync::Arc;

use crate::device::{RawStream, StreamId};
use crate::order::{Fence, Fences};
use crate::reclaim::{Releases, Resource};
use crate::scratch::Scratch;
use crate::sync::{Mutex, lock};
use crate::{Error, MemoryKind, Result};

/// Few and large, since the kernel of each may have to wait for one of the model's.
const SLOTS: usize = 4;
/// A slot must hold a row of a packed box.
const MIN_SLOT_BYTES: usize = 4096;

pub(crate) struct Ring {
    releases: Arc<Releases>,
    /// It is 0 if there is no ring.
    pub slot_bytes: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Least recently used first.
    slots: Vec<Idle<u64>>,
    helpers: Vec<Idle<RawStream>>,
    /// The slots that exist, or that some thread is allocating.
    count: usize,
}

/// Something that no copy is being enqueued on.
struct Idle<T> {
    item: T,
    /// On the user's stream, after all work on the item.
    last_use: Option<Fence>,
}

impl<T> Idle<T> {
    /// The stream whose work may still be using it.
    fn user(&self) -> Option<StreamId> {
        self.last_use.as_ref().filter(|fence| !fence.is_known_complete()).map(Fence::stream)
    }
}

/// Takes what this stream used last, or else what nothing uses.
fn take<T>(idle: &mut Vec<Idle<T>>, stream: StreamId) -> Option<Idle<T>> {
    let position = |user| idle.iter().position(|candidate| candidate.user() == user);
    position(Some(stream)).or_else(|| position(None)).map(|index| idle.remove(index))
}

/// The slots that one copy has taken from the ring. Work on its stream may use it at once.
pub(super) struct RingLease<'a> {
    ring: &'a Ring,
    slots: Scratch<Idle<u64>>,
    helper: Option<Idle<RawStream>>,
}

impl Ring {
    pub fn new(releases: &Arc<Releases>, bytes: usize) -> Self {
        let slot_bytes = bytes / SLOTS / MIN_SLOT_BYTES * MIN_SLOT_BYTES;
        Self { releases: Arc::clone(releases), slot_bytes, state: Mutex::default() }
    }

    pub fn held_bytes(&self) -> usize {
        lock(&self.state).count * self.slot_bytes
    }

    /// Up to `wanted` slots, and if that is several, a helper stream of this priority. It is `None` if other
    /// streams are using every slot, or the device has no room for one.
    pub(super) fn share(
        &self,
        stream: StreamId,
        wanted: usize,
        priority: i32,
    ) -> Result<Option<RingLease<'_>>> {
        let mut others = Scratch::with_room(SLOTS)?;
        let is_anothers = |slot: &&Idle<u64>| slot.user().is_some_and(|user| user != stream);
        others.extend(
            lock(&self.state)
                .slots
                .iter()
                .filter(is_anothers)
                .flat_map(|slot| slot.last_use.clone()),
        );
        let is_alone = others
            .iter()
            .try_fold(true, |so_far, fence| Ok::<_, Error>(fence.is_complete()? && so_far))?;
        // A stream that is alone leaves a slot for the next to start on.
        let wanted = wanted.min(if is_alone { SLOTS - 1 } else { SLOTS / 2 });

        let mut share = RingLease { ring: self, slots: Scratch::with_room(SLOTS)?, helper: None };
        while share.slots.len() < wanted
            && let Some(slot) = self.take_slot(stream)?
        {
            share.slots.push(slot);
        }
        if share.slots.len() > 1 {
            let helper = take(&mut lock(&self.state).helpers, stream);
            share.helper = Some(match helper {
                Some(helper) => helper,
                None => Idle {
                    item: RawStream::create(&self.releases.context, priority)?,
                    last_use: None,
                },
            });
        }
        Ok((!share.slots.is_empty()).then_some(share))
    }

    fn take_slot(&self, stream: StreamId) -> Result<Option<Idle<u64>>> {
        let mut state = lock(&self.state);
        let idle = take(&mut state.slots, stream);
        if idle.is_some() || state.count == SLOTS {
            return Ok(idle);
        }
        state.count += 1;
        drop(state);
        let allocated =
            Resource::allocate(&self.releases.context, MemoryKind::Device, self.slot_bytes);
        match allocated.inspect_err(|_| lock(&self.state).count -= 1) {
            Err(Error::OutOfMemory { .. }) => Ok(None),
            allocated => Ok(Some(Idle { item: allocated?.address(), last_use: None })),
        }
    }
}

impl Ring {
    /// Releases the slots that no call is using, and returns whether there were any.
    pub fn give_up(&self) -> bool {
        let mut state = lock(&self.state);
        let (slots, helpers) = (mem::take(&mut state.slots), mem::take(&mut state.helpers));
        state.count -= slots.len();
        drop(state);
        drop(helpers);
        let any = !slots.is_empty();
        for Idle { item: address, last_use } in slots {
            let memory =
                Resource::Memory { kind: MemoryKind::Device, address, bytes: self.slot_bytes };
            // SAFETY: the memory is ours, and its last use covers all the others.
            unsafe { self.releases.release(memory, Fences::from_iter(last_use)) }
        }
        any
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.give_up();
    }
}

impl RingLease<'_> {
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// The address of a slot.
    pub fn slot(&self, index: usize) -> u64 {
        self.slots[index].item
    }

    pub fn helper(&self) -> Option<&RawStream> {
        self.helper.as_ref().map(|helper| &helper.item)
    }

    /// The fence must be on the lease's stream, after all work on the slots and the helper.
    pub fn used_until(&mut self, fence: &Fence) {
        let last_uses = self.slots.iter_mut().map(|slot| &mut slot.last_use);
        last_uses
            .chain(self.helper.as_mut().map(|helper| &mut helper.last_use))
            .for_each(|last| *last = Some(fence.clone()));
    }
}

impl Drop for RingLease<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.ring.state);
        state.slots.append(&mut self.slots);
        state.helpers.extend(self.helper.take());
    }
}
