//! Turns each shape of copy into contiguous spans or 3D boxes, and passes those to the driver.

#![allow(unsafe_code)]

use super::calls::{BoxEntry, Executor, SpanEntry};
use super::descriptors::unit_bytes;
use crate::copy::check::{Blocks, Entry, Position, Shape, merge_adjacent, positions};
use crate::copy::route::BoxPlan;
use crate::copy::{ArrayHandle, Piece, Placement, ResolvedCopy};
use crate::kinds::SOURCE;
use crate::order::RegistrationBounds;
use crate::{CopyAttributes, Method, Result, Route};

/// Across the link, the driver is several times faster with a long batch in calls of this many entries than in one.
const ENTRIES_PER_LINK_CALL: usize = 128;
/// While its stream is idle, the driver is up to ten times slower with each small upload of a batch. So a first call of
/// this many entries makes the stream busy.
const ENTRIES_IN_FIRST_UPLOAD_CALL: usize = 8;

/// Sends copies between two endpoints by one method. Its `unsafe` functions must be given parts of an [ordered
/// copy](crate::copy::OrderedCopy), and pageable memory only if the method is plain.
#[derive(Clone, Copy)]
pub(crate) struct DriverCalls<'a> {
    pub on: Executor<'a>,
    pub method: Method,
    placement: [Placement; 2],
    bounds: [RegistrationBounds; 2],
}

impl<'a> DriverCalls<'a> {
    #[inline(always)]
    pub fn new(on: Executor<'a>, method: Method, copy: &ResolvedCopy<'_>) -> Self {
        Self { on, method, placement: copy.placement(), bounds: copy.bounds() }
    }

    pub fn with_method(self, method: Method) -> Self {
        Self { method, ..self }
    }

    /// Cuts a long batch of contiguous entries into the calls that the driver is fastest with.
    pub fn in_short_calls(mut self) -> Self {
        let is_upload = self.placement == [Placement::Pinned, Placement::Device];
        if is_upload || self.placement == [Placement::Device, Placement::Pinned] {
            self.on.batch_limit = self.on.batch_limit.min(ENTRIES_PER_LINK_CALL);
        }
        if is_upload {
            self.on.first_call_limit = ENTRIES_IN_FIRST_UPLOAD_CALL;
        }
        self
    }

    pub unsafe fn send(&self, copy: &ResolvedCopy<'_>, takes_boxes: bool) -> Result<Route> {
        let entries = copy.validated.shape.entries();
        let attributes = copy.permitted(copy.validated.attributes, 0);
        let is_one_call = !copy.is_registered_in_pieces() && self.on.pacer.is_none();
        // SAFETY: every span and box below is a part of `copy`, which the caller has ordered.
        unsafe {
            match &copy.validated.shape {
                &Shape::Span(bytes) if is_one_call => self.on.send_span(self.method, copy, bytes),
                Shape::Span(_) => {
                    let span = copy.rows().map(|(entry, span)| (entry, (span, attributes)));
                    self.send_spans(span, 1, 1)
                }
                Shape::List(list) => {
                    let items = list.items.iter().zip(copy.rows()).map(|(item, (entry, span))| {
                        let own = list.attributes[item.attributes as usize];
                        (entry, (span, copy.permitted(own, item.buffers[SOURCE] as usize)))
                    });
                    self.in_short_calls().send_spans(items, list.items.len(), entries)
                }
                Shape::Blocks(blocks) => self.send_blocks(copy, blocks, takes_boxes, attributes),
                Shape::Strided(_) => {
                    self.send_boxes(copy.pieces(), entries, copy.arrays(), attributes)
                }
            }
        }
    }

