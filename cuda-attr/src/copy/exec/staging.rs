//! Uploads borrowed slices through the device's pinned memory, so that they are free when the call returns.
//!
//! The calling thread packs a chunk of the slices into pinned memory, enqueues the copy from there, and goes on to
//! the next chunk while the GPU takes that one.

#![allow(unsafe_code)]

use std::{mem, ptr};

use super::driver::DriverCalls;
use super::uncached;
use crate::copy::{ResolvedCopy, Span};
use crate::order::FailedWait;
use crate::scratch::{Scratch, make_room};
use crate::{AccessOrder, CopyAttributes, Method, Result, Route, trace};

/// The GPU starts once the first chunk is packed, but each chunk costs it some microseconds.
const CHUNKS_PER_COPY: usize = 8;
const MIN_CHUNK_BYTES: usize = 256 << 10;
/// From this size on, an upload is faster if the packing bypasses the CPU's cache.
pub(crate) const UNCACHED_UPLOAD_BYTES: usize = 512 << 10;
/// Bypassing the cache takes a memory fence for each run, so shorter runs than this go through the cache.
const UNCACHED_RUN_BYTES: usize = 4096;

/// The size of the chunks into which a staged copy of `bytes` is cut, where a chunk may have `most` bytes.
pub(crate) fn staging_chunk_bytes(bytes: usize, most: usize) -> usize {
    (bytes / CHUNKS_PER_COPY).max(MIN_CHUNK_BYTES).next_multiple_of(4096).min(most)
}

pub(crate) fn host_pointer(address: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address as usize)
}

/// Copies between two ranges of host memory.
///
/// # Safety
///
/// As for [`ptr::copy_nonoverlapping`].
pub(crate) unsafe fn copy_on_host(from: *const u8, to: *mut u8, bytes: usize, uncached: bool) {
    // SAFETY: both functions have the contract that the caller keeps.
    unsafe {
        if uncached && bytes >= UNCACHED_RUN_BYTES {
            uncached::copy(from, to, bytes)
        } else {
            ptr::copy_nonoverlapping(from, to, bytes)
        }
    }
}

/// # Safety
///
/// The copy must be ordered, and its source must be host memory that nothing writes during the call.
pub(crate) unsafe fn upload_slices(
    copy: &ResolvedCopy<'_>,
    calls: DriverCalls<'_>,
    bytes: usize,
) -> Result<Route> {
    let chunk_bytes = staging_chunk_bytes(bytes, calls.on.stream.device.staging().slot_bytes);
    let bypasses_cache = bytes >= UNCACHED_UPLOAD_BYTES;
    let (chunk, route) = (Scratch::default(), Route::NOTHING);
    let mut upload = Upload { copy, calls, bypasses_cache, chunk, route };
    let mut rows = copy.rows();
    let mut next = rows.next();
    while let Some((first_entry, _)) = next {
        let mut send_chunk = || {
            let mut size = 0;
            upload.chunk.clear();
            while let Some((entry, row)) = next.filter(|_| size < chunk_bytes) {
                let taken = row.part(0, chunk_bytes - size);
                upload.chunk.make_room(1)?;
                upload.chunk.push((entry, taken));
                size += taken.bytes;
                let rest = row.part(taken.bytes, usize::MAX);
                next = if rest.bytes == 0 { rows.next() } else { Some((entry, rest)) };
            }
            // SAFETY: the chunk holds `size` bytes of the rows of the copy, which the caller has ordered.
            unsafe { upload.send_chunk(size) }
        };
        let entries = copy.validated.shape.entries();
        send_chunk()
            .map_err(|error| error.after(upload.route.calls() > 0, first_entry, entries))?;
    }
    Ok(upload.route)
}

struct Upload<'a> {
    copy: &'a ResolvedCopy<'a>,
    calls: DriverCalls<'a>,
    bypasses_cache: bool,
    /// The parts of rows that make up the current chunk, each with the index of the caller's entry.
    chunk: Scratch<(usize, Span)>,
    route: Route,
}

impl Upload<'_> {
    /// # Safety
    ///
    /// The chunk must be `size` bytes of a copy that meets the contract of [`upload_slices`].
    unsafe fn send_chunk(&mut self, size: usize) -> Result<()> {
        let stream = self.calls.on.stream;
        if let Some(mut lease) = stream.device.staging().lease(stream, size)? {
            // Nothing writes the lease later, and `DuringApiCall` would only make the call block.
            let asked = self.copy.validated.attributes;
            let attributes =
                if asked.reads_early() { asked.src_access_order(AccessOrder::Any) } else { asked };
            let (address, calls) = (lease.address(), self.calls);
            // SAFETY: the lease has `size` bytes, and `enqueue` keeps it until the stream has read it.
            let sent = lease
                .enqueue(stream, || unsafe { self.pack_and_send(address, calls, attributes) })?;
            self.route = self.route.then(sent, true);
            return Ok(());
        }

        trace::fallback(|| Some("there is no pinned memory for staging"));
        let mut heap = Vec::<u8>::new();
        make_room(&mut heap, size)?;
        let address = heap.as_mut_ptr().expose_provenance() as u64;
        let calls = self.calls.with_method(Method::Plain);
        // SAFETY: the vector has room for `size` bytes. It lives until the wait below has succeeded, or it is leaked.
        let (sent, fence) = stream
            .fenced(|| unsafe { self.pack_and_send(address, calls, CopyAttributes::new()) })?;
        let finished = fence.finish("a chunk that had no pinned memory");
        if finished.as_ref().is_err_and(FailedWait::is_in_doubt) {
            mem::forget(heap);
        }
        self.route = self.route.then(sent?, false);
        finished.map_err(FailedWait::into_error)
    }

    /// # Safety
    ///
    /// `address` must be host memory with room for the chunk, which nothing else uses until the stream has read it.
    /// The chunk must be part of a copy that meets the contract of [`upload_slices`].
    unsafe fn pack_and_send(
        &mut self,
        mut address: u64,
        calls: DriverCalls<'_>,
        attributes: CopyAttributes,
    ) -> Result<Route> {
        for (_, span) in self.chunk.iter_mut() {
            let (from, to) = (host_pointer(span.src), host_pointer(address));
            // SAFETY: the span's source lies in a borrowed slice, and the caller has provided room at `address`.
            unsafe { copy_on_host(from, to, span.bytes, self.bypasses_cache) };
            span.src = address;
            address += span.bytes as u64;
        }
        let spans = self.chunk.iter().map(|&(entry, span)| (entry, (span, attributes)));
        // SAFETY: each source has just been written, and each destination belongs to the ordered copy.
        unsafe { calls.send_spans(spans, self.chunk.len(), self.copy.validated.shape.entries()) }
    }
}
