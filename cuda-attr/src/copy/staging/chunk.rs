//! Cutting a staged copy into chunks of rows, each of which fills one slot.

#![allow(unsafe_code)]

use std::ops::Range;
use std::{iter, ptr};

use super::{HostPart, uncached};
use crate::copy::Placement;
use crate::copy::check::positions;
use crate::copy::exec::{DriverCalls, Located, Piece, Span};
use crate::file::PAGE;
use crate::{CopyAttributes, Error, Method, Result, Route, Side};

/// The stream starts on a copy once its first chunk is ready, but each chunk costs it some microseconds.
const CHUNKS_PER_COPY: usize = 8;
const MIN_CHUNK_BYTES: usize = 256 << 10;
/// `FileBatch` promises this as the most between two reports of progress, and in a thread's buffer for `O_DIRECT`.
pub(super) const FILE_STEP_BYTES: usize = 2 << 20;
/// From these sizes on, an upload and a download are faster past the CPU's cache.
const UNCACHED_BYTES: [usize; 2] = [512 << 10, 32 << 20];
/// Bypassing the cache takes a memory fence for each run, so it needs runs of this size.
const UNCACHED_RUN_BYTES: usize = 4096;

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
    pub fn new(copy: &Located<'_>, side: Side, bytes: usize, slot_bytes: usize) -> Self {
        let (staged, other) = (&copy.places[side as usize], &copy.places[1 - side as usize]);
        let share = (bytes / CHUNKS_PER_COPY).max(MIN_CHUNK_BYTES);
        let is_direct =
            copy.files().is_some_and(|files| files.files.iter().any(|file| file.is_direct()));
        let most = if is_direct { slot_bytes.min(FILE_STEP_BYTES) } else { slot_bytes };
        Self {
            side,
            chunk_bytes: share.next_multiple_of(4096).min(most),
            bypasses_cache: bytes >= UNCACHED_BYTES[side as usize],
            alignment: 1,
            unit: 1,
            is_in_place: staged.placement == Placement::File && other.is_on_host,
            is_direct,
        }
    }
}

/// A position in a staged copy, from which the next chunk is packed.
pub(crate) trait Chunk: Copy {
    fn cursor(&self) -> &RowChunk<'_>;

    /// Moves on to the next chunk, and returns the size of this one.
    fn advance(&mut self) -> ChunkSize;

    /// Copies this range of the slot at this address, from or to the staged side. Ranges that adjoin share no
    /// byte and miss none.
    ///
    /// # Safety
    ///
    /// The slot must have room for the chunk. It and the staged side must be host memory that nothing
    /// else writes meanwhile, and whichever is written here must not be read either.
    unsafe fn copy_on_host(self, slot: u64, range: Range<usize>) -> Result<(), Failure>;

    /// Enqueues what lies in the first `filled` bytes of the slot  by plain calls, which can take a slot on the heap.
    ///
    /// # Safety
    ///
    /// As for [`Steps::run`](crate::copy::exec::Steps::run), of the chunk and the slot.
    unsafe fn send_plainly(self, calls: DriverCalls<'_>, slot: u64, filled: usize)
    -> Result<Route>;
}

#[derive(Clone, Copy, Default)]
pub(crate) struct ChunkSize {
    pub slot_bytes: usize,
    /// Not counting gaps.
    pub copied_bytes: usize,
    pub parts: usize,
}

/// A file failed at this place in the slot. What lies before it in the range was copied.
pub(crate) struct Failure {
    pub offset: usize,
    pub error: Error,
}

/// A chunk of rows, and parts of rows.
#[derive(Clone, Copy)]
pub(crate) struct RowChunk<'a> {
    pub copy: &'a Located<'a>,
    pub staging: &'a Staging,
    /// Whether a piece goes row by row. A chunk ends before one that does not.
    takes: fn(&Piece<'_>) -> bool,
    piece: usize,
    /// The row in that piece, and the bytes of it that earlier chunks took.
    pub position: usize,
    taken: usize,
}

/// Some of a row, and its place in the slot.
#[derive(Clone, Copy)]
pub(crate) struct Part {
    /// The first of the caller's entries behind it.
    pub entry: usize,
    /// The index of its buffer or file on the staged side.
    pub buffer: usize,
    pub span: Span,
    pub offset: usize,
}

impl<'a> RowChunk<'a> {
    pub fn first(
        copy: &'a Located<'a>,
        staging: &'a Staging,
        takes: fn(&Piece<'_>) -> bool,
    ) -> Self {
        Self { copy, staging, takes, piece: 0, position: 0, taken: 0 }
    }

    /// The piece that this chunk starts in, or `None` at the end of the copy.
    pub fn piece(&self) -> Option<Piece<'a>> {
        self.copy.piece(self.piece)
    }

