//! Files as the staged side of a copy.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::ControlFlow;
#[cfg(unix)]
use std::os::unix::fs::FileExt;
#[cfg(windows)]
use std::os::windows::fs::FileExt;

use super::Part;
use crate::{Error, Result, Side};

pub(crate) struct Files<'a> {
    pub files: &'a [&'a File],
    /// Takes the bytes that are done. It is for the calling thread alone, and does not unwind.
    pub progress: &'a dyn Fn(u64) -> ControlFlow<()>,
}

impl Files<'_> {
    /// Fills `staged` from this offset of the part's file if the files are the source, and otherwise writes it there.
    ///
    /// # Safety
    ///
    /// Nothing else may use `staged` meanwhile.
    pub(super) unsafe fn transfer(
        &self,
        side: Side,
        part: &Part,
        offset: u64,
        staged: *mut [u8],
    ) -> Result<()> {
        let file = self.files[part.buffer];
        // SAFETY: the caller's contract. The compiler sees no byte of a slot as uninitialised.
        let staged = unsafe { &mut *staged };
        let result = match side {
            #[cfg(unix)]
            Side::Source => in_full(staged, offset, ENDS, |rest, at| file.read_at(rest, at)),
            #[cfg(unix)]
            Side::Destination => in_full(staged, offset, FULL, |rest, at| file.write_at(rest, at)),
            #[cfg(windows)]
            Side::Source => in_full(staged, offset, ENDS, |rest, at| file.seek_read(rest, at)),
            #[cfg(windows)]
            Side::Destination => {
                in_full(staged, offset, FULL, |rest, at| file.seek_write(rest, at))
            }
        };
        result.map_err(|(offset, cause)| Error::file(part.entry, offset, cause))
    }
}

const ENDS: ErrorKind = ErrorKind::UnexpectedEof;
const FULL: ErrorKind = ErrorKind::WriteZero;

/// Repeats `call` until it has taken all the bytes. Unlike `read_exact_at`, it says where it failed.
fn in_full(
    mut rest: &mut [u8],
    mut offset: u64,
    if_stuck: ErrorKind,
    mut call: impl FnMut(&mut [u8], u64) -> io::Result<usize>,
) -> Result<(), (u64, io::Error)> {
    while !rest.is_empty() {
        match call(rest, offset) {
            Ok(0) => return Err((offset, if_stuck.into())),
            Ok(bytes) => (rest, offset) = (&mut rest[bytes..], offset + bytes as u64),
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
        let result = in_full(&mut [0; 8], 100, ENDS, |rest, offset| {
            calls.push((offset, rest.len()));
            answers.next().unwrap()
        });
        assert_eq!(calls, [(100, 8), (100, 8), (102, 6), (102, 6), (105, 3), (105, 3)]);
        assert_eq!(result.map_err(|(offset, cause)| (offset, cause.kind())), Err((105, ENDS)));
    }
}
