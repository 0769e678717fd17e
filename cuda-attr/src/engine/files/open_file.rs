//! One open file: what it was opened for, and reading and writing it at an offset.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, ErrorKind};
#[cfg(unix)]
use std::os::unix::fs::FileExt;
#[cfg(windows)]
use std::os::windows::fs::FileExt;

use super::status_flags;
use crate::{Error, Result, Side};

/// What `O_DIRECT` needs of each address, offset and length, on any common disk.
pub(crate) const PAGE: usize = 4096;
/// No copy may reach further into a file, so that no sum of offsets overflows.
pub(crate) const MAX_FILE_BYTES: u64 = 1 << 48;

/// The byte at which a file failed, and why.
pub(crate) type Failed = (u64, io::Error);

impl Error {
    pub(crate) fn file(entry: usize, offset: u64, cause: io::Error) -> Self {
        Self::File { entry, offset, source: crate::IoError::new(cause) }
    }
}

/// How far a copy may reach into a file that it does not make longer. Only a regular file knows its length.
fn length_of(file: &File) -> io::Result<u64> {
    let metadata = file.metadata()?;
    Ok(if metadata.is_file() { metadata.len().min(MAX_FILE_BYTES) } else { MAX_FILE_BYTES })
}

pub(crate) struct OpenFile<'a> {
    file: &'a File,
    flags: Flags,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Flags {
    appends: bool,
    is_direct: bool,
    /// Whether it is open for reading, and for writing, where the system says.
    access: Option<[bool; 2]>,
}

impl Flags {
    #[cfg(target_os = "linux")]
    pub fn of(file: &File) -> Self {
        let flags = status_flags::read(file);
        let access = [libc::O_WRONLY, libc::O_RDONLY].map(|other| flags & libc::O_ACCMODE != other);
        Self {
            appends: flags & libc::O_APPEND != 0,
            is_direct: flags & libc::O_DIRECT != 0,
            access: Some(access),
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub fn of(_: &File) -> Self {
        Self::default()
    }
}

impl<'a> OpenFile<'a> {
    pub fn new(file: &'a File) -> Self {
        Self::with_flags(file, Flags::of(file))
    }

    pub fn with_flags(file: &'a File, flags: Flags) -> Self {
        Self { file, flags }
    }

    pub fn as_file(&self) -> &'a File {
        self.file
    }

    pub fn is_direct(&self) -> bool {
        self.flags.is_direct
    }

    /// Checks that the file can be this side of an entry.
    pub fn require(&self, side: Side, entry: usize) -> Result<()> {
        let is_allowed = match (self.flags.access, side) {
            (Some(access), _) => access[side as usize],
            (None, Side::Source) => read_at(self.file, &mut [], 0).is_ok(),
            (None, Side::Destination) => write_at(self.file, &[], 0).is_ok(),
        };
        match side {
            _ if !is_allowed => Err(Error::FileAccess { entry, side }),
            Side::Destination if self.flags.appends => Err(Error::AppendingFile { entry }),
            _ => Ok(()),
        }
    }

    /// How far a copy may reach on this side.
    pub fn room(&self, side: Side) -> io::Result<u64> {
        if side == Side::Source { length_of(self.file) } else { Ok(MAX_FILE_BYTES) }
    }

    /// With `O_DIRECT`, the bytes and the offset must be whole pages.
    pub fn read(&self, bytes: &mut [u8], offset: u64) -> Result<(), Failed> {
        in_full(bytes.len(), offset, ENDS, |done, at| {
            // A direct read stops within a page only at the end of the file.
            let has_ended = self.is_direct() && !at.is_multiple_of(PAGE as u64);
            if has_ended { Ok(0) } else { read_at(self.file, &mut bytes[done..], at) }
        })
    }

    /// With `O_DIRECT`, the bytes must lie in their pages as they will in the file's.
    pub fn write(&self, bytes: &[u8], offset: u64) -> Result<(), Failed> {
        in_full(bytes.len(), offset, FULL, |done, at| {
            let rest = &bytes[done..];
            let (to_next_page, pages) = (PAGE - at as usize % PAGE, rest.len() / PAGE);
            match self.is_direct() {
                false => write_at(self.file, rest, at),
                true if to_next_page == PAGE && pages > 0 => {
                    write_at(self.file, &rest[..pages * PAGE], at)
                }
                // Rewriting the whole page would race with whoever writes the rest of it.
                true => status_flags::through_page_cache(self.file, || {
                    write_at(self.file, &rest[..to_next_page.min(rest.len())], at)
                }),
            }
        })
    }

    /// Reads into these ranges of memory if the file is the source, and otherwise writes them, in one call of the
    /// system. It returns how many bytes that took, which is 0 after an error and where there is no such call.
    ///
    /// # Safety
    ///
    /// Nothing else may write the ranges meanwhile, or use them if they are written here.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub unsafe fn transfer_vectored(
        &self,
        side: Side,
        ranges: impl Iterator<Item = (*mut u8, usize)>,
        offset: u64,
    ) -> usize {
        #[cfg(target_os = "linux")]
        {
            let ranges = Vec::from_iter(
                ranges.map(|(start, len)| libc::iovec { iov_base: start.cast(), iov_len: len }),
            );
            let call = if side == Side::Source { libc::preadv } else { libc::pwritev };
            let fd = std::os::fd::AsRawFd::as_raw_fd(self.file);
            // SAFETY: the file is open, and the caller has reserved the ranges.
            unsafe { call(fd, ranges.as_ptr(), ranges.len() as _, offset as _) }.max(0) as usize
        }
        #[cfg(not(target_os = "linux"))]
        0
    }

