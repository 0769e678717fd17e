//! A chunk of a mover's staging: rows, or one packed box.

#![allow(unsafe_code)]

use std::ops::Range;
use std::{iter, ptr};

use super::packed_box::{PackedBox, Packing};
use super::rows::{ChunkSize, RowCursor, RowFragment, Staging, goes_in_boxes};
use crate::copy::check::{Axis, positions};
use crate::copy::exec::{DriverCalls, copy_on_host, host_pointer};
use crate::copy::{Piece, Span};
#[cfg(feature = "convert")]
use crate::engine::convert::Rescaled;
use crate::engine::copy::EngineCopy;
use crate::engine::files::{FileFailure, HostFragment};
use crate::{CopyAttributes, Method, Result, Route};

/// A run below this size is copied whole, in a loop of its own.
const SHORT_RUN_BYTES: usize = 256;

/// The most chunks of one copy that are under way at once.
pub(super) const WINDOW: usize = 32;

/// A chunk, and the address of the slot that holds it.
#[derive(Clone, Copy)]
pub(super) struct SlottedChunk<'a> {
    pub chunk: Chunk<'a>,
    pub size: ChunkSize,
    pub slot: u64,
}

/// A position in a staged copy, which stands for as much of the copy from there on as fills one slot.
#[derive(Clone, Copy)]
pub(crate) struct Chunk<'a> {
    pub rows: RowCursor<'a>,
    /// The gaps that a packed box takes along, unless every layout goes row by row.
    max_gap: Option<usize>,
}

impl<'a> Chunk<'a> {
    pub fn first(copy: &'a EngineCopy<'a>, staging: &'a Staging, max_gap: Option<usize>) -> Self {
        Self { rows: RowCursor::first(copy, staging, max_gap.is_some()), max_gap }
    }

    /// The box that this chunk is, if it is one, and the piece that it is of.
    pub fn packed_box(&self) -> Option<(Piece<'a>, PackedBox)> {
        let (staging, max_gap, piece) =
            (self.rows.staging, self.max_gap?, self.rows.piece().filter(goes_in_boxes)?);
        let packing = Packing { side: staging.side, slot_bytes: staging.chunk_bytes, max_gap };
        Some((piece, PackedBox::nth(&piece, packing, self.rows.position)))
    }

