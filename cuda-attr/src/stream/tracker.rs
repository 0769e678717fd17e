//! What keeps memory ordered and alive: a record of the queued work that uses it.
//!
//! Writes take the record by `&mut` and reads by `&`, so the borrow checker keeps a write from
//! being enqueued beside any other use. The record then orders uses that are queued already.

use std::sync::{Mutex, PoisonError};

use crate::device::{Blank, FailedWait, Lane, Marker};
use crate::{Device, MemoryKind, Result, lock};

/// Readers are first checked for completion once there are this many.
const FEW_READERS: usize = 8;

/// The record of one allocation. It is `pub` only so that sealed traits can name it.
#[allow(missing_debug_implementations)]
pub struct Tracker {
    pub(crate) device: Device,
    pub(crate) kind: MemoryKind,
    /// Whether others may queue writes that the record does not see.
    pub(crate) foreign: bool,
    /// Whether the memory belongs to another context than `device`, so that no kernel of ours can
    /// reach it.
    pub(crate) in_other_context: bool,
    /// The zeroing of new memory, which runs on a stream that the user cannot see.
    zeroing: Option<Marker>,
    /// Covers the last write, and every use before it.
    writer: Option<Marker>,
    /// The last read since then on each stream.
    readers: Mutex<Vec<Marker>>,
    /// An event for the next write, which then need not lock the pool.
    spare: Option<Blank>,
}

/// Something that queued work can read.
pub(crate) trait Tracked {
    fn tracker(&self) -> &Tracker;
}

/// Something that queued work can write.
pub(crate) trait TrackedMut: Tracked {
    fn tracker_mut(&mut self) -> &mut Tracker;
}

impl Tracked for Tracker {
    fn tracker(&self) -> &Tracker {
        self
    }
}

impl TrackedMut for Tracker {
    fn tracker_mut(&mut self) -> &mut Tracker {
        self
    }
}

/// An empty side for [`track`].
pub(crate) const NOTHING: &[Tracker] = &[];

/// Orders `enqueue` after the queued work that it conflicts with, and records it.
#[inline(always)]
pub(crate) fn track<R>(
    lane: &Lane<'_>,
    reads: &[impl Tracked],
    writes: &mut [impl TrackedMut],
    enqueue: impl FnOnce() -> Result<R>,
) -> Result<R> {
    require_one_driver(lane, reads, writes)?;
    for read in reads {
        read.tracker().before_read(lane)?;
    }
    for write in &mut *writes {
        write.tracker_mut().before_write(lane)?;
    }
    let spare = writes.last_mut().and_then(|it| it.tracker_mut().spare.take());
    lane.mark(
        spare,
        enqueue,
        #[inline(always)]
        |marker| {
            for read in reads {
                read.tracker().after_read(lane, marker.clone());
            }
            if let Some((last, others)) = writes.split_last_mut() {
                for write in others {
                    write.tracker_mut().after_write(marker.clone());
                }
                last.tracker_mut().after_write(marker);
            }
        },
    )
}

#[inline(always)]
pub(crate) fn require_one_driver(
    lane: &Lane<'_>,
    reads: &[impl Tracked],
    writes: &[impl Tracked],
) -> Result<()> {
    let require = |tracker: &Tracker| lane.driver().require_same(tracker.device.driver());
    reads.iter().map(Tracked::tracker).try_for_each(require)?;
    writes.iter().map(Tracked::tracker).try_for_each(require)
}

impl Tracker {
    pub(crate) fn new(device: &Device, kind: MemoryKind) -> Self {
        Self {
            device: device.clone(),
            kind,
            foreign: false,
            in_other_context: false,
            zeroing: None,
            writer: None,
            readers: Mutex::default(),
            spare: None,
        }
    }

    #[inline]
    pub(crate) fn write_may_be_pending(&self) -> Result<bool> {
        Ok(self.foreign || !self.writer.as_ref().map_or(Ok(true), Marker::is_complete)?)
    }

    pub(crate) fn mark_last_write_as_zeroing(&mut self) {
        self.zeroing.clone_from(&self.writer);
    }

    /// After this, the user may enqueue work that the record does not see.
    #[inline]
    pub(crate) fn wait_for_zeroing(&self) {
        if let Some(Err(failed)) = self.zeroing.as_ref().map(Marker::finish) {
            failed.report(self.device.context());
        }
    }

    /// After this, the host may read the memory.
    pub(crate) fn wait_for_writer(&self) -> Result<()> {
        self.writer.as_ref().map_or(Ok(()), Marker::wait)
    }

    /// After this, the host may write the memory.
    pub(crate) fn wait_for_all(&mut self) -> Result<()> {
        self.markers().try_for_each(Marker::wait)
    }

    /// Like [`wait_for_all`](Self::wait_for_all), for memory that is about to go away.
    pub(crate) fn finish(&mut self) -> Result<(), FailedWait> {
        FailedWait::finish_all(self.markers())
    }

    /// Waits from a `Drop`, and returns whether the memory may be freed.
    pub(crate) fn finish_or_leak(&mut self) -> bool {
        self.finish().map_or_else(|failed| failed.report(self.device.context()), |()| true)
    }

    #[inline]
    fn markers(&mut self) -> impl Iterator<Item = &Marker> {
        let readers = self.readers.get_mut().unwrap_or_else(PoisonError::into_inner);
        readers.iter().chain(&self.writer)
    }

    #[inline(always)]
    fn before_read(&self, lane: &Lane<'_>) -> Result<()> {
        let Some(writer) = &self.writer else { return Ok(()) };
        // The driver may read pageable memory during the call, whatever is queued before it.
        if self.kind == MemoryKind::Pageable {
            return writer.wait();
        }
        // An earlier read on this stream has waited for the writer already.
        if lane.follows(writer) || lock(&self.readers).iter().any(|it| it.stream() == lane.id) {
            return Ok(());
        }
        lane.follow(writer)
    }

    #[inline(always)]
    fn before_write(&mut self, lane: &Lane<'_>) -> Result<()> {
        let borrowed = self.kind == MemoryKind::Pageable;
        for marker in self.markers() {
            // A fault in this context releases borrowed memory, but would not stop another's work.
            if borrowed && !lane.is_in(marker.context()) {
                marker.wait()?;
            } else {
                lane.follow(marker)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn after_read(&self, lane: &Lane<'_>, mut marker: Marker) {
        let mut readers = lock(&self.readers);
        let Some(earlier) = readers.iter_mut().find(|it| it.stream() == lane.id) else {
            return add_reader(&mut readers, lane, marker);
        };
        if marker.covers(earlier) {
            std::mem::swap(earlier, &mut marker);
        }
    }

    #[inline(always)]
    fn after_write(&mut self, marker: Marker) {
        self.readers.get_mut().unwrap_or_else(PoisonError::into_inner).clear();
        self.spare = self.writer.replace(marker).and_then(Marker::reclaim);
        self.zeroing.take_if(|it| it.is_known_complete());
    }
}

/// Forgets finished readers before the list grows, so a buffer can outlive any number of streams.
fn add_reader(readers: &mut Vec<Marker>, lane: &Lane<'_>, marker: Marker) {
    if readers.len() >= FEW_READERS && readers.len() == readers.capacity() {
        let is_complete = |reader: &Marker| {
            reader.is_complete().unwrap_or_else(|error| {
                lane.driver().report(Err(error));
                false
            })
        };
        readers.retain(|reader| !is_complete(reader));
        readers.reserve(readers.len());
    }
    readers.push(marker);
}
