//! Files as the staged side of a copy. The parts of a chunk join into runs that each take one call of the system.
//!
//! A run goes straight to or from its memory if it can. One with gaps, one of short scattered parts, and one that
//! `O_DIRECT` would refuse pass through a buffer of the thread's.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::io::ErrorKind;
use std::ops::ControlFlow;
use std::{ptr, slice};

use super::open_file::{Failed, OpenFile, PAGE};
use super::page_buffer::PageBuffer;
use crate::{Error, Result, Side};

/// From this size on, another call costs less than another copy.
const LONG_PART_BYTES: usize = 32 << 10;
/// Parts join a run that goes through the buffer only up to this size, which the CPU's cache holds.
const BUFFERED_RUN_BYTES: u64 = 1 << 20;

/// Shorter parts cost the system more in a vectored call than a copy costs us.
const SHORTEST_VECTORED_BYTES: usize = 2 << 10;
/// A thread keeps its buffer between runs, up to this size.
const KEPT_BYTES: usize = 8 << 20;

/// The files that make up one side of a copy.
#[derive(Clone, Copy)]
pub(crate) struct Files<'a> {
    pub side: Side,
    /// The file behind each buffer index of that side. Several layers of a pool may share one file.
    pub files: &'a [&'a OpenFile<'a>],
}

/// Is told how many bytes of a copy with files are done. Only the calling thread calls it, and it does not unwind.
pub(crate) type ReportProgress<'a> = &'a dyn Fn(u64) -> ControlFlow<()>;

/// Says that a file failed at this offset of a chunk. Whatever lies before that offset was copied.
pub(crate) struct FileFailure {
    pub offset: usize,
    pub error: Error,
}

/// A range of the staged side, and the host's memory that it is copied to or from.
#[derive(Clone, Copy)]
pub(crate) struct HostFragment {
    pub entry: usize,
    pub buffer: usize,
    pub start: u64,
    pub host: *mut u8,
    pub bytes: usize,
    /// Its place in its chunk.
    pub offset: usize,
}

impl HostFragment {
    fn end(&self) -> u64 {
        self.start + self.bytes as u64
    }
}

struct Run<'a> {
    file: &'a OpenFile<'a>,
    first: HostFragment,
    end: u64,
    parts: usize,
    /// Whether it has no gap, in the file or in memory.
    is_packed: bool,
}

impl Files<'_> {
    /// Reads the parts if the files are the source, and otherwise writes them.
    ///
    /// # Safety
    ///
    /// Nothing else may write the parts' memory meanwhile, or use it if it is written here.
    pub unsafe fn transfer(
        &self,
        parts: impl Iterator<Item = HostFragment> + Clone,
    ) -> Result<(), FileFailure> {
        let side = self.side;
        let mut rest = parts.peekable();
        while let (members, Some(first)) = (rest.clone(), rest.next()) {
            let mut run = Run {
                file: self.files[first.buffer],
                first,
                end: first.end(),
                parts: 1,
                is_packed: true,
            };
            while rest
                .next_if(|next| ptr::eq(self.files[next.buffer], run.file) && run.take(side, next))
                .is_some()
            {}
            let members = members.take(run.parts);
            // SAFETY: the members are some of the fragments that the caller has reserved.
            if let Err((offset, cause)) = unsafe { run.transfer(side, members.clone()) } {
                let part = members.clone().find(|part| offset < part.end()).unwrap_or(first);
                let error = Error::file(part.entry, offset.max(part.start), cause);
                return Err(FileFailure { offset: part.offset, error });
            }
        }
        Ok(())
    }
}

