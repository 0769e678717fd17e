//! A bounded pool of pinned memory that queued work reads or writes on our behalf.
//!
//! The pool grows by slabs, and cuts segments from them. A segment serves one stream: small leases
//! pack into it, and one fence covers them all. A caller waits only for segments of its own stream.
//! So that a busy stream cannot starve the others, it has a quota, and must leave a reserve free; any
//! stream may take a slab's worth from that reserve.

#![allow(unsafe_code)]

use std::mem;
use std::sync::Arc;

use super::releases::Releases;
use super::resource::{Resource, ResourceClass};
use crate::device::StreamId;
use crate::order::{ActiveStream, FailedWait, Fence, Fences};
use crate::scratch::Scratch;
use crate::sync::{Mutex, lock};
use crate::{Error, MemoryKind, Result};

/// No two leases share a cache line, on the CPU or the GPU.
const ALIGNMENT: usize = 256;

pub(crate) struct StagingPool {
    releases: Arc<Releases>,
    /// The size of a slab, which is the most that one lease can have. It is a power of two.
    pub slot_bytes: usize,
    max_slabs: usize,
    quota: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    slabs: Vec<Slab>,
    /// Slabs that some thread is allocating.
    coming: usize,
    /// Least recently leased first.
    segments: Vec<Segment>,
}

struct Slab {
    address: u64,
    /// A bit for each unit that is in a segment.
    taken: u128,
}

struct Segment {
    address: u64,
    bytes: usize,
    slab: usize,
    units: u128,
    stream: StreamId,
    /// Queued work may still use this many bytes at the start.
    used: usize,
    /// Covers all of that work.
    last_use: Option<Fence>,
    is_leased: bool,
}

impl Segment {
    /// On one stream, the next fence also covers the earlier uses of the segment.
    fn has_room(&self, stream: StreamId, bytes: usize) -> bool {
        self.stream == stream && !self.is_leased && self.used + bytes <= self.bytes
    }
}

impl State {
    /// The fences of the idle segments, least recently leased first.
    fn idle_uses(&self) -> impl Iterator<Item = &Fence> {
        let idle = self.segments.iter().filter(|segment| !segment.is_leased);
        idle.filter_map(|segment| segment.last_use.as_ref())
    }

    /// Takes out an idle segment whose work is known to have finished.
    fn free_finished(&mut self) -> Option<Segment> {
        let is_finished = |segment: &Segment| {
            !segment.is_leased && segment.last_use.as_ref().is_none_or(Fence::is_known_complete)
        };
        let segment = self.segments.remove(self.segments.iter().position(is_finished)?);
        self.slabs[segment.slab].taken &= !segment.units;
        Some(segment)
    }

    fn held_by(&self, counts: impl Fn(StreamId) -> bool) -> usize {
        let held = self.segments.iter().filter(|segment| counts(segment.stream));
        held.map(|segment| segment.bytes).sum()
    }
}

impl StagingPool {
    pub fn new(releases: &Arc<Releases>, slot_bytes: usize, slabs: usize, quota: usize) -> Self {
        let releases = Arc::clone(releases);
        Self { releases, slot_bytes, max_slabs: slabs, quota, state: Mutex::default() }
    }

    /// Leases up to `slot_bytes`, and waits for this stream's own earlier work if it must. It returns
    /// `None` if other streams hold all the memory, or none can be allocated.
    pub fn lease(&self, stream: &ActiveStream<'_>, bytes: usize) -> Result<Option<Lease<'_>>> {
        loop {
            if let Some(lease) = self.try_lease(stream, bytes)? {
                return Ok(Some(lease));
            }
            let state = lock(&self.state);
            let is_ours = |segment: &&Segment| segment.stream == stream.id && !segment.is_leased;
            let oldest =
                state.segments.iter().find(is_ours).and_then(|segment| segment.last_use.clone());
            drop(state);
            match oldest {
                Some(fence) => fence.wait("pinned memory that this stream is using")?,
                None => return self.find(stream.id, bytes, true),
            }
        }
    }

    /// Like [`lease`](Self::lease), but a stream that holds little takes a new segment without asking
    /// whether its last is free, which would delay a launch. The caller must
    /// [`reclaim_finished`](Lease::reclaim_finished).
    pub fn lease_promptly(
        &self,
        stream: &ActiveStream<'_>,
        bytes: usize,
    ) -> Result<Option<Lease<'_>>> {
        let mut state = lock(&self.state);
        if state.held_by(|holder| holder == stream.id) + bytes <= self.slot_bytes / 8
            && !state.segments.iter().any(|segment| segment.has_room(stream.id, bytes))
            && let Some(segment) = self.cut(&mut state, stream.id, bytes)
        {
            return Ok(Some(self.lend(&mut state, segment, bytes)));
        }
        drop(state);
        self.lease(stream, bytes)
    }

