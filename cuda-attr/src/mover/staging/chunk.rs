//! A chunk of a mover's staging: rows, or one packed box.

#![allow(unsafe_code)]

use std::ops::Range;
use std::{iter, ptr};

use crate::copy::check::{Axis, positions};
use crate::copy::exec::{DriverCalls, Located, Piece, Span};
use crate::copy::staging::{
    Chunk, ChunkSize, Failure, HostPart, Part, RowChunk, Staging, host_pointer,
};
#[cfg(feature = "convert")]
use crate::mover::convert::Rescaled;
use crate::mover::packed_box::{PackedBox, Packing, has_many_short_rows};
use crate::{CopyAttributes, Method, Result, Route};

/// A run below this size is copied whole, in a loop of its own.
const SHORT_RUN_BYTES: usize = 256;

#[derive(Clone, Copy)]
pub(in crate::mover) struct MoverChunk<'a> {
    pub rows: RowChunk<'a>,
    /// The gaps that a packed box takes along, unless every layout goes row by row.
    max_gap: Option<usize>,
}

fn goes_in_boxes(piece: &Piece<'_>) -> bool {
    has_many_short_rows(piece.first_row.bytes, piece.axes)
}

impl<'a> MoverChunk<'a> {
    pub fn first(copy: &'a Located<'a>, staging: &'a Staging, max_gap: Option<usize>) -> Self {
        let takes: fn(&Piece<'_>) -> bool =
            if max_gap.is_some() { |piece| !goes_in_boxes(piece) } else { |_| true };
        Self { rows: RowChunk::first(copy, staging, takes), max_gap }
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
        Rescaled::of(self.rows.copy).filter(|rescaled| rescaled.kernel_width().is_none())
    }

    /// # Safety
    ///
    /// As for [`Chunk::copy_on_host`].
    unsafe fn copy_parts(
        &self,
        parts: impl Iterator<Item = HostPart> + Clone,
    ) -> Result<(), Failure> {
        #[cfg(feature = "convert")]
        if let Some(rescaled) = self.converting_on_host() {
            // SAFETY: the caller's contract.
            return unsafe { rescaled.convert_parts(self.rows.copy.files(), parts) };
        }
        // SAFETY: the caller's contract.
        unsafe { self.rows.copy_parts(parts) }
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

impl Chunk for MoverChunk<'_> {
    fn cursor(&self) -> &RowChunk<'_> {
        &self.rows
    }

    fn advance(&mut self) -> ChunkSize {
        let Some((_, packed)) = self.packed_box() else { return self.rows.advance() };
        self.rows.step(packed.is_last);
        ChunkSize {
            slot_bytes: packed.bytes,
            copied_bytes: packed.row_bytes * positions(&packed.axes),
            parts: 1,
        }
    }

    unsafe fn copy_on_host(self, slot: u64, range: Range<usize>) -> Result<(), Failure> {
        let Some((piece, packed)) = self.packed_box() else {
            // SAFETY: the caller's contract.
            return unsafe { self.copy_parts(self.rows.on_host(self.rows.parts(), slot, range)) };
        };
        let (bytes, buffer) = (packed.run_bytes, piece.buffers[self.rows.staging.side as usize]);
        let is_plain = self.rows.copy.files().is_none();
        #[cfg(feature = "convert")]
        let is_plain = is_plain && self.converting_on_host().is_none();
        if bytes < SHORT_RUN_BYTES && is_plain {
            let runs = range.start.div_ceil(bytes)..range.end.div_ceil(bytes);
            // SAFETY: the caller's contract.
            unsafe { self.copy_short_runs(&packed, slot, runs) };
            return Ok(());
        }
        let parts = (range.start / bytes..range.end.div_ceil(bytes)).map(|run| {
            let span =
                Span::new(Axis::locate(&packed.axes[packed.run_axes..], packed.first, run), bytes);
            Part { entry: piece.entry, buffer, span, offset: run * bytes }
        });
        // SAFETY: the caller's contract.
        unsafe { self.copy_parts(self.rows.on_host(parts, slot, range)) }
    }

    unsafe fn send_plainly(
        self,
        calls: DriverCalls<'_>,
        slot: u64,
        filled: usize,
    ) -> Result<Route> {
        let Some((piece, packed)) = self.packed_box() else {
            // SAFETY: the caller's contract.
            return unsafe { self.rows.send_plainly(calls, slot, filled) };
        };
        let piece = packed.in_slot(self.rows.staging.side, slot, piece.entry);
        let (pieces, entries) = (
            iter::once(piece).filter(|_| filled >= packed.bytes),
            self.rows.copy.checked.shape.entries(),
        );
        // SAFETY: the caller's contract.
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
