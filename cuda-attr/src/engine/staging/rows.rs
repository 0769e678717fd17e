//! Cutting a staged copy into chunks of rows, each of which fills one slot.

use std::iter;
use std::ops::Range;

use super::packed_box::has_many_short_rows;
use crate::Side;
use crate::copy::check::positions;
use crate::copy::exec::{UNCACHED_UPLOAD_BYTES, host_pointer, staging_chunk_bytes};
use crate::copy::{Piece, Span};
use crate::engine::copy::EngineCopy;
use crate::engine::files::{HostFragment, PAGE};

/// `FileBatch` promises this as the most between two reports of progress, and in a thread's buffer for `O_DIRECT`.
pub(super) const FILE_STEP_BYTES: usize = 2 << 20;
/// From this size on, a download is faster if it bypasses the CPU's cache.
const UNCACHED_DOWNLOAD_BYTES: usize = 32 << 20;

/// Which side of a copy goes through slots, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Staging {
    pub side: Side,
    pub chunk_bytes: usize,
    pub bypasses_cache: bool,
    /// In the slot, a row agrees with its other side modulo this power of two.
    pub alignment: usize,
    /// A row is cut only at multiples of this power of two.
    pub unit: usize,
    /// Whether files go straight to or from the other side, which is the host's memory, and take no slot.
    pub is_in_place: bool,
    /// Whether some file is open with `O_DIRECT`, so that a row is best cut at the end of a page.
    pub is_direct: bool,
}