impl Run<'_> {
    /// Makes a part of the same file the run's last, and returns whether that was worth it.
    fn take(&mut self, side: Side, next: &HostFragment) -> bool {
        let Some(gap) = next.start.checked_sub(self.end) else { return false };
        let bytes = (self.end - self.first.start) as usize;
        let stays_packed =
            self.is_packed && gap == 0 && next.host == self.first.host.wrapping_add(bytes);
        // The system reads whole pages anyway.
        let longest_gap = if side == Side::Source { next.bytes.max(PAGE) } else { 0 };
        let is_long = next.bytes >= LONG_PART_BYTES || self.is_packed && bytes >= LONG_PART_BYTES;
        let is_worth_buffering = gap <= longest_gap as u64
            && next.end() - self.first.start <= BUFFERED_RUN_BYTES
            && (self.file.is_direct() || !is_long);
        if stays_packed || is_worth_buffering {
            (self.end, self.parts, self.is_packed) = (next.end(), self.parts + 1, stays_packed);
        }
        stays_packed || is_worth_buffering
    }

    /// # Safety
    ///
    /// As for [`Files::transfer`], of the run's own parts.
    unsafe fn transfer(
        &self,
        side: Side,
        parts: impl Iterator<Item = HostFragment> + Clone,
    ) -> Result<(), Failed> {
        let (HostFragment { start, host, .. }, is_direct) = (self.first, self.file.is_direct());
        let bytes = (self.end - start) as usize;
        if self.is_packed
            && (!is_direct || (start as usize | bytes | host.addr()).is_multiple_of(PAGE))
        {
            // SAFETY: the run is one range of the fragments that the caller has reserved. A slot or a buffer is never
            // uninitialised as far as the compiler can see.
            let result = unsafe {
                match side {
                    Side::Source => self.file.read(slice::from_raw_parts_mut(host, bytes), start),
                    Side::Destination => self.file.write(slice::from_raw_parts(host, bytes), start),
                }
            };
            // A disk cannot reach all memory that the driver maps.
            if result.is_ok() || !is_direct {
                return result;
            }
        }
        // SAFETY: the caller has reserved the parts.
        if !self.is_packed && unsafe { self.transfer_vectored(side, parts.clone()) } {
            return Ok(());
        }
        let skipped = if is_direct { start as usize % PAGE } else { 0 };
        let first = start - skipped as u64;
        with_buffer(skipped + bytes, start, |buffer| {
            let place = |part: &HostFragment| (part.start - first) as usize;
            if side == Side::Destination {
                for part in parts {
                    // SAFETY: the caller promises that nothing writes this fragment meanwhile.
                    buffer[place(&part)..][..part.bytes]
                        .copy_from_slice(unsafe { slice::from_raw_parts(part.host, part.bytes) });
                }
                return self.file.write(&buffer[skipped..][..bytes], start);
            }
            let wanted = if is_direct { buffer.len() } else { bytes };
            let failed = self
                .file
                .read(&mut buffer[..wanted], first)
                .err()
                .filter(|&(offset, _)| offset < self.end);
            for part in parts
                .take_while(|part| failed.as_ref().is_none_or(|&(offset, _)| part.end() <= offset))
            {
                // SAFETY: the caller promises that nothing else uses this fragment meanwhile.
                unsafe { slice::from_raw_parts_mut(part.host, part.bytes) }
                    .copy_from_slice(&buffer[place(&part)..][..part.bytes]);
            }
            failed.map_or(Ok(()), Err)
        })
    }

    /// Takes parts that are neighbours in the file, but not in memory, in one call and with no copy. It returns false
    /// if that does not suit them or did not take all, and the caller then starts again through the buffer.
    ///
    /// # Safety
    ///
    /// As for [`transfer`](Self::transfer).
    unsafe fn transfer_vectored(
        &self,
        side: Side,
        parts: impl Iterator<Item = HostFragment> + Clone,
    ) -> bool {
        let bytes = (self.end - self.first.start) as usize;
        // A disk takes only so many ranges in one request, so direct I/O is faster through the buffer.
        let suits = !self.file.is_direct()
            && bytes / self.parts >= SHORTEST_VECTORED_BYTES
            && parts.clone().map(|part| part.bytes).sum::<usize>() == bytes;
        // SAFETY: the caller has reserved the parts.
        suits
            && unsafe {
                self.file.transfer_vectored(
                    side,
                    parts.map(|part| (part.host, part.bytes)),
                    self.first.start,
                )
            } == bytes
    }
}

/// Lends the fewest whole pages that hold this many bytes. The thread keeps them, unless they are many.
fn with_buffer(
    bytes: usize,
    start: u64,
    body: impl FnOnce(&mut [u8]) -> Result<(), Failed>,
) -> Result<(), Failed> {
    thread_local!(static KEPT: Cell<PageBuffer> = Cell::default());
    let (mut buffer, len) =
        (KEPT.try_with(Cell::take).unwrap_or_default(), bytes.next_multiple_of(PAGE));
    if buffer.len() < len {
        buffer = PageBuffer::zeroed(len).map_err(|_| (start, ErrorKind::OutOfMemory.into()))?;
    }
    let result = body(&mut buffer[..len]);
    if buffer.len() <= KEPT_BYTES {
        // This fails only while the thread is exiting.
        let _ = KEPT.try_with(|kept| kept.set(buffer));
    }
    result
}
