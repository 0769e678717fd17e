//! Makes the driver's copy calls, and names the entry at fault if one fails.

#![allow(unsafe_code)]

use super::descriptors::{batch_operation, plain_descriptor};
use crate::copy::route::BoxCopy;
use crate::copy::{ArrayHandle, ResolvedCopy, Span};
use crate::driver::call;
use crate::memory::describe;
use crate::order::ActiveStream;
use crate::scratch::Scratch;
use crate::sys::{CUmemcpyAttributes, CUresult};
use crate::{CopyAttributes, Error, Method, Result, Route, Side, Stream};

/// The most boxes that are made at a time, which bounds the memory of a strided copy.
const BOXES_PER_CALL: usize = 1 << 16;

/// A batch of up to this many entries does not start with a shorter call.
const SHORT_BATCH_ENTRIES: usize = 32;

/// The stream on which a copy is enqueued, with the settings that affect its driver calls.
#[derive(Clone, Copy)]
pub(crate) struct Executor<'a> {
    pub stream: &'a ActiveStream<'a>,
    /// The most entries of one driver call.
    pub batch_limit: usize,
    /// The most entries of a long batch's first call.
    pub first_call_limit: usize,
    pub pacer: Option<&'a dyn Pacer>,
}

/// A span and its attributes, with the first of the caller's entries behind it.
pub(crate) type SpanEntry = (usize, (Span, CopyAttributes));

/// Cuts a copy into groups, passes each group to `send`, and enqueues work of its own between them.
pub(crate) trait Pacer {
    fn spans(
        &self,
        spans: &mut dyn Iterator<Item = SpanEntry>,
        send: &dyn Fn(&[SpanEntry]) -> Result<Route>,
    ) -> Result<Route>;

    fn boxes(
        &self,
        boxes: &mut dyn Iterator<Item = BoxEntry>,
        send: &dyn Fn(&[BoxEntry]) -> Result<Route>,
    ) -> Result<Route>;
}

/// A box, with the first of the caller's entries behind it.
pub(crate) type BoxEntry = (usize, BoxCopy);

impl<'a> Executor<'a> {
    #[inline(always)]
    pub fn new(stream: &'a ActiveStream<'a>, settings: &Stream) -> Self {
        let batch_limit = settings.batch_limit();
        Self { stream, batch_limit, first_call_limit: usize::MAX, pacer: None }
    }
}

/// The addresses that one side of an entry touches.
pub(crate) struct TouchedRange {
    side: Side,
    entry: usize,
    start: u64,
    bytes: usize,
}

/// The arrays of one batch. Each of `attributes` holds from its index in `starts` on.
struct BatchArrays<'a> {
    dsts: &'a [u64],
    srcs: &'a [u64],
    sizes: &'a [usize],
    attributes: &'a [CUmemcpyAttributes],
    starts: &'a [usize],
}