    /// The first offset from `offset` on that may hold something other than zeros, unless only a hole is left.
    pub fn next_data(&self, offset: u64) -> io::Result<Option<u64>> {
        #[cfg(target_os = "linux")]
        // SAFETY: the file is open, and the call takes no pointer.
        match unsafe {
            libc::lseek(std::os::fd::AsRawFd::as_raw_fd(self.file), offset as i64, libc::SEEK_DATA)
        } {
            -1 if io::Error::last_os_error().raw_os_error() == Some(libc::ENXIO) => Ok(None),
            -1 => Err(io::Error::last_os_error()),
            found => Ok(Some(found as u64)),
        }
        #[cfg(not(target_os = "linux"))]
        Ok((offset < self.file.metadata()?.len()).then_some(offset))
    }
}

fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
    #[cfg(unix)]
    return file.read_at(bytes, offset);
    #[cfg(windows)]
    file.seek_read(bytes, offset)
}

fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<usize> {
    #[cfg(unix)]
    return file.write_at(bytes, offset);
    #[cfg(windows)]
    file.seek_write(bytes, offset)
}

const ENDS: ErrorKind = ErrorKind::UnexpectedEof;
const FULL: ErrorKind = ErrorKind::WriteZero;

/// Repeats `call`, with the bytes that are done and the offset after them, until it has taken all. Unlike
/// `read_exact_at`, it says where it failed.
fn in_full(
    bytes: usize,
    start: u64,
    if_stuck: ErrorKind,
    mut call: impl FnMut(usize, u64) -> io::Result<usize>,
) -> Result<(), Failed> {
    let mut done = 0;
    while done < bytes {
        let offset = start + done as u64;
        match call(done, offset) {
            Ok(0) => return Err((offset, if_stuck.into())),
            Ok(taken) => done += taken,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err((offset, error)),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interrupted_or_partial_call_is_repeated_from_where_it_got() {
        let interrupted = || Err(ErrorKind::Interrupted.into());
        let mut answers =
            [interrupted(), Ok(2), interrupted(), Ok(3), interrupted(), Ok(0)].into_iter();
        let mut calls = Vec::new();
        let result = in_full(8, 100, ENDS, |done, offset| {
            calls.push((offset, 8 - done));
            answers.next().unwrap()
        });
        assert_eq!(calls, [(100, 8), (100, 8), (102, 6), (102, 6), (105, 3), (105, 3)]);
        assert_eq!(result.map_err(|(offset, cause)| (offset, cause.kind())), Err((105, ENDS)));
    }
}
