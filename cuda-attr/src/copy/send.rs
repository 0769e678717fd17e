//! The driver's copy calls.

use std::cell::Cell;
use std::ops::Range;

use super::descriptors::{batch_operation, plain_descriptor};
use super::scratch::with_scratch;
use super::work::{BoxCopy, BoxList, Span, SpanList, Work};
use crate::device::Lane;
use crate::driver::call;
use crate::memory::describe;
use crate::sys::{CUDA_MEMCPY3D_BATCH_OP, CUmemcpyAttributes, CUresult};
use crate::{CopyAttributes, Error, Method, Result, Route, Side};

/// Its private methods have the safety contract of [`send`](Self::send).
pub(crate) struct Sender<'a> {
    pub lane: &'a Lane<'a>,
    pub method: Method,
    pub batch_limit: usize,
}

impl Sender<'_> {
    /// # Safety
    ///
    /// The work must not be empty. Its memory must stay valid, and free of conflicting uses, until
    /// the stream has run it; under an order other than `Stream`, its sources must be ready now.
    #[inline(always)]
    pub unsafe fn send(&self, work: Work<'_>) -> Result<Route> {
        // SAFETY: the caller's contract.
        unsafe {
            match work {
                Work::Single(span, attributes) => self.single(span, attributes),
                Work::Blocks(blocks, attributes) => {
                    blocks.with_list(attributes, |it| self.list(it))
                }
                Work::List(list) => self.list(list),
                Work::Boxes(list, attributes) => self.boxes(list, attributes),
            }
        }
    }

    #[inline(always)]
    unsafe fn single(&self, span: Span, attributes: CopyAttributes) -> Result<Route> {
        let (driver, stream, Span { src, dst, bytes }) =
            (self.lane.driver(), self.lane.raw(), span);
        // SAFETY: the caller vouches for the span.
        let sent = unsafe {
            match self.method {
                Method::Plain => self.plain(span),
                Method::WithAttributes => {
                    let mut raw = attributes.to_raw();
                    call!(driver, cuMemcpyWithAttributesAsync(dst, src, bytes, &mut raw, stream))
                }
                _ => self.batch(&[dst], &[src], &[bytes], &[attributes.to_raw()], &[0]),
            }
        };
        match sent {
            Ok(()) => Ok(Route::new(self.method, 1)),
            Err(error) => Err(self.explain(error, sides(0, span))),
        }
    }

    #[inline]
    unsafe fn plain(&self, Span { src, dst, bytes }: Span) -> Result<()> {
        // SAFETY: the caller vouches for the span.
        unsafe { call!(self.lane.driver(), cuMemcpyAsync(dst, src, bytes, self.lane.raw())) }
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
            (self.lane.driver(), self.lane.raw(), sizes.len(), starts.len());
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

    unsafe fn list(&self, list: &SpanList) -> Result<Route> {
        thread_local!(static STARTS: Cell<Vec<usize>> = Cell::default());

        let send = |part: Range<usize>| {
            if self.method == Method::Plain {
                // SAFETY: the caller vouches for the list.
                return unsafe { self.plain(list.span(part.start)) };
            }
            let first_run = list.starts.partition_point(|&start| start <= part.start) - 1;
            let runs = first_run..list.starts.partition_point(|&start| start < part.end);
            with_scratch(&STARTS, |starts| {
                starts.extend(
                    list.starts[runs.clone()].iter().map(|it| it.saturating_sub(part.start)),
                );
                let (dsts, srcs) = (&list.dsts[part.clone()], &list.srcs[part.clone()]);
                // SAFETY: the caller vouches for the list.
                unsafe { self.batch(dsts, srcs, &list.sizes[part], &list.attributes[runs], starts) }
            })
        };
        let origin = |index: usize| list.origins[index] as usize;
        let explained = |part: Range<usize>| {
            let ranges = part.clone().flat_map(|index| sides(origin(index), list.span(index)));
            send(part).map_err(|error| self.explain(error, ranges))
        };
        self.in_calls(list.sizes.len(), list.entries, origin, explained)
    }

    unsafe fn boxes(&self, list: &BoxList, attributes: CopyAttributes) -> Result<Route> {
        thread_local!(static OPERATIONS: Cell<Vec<CUDA_MEMCPY3D_BATCH_OP>> = Cell::default());

        let (driver, stream, attributes) =
            (self.lane.driver(), self.lane.raw(), attributes.to_raw());
        let method = match self.method {
            // Every driver with the single call has the new batch too.
            Method::WithAttributes if list.boxes.len() > 1 => Method::Batch,
            method => method,
        };
        let send = |boxes: &[BoxCopy]| {
            if method == Method::Plain {
                let copy = &boxes[0];
                // SAFETY: the caller vouches for the boxes.
                return unsafe {
                    // One row may be wider than the largest pitch that the 3D call takes.
                    match copy.row(0, 0).filter(|_| (copy.height, copy.depth) == (1, 1)) {
                        Some(span) => self.plain(span),
                        None => call!(driver, cuMemcpy3DAsync_v2(&plain_descriptor(copy), stream)),
                    }
                };
            }
            with_scratch(&OPERATIONS, |operations| {
                operations.extend(boxes.iter().map(|copy| batch_operation(copy, attributes)));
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
            })
        };
        let explained = |part: Range<usize>| {
            let boxes = &list.boxes[part];
            send(boxes).map_err(|error| self.explain(error, boxes.iter().flat_map(hulls)))
        };
        let origin = |index: usize| list.boxes[index].origin as usize;
        Self { method, ..*self }.in_calls(list.boxes.len(), list.entries, origin, explained)
    }

    /// Sends `count` items in as many calls as the method and the limit make necessary. `origin`
    /// gives the first of the caller's `entries` behind an item.
    pub fn in_calls(
        &self,
        count: usize,
        entries: usize,
        origin: impl Fn(usize) -> usize,
        mut send: impl FnMut(Range<usize>) -> Result<()>,
    ) -> Result<Route> {
        let step = if self.method == Method::Plain { 1 } else { self.batch_limit };
        for start in (0..count).step_by(step) {
            send(start..count.min(start.saturating_add(step)))
                .map_err(|error| error.after(start > 0, origin(start), entries))?;
        }
        Ok(Route::new(self.method, count.div_ceil(step)))
    }

    /// The driver does not say which value was invalid. If a range leaves its allocation, name it.
    #[cold]
    fn explain(&self, error: Error, ranges: impl IntoIterator<Item = SideRange>) -> Error {
        let crossing = |(side, entry, range): SideRange| {
            let available =
                describe(self.lane.device, range.start, (range.end - range.start) as usize)
                    .ok()?
                    .available?;
            (range.end - range.start > available as u64).then_some(Error::CrossesAllocations {
                side,
                entry,
                available,
            })
        };
        match error.code() {
            Some(CUresult::CUDA_ERROR_INVALID_VALUE) => ranges.into_iter().find_map(crossing),
            _ => None,
        }
        .unwrap_or(error)
    }
}

type SideRange = (Side, usize, Range<u64>);

fn sides(entry: usize, Span { src, dst, bytes }: Span) -> [SideRange; 2] {
    [
        (Side::Source, entry, src..src + bytes as u64),
        (Side::Destination, entry, dst..dst + bytes as u64),
    ]
}

fn hulls(copy: &BoxCopy) -> impl Iterator<Item = SideRange> {
    [(Side::Source, copy.src), (Side::Destination, copy.dst)].into_iter().filter_map(
        |(side, it)| {
            let end = it.row(copy.height - 1, copy.depth - 1)? + copy.width_bytes as u64;
            Some((side, copy.origin as usize, it.row(0, 0)?..end))
        },
    )
}

/// The header declares its input arrays without `const`.
pub(super) fn input<T>(array: &[T]) -> *mut T {
    array.as_ptr().cast_mut()
}