/// Each `unsafe` function must be given parts of an [ordered copy](crate::copy::OrderedCopy), and pageable memory only
/// if the method is plain.
impl Executor<'_> {
    /// Sends a copy that is one span of this many bytes, and whose memory is not registered in pieces.
    #[inline(always)]
    pub(crate) unsafe fn send_span(
        &self,
        method: Method,
        copy: &ResolvedCopy<'_>,
        bytes: usize,
    ) -> Result<Route> {
        let span = copy.span([0; 2], [0; 2], bytes);
        // SAFETY: the span is the whole of the ordered copy, and `permitted` withdraws an early read that would race.
        unsafe { self.single(method, span, copy.permitted(copy.validated.attributes, 0)) }
    }

    #[inline(always)]
    pub(super) unsafe fn single(
        &self,
        method: Method,
        span: Span,
        attributes: CopyAttributes,
    ) -> Result<Route> {
        // SAFETY: the caller promises that the span belongs to an ordered copy.
        match unsafe { self.one_span(method, span, attributes) } {
            Ok(()) => Ok(Route::new(method, 1)),
            Err(error) => Err({ *self }.explain(error, &mut touched_by(0, span).into_iter())),
        }
    }

    #[inline(always)]
    unsafe fn one_span(&self, method: Method, span: Span, given: CopyAttributes) -> Result<()> {
        let (driver, stream, Span { src, dst, bytes }) =
            (self.stream.driver(), self.stream.raw(), span);
        // SAFETY: the caller promises that the span belongs to an ordered copy.
        unsafe {
            match method {
                Method::Plain => call!(driver, cuMemcpyAsync(dst, src, bytes, stream)),
                Method::WithAttributes => {
                    let raw = &mut given.to_raw();
                    call!(driver, cuMemcpyWithAttributesAsync(dst, src, bytes, raw, stream))
                }
                _ => {
                    let (dsts, srcs, sizes) = (&[dst], &[src], &[bytes]);
                    let attributes = &[given.to_raw()];
                    { *self }
                        .batch(method, BatchArrays { dsts, srcs, sizes, attributes, starts: &[0] })
                }
            }
        }
    }

    /// There are about `count` items.
    pub(super) unsafe fn spans(
        &self,
        method: Method,
        items: impl Iterator<Item = SpanEntry> + Clone,
        count: usize,
        entries: usize,
    ) -> Result<Route> {
        let touched = |entry, (span, _)| touched_by(entry, span);
        let is_single = count == 1 && items.clone().nth(1).is_none();
        if is_single || matches!(method, Method::Plain | Method::WithAttributes) {
            let send = |items: &mut dyn Iterator<Item = (Span, CopyAttributes)>| {
                let (span, attributes) = items.next().expect("a call has an item");
                // SAFETY: the caller promises that the span belongs to an ordered copy.
                unsafe { self.one_span(method, span, attributes) }
            };
            return Self { batch_limit: 1, ..*self }
                .in_calls(method, items, entries, send, touched);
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
            let (dsts, srcs, sizes) = (&dsts[..], &srcs[..], &sizes[..]);
            let arrays = BatchArrays { dsts, srcs, sizes, attributes: &runs, starts: &starts };
            // SAFETY: the caller promises that the spans belong to an ordered copy.
            unsafe { self.batch(method, arrays) }
        };
        let first_call_limit =
            if count > SHORT_BATCH_ENTRIES { self.first_call_limit } else { usize::MAX };
        Self { first_call_limit, ..*self }.in_calls(method, items, entries, send, touched)
    }

    unsafe fn batch(&self, method: Method, arrays: BatchArrays<'_>) -> Result<()> {
        let (driver, stream) = (self.stream.driver(), self.stream.raw());
        let (count, runs) = (arrays.sizes.len(), arrays.starts.len());
        let (to, from, sizes) = (input(arrays.dsts), input(arrays.srcs), input(arrays.sizes));
        let (given, starts) = (input(arrays.attributes), input(arrays.starts));
        // SAFETY: the arrays are as long as their counts, and the caller promises that the spans belong to an ordered
        // copy.
        unsafe {
            match method {
                Method::OldBatch => call!(
                    driver,
                    cuMemcpyBatchAsync(to, from, sizes, count, given, starts, runs, &mut 0, stream)
                ),
                _ => call!(
                    driver,
                    cuMemcpyBatchAsync_v2(to, from, sizes, count, given, starts, runs, stream)
                ),
            }
        }
    }

    pub(super) unsafe fn boxes(
        &self,
        method: Method,
        boxes: impl Iterator<Item = BoxEntry> + Clone,
        entries: usize,
        arrays: [Option<&ArrayHandle>; 2],
        attributes: CopyAttributes,
    ) -> Result<Route> {
        let (driver, stream) = (self.stream.driver(), self.stream.raw());
        let (mut operations, attributes) = (Scratch::default(), attributes.to_raw());
        let send = |boxes: &mut dyn Iterator<Item = BoxCopy>| {
            operations.clear();
            for copy in boxes {
                if method == Method::Plain {
                    // SAFETY: the caller promises that the box belongs to an ordered copy.
                    return unsafe { self.plain_box(&copy, arrays) };
                }
                operations.make_room(1)?;
                operations.push(batch_operation(&copy, arrays, attributes));
            }
            let (count, first) = (operations.len(), operations.as_mut_ptr());
            // SAFETY: there are `count` operations, and the caller promises that the boxes belong to an ordered copy.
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
        let touched = |entry, copy: BoxCopy| {
            let is_linear = move |&side: &Side| arrays[side as usize].is_none();
            [Side::Source, Side::Destination].into_iter().filter(is_linear).map(move |side| {
                let start = copy.sides[side as usize].start;
                TouchedRange { side, entry, start, bytes: copy.reach(side as usize) }
            })
        };
        let bounded = Self { batch_limit: self.batch_limit.min(BOXES_PER_CALL), ..*self };
        let route = bounded.in_calls(method, boxes, entries, send, touched);
        if operations.capacity() >= BOXES_PER_CALL {
            operations.discard();
        }
        route
    }

    unsafe fn plain_box(&self, copy: &BoxCopy, arrays: [Option<&ArrayHandle>; 2]) -> Result<()> {
        let (driver, stream, [from, to]) = (self.stream.driver(), self.stream.raw(), copy.sides);
        // SAFETY: the caller promises that the box belongs to an ordered copy.
        unsafe {
            // One row may be wider than the largest pitch that the 3D call takes.
            if (copy.height, copy.depth) == (1, 1) && matches!(arrays, [None, None]) {
                return call!(driver, cuMemcpyAsync(to.start, from.start, copy.row_bytes, stream));
            }
            call!(driver, cuMemcpy3DAsync_v2(&plain_descriptor(copy, arrays), stream))
        }
    }

    /// Sends the items in as many calls as the method and the limit make necessary. Each comes with
    /// the first of the caller's `entries` behind it.
    pub fn in_calls<T, R: IntoIterator<Item = TouchedRange>>(
        &self,
        method: Method,
        items: impl Iterator<Item = (usize, T)> + Clone,
        entries: usize,
        mut send: impl FnMut(&mut dyn Iterator<Item = T>) -> Result<()>,
        touched: impl Fn(usize, T) -> R,
    ) -> Result<Route> {
        let limit = if method == Method::Plain { 1 } else { self.batch_limit };
        let (mut rest, mut calls, mut sent) = (items.clone().peekable(), 0, 0);
        while let Some(&(entry, _)) = rest.peek() {
            let step = if calls == 0 { limit.min(self.first_call_limit) } else { limit };
            if let Err(error) = send(&mut rest.by_ref().take(step).map(|(_, item)| item)) {
                let failed = items.skip(sent).take(step);
                let ranges = &mut failed.flat_map(|(entry, item)| touched(entry, item));
                return Err(self.explain(error, ranges).after(calls > 0, entry, entries));
            }
            (calls, sent) = (calls + 1, step.saturating_add(sent));
        }
        Ok(Route::new(method, calls))
    }

    /// The driver does not say which value was invalid. If a range leaves its allocation, name it.
    #[cold]
    fn explain(&self, error: Error, mut ranges: &mut dyn Iterator<Item = TouchedRange>) -> Error {
        let crossing = |TouchedRange { side, entry, start, bytes }| {
            let available = describe(self.stream.device, start, bytes).ok()?.available?;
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

fn touched_by(entry: usize, Span { src, dst, bytes }: Span) -> [TouchedRange; 2] {
    let range = |side, start| TouchedRange { side, entry, start, bytes };
    [range(Side::Source, src), range(Side::Destination, dst)]
}

/// The header declares its input arrays without `const`.
pub(crate) fn input<T>(array: &[T]) -> *mut T {
    array.as_ptr().cast_mut()
}