    pub fn step(&mut self, ends_piece: bool) {
        (self.piece, self.position) =
            if ends_piece { (self.piece + 1, 0) } else { (self.piece, self.position + 1) };
    }

    /// Moves past the part that comes after `used` bytes of the slot, if the chunk has another.
    fn next_part(&mut self, used: usize) -> Option<Part> {
        let (piece, side) = (self.piece().filter(self.takes)?, self.staging.side as usize);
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
        Some(Part { entry: piece.entry, buffer: piece.buffers[side], span, offset: used + padding })
    }

    pub fn parts(mut self) -> impl Iterator<Item = Part> + Clone {
        let mut used = 0;
        iter::from_fn(move || {
            self.next_part(used).inspect(|part| used = part.offset + part.span.bytes)
        })
    }

    /// What lies in the first `filled` bytes of the slot, with the slot in place of the staged side. Only the
    /// rows of one entry are sure to lie in one allocation, so entries never merge.
    pub fn spans(self, slot: u64, filled: usize) -> impl Iterator<Item = (usize, Span)> + Clone {
        let parts = self.parts().take_while(move |part| part.offset + part.span.bytes <= filled);
        let in_slot = move |Part { entry, span, offset, .. }| {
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

    /// Enqueues the [spans](Self::spans), of which there are at most `count`.
    ///
    /// # Safety
    ///
    /// As for [`Chunk::send_plainly`].
    pub unsafe fn send(
        self,
        calls: DriverCalls<'_>,
        attributes: CopyAttributes,
        spans: impl Iterator<Item = (usize, Span)> + Clone,
        count: usize,
    ) -> Result<Route> {
        let items = spans.map(move |(entry, span)| (entry, (span, attributes)));
        // SAFETY: the caller's contract.
        unsafe { calls.send_spans(items, count, self.copy.checked.shape.entries()) }
    }

    /// What lies in `range` of the slot, of these parts.
    pub fn on_host(
        &self,
        parts: impl Iterator<Item = Part> + Clone,
        slot: u64,
        range: Range<usize>,
    ) -> impl Iterator<Item = HostPart> + Clone {
        let Staging { side, is_in_place, .. } = *self.staging;
        let parts = parts.take_while(move |part| part.offset < range.end);
        parts.filter_map(move |Part { entry, buffer, span, offset: first }| {
            let offset = first.max(range.start);
            let bytes =
                range.end.min(first + span.bytes).checked_sub(offset).filter(|&bytes| bytes > 0)?;
            let starts = span.part(offset - first, bytes).starts();
            let host = host_pointer(if is_in_place {
                starts[1 - side as usize]
            } else {
                slot + offset as u64
            });
            Some(HostPart { entry, buffer, start: starts[side as usize], host, bytes, offset })
        })
    }

    /// # Safety
    ///
    /// As for [`Chunk::copy_on_host`].
    pub unsafe fn copy_parts(
        &self,
        parts: impl Iterator<Item = HostPart> + Clone,
    ) -> Result<(), Failure> {
        let Staging { side, bypasses_cache, .. } = *self.staging;
        if let Some(files) = self.copy.files() {
            // SAFETY: the caller's contract.
            return unsafe { files.transfer(side, parts) };
        }
        for HostPart { start, host, bytes, .. } in parts {
            let [from, to] = side.pair(host_pointer(start), host);
            // SAFETY: the caller's contract.
            unsafe {
                match bypasses_cache && bytes >= UNCACHED_RUN_BYTES {
                    true => uncached::copy(from, to, bytes),
                    false => ptr::copy_nonoverlapping(from, to, bytes),
                }
            }
        }
        Ok(())
    }
}

impl Chunk for RowChunk<'_> {
    fn cursor(&self) -> &RowChunk<'_> {
        self
    }

    fn advance(&mut self) -> ChunkSize {
        let mut size = ChunkSize::default();
        while let Some(Part { span, offset, .. }) = self.next_part(size.slot_bytes) {
            size.slot_bytes = offset + span.bytes;
            size.copied_bytes += span.bytes;
            size.parts += 1;
        }
        size
    }

    unsafe fn copy_on_host(self, slot: u64, range: Range<usize>) -> Result<(), Failure> {
        // SAFETY: the caller's contract.
        unsafe { self.copy_parts(self.on_host(self.parts(), slot, range)) }
    }

    unsafe fn send_plainly(
        self,
        calls: DriverCalls<'_>,
        slot: u64,
        filled: usize,
    ) -> Result<Route> {
        // SAFETY: the caller's contract.
        unsafe {
            self.send(
                calls.with_method(Method::Plain),
                CopyAttributes::new(),
                self.spans(slot, filled),
                0,
            )
        }
    }
}

pub(crate) fn host_pointer(address: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address as usize)
}