    /// Leases up to `slot_bytes`, if this stream may have that much more without waiting.
    pub fn try_lease(&self, stream: &ActiveStream<'_>, bytes: usize) -> Result<Option<Lease<'_>>> {
        self.find(stream.id, bytes, false)
    }

    /// A forced search ignores the quota and the reserve.
    fn find(&self, stream: StreamId, bytes: usize, is_forced: bool) -> Result<Option<Lease<'_>>> {
        assert!((1..=self.slot_bytes).contains(&bytes));
        let mut state = lock(&self.state);
        if let Some(index) =
            state.segments.iter().rposition(|segment| segment.has_room(stream, bytes))
        {
            let segment = state.segments.remove(index);
            return Ok(Some(self.lend(&mut state, segment, bytes)));
        }
        let is_allowed = |state: &State| {
            let ours = state.held_by(|holder| holder == stream) + bytes;
            let total = self.max_slabs * self.slot_bytes;
            let leaves_reserve = state.held_by(|_| true) + bytes <= total - total / 4;
            is_forced || ours <= self.slot_bytes || ours <= self.quota && leaves_reserve
        };
        for only in [Some(stream), None] {
            drop(state);
            self.reclaim(only)?;
            state = lock(&self.state);
            if is_allowed(&state)
                && let Some(segment) = self.cut(&mut state, stream, bytes)
            {
                return Ok(Some(self.lend(&mut state, segment, bytes)));
            }
        }
        if !is_allowed(&state) || state.slabs.len() + state.coming == self.max_slabs {
            return Ok(None);
        }
        // Pinning takes a while, and other threads need not wait for it.
        state.coming += 1;
        drop(state);
        let slab = self.allocate_slab();
        let mut state = lock(&self.state);
        state.coming -= 1;
        state.slabs.extend(slab?.map(|address| Slab { address, taken: 0 }));
        Ok(self.cut(&mut state, stream, bytes).map(|segment| self.lend(&mut state, segment, bytes)))
    }

    /// Frees idle segments whose work has finished: any, or those of one stream. A stream finishes its
    /// work in order, so only its oldest is polled, and that outside the lock.
    fn reclaim(&self, only: Option<StreamId>) -> Result<()> {
        let mut busy = Scratch::<StreamId>::default();
        loop {
            let mut state = lock(&self.state);
            if let Some(finished) = state.free_finished() {
                drop((state, finished));
                continue;
            }
            let is_candidate = |fence: &&Fence| match only {
                Some(stream) => stream == fence.stream(),
                None => !busy.contains(&fence.stream()),
            };
            let Some(oldest) = state.idle_uses().find(is_candidate).cloned() else { return Ok(()) };
            drop(state);
            match (oldest.is_complete()?, only) {
                (true, _) => {}
                (false, Some(_)) => return Ok(()),
                (false, None) => busy.push(oldest.stream()),
            }
        }
    }

    /// The pinned memory that the pool holds.
    pub fn held_bytes(&self) -> usize {
        lock(&self.state).slabs.len() * self.slot_bytes
    }

    fn allocate_slab(&self) -> Result<Option<u64>> {
        let (kind, bytes) = (MemoryKind::Pinned, self.slot_bytes);
        let class = ResourceClass::memory(kind, bytes);
        if let Some(reused) = self.releases.reuse(class..=class) {
            return Ok(Some(reused.resource.address()));
        }
        match Resource::allocate(&self.releases.context, kind, bytes) {
            Err(Error::OutOfMemory { .. }) => Ok(None),
            result => result.map(|slab| Some(slab.address())),
        }
    }

