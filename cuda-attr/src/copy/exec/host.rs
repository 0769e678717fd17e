//! The host's half of staging: moving a chunk between its slot and pageable memory or files.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;

use super::chunk::{Chunk, Part};
use super::uncached;
use crate::Error;
use crate::copy::check::Axis;
use crate::copy::route::Slab;

/// A run below this size is copied whole, in a loop of its own.
const SHORT_RUN_BYTES: usize = 256;
/// Bypassing the cache takes a memory fence for each run, so it needs runs of this size.
const UNCACHED_RUN_BYTES: usize = 4096;

/// A file failed at this place in the slot. What lies before it in the range was copied.
pub(super) struct Failure {
    pub offset: usize,
    pub error: Error,
}

/// Its `unsafe` functions have the contract of [`copy_range`](Self::copy_range).
impl Chunk<'_> {
    /// Copies this range of the slot at this address. Ranges that adjoin share no byte and miss none.
    ///
    /// # Safety
    ///
    /// The slot must have room for the chunk. It and the staged side must be host memory that nothing
    /// else writes meanwhile, and whichever is written here must not be read either.
    pub unsafe fn copy_range(self, slot: u64, range: Range<usize>) -> Result<(), Failure> {
        let side = self.staging.side as usize;
        let Some(slab) = self.slab() else {
            let mut rest = self;
            let mut parts = rest.parts().take_while(|it| it.offset < range.end);
            return parts.try_for_each(|Part { entry, span, offset }| {
                let run = (entry, [span.src, span.dst][side]);
                // SAFETY: the caller's contract.
                unsafe { self.copy_run(run, slot, offset..offset + span.bytes, &range) }
            });
        };
        let (entry, bytes) = (self.entry().unwrap_or(0), slab.run_bytes);
        if bytes < SHORT_RUN_BYTES && self.copy.addresses.files.is_none() {
            let runs = range.start.div_ceil(bytes)..range.end.div_ceil(bytes);
            // SAFETY: the caller's contract.
            unsafe { self.copy_short_runs(&slab, slot, runs) };
            return Ok(());
        }
        (range.start / bytes..range.end.div_ceil(bytes)).try_for_each(|run| {
            let address = Axis::locate(&slab.axes[slab.run_axes..], slab.first, run)[side];
            // SAFETY: the caller's contract.
            unsafe { self.copy_run((entry, address), slot, run * bytes..(run + 1) * bytes, &range) }
        })
    }

    /// Copies what lies in `range` of the run that has this `place` in the slot.
    unsafe fn copy_run(
        &self,
        (entry, address): (usize, u64),
        slot: u64,
        place: Range<usize>,
        range: &Range<usize>,
    ) -> Result<(), Failure> {
        let offset = place.start.max(range.start);
        let Some(bytes @ 1..) = place.end.min(range.end).checked_sub(offset) else { return Ok(()) };
        let (address, staged) = (address + (offset - place.start) as u64, slot + offset as u64);
        if let Some(files) = self.copy.addresses.files {
            let staged = ptr::slice_from_raw_parts_mut(pointer(staged), bytes);
            // SAFETY: these bytes of the slot are ours.
            let done = unsafe { files.transfer(self.staging.side, entry, address, staged) };
            return done.map_err(|error| Failure { offset, error });
        }
        let [from, to] = self.staging.side.pair(address, staged).map(pointer);
        // SAFETY: the caller's contract.
        unsafe {
            match self.staging.bypasses_cache && bytes >= UNCACHED_RUN_BYTES {
                true => uncached::copy(from, to, bytes),
                false => ptr::copy_nonoverlapping(from, to, bytes),
            }
        }
        Ok(())
    }

    unsafe fn copy_short_runs(&self, slab: &Slab, slot: u64, mut runs: Range<usize>) {
        let (side, outer) = (self.staging.side as usize, &slab.axes[slab.run_axes..]);
        let (bytes, line) = (slab.run_bytes, outer.first().copied());
        let (len, pitch) = line.map_or((1, 0), |it| (it.len, it.pitch(side)));
        let copy_line = match bytes {
            1 => copy_line::<1>,
            2 => copy_line::<2>,
            3 => copy_line::<3>,
            4 => copy_line::<4>,
            8 => copy_line::<8>,
            12 => copy_line::<12>,
            16 => copy_line::<16>,
            _ => copy_line::<0>,
        };
        while !runs.is_empty() {
            let count = runs.len().min(len - runs.start % len);
            let address = Axis::locate(outer, slab.first, runs.start)[side];
            let starts =
                self.staging.side.pair(address, slot + (runs.start * bytes) as u64).map(pointer);
            // SAFETY: these runs lie along one axis, and the caller vouches for them.
            unsafe { copy_line(starts, self.staging.side.pair(pitch, bytes), bytes, count) };
            runs.start += count;
        }
    }
}

/// Copies `count` runs of `bytes`. If `BYTES` is not 0 it is the same number, and saves a call a run.
unsafe fn copy_line<const BYTES: usize>(
    [from, to]: [*mut u8; 2],
    [from_pitch, to_pitch]: [usize; 2],
    bytes: usize,
    count: usize,
) {
    let bytes = if BYTES == 0 { bytes } else { BYTES };
    for run in 0..count {
        // SAFETY: the caller vouches for each run.
        unsafe {
            ptr::copy_nonoverlapping(from.add(run * from_pitch), to.add(run * to_pitch), bytes)
        }
    }
}

fn pointer(address: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address as usize)
}
