//! Taking a copy through the ring's slots, a chunk at a time.
//!
//! The copy engines work on the user's stream, and the kernels on a helper, so that the link stays busy while a
//! kernel waits for a multiprocessor. A slot is emptied only after it was filled, so no stale byte leaves it.
#![allow(unsafe_code)]

use super::slots::RingLease;
use crate::engine::kernels::Launches;
use crate::engine::mover::MoverState;
use crate::order::{ActiveStream, Fence};
use crate::scratch::Scratch;
use crate::{Method, Result, Route, Side};

const NO_ROOM: &str = "the ring has no room for this stream";

/// A part of a copy that fits in one slot. Its `unsafe` functions need that copy to be
/// [ordered](crate::copy::OrderedCopy), and the slot to themselves.
pub(crate) trait SlotContents {
    /// Whether it shares no block with the other parts, so that its kernel may run beside theirs.
    fn is_whole_blocks(&self) -> bool;

    /// Moves it between the host and the slot, with a copy engine.
    unsafe fn cross(&self, slot: u64) -> Result<Route>;

    /// Moves it between the slot and the device's side, with a kernel. `None` means that descriptors have no memory.
    unsafe fn launch(&self, launches: &Launches<'_>, slot: u64) -> Result<Option<Route>>;
}

/// Sends about `count` parts of a copy that has this many `entries`, and whose `host` side is in host memory. It
/// returns `None` if there is no slot, or no memory for descriptors. Some of the copy may then be enqueued.
///
/// # Safety
///
/// The copy must be [ordered](crate::copy::OrderedCopy) on `stream`.
pub(crate) unsafe fn through_slots(
    mover: &MoverState,
    stream: &ActiveStream<'_>,
    host: Side,
    (count, entries): (usize, usize),
    all_contents: impl Iterator<Item = impl SlotContents>,
) -> Result<Option<Route>> {
    let Some(mut share) = mover.ring.share(stream.id, count, mover.kernel.priority)? else {
        mover.count_fallback(NO_ROOM);
        return Ok(None);
    };
    let (result, fence) = {
        let helper =
            share.helper().map(|helper| ActiveStream::enter(stream.device, helper)).transpose()?;
        let mut pipeline = Pipeline {
            mover,
            user: stream,
            share: &share,
            helper: helper.as_ref().unwrap_or(stream),
            last_on_helper: None,
            calls: 0,
        };
        stream.fenced(|| {
            // SAFETY: the caller has ordered the copy on `stream`. The join below makes that stream's fence cover the
            // helper too.
            let is_whole = unsafe { pipeline.send(host == Side::Source, all_contents) };
            let is_whole = pipeline.join().and(is_whole);
            let is_whole = is_whole.map_err(|error| error.after(pipeline.calls > 0, 0, entries))?;
            Ok(is_whole.then_some(Route::new(Method::Ring, pipeline.calls)))
        })?
    };
    share.used_until(&fence);
    if result == Ok(None) {
        mover.count_fallback(NO_ROOM);
    }
    result
}

struct Pipeline<'a> {
    mover: &'a MoverState,
    user: &'a ActiveStream<'a>,
    share: &'a RingLease<'a>,
    /// With one slot it is the user's stream.
    helper: &'a ActiveStream<'a>,
    last_on_helper: Option<Fence>,
    calls: usize,
}

impl Pipeline<'_> {
    /// Returns whether all of the copy is enqueued. It has the contract of [`through_slots`].
    unsafe fn send(
        &mut self,
        is_upload: bool,
        all_contents: impl Iterator<Item = impl SlotContents>,
    ) -> Result<bool> {
        let user = self.user;
        // For each slot, the work after which it may be filled again.
        let mut emptied = Scratch::with_room(self.share.len())?;
        emptied.resize(self.share.len(), None);
        if !is_upload && self.share.helper().is_some() {
            // The helper reads the source, so it must come after all that is on the user's stream.
            let (recorded, start) = user.fenced(|| Ok(()))?;
            recorded.and_then(|()| self.helper.follow(&start))?;
        }
        let mut all_contents = all_contents.enumerate().peekable();
        while let Some((number, contents)) = all_contents.next() {
            let index = number % self.share.len();
            let slot = self.share.slot(index);
            // The user's stream has to wait for the first gather and the last scatter anyway. But the boxes of
            // one layout interleave, so those that are written stay in one line.
            let is_at_edge = match is_upload {
                true => all_contents.peek().is_none() && contents.is_whole_blocks(),
                false => number == 0,
            };
            let kernels = if is_at_edge { user } else { self.helper };
            let mut last = emptied[index].take();
            for is_kernel in [!is_upload, is_upload] {
                let stream = if is_kernel { kernels } else { user };
                last.iter().try_for_each(|fence| stream.follow(fence))?;
                // SAFETY: the slot is ours and has room for these contents, and the caller vouches for the sides.
                let (route, fence) = stream.fenced(|| unsafe {
                    if is_kernel {
                        contents.launch(&self.mover.launches(stream), slot)
                    } else {
                        contents.cross(slot).map(Some)
                    }
                })?;
                if stream.id != user.id {
                    self.last_on_helper = Some(fence.clone());
                }
                let Some(route) = route? else { return Ok(false) };
                (self.calls, last) = (self.calls + route.calls(), Some(fence));
            }
            emptied[index] = last;
        }
        Ok(true)
    }

    /// Makes the user's stream cover the helper's work. Nothing else keeps the copy's memory alive for that.
    fn join(&mut self) -> Result<()> {
        let Some(last) = self.last_on_helper.take() else { return Ok(()) };
        self.user.join(&last)
    }
}