    /// Cuts a segment from the first slab that has room.
    fn cut(&self, state: &mut State, stream: StreamId, bytes: usize) -> Option<Segment> {
        let unit = (self.slot_bytes / u128::BITS as usize).max(ALIGNMENT);
        let count = bytes.div_ceil(unit);
        let run = u128::MAX >> (u128::BITS as usize - count);
        let mut slabs =
            state.slabs.iter_mut().enumerate().filter(|(_, slab)| slab.taken != u128::MAX);
        slabs.find_map(|(index, slab)| {
            let first = (0..=self.slot_bytes / unit - count)
                .find(|start| slab.taken & run << start == 0)?;
            slab.taken |= run << first;
            Some(Segment {
                address: slab.address + (first * unit) as u64,
                bytes: count * unit,
                slab: index,
                units: run << first,
                stream,
                used: 0,
                last_use: None,
                is_leased: false,
            })
        })
    }

    fn lend(&self, state: &mut State, mut segment: Segment, bytes: usize) -> Lease<'_> {
        let (start, address) = (segment.address, segment.address + segment.used as u64);
        segment.is_leased = true;
        state.segments.push(segment);
        Lease { pool: self, segment: start, address, bytes, last_use: None }
    }

    /// Waits for the work on the pool, and releases the memory. It returns false if some work may still
    /// be running.
    pub fn free(&mut self) -> bool {
        let State { slabs, segments, .. } = mem::take(&mut *lock(&self.state));
        let uses = segments.iter().flat_map(|segment| &segment.last_use);
        let finished = FailedWait::finish_all(uses, "the work on pinned memory that is released");
        let is_in_doubt = finished.as_ref().is_err_and(FailedWait::is_in_doubt);
        let finished =
            finished.map_or_else(|failed| failed.report(&self.releases.context), |()| true);
        for Slab { address, .. } in slabs.into_iter().filter(|_| finished) {
            let slab =
                Resource::Memory { kind: MemoryKind::Pinned, address, bytes: self.slot_bytes };
            // SAFETY: the memory is ours, and all work on it has finished.
            unsafe { self.releases.release(slab, Fences::default()) }
        }
        !is_in_doubt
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
    /// The address of the segment.
    segment: u64,
    address: u64,
    bytes: usize,
    last_use: Option<Fence>,
}

impl Lease<'_> {
    /// The start of the leased bytes, for the host and for the GPU. It is aligned to 256.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Enqueues work that uses the leased bytes, on the stream that they were leased for.
    pub fn enqueue<R>(
        &mut self,
        stream: &ActiveStream<'_>,
        enqueue: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        let (result, fence) = stream.fenced(enqueue)?;
        self.last_use = Some(fence);
        result
    }

    /// Keeps the bytes from other uses until this work has ended. It must be on the stream that they were leased for.
    pub fn hold_until(&mut self, fence: &Fence) {
        self.last_use = Some(fence.clone());
    }

    /// Ends the lease, and frees the stream's earlier segments whose work has finished.
    pub fn reclaim_finished(self, stream: &ActiveStream<'_>) -> Result<()> {
        self.pool.reclaim(Some(stream.id))
    }

    /// Waits for the work that was enqueued with this lease.
    pub fn wait(&self) -> Result<()> {
        self.last_use.as_ref().map_or(Ok(()), |fence| fence.wait("a chunk of a download"))
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.pool.state);
        let segment = state.segments.iter_mut().rfind(|segment| segment.address == self.segment);
        let segment = segment.expect("a leased segment is never reclaimed");
        segment.is_leased = false;
        if self.last_use.is_some() {
            segment.used += self.bytes.next_multiple_of(ALIGNMENT);
            // The earlier fence is dropped after the lock, with `self`.
            mem::swap(&mut segment.last_use, &mut self.last_use);
        }
    }
}
