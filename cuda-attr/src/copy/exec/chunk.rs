//! Cutting a staged copy into chunks, each of which fills one slot.

use std::iter;

use super::{Located, Piece, Span};
use crate::Side;
use crate::copy::check::positions;
use crate::copy::route::{Slab, Staging, has_many_short_rows};

/// A position in a staged copy, from which the next chunk is packed. A chunk is either one
/// [slab](Slab), or rows and parts of rows.
#[derive(Clone, Copy)]
pub(super) struct Chunk<'a> {
    pub copy: &'a Located<'a>,
    pub staging: &'a Staging,
    /// In the slot, a row agrees with its other side modulo this power of two.
    alignment: usize,
    piece: usize,
    /// The row or the slab in that piece, and the bytes of the row that earlier chunks took.
    position: usize,
    taken: usize,
}

/// Some of a row.
#[derive(Clone, Copy)]
pub(super) struct Part {
    /// The first of the caller's entries behind it.
    pub entry: usize,
    pub span: Span,
    /// Its place in the slot.
    pub offset: usize,
}

/// How large a chunk is.
#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    pub slot_bytes: usize,
    /// Not counting gaps.
    pub copied_bytes: usize,
    pub parts: usize,
}

impl<'a> Chunk<'a> {
    pub fn first(copy: &'a Located<'a>, staging: &'a Staging, alignment: usize) -> Self {
        Self { copy, staging, alignment, piece: 0, position: 0, taken: 0 }
    }

    /// The first of the caller's entries behind this chunk, or `None` at the end of the copy.
    pub fn entry(&self) -> Option<usize> {
        self.copy.piece(self.piece).map(|it| it.entry)
    }

    fn goes_in_slabs(&self, piece: &Piece<'_>) -> bool {
        self.staging.slab_thread_blocks > 0
            && has_many_short_rows(piece.first_row.bytes, piece.axes)
    }

    pub fn slab(&self) -> Option<Slab> {
        let piece = self.copy.piece(self.piece).filter(|it| self.goes_in_slabs(it))?;
        let Span { src, dst, bytes } = piece.first_row;
        Some(Slab::nth([src, dst], bytes, piece.axes, self.staging, self.position))
    }

    /// Moves on to the next chunk, and returns the size of this one.
    pub fn advance(&mut self) -> Size {
        let Some(slab) = self.slab() else {
            return self.parts().fold(Size::default(), |size, Part { span, offset, .. }| Size {
                slot_bytes: offset + span.bytes,
                copied_bytes: size.copied_bytes + span.bytes,
                parts: size.parts + 1,
            });
        };
        self.step(slab.is_last);
        let copied_bytes = slab.row_bytes * positions(&slab.axes);
        Size { slot_bytes: slab.bytes, copied_bytes, parts: 1 }
    }

    fn step(&mut self, ends_piece: bool) {
        (self.piece, self.position) =
            if ends_piece { (self.piece + 1, 0) } else { (self.piece, self.position + 1) };
    }

    /// Moves on to the next chunk, and gives each part of this one, which is no slab.
    pub fn parts(&mut self) -> impl Iterator<Item = Part> {
        let mut used = 0;
        iter::from_fn(move || {
            let piece = self.copy.piece(self.piece).filter(|it| !self.goes_in_slabs(it))?;
            let row = piece.row(self.position).part(self.taken, usize::MAX);
            let other_side = if self.staging.side == Side::Source { row.dst } else { row.src };
            let offset = used + ((other_side as usize).wrapping_sub(used) & (self.alignment - 1));
            let room = self.staging.chunk_bytes.checked_sub(offset).filter(|&it| it > 0)?;
            let span = row.part(0, room);
            used = offset + span.bytes;
            self.taken += span.bytes;
            if span.bytes == row.bytes {
                self.taken = 0;
                self.step(self.position + 1 == positions(piece.axes));
            }
            Some(Part { entry: piece.entry, span, offset })
        })
    }
}
