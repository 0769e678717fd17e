//! A bounded pool of pinned memory that queued work reads or writes on our behalf.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::mem::{self, ManuallyDrop};
use std::ptr;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use super::{ActiveStream, Context, Fence};
use crate::driver::{Handle, call};
use crate::sys::{CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE};
use crate::{MemoryKind, Result, lock};

/// No two leases share a cache line, on the CPU or the GPU.
const ALIGNMENT: usize = 256;

/// Allocates pinned memory that every context can reach, at its host address.
pub(crate) fn alloc_pinned(context: &Context, bytes: usize) -> Result<*mut u8> {
    let _entered = context.enter_relaxed()?;
    let mut pointer = ptr::null_mut();
    let flags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
    // SAFETY: `pointer` is writable.
    unsafe { call!(context.driver, cuMemHostAlloc(&mut pointer, bytes, flags)) }
        .map_err(|error| error.allocating(bytes, MemoryKind::Pinned))?;
    Ok(pointer.cast())
}

/// Slots are allocated when first needed. Small leases of one stream pack into one slot.
pub(crate) struct StagingPool {
    context: Arc<Context>,
    pub slot_bytes: usize,
    max_slots: usize,
    slots: Mutex<Slots>,
    returned: Condvar,
}

#[derive(Default)]
struct Slots {
    /// Least recently used first.
    idle: VecDeque<Slot>,
    allocated: usize,
}

struct Slot {
    memory: Handle<u8>,
    /// Queued work may still use this many bytes at the start.
    used: usize,
    /// Covers all of that work.
    last_use: Option<Fence>,
}

impl StagingPool {
    pub fn new(context: &Arc<Context>, slot_bytes: usize, max_slots: usize) -> Self {
        let (context, slots, returned) = (Arc::clone(context), Mutex::default(), Condvar::new());
        Self { context, slot_bytes, max_slots, slots, returned }
    }

    /// Leases up to a slot's worth of bytes, and waits if it must. The caller must hold no other
    /// lease of this pool, or two callers could wait for each other.
    pub fn lease(&self, stream: &ActiveStream<'_>, bytes: usize) -> Result<Lease<'_>> {
        loop {
            if let Some(lease) = self.try_lease(stream, bytes)? {
                return Ok(lease);
            }
            let mut slots = lock(&self.slots);
            if let Some(oldest) = slots.idle.pop_front() {
                drop(slots);
                let mut lease = self.lend(oldest, bytes);
                lease.wait()?;
                lease.slot.used = 0;
                return Ok(lease);
            }
            if slots.allocated == self.max_slots {
                drop(self.returned.wait(slots).unwrap_or_else(PoisonError::into_inner));
            }
        }
    }

    /// Leases up to a slot's worth of bytes, unless that would mean waiting.
    pub fn try_lease(&self, stream: &ActiveStream<'_>, bytes: usize) -> Result<Option<Lease<'_>>> {
        assert!(bytes <= self.slot_bytes);
        let mut slots = lock(&self.slots);
        // On one stream, the next fence also covers the earlier uses of the slot.
        let has_room = |slot: &Slot| {
            slot.used + bytes <= self.slot_bytes
                && slot.last_use.as_ref().is_none_or(|it| it.stream() == stream.id)
        };
        let mut found = slots.idle.iter().rposition(has_room);
        if found.is_none() {
            for (index, slot) in slots.idle.iter_mut().enumerate() {
                if slot.last_use.as_ref().map_or(Ok(true), Fence::is_complete)? {
                    slot.used = 0;
                    found = Some(index);
                    break;
                }
            }
        }
        if let Some(slot) = found.and_then(|index| slots.idle.remove(index)) {
            return Ok(Some(self.lend(slot, bytes)));
        }
        if slots.allocated == self.max_slots {
            return Ok(None);
        }
        let memory = Handle(alloc_pinned(&self.context, self.slot_bytes)?);
        slots.allocated += 1;
        Ok(Some(self.lend(Slot { memory, used: 0, last_use: None }, bytes)))
    }

    fn lend(&self, slot: Slot, bytes: usize) -> Lease<'_> {
        Lease { pool: self, slot: ManuallyDrop::new(slot), bytes, enqueued: false }
    }

    /// Frees every slot whose work can be shown to have finished, and returns whether all had.
    pub fn free(&mut self) -> bool {
        let mut all_finished = true;
        for Slot { memory, last_use, .. } in mem::take(&mut *lock(&self.slots)).idle {
            let finished = last_use.as_ref().map_or(Ok(()), Fence::finish);
            if finished.map_or_else(|failed| failed.report(&self.context), |()| true) {
                // SAFETY: the memory is ours, and all work on it has finished.
                self.context.release(|it| unsafe { call!(it, cuMemFreeHost(memory.0.cast())) });
            } else {
                all_finished = false;
            }
        }
        all_finished
    }
}

impl Drop for StagingPool {
    fn drop(&mut self) {
        self.free();
    }
}

/// Pinned bytes that nothing else uses. Dropping it does not wait for queued work.
pub(crate) struct Lease<'a> {
    pool: &'a StagingPool,
    slot: ManuallyDrop<Slot>,
    bytes: usize,
    enqueued: bool,
}

impl Lease<'_> {
    /// The start of the leased bytes, aligned to 256.
    pub fn pointer(&self) -> *mut u8 {
        self.slot.memory.0.wrapping_add(self.slot.used)
    }

    /// The same place, as the GPU names it.
    pub fn address(&self) -> u64 {
        self.pointer().expose_provenance() as u64
    }

    /// Enqueues work that uses the leased bytes, on the stream that they were leased for.
    pub fn enqueue<R>(
        &mut self,
        stream: &ActiveStream<'_>,
        enqueue: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        self.enqueued = true;
        let (result, fence) = stream.fenced(None, enqueue)?;
        self.slot.last_use = Some(fence);
        result
    }

    /// Waits for the work enqueued on the slot.
    pub fn wait(&self) -> Result<()> {
        self.slot.last_use.as_ref().map_or(Ok(()), Fence::wait)
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        // SAFETY: `self.slot` is not used again.
        let mut slot = unsafe { ManuallyDrop::take(&mut self.slot) };
        if self.enqueued {
            slot.used += self.bytes.next_multiple_of(ALIGNMENT);
        }
        let mut slots = lock(&self.pool.slots);
        let starved = slots.idle.is_empty() && slots.allocated == self.pool.max_slots;
        slots.idle.push_back(slot);
        if starved {
            self.pool.returned.notify_all();
        }
    }
}