impl Staging {
    #[inline(always)]
    pub fn new(copy: &EngineCopy<'_>, side: Side, bytes: usize, slot_bytes: usize) -> Self {
        let is_direct =
            copy.files.is_some_and(|files| files.files.iter().any(|file| file.is_direct()));
        let uncached_from =
            if side == Side::Source { UNCACHED_UPLOAD_BYTES } else { UNCACHED_DOWNLOAD_BYTES };
        let most = if is_direct { slot_bytes.min(FILE_STEP_BYTES) } else { slot_bytes };
        Self {
            side,
            chunk_bytes: staging_chunk_bytes(bytes, most),
            bypasses_cache: bytes >= uncached_from,
            alignment: 1,
            unit: 1,
            is_in_place: copy.files.is_some() && copy.endpoints[side.other() as usize].is_on_host,
            is_direct,
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct ChunkSize {
    pub slot_bytes: usize,
    /// Not counting gaps.
    pub copied_bytes: usize,
    pub parts: usize,
}

pub(super) fn goes_in_boxes(piece: &Piece<'_>) -> bool {
    has_many_short_rows(piece.first_row.bytes, piece.axes)
}

/// A chunk of rows, and parts of rows.
#[derive(Clone, Copy)]
pub(crate) struct RowCursor<'a> {
    pub copy: &'a EngineCopy<'a>,
    pub staging: &'a Staging,
    /// Whether pieces of many short rows go in packed boxes. A chunk of rows then ends before such a piece.
    has_boxes: bool,
    piece: usize,
    /// The row in that piece, and the bytes of it that earlier chunks took.
    pub position: usize,
    taken: usize,
}

/// Some of a row, and its place in the slot.
#[derive(Clone, Copy)]
pub(crate) struct RowFragment {
    /// The first of the caller's entries behind it.
    pub entry: usize,
    /// The index of its buffer or file on the staged side.
    pub buffer: usize,
    pub span: Span,
    pub offset: usize,
}

impl<'a> RowCursor<'a> {
    pub fn first(copy: &'a EngineCopy<'a>, staging: &'a Staging, has_boxes: bool) -> Self {
        Self { copy, staging, has_boxes, piece: 0, position: 0, taken: 0 }
    }

    /// The piece that this chunk starts in, or `None` at the end of the copy.
    #[inline(always)]
    pub fn piece(&self) -> Option<Piece<'a>> {
        self.copy.piece(self.piece)
    }

    pub fn step(&mut self, ends_piece: bool) {
        (self.piece, self.position) =
            if ends_piece { (self.piece + 1, 0) } else { (self.piece, self.position + 1) };
    }

    /// Moves past the part that comes after `used` bytes of the slot, if the chunk has another.
    #[inline(always)]
    fn next_part(&mut self, used: usize) -> Option<RowFragment> {
        let piece = self.piece().filter(|piece| !(self.has_boxes && goes_in_boxes(piece)))?;
        let side = self.staging.side as usize;
        let row = piece.row(self.position).part(self.taken, usize::MAX);
        let padding =
            (row.starts()[1 - side] as usize).wrapping_sub(used) & (self.staging.alignment - 1);
        let room = self.staging.chunk_bytes.checked_sub(used + padding).filter(|&room| room > 0)?;
        let past_page = (row.starts()[side] as usize).wrapping_add(room) % PAGE;
        let room = if self.staging.is_direct && room < row.bytes {
            room.checked_sub(past_page.next_multiple_of(self.staging.unit))
                .filter(|&room| room > 0)?
        } else {
            room
        };
        let span = row.part(0, room);
        self.taken += span.bytes;
        if span.bytes == row.bytes {
            self.taken = 0;
            self.step(self.position + 1 == positions(piece.axes));
        }
        Some(RowFragment {
            entry: piece.entry,
            buffer: piece.buffers[side],
            span,
            offset: used + padding,
        })
    }

    pub fn parts(mut self) -> impl Iterator<Item = RowFragment> + Clone {
        let mut used = 0;
        iter::from_fn(move || {
            self.next_part(used).inspect(|part| used = part.offset + part.span.bytes)
        })
    }

    /// What lies in the first `filled` bytes of the slot, with the slot in place of the staged side. Only the
    /// rows of one entry are sure to lie in one allocation, so entries never merge.
    pub fn spans(self, slot: u64, filled: usize) -> impl Iterator<Item = (usize, Span)> + Clone {
        let parts = self.parts().take_while(move |part| part.offset + part.span.bytes <= filled);
        let in_slot = move |RowFragment { entry, span, offset, .. }| {
            let mut starts = span.starts();
            starts[self.staging.side as usize] = slot + offset as u64;
            (entry, Span::new(starts, span.bytes))
        };
        let mut spans = parts.map(in_slot).peekable();
        iter::from_fn(move || {
            let (entry, mut run) = spans.next()?;
            while let end = run.part(run.bytes, 0).starts()
                && let Some((_, next)) =
                    spans.next_if(|(other, next)| *other == entry && next.starts() == end)
            {
                run.bytes += next.bytes;
            }
            Some((entry, run))
        })
    }

    /// What lies in `range` of the slot, of these parts.
    pub fn on_host(
        &self,
        parts: impl Iterator<Item = RowFragment> + Clone,
        slot: u64,
        range: Range<usize>,
    ) -> impl Iterator<Item = HostFragment> + Clone {
        let Staging { side, is_in_place, .. } = *self.staging;
        let parts = parts.take_while(move |part| part.offset < range.end);
        parts.filter_map(move |RowFragment { entry, buffer, span, offset: first }| {
            let offset = first.max(range.start);
            let bytes =
                range.end.min(first + span.bytes).checked_sub(offset).filter(|&bytes| bytes > 0)?;
            let starts = span.part(offset - first, bytes).starts();
            let host = host_pointer(if is_in_place {
                starts[1 - side as usize]
            } else {
                slot + offset as u64
            });
            Some(HostFragment { entry, buffer, start: starts[side as usize], host, bytes, offset })
        })
    }

    /// Moves on to the next chunk, and returns the size of this one.
    pub fn advance(&mut self) -> ChunkSize {
        let mut size = ChunkSize::default();
        while let Some(RowFragment { span, offset, .. }) = self.next_part(size.slot_bytes) {
            size.slot_bytes = offset + span.bytes;
            size.copied_bytes += span.bytes;
            size.parts += 1;
        }
        size
    }
}
