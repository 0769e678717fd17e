//! A checked copy together with the addresses of its buffers.

use super::Files;
use crate::copy::check::{Axis, Checked, Shape, positions};
use crate::copy::route::Table;
use crate::driver::Handle;
use crate::sys::CUarray_st;
use crate::{AccessOrder, CopyAttributes};

/// One contiguous copy between two addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub src: u64,
    pub dst: u64,
    pub bytes: usize,
}

impl Span {
    /// The part that starts `offset` bytes in, and is at most `bytes` long.
    #[inline]
    pub fn part(self, offset: usize, bytes: usize) -> Self {
        let (src, dst) = (self.src + offset as u64, self.dst + offset as u64);
        Self { src, dst, bytes: bytes.min(self.bytes - offset) }
    }
}

/// A CUDA array. Offsets into it count as if it were packed.
pub(crate) struct ArrayHandle {
    pub handle: Handle<CUarray_st>,
    /// Depth, height and width.
    pub extent: [usize; 3],
    pub element_bytes: usize,
}

/// Where the buffers of a copy start.
#[derive(Clone, Copy)]
pub(crate) struct Addresses<'a> {
    pub sources: &'a [u64],
    pub destinations: &'a [u64],
    /// The array on each side, if there is one. Its address is 0.
    pub arrays: [Option<&'a ArrayHandle>; 2],
    pub table: Option<&'a Table>,
    pub files: Option<&'a Files<'a>>,
}

impl<'a> Addresses<'a> {
    /// For a copy whose offsets are addresses.
    pub const ABSOLUTE: Self = Self::new(&[0], &[0]);

    #[inline(always)]
    pub const fn new(sources: &'a [u64], destinations: &'a [u64]) -> Self {
        Self { sources, destinations, arrays: [None; 2], table: None, files: None }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Located<'a> {
    pub checked: &'a Checked<'a>,
    pub addresses: Addresses<'a>,
    /// For each source, whether it must keep stream order. Missing sources need not.
    pub keeps_order: &'a [bool],
}

/// A contiguous row, repeated along some axes. Every shape is a sequence of these.
#[derive(Clone, Copy)]
pub(crate) struct Piece<'a> {
    /// The first of the caller's entries behind it.
    pub entry: usize,
    pub first_row: Span,
    pub axes: &'a [Axis],
}

impl Piece<'_> {
    #[inline]
    pub fn row(&self, index: usize) -> Span {
        let Span { src, dst, bytes } = self.first_row;
        let [src, dst] = Axis::locate(self.axes, [src, dst], index);
        Span { src, dst, bytes }
    }
}

impl<'a> Located<'a> {
    /// The attributes that the driver may be given for this source.
    #[inline(always)]
    pub fn permitted(&self, attributes: CopyAttributes, source: usize) -> CopyAttributes {
        match self.keeps_order.get(source) {
            Some(true) => attributes.src_access_order(AccessOrder::Stream),
            _ => attributes,
        }
    }

    #[inline(always)]
    pub fn span(&self, buffers: [usize; 2], offsets: [u64; 2], bytes: usize) -> Span {
        let Addresses { sources, destinations, .. } = self.addresses;
        Span {
            src: sources[buffers[0]] + offsets[0],
            dst: destinations[buffers[1]] + offsets[1],
            bytes,
        }
    }

    #[inline(always)]
    pub fn piece(&self, index: usize) -> Option<Piece<'a>> {
        let flat = |entry, first_row| Piece { entry, first_row, axes: &[] };
        match &self.checked.shape {
            &Shape::Span(bytes) => (index == 0).then(|| flat(0, self.span([0; 2], [0; 2], bytes))),
            Shape::List(list) => list.items.get(index).map(|it| {
                flat(
                    it.entry as usize,
                    self.span(it.buffers.map(|it| it as usize), it.offsets, it.bytes),
                )
            }),
            Shape::Blocks(blocks) => {
                let (entry, layer) = match blocks.layers {
                    1 => (index, 0),
                    layers => (index / layers, index % layers),
                };
                blocks.pairs.get(entry).map(|&pair| Piece {
                    entry,
                    first_row: self.span([layer; 2], blocks.offsets_of(pair), blocks.bytes),
                    axes: &blocks.axes,
                })
            }
            Shape::Strided(strided) => strided.regions.get(index).map(|it| Piece {
                entry: it.entry,
                first_row: self.span(it.buffers, it.offsets, it.row_bytes),
                axes: &it.axes,
            }),
        }
    }

    pub fn pieces(&self) -> impl Iterator<Item = Piece<'a>> + Clone {
        (0..).map_while(|index| self.piece(index))
    }

    pub fn rows(&'a self) -> Rows<'a> {
        Rows { copy: self, piece: 0, row: 0 }
    }
}

/// Every contiguous row of a copy, with the first of the caller's entries behind it.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    copy: &'a Located<'a>,
    piece: usize,
    row: usize,
}

impl Iterator for Rows<'_> {
    type Item = (usize, Span);

    #[inline]
    fn next(&mut self) -> Option<(usize, Span)> {
        let piece = self.copy.piece(self.piece)?;
        let row = piece.row(self.row);
        self.row += 1;
        if self.row == positions(piece.axes) {
            (self.piece, self.row) = (self.piece + 1, 0);
        }
        Some((piece.entry, row))
    }
}
