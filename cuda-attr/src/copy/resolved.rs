//! Joins a validated copy with its endpoints, and lists its rows by address.

use super::attributes::{AccessOrder, CopyAttributes};
use super::endpoint::{ArrayHandle, Bases, Endpoint};
use super::placement::Placement;
use crate::copy::check::{Axis, Shape, ValidatedCopy, positions};
use crate::kinds::{DESTINATION, SOURCE};
use crate::order::RegistrationBounds;

/// One contiguous copy. Each end is an address, or an offset in an array or a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub src: u64,
    pub dst: u64,
    pub bytes: usize,
}

impl Span {
    #[inline(always)]
    pub fn new([src, dst]: [u64; 2], bytes: usize) -> Self {
        Self { src, dst, bytes }
    }

    #[inline(always)]
    pub fn starts(self) -> [u64; 2] {
        [self.src, self.dst]
    }

    /// The part that starts `offset` bytes in, and is at most `bytes` long.
    #[inline]
    pub fn part(self, offset: usize, bytes: usize) -> Self {
        Self::new(self.starts().map(|start| start + offset as u64), bytes.min(self.bytes - offset))
    }

    /// Cuts the span so that no part crosses the end of a host registration on either side.
    pub fn split_at(mut self, ends: [RegistrationBounds; 2]) -> impl Iterator<Item = Self> + Clone {
        std::iter::from_fn(move || {
            let room = ends[SOURCE].room_at(self.src).min(ends[DESTINATION].room_at(self.dst));
            let first = self.part(0, room);
            self = self.part(first.bytes, usize::MAX);
            (first.bytes > 0).then_some(first)
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct ResolvedCopy<'a> {
    pub validated: &'a ValidatedCopy<'a>,
    pub endpoints: &'a [Endpoint<'a>; 2],
    /// The base addresses of each endpoint.
    pub addresses: [&'a [u64]; 2],
    /// Whether this crate keeps the memory alive and ordered. If not, the caller does.
    pub is_tracked: bool,
    /// For each source, whether it must keep stream order. Missing sources need not.
    pub keeps_order: &'a [bool],
}

/// A contiguous row, repeated along some axes. Every shape is a sequence of these.
#[derive(Clone, Copy)]
pub(crate) struct Piece<'a> {
    /// The index of the first of the caller's entries that this piece belongs to.
    pub entry: usize,
    /// The index of its buffer, layer or file on each side.
    pub buffers: [usize; 2],
    pub first_row: Span,
    pub axes: &'a [Axis],
}

impl Piece<'_> {
    #[inline]
    pub fn row(&self, index: usize) -> Span {
        Span::new(Axis::locate(self.axes, self.first_row.starts(), index), self.first_row.bytes)
    }
}

impl<'a> ResolvedCopy<'a> {
    #[inline(always)]
    pub fn new(
        validated: &'a ValidatedCopy<'a>,
        endpoints: &'a [Endpoint<'a>; 2],
        is_tracked: bool,
    ) -> Self {
        let addresses = [endpoints[SOURCE].addresses(), endpoints[DESTINATION].addresses()];
        Self { validated, endpoints, addresses, is_tracked, keeps_order: &[] }
    }

    #[inline(always)]
    pub fn placement(&self) -> [Placement; 2] {
        [self.endpoints[SOURCE].placement, self.endpoints[DESTINATION].placement]
    }

    #[inline(always)]
    pub fn bounds(&self) -> [RegistrationBounds; 2] {
        [self.endpoints[SOURCE].bounds, self.endpoints[DESTINATION].bounds]
    }

    #[inline(always)]
    pub fn is_registered_in_pieces(&self) -> bool {
        self.bounds() != [RegistrationBounds::NONE; 2]
    }

    pub fn arrays(&self) -> [Option<&'a ArrayHandle>; 2] {
        let bases = self.endpoints.each_ref().map(|endpoint| &endpoint.bases);
        bases.map(|bases| if let Bases::Array(array) = bases { Some(array) } else { None })
    }

    /// Whether the driver is given pageable memory. On such memory, a call with attributes can write ahead of the
    /// stream, and can go on after a context fault, when no wait is left to cover it. Plain calls do neither.
    #[inline(always)]
    pub fn needs_plain_calls(&self) -> bool {
        let [from, to] = self.placement();
        to.may_be_pageable() || from.may_be_pageable() && !self.is_from_slice()
    }

    /// Whether the source is a slice that may be gone when the call returns, and that is therefore staged in pinned
    /// memory. A raw copy is staged only if it is one contiguous range.
    #[inline(always)]
    pub fn is_from_slice(&self) -> bool {
        let Endpoint { is_short_lived, placement, .. } = self.endpoints[SOURCE];
        is_short_lived
            && placement == Placement::Pageable
            && match self.validated.shape {
                Shape::Span(_) => true,
                Shape::List(_) | Shape::Blocks(_) => self.is_tracked,
                Shape::Strided(_) => false,
            }
    }

    /// Whether the source may be gone on return, and is not staged.
    #[inline(always)]
    pub fn must_be_waited_for(&self) -> bool {
        self.endpoints[SOURCE].is_short_lived && !self.is_from_slice()
    }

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
        let start =
            |side: usize| self.addresses[side].get(buffers[side]).unwrap_or(&0) + offsets[side];
        Span { src: start(0), dst: start(1), bytes }
    }

    #[inline(always)]
    pub fn piece(&self, index: usize) -> Option<Piece<'a>> {
        let piece = |entry, buffers, offsets, bytes, axes| {
            Some(Piece { entry, buffers, first_row: self.span(buffers, offsets, bytes), axes })
        };
        match &self.validated.shape {
            Shape::Span(bytes) => piece(0, [0; 2], [0; 2], *bytes, &[]).filter(|_| index == 0),
            Shape::List(list) => {
                let item = list.items.get(index)?;
                let buffers = item.buffers.map(|index| index as usize);
                piece(item.entry as usize, buffers, item.offsets, item.bytes, &[])
            }
            Shape::Blocks(blocks) => {
                let (entry, layer) = match blocks.layers {
                    1 => (index, 0),
                    layers => (index / layers, index % layers),
                };
                let offsets = blocks.offsets_of(*blocks.pairs.get(entry)?);
                piece(entry, [layer; 2], offsets, blocks.row_bytes, &blocks.axes)
            }
            Shape::Strided(strided) => {
                let (region, offsets) = strided.piece(index)?;
                piece(region.entry, region.buffers, offsets, region.row_bytes, &region.axes)
            }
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
    copy: &'a ResolvedCopy<'a>,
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
