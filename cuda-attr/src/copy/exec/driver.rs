//! The driver's copy calls.

#![allow(unsafe_code)]

use std::ops::Range;

use super::descriptors::{batch_operation, plain_descriptor};
use super::{ArrayHandle, Located, Span};
use crate::copy::check::{Axis, Blocks, Entry, Shape, merge_adjacent, positions};
use crate::copy::route::{BoxCopy, BoxPlan};
use crate::device::ActiveStream;
use crate::driver::call;
use crate::memory::describe;
use crate::scratch::Scratch;
use crate::sys::{CUmemcpyAttributes, CUresult};
use crate::{CopyAttributes, Error, Method, Result, Route, Side};

/// The most boxes that are made at a time, which bounds the memory of a strided copy.
const BOXES_PER_CALL: usize = 1 << 16;

/// A side of an entry, and its addresses.
type SideRange = (Side, usize, Range<u64>);

/// Sends copies by one method. Its private functions have the contract of [`send`](Self::send).
pub(crate) struct DriverCalls<'a> {
    pub stream: &'a ActiveStream<'a>,
    pub method: Method,
    pub batch_limit: usize,
}

impl DriverCalls<'_> {
    /// # Safety
    ///
    /// As for [`run`](super::run).
    #[inline(always)]
    pub(super) unsafe fn send(&self, copy: &Located<'_>) -> Result<Route> {
        // SAFETY: the caller's contract.
        unsafe {
            match copy.checked.shape {
                Shape::Span(bytes) => self.single(
                    copy.span([0; 2], [0; 2], bytes),
                    copy.permitted(copy.checked.attributes, 0),
                ),
                // Copies, so that the single case can keep both in registers.
                _ => Self { ..*self }.many(&{ *copy }),
            }
        }
    }

    #[inline(always)]
    unsafe fn single(&self, span: Span, attributes: CopyAttributes) -> Result<Route> {
        let (driver, stream, Span { src, dst, bytes }) =
            (self.stream.driver(), self.stream.raw(), span);
        // SAFETY: the caller vouches for the span.
        let sent = unsafe {
            match self.method {
                Method::Plain => call!(driver, cuMemcpyAsync(dst, src, bytes, stream)),
                Method::WithAttributes => {
                    let mut raw = attributes.to_raw();
                    call!(driver, cuMemcpyWithAttributesAsync(dst, src, bytes, &mut raw, stream))
                }
                _ => self.batch(&[dst], &[src], &[bytes], &[attributes.to_raw()], &[0]),
            }
        };
        match sent {
            Ok(()) => Ok(Route::new(self.method, 1)),
            Err(error) => Err(self.explain(error, &mut sides(0, span).into_iter())),
        }
    }

    unsafe fn many(&self, copy: &Located<'_>) -> Result<Route> {
        let (checked, entries) = (copy.checked, copy.checked.shape.entries());
        let attributes = copy.permitted(checked.attributes, 0);
        // SAFETY: the caller's contract.
        unsafe {
            match &checked.shape {
                Shape::List(list) => {
                    let items = list.items.iter().zip(copy.rows()).map(|(item, (entry, span))| {
                        let own = list.attributes[item.attributes as usize];
                        (entry, (span, copy.permitted(own, item.buffers[0] as usize)))
                    });
                    self.spans(items, list.items.len(), entries)
                }
                Shape::Blocks(blocks) => self.blocks(copy, blocks, attributes),
                _ => {
                    let max_pitch = self.stream.device.max_pitch();
                    let boxes = copy.pieces().flat_map(|piece| {
                        let Span { src, dst, bytes } = piece.first_row;
                        let plan = BoxPlan::new(bytes, piece.axes, checked.placement, max_pitch);
                        plan.boxes([src, dst]).map(move |it| (piece.entry, it))
                    });
                    self.boxes(boxes, entries, copy.addresses.arrays, attributes)
                }
            }
        }
    }

    unsafe fn blocks(
        &self,
        copy: &Located<'_>,
        blocks: &Blocks<'_>,
        attributes: CopyAttributes,
    ) -> Result<Route> {
        let (placement, entries) = (copy.checked.placement, blocks.pairs.len());
        let entry = |index: usize| {
            let [from, to] = blocks.offsets_of(blocks.pairs[index]).map(|it| (0, it as usize));
            Entry { from, to, len: blocks.bytes }
        };
        // A lent slice may span several host registrations, and no copy may cross two.
        let may_merge = !placement.iter().any(|it| it.may_be_pageable());
        let runs = merge_adjacent(0..entries, entry, move |_| may_merge);
        let first_row = |layer: usize, run: Entry| {
            copy.span([layer; 2], [run.from.1 as u64, run.to.1 as u64], run.len)
        };
        let (rows, max_pitch) = (blocks.rows_per_block(), self.stream.device.max_pitch());
        if rows == 1 {
            let spans = runs.map(|(indices, run)| (indices.start, (first_row(0, run), attributes)));
            // SAFETY: the caller's contract.
            return unsafe { self.spans(spans, entries, entries) };
        }
        let pieces = runs.flat_map(|(indices, run)| {
            (0..blocks.layers).map(move |layer| (indices.start, first_row(layer, run)))
        });
        let plan = |bytes| BoxPlan::new(bytes, &blocks.axes, placement, max_pitch);
        let rows_per_layer = positions(&blocks.axes);
        if plan(blocks.bytes).count() < rows_per_layer {
            let boxes = pieces.flat_map(|(entry, Span { src, dst, bytes })| {
                plan(bytes).boxes([src, dst]).map(move |it| (entry, it))
            });
            // SAFETY: the caller's contract.
            return unsafe { self.boxes(boxes, entries, [None; 2], attributes) };
        }
        let spans = pieces.flat_map(|(entry, Span { src, dst, bytes })| {
            (0..rows_per_layer).map(move |row| {
                let [src, dst] = Axis::locate(&blocks.axes, [src, dst], row);
                (entry, (Span { src, dst, bytes }, attributes))
            })
        });
        // SAFETY: the caller's contract.
        unsafe { self.spans(spans, entries * rows, entries) }
    }

    /// There are at most `count` items.
    unsafe fn spans(
        &self,
        items: impl Iterator<Item = (usize, (Span, CopyAttributes))> + Clone,
        count: usize,
        entries: usize,
    ) -> Result<Route> {
        let ranges = |entry, (span, _)| sides(entry, span);
        if self.method == Method::Plain {
            let send = |items: &mut dyn Iterator<Item = (Span, CopyAttributes)>| {
                let (Span { src, dst, bytes }, _) = items.next().expect("a call has an item");
                // SAFETY: the caller vouches for the span.
                unsafe {
                    call!(self.stream.driver(), cuMemcpyAsync(dst, src, bytes, self.stream.raw()))
                }
            };
            return self.in_calls(items, entries, send, ranges);
        }
        let send = |items: &mut dyn Iterator<Item = (Span, CopyAttributes)>| {
            let room = count.min(self.batch_limit);
            let (mut dsts, mut srcs) = (Scratch::with_room(room)?, Scratch::with_room(room)?);
            let (mut sizes, mut starts) = (Scratch::with_room(room)?, Scratch::default());
            let (mut runs, mut current) = (Scratch::default(), None);
            for (span, attributes) in items {
                if current.replace(attributes) != Some(attributes) {
                    runs.make_room(1).and(starts.make_room(1))?;
                    runs.push(attributes.to_raw());
                    starts.push(sizes.len());
                }
                dsts.push(span.dst);
                srcs.push(span.src);
                sizes.push(span.bytes);
            }
            // SAFETY: the caller vouches for the spans.
            unsafe { self.batch(&dsts, &srcs, &sizes, &runs, &starts) }
        };
        self.in_calls(items, entries, send, ranges)
    }

    unsafe fn batch(
        &self,
        dsts: &[u64],
        srcs: &[u64],
        sizes: &[usize],
        attributes: &[CUmemcpyAttributes],
        starts: &[usize],
    ) -> Result<()> {
        let (driver, stream, count, runs) =
            (self.stream.driver(), self.stream.raw(), sizes.len(), starts.len());
        let (dsts, srcs, sizes) = (input(dsts), input(srcs), input(sizes));
        let (attributes, starts) = (input(attributes), input(starts));
        // SAFETY: the arrays are as long as their counts, and the caller vouches for the spans.
        unsafe {
            match self.method {
                Method::OldBatch => call!(
                    driver,
                    cuMemcpyBatchAsync(
                        dsts, srcs, sizes, count, attributes, starts, runs, &mut 0, stream
                    )
                ),
                _ => call!(
                    driver,
                    cuMemcpyBatchAsync_v2(
                        dsts, srcs, sizes, count, attributes, starts, runs, stream
                    )
                ),
            }
        }
    }

    unsafe fn boxes(
        &self,
        boxes: impl Iterator<Item = (usize, BoxCopy)> + Clone,
        entries: usize,
        arrays: [Option<&ArrayHandle>; 2],
        attributes: CopyAttributes,
    ) -> Result<Route> {
        let (driver, stream, method) = (self.stream.driver(), self.stream.raw(), self.method);
        let (mut operations, attributes) = (Scratch::default(), attributes.to_raw());
        let send = |boxes: &mut dyn Iterator<Item = BoxCopy>| {
            operations.clear();
            for copy in boxes {
                let [src, dst] = copy.sides.map(|it| it.start);
                let is_row = (copy.height, copy.depth) == (1, 1) && matches!(arrays, [None, None]);
                // SAFETY: the caller vouches for the boxes.
                unsafe {
                    match method {
                        // One row may be wider than the largest pitch that the 3D call takes.
                        Method::Plain if is_row => {
                            return call!(driver, cuMemcpyAsync(dst, src, copy.row_bytes, stream));
                        }
                        Method::Plain => {
                            return call!(
                                driver,
                                cuMemcpy3DAsync_v2(&plain_descriptor(&copy, arrays), stream)
                            );
                        }
                        _ => operations.make_room(1)?,
                    }
                }
                operations.push(batch_operation(&copy, arrays, attributes));
            }
            let (count, first) = (operations.len(), operations.as_mut_ptr());
            // SAFETY: there are `count` operations, and the caller vouches for the boxes.
            unsafe {
                match method {
                    Method::WithAttributes => {
                        call!(driver, cuMemcpy3DWithAttributesAsync(first, 0, stream))
                    }
                    Method::OldBatch => {
                        call!(driver, cuMemcpy3DBatchAsync(count, first, &mut 0, 0, stream))
                    }
                    _ => call!(driver, cuMemcpy3DBatchAsync_v2(count, first, 0, stream)),
                }
            }
        };
        let hulls = |entry, copy: BoxCopy| {
            let linear = [Side::Source, Side::Destination].into_iter().zip(copy.sides).zip(arrays);
            linear.filter(|(_, array)| array.is_none()).map(move |((side, it), _)| {
                let last_row = (copy.depth - 1) * it.rows_per_layer + copy.height - 1;
                (side, entry, it.start..it.start + (last_row * it.pitch + copy.row_bytes) as u64)
            })
        };
        let bounded = Self { batch_limit: self.batch_limit.min(BOXES_PER_CALL), ..*self };
        let route = bounded.in_calls(boxes, entries, send, hulls);
        if operations.capacity() >= BOXES_PER_CALL {
            operations.discard();
        }
        route
    }

    fn items_per_call(&self) -> usize {
        if self.method == Method::Plain { 1 } else { self.batch_limit }
    }

    /// Sends the items in as many calls as the method and the limit make necessary. Each comes with
    /// the first of the caller's `entries` behind it. `ranges` gives the addresses that one touches.
    pub fn in_calls<T, R: IntoIterator<Item = SideRange>>(
        &self,
        items: impl Iterator<Item = (usize, T)> + Clone,
        entries: usize,
        mut send: impl FnMut(&mut dyn Iterator<Item = T>) -> Result<()>,
        ranges: impl Fn(usize, T) -> R,
    ) -> Result<Route> {
        let (mut rest, step, mut calls) = (items.clone().peekable(), self.items_per_call(), 0);
        while let Some(&(entry, _)) = rest.peek() {
            if let Err(error) = send(&mut rest.by_ref().take(step).map(|(_, item)| item)) {
                let failed = items.skip(calls * step).take(step);
                let error =
                    self.explain(error, &mut failed.flat_map(|(entry, it)| ranges(entry, it)));
                return Err(error.after(calls > 0, entry, entries));
            }
            calls += 1;
        }
        Ok(Route::new(self.method, calls))
    }

    /// The driver does not say which value was invalid. If a range leaves its allocation, name it.
    #[cold]
    fn explain(&self, error: Error, mut ranges: &mut dyn Iterator<Item = SideRange>) -> Error {
        let crossing = |(side, entry, range): SideRange| {
            let bytes = (range.end - range.start) as usize;
            let available = describe(self.stream.device, range.start, bytes).ok()?.available?;
            (bytes > available).then_some(Error::CrossesAllocations { side, entry, available })
        };
        match error.code() {
            Some(CUresult::CUDA_ERROR_INVALID_VALUE) => {
                Iterator::find_map(&mut ranges, crossing).unwrap_or(error)
            }
            _ => error,
        }
    }
}

fn sides(entry: usize, Span { src, dst, bytes }: Span) -> [SideRange; 2] {
    [
        (Side::Source, entry, src..src + bytes as u64),
        (Side::Destination, entry, dst..dst + bytes as u64),
    ]
}

/// The header declares its input arrays without `const`.
pub(crate) fn input<T>(array: &[T]) -> *mut T {
    array.as_ptr().cast_mut()
}
