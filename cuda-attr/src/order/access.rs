//! Makes new work wait for the queued work that it conflicts with, and records it in the trackers of its memory.

use super::active_stream::ActiveStream;
use super::fence::{Fence, SpareEvent};
use super::tracker::{Tracked, TrackedMut, Tracker};
use crate::{Driver, Result};

/// The memory that some work reads and writes, with the records that order its uses.
pub(crate) trait Access {
    fn require_driver(&self, driver: &Driver) -> Result<()>;

    /// Visits the record of each allocation.
    fn each_tracker(&self, visit: &mut dyn FnMut(&Tracker));

    /// Reserves the memory for this call. It runs before the methods below, once the work is known to be valid and not
    /// empty.
    #[inline(always)]
    fn claim(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether queued work may yet write the source with this index.
    fn write_may_be_pending(&self, source: usize) -> Result<bool>;

    /// Makes `stream` wait for conflicting work. It may offer an event for the new fence.
    fn order(&mut self, stream: &ActiveStream<'_>) -> Result<Option<SpareEvent>>;

    /// Notes that `fence` covers the new work.
    fn record(&mut self, fence: Fence);
}

/// Orders `enqueue` after the queued work that it conflicts with, and records it even if it fails.
/// The memory must be of the stream's driver.
#[inline(always)]
pub(crate) fn track<R>(
    stream: &ActiveStream<'_>,
    access: &mut (impl Access + ?Sized),
    enqueue: impl FnOnce() -> Result<R>,
) -> Result<R> {
    let spare = stream.event(access.order(stream)?)?;
    let (result, fence) = stream.fenced_by(spare, enqueue);
    access.record(fence);
    result.map_err(|error| *error)
}

/// The use of whole buffers. If `reads` is empty, the sources are among `writes`.
pub(crate) struct BufferAccess<'a, R, W> {
    pub reads: &'a [R],
    pub writes: &'a mut [W],
}

/// An empty list of `reads`.
pub(crate) const NO_READS: &[Tracker] = &[];

impl<R: Tracked, W: TrackedMut> Access for BufferAccess<'_, R, W> {
    #[inline(always)]
    fn require_driver(&self, driver: &Driver) -> Result<()> {
        let require = |tracker: &Tracker| driver.require_same(tracker.device.driver());
        self.reads.iter().map(Tracked::tracker).try_for_each(require)?;
        self.writes.iter().map(Tracked::tracker).try_for_each(require)
    }

    fn each_tracker(&self, visit: &mut dyn FnMut(&Tracker)) {
        self.reads.iter().map(Tracked::tracker).for_each(&mut *visit);
        self.writes.iter().map(Tracked::tracker).for_each(visit);
    }

    #[inline(always)]
    fn write_may_be_pending(&self, source: usize) -> Result<bool> {
        let read = self.reads.get(source).map(Tracked::tracker);
        read.unwrap_or_else(|| self.writes[source].tracker()).write_may_be_pending()
    }

    #[inline(always)]
    fn order(&mut self, stream: &ActiveStream<'_>) -> Result<Option<SpareEvent>> {
        for read in self.reads {
            read.tracker().before_read(stream)?;
        }
        for write in &mut *self.writes {
            write.tracker_mut().before_write(stream)?;
        }
        Ok(self.writes.last_mut().and_then(|written| written.tracker_mut().spare.take()))
    }

    #[inline(always)]
    fn record(&mut self, fence: Fence) {
        for read in self.reads {
            read.tracker().after_read(fence.clone());
        }
        if let Some((last, others)) = self.writes.split_last_mut() {
            for write in others {
                write.tracker_mut().after_write(fence.clone());
            }
            last.tracker_mut().after_write(fence);
        }
    }
}