    #[cfg(feature = "convert")]
    fn converting_on_host(&self) -> Option<&'a Rescaled> {
        self.rows.copy.rescaled().filter(|rescaled| rescaled.kernel_width().is_none())
    }

    /// # Safety
    ///
    /// As for [`Chunk::copy_on_host`].
    unsafe fn copy_parts(
        &self,
        parts: impl Iterator<Item = HostFragment> + Clone,
    ) -> Result<(), FileFailure> {
        #[cfg(feature = "convert")]
        if let Some(rescaled) = self.converting_on_host() {
            // SAFETY: the caller has reserved these fragments of the slot, and the staged side.
            return unsafe { rescaled.convert_parts(self.rows.copy.files, parts) };
        }
        if let Some(files) = self.rows.copy.files {
            // SAFETY: the caller has reserved these fragments of the slot.
            return unsafe { files.transfer(parts) };
        }
        let Staging { side, bypasses_cache, .. } = *self.rows.staging;
        for HostFragment { start, host, bytes, .. } in parts {
            let [from, to] = side.pair(host_pointer(start), host);
            // SAFETY: the caller has reserved the fragment and its range of the staged side, which cannot overlap a
            // slot.
            unsafe { copy_on_host(from, to, bytes, bypasses_cache) };
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`Chunk::copy_on_host`].
    unsafe fn copy_short_runs(&self, packed: &PackedBox, slot: u64, mut runs: Range<usize>) {
        let (side, outer) = (self.rows.staging.side as usize, &packed.axes[packed.run_axes..]);
        let (bytes, line) = (packed.run_bytes, outer.first().copied());
        let (len, pitch) = line.map_or((1, 0), |axis| (axis.len, axis.pitch(side)));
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
            let address = Axis::locate(outer, packed.first, runs.start)[side];
            let starts = self
                .rows
                .staging
                .side
                .pair(address, slot + (runs.start * bytes) as u64)
                .map(host_pointer);
            // SAFETY: these runs lie along one axis, and the caller vouches for them.
            unsafe { copy_line(starts, self.rows.staging.side.pair(pitch, bytes), bytes, count) };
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

impl Chunk<'_> {
    /// Moves on to the next chunk, and returns the size of this one.
    pub fn advance(&mut self) -> ChunkSize {
        let Some((_, packed)) = self.packed_box() else { return self.rows.advance() };
        self.rows.step(packed.is_last);
        ChunkSize {
            slot_bytes: packed.bytes,
            copied_bytes: packed.row_bytes * positions(&packed.axes),
            parts: 1,
        }
    }

    /// Copies this range of the slot at this address, from or to the staged side. Ranges that adjoin share no
    /// byte and miss none.
    ///
    /// # Safety
    ///
    /// The slot must have room for the chunk. It and the staged side must be host memory that nothing
    /// else writes meanwhile, and whichever is written here must not be read either.
    pub unsafe fn copy_on_host(self, slot: u64, range: Range<usize>) -> Result<(), FileFailure> {
        let Some((piece, packed)) = self.packed_box() else {
            // SAFETY: the fragments are the part of the chunk in `range`, which the caller has reserved.
            return unsafe { self.copy_parts(self.rows.on_host(self.rows.parts(), slot, range)) };
        };
        let (bytes, buffer) = (packed.run_bytes, piece.buffers[self.rows.staging.side as usize]);
        let is_plain = self.rows.copy.files.is_none();
        #[cfg(feature = "convert")]
        let is_plain = is_plain && self.converting_on_host().is_none();
        if bytes < SHORT_RUN_BYTES && is_plain {
            let runs = range.start.div_ceil(bytes)..range.end.div_ceil(bytes);
            // SAFETY: these are the runs that start in `range`, so no other thread's range has them.
            unsafe { self.copy_short_runs(&packed, slot, runs) };
            return Ok(());
        }
        let parts = (range.start / bytes..range.end.div_ceil(bytes)).map(|run| {
            let span =
                Span::new(Axis::locate(&packed.axes[packed.run_axes..], packed.first, run), bytes);
            RowFragment { entry: piece.entry, buffer, span, offset: run * bytes }
        });
        // SAFETY: the fragments are the part of the box in `range`, which the caller has reserved.
        unsafe { self.copy_parts(self.rows.on_host(parts, slot, range)) }
    }

    /// Enqueues the copy of the first `filled` bytes of the slot, row by row, with the driver's calls. `count` is a
    /// hint of how many rows there are.
    ///
    /// # Safety
    ///
    /// The copy must be ordered, and nothing else may use the slot until the stream has run this work.
    pub unsafe fn send_rows(
        self,
        calls: DriverCalls<'_>,
        slot: u64,
        filled: usize,
        count: usize,
    ) -> Result<Route> {
        let spans = self
            .rows
            .spans(slot, filled)
            .map(|(entry, span)| (entry, (span, CopyAttributes::new())));
        // SAFETY: each span joins the slot to a row of the ordered copy, and the caller has reserved the slot.
        unsafe { calls.send_spans(spans, count, self.rows.copy.validated.shape.entries()) }
    }

    /// Like [`send_rows`](Self::send_rows), for any chunk and by plain calls, which can take a slot on the heap.
    ///
    /// # Safety
    ///
    /// As for `send_rows`.
    pub unsafe fn send_plainly(
        self,
        calls: DriverCalls<'_>,
        slot: u64,
        filled: usize,
    ) -> Result<Route> {
        let Some((piece, packed)) = self.packed_box() else {
            // SAFETY: this function has the same contract as `send_rows`.
            return unsafe { self.send_rows(calls.with_method(Method::Plain), slot, filled, 0) };
        };
        let piece = packed.in_slot(self.rows.staging.side, slot, piece.entry);
        let (pieces, entries) = (
            iter::once(piece).filter(|_| filled >= packed.bytes),
            self.rows.copy.validated.shape.entries(),
        );
        // SAFETY: the box joins the slot, which the caller has reserved, to a part of the ordered copy.
        unsafe {
            calls.with_method(Method::Plain).send_boxes(
                pieces,
                entries,
                [None; 2],
                CopyAttributes::new(),
            )
        }
    }
}