    unsafe fn send_blocks(
        &self,
        copy: &ResolvedCopy<'_>,
        blocks: &Blocks<'_>,
        takes_boxes: bool,
        attributes: CopyAttributes,
    ) -> Result<Route> {
        let (entries, rows) = (blocks.pairs.len(), blocks.rows_per_block());
        let entry = |index: usize| {
            let offsets = blocks.offsets_of(blocks.pairs[index]);
            let [from, to] = offsets.map(|offset| Position { buffer: 0, offset: offset as usize });
            Entry { from, to, len: blocks.row_bytes }
        };
        // A lent slice may span several host registrations, and no copy may cross two.
        let may_merge = !self.placement.iter().any(|placement| placement.may_be_pageable());
        let runs = merge_adjacent(0..entries, entry, move |_| may_merge);
        let first_row = |layer: usize, run: Entry| {
            copy.span([layer; 2], [run.from.offset as u64, run.to.offset as u64], run.len)
        };
        if rows == 1 {
            let spans = runs.map(|(indices, run)| (indices.start, (first_row(0, run), attributes)));
            // SAFETY: each span joins adjacent blocks of the ordered copy, and pageable blocks are never joined.
            return unsafe { self.in_short_calls().send_spans(spans, entries, entries) };
        }
        let pieces = runs.flat_map(|(indices, run)| {
            (0..blocks.layers).map(move |layer| Piece {
                entry: indices.start,
                buffers: [layer; 2],
                first_row: first_row(layer, run),
                axes: &blocks.axes,
            })
        });
        if takes_boxes {
            // SAFETY: the pieces are the blocks of the ordered copy, layer by layer.
            return unsafe { self.send_boxes(pieces, entries, [None; 2], attributes) };
        }
        let spans = pieces.flat_map(|piece| {
            (0..positions(piece.axes)).map(move |row| (piece.entry, (piece.row(row), attributes)))
        });
        // SAFETY: the spans are the rows of the ordered copy's blocks.
        unsafe { self.in_short_calls().send_spans(spans, entries * rows, entries) }
    }

    /// There are at most `count` spans. Each comes with the first of the caller's `entries` behind it.
    pub unsafe fn send_spans(
        &self,
        spans: impl Iterator<Item = SpanEntry> + Clone,
        count: usize,
        entries: usize,
    ) -> Result<Route> {
        let Self { on, method, bounds, .. } = *self;
        if bounds == [RegistrationBounds::NONE; 2] && on.pacer.is_none() {
            // SAFETY: the caller promises that the spans belong to an ordered copy.
            return unsafe { on.spans(method, spans, count, entries) };
        }
        let mut parts = spans.flat_map(move |(entry, (span, attributes))| {
            span.split_at(bounds).map(move |part| (entry, (part, attributes)))
        });
        // SAFETY: each part lies inside one of the caller's spans, which belong to an ordered copy.
        unsafe {
            let send =
                |group: &[SpanEntry]| on.spans(method, group.iter().copied(), group.len(), entries);
            match on.pacer {
                Some(pacer) => pacer.spans(&mut parts, &send),
                None => on.spans(method, parts, count, entries),
            }
        }
    }

    pub unsafe fn send_boxes<'p>(
        &self,
        pieces: impl Iterator<Item = Piece<'p>> + Clone,
        entries: usize,
        arrays: [Option<&ArrayHandle>; 2],
        attributes: CopyAttributes,
    ) -> Result<Route> {
        let Self { on, method, placement, bounds } = *self;
        let (max_pitch, unit) = (on.stream.device.max_pitch(), unit_bytes(arrays));
        let boxes = pieces.flat_map(move |Piece { entry, first_row, axes, .. }| {
            let plan = BoxPlan::new(first_row.bytes, axes, placement, max_pitch);
            plan.boxes(first_row.starts()).map(move |whole| (entry, whole))
        });
        let mut parts = boxes.flat_map(move |(entry, whole)| {
            whole.split_at(bounds, unit).map(move |part| (entry, part))
        });
        // SAFETY: each part lies inside a box of the caller's pieces, which belong to an ordered copy.
        unsafe {
            let send = |group: &[BoxEntry]| {
                on.boxes(method, group.iter().copied(), entries, arrays, attributes)
            };
            match on.pacer {
                Some(pacer) => pacer.boxes(&mut parts, &send),
                None => on.boxes(method, parts, entries, arrays, attributes),
            }
        }
    }
}
