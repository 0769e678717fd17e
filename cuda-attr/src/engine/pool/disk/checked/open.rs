//! Locks the files of a pool, checks what they hold, and prepares those that are new.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};

use fs4::FileExt;

use super::header::{Description, HEADER_BYTES, Header};
use super::index::Index;
use super::lock::Lock;
use crate::engine::files::{OpenFile, PAGE, PageBuffer};
use crate::engine::pool::disk::pool_files::identify;
use crate::engine::pool::disk::{OpenFault, PoolFiles};
use crate::{Rejected, Result, Side};

/// The search for a byte that is not zero reads this much at a time.
const SCAN_BYTES: usize = 1 << 20;

/// How a file gets its length.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Room {
    Sparse,
    /// The disk sets the room aside, so that no later write finds it full.
    Reserved,
}

/// Returns the files, and where block 0 of each layer starts in its file.
pub(crate) fn open_checked(
    files: Vec<File>,
    description: &Description<'_>,
    room: Room,
) -> Result<(PoolFiles, Vec<u64>), Rejected<Vec<File>>> {
    let open = || {
        let addresses = description.locate_layers()?;
        let open = Vec::from_iter(files.iter().map(OpenFile::new));
        let is_writer = open.iter().all(|file| file.require(Side::Destination, 0).is_ok());
        let lock = Lock::take(&files, identify(&files)?, is_writer)?;
        match open_index(&open, description, is_writer.then_some(room)) {
            Ok(index) => Ok((index, lock, addresses)),
            Err(error) => {
                lock.release(&files);
                Err(error)
            }
        }
    };
    match open() {
        Ok((index, lock, addresses)) => {
            Ok((PoolFiles::new(files, description.geometry, Some((index, lock))), addresses))
        }
        Err(error) => Err(Rejected { error, value: files }),
    }
}

/// `room` is `None` for a reader. No file is changed until all have been accepted.
fn open_index(
    files: &[OpenFile<'_>],
    description: &Description<'_>,
    room: Option<Room>,
) -> Result<Index> {
    let mut first_known = None;
    let mut is_new = Vec::new();
    for (index, file) in files.iter().enumerate() {
        let header = read_header(file).map_err(|fault| fault.of_file(index))?;
        if let Some(header) = &header {
            header
                .require_like(&description.header(index, 0))
                .map_err(|fault| fault.of_file(index))?;
            let (other, pool_id) = *first_known.get_or_insert((index, header.pool_id()));
            if pool_id != header.pool_id() {
                return Err(OpenFault::OtherPool { other }.of_file(index));
            }
        }
        is_new.push(header.is_none());
    }

    // A new file joins the others, so that a crash during the first opening does no harm.
    let pool_id =
        first_known.map_or_else(|| RandomState::new().hash_one(()), |(_, pool_id)| pool_id);
    if let Some(room) = room {
        for (index, file) in files.iter().enumerate() {
            let header = is_new[index].then(|| description.header(index, pool_id));
            prepare(file, description.file_bytes(index), room, header)
                .map_err(|cause| OpenFault::from(cause).of_file(index))?;
        }
    }
    Ok(Index::new(description.index, pool_id, is_new[0]))
}

/// Returns `None` for a new file.
fn read_header(file: &OpenFile<'_>) -> Result<Option<Header>, OpenFault> {
    if !file.as_file().metadata()?.is_file() {
        return Err(OpenFault::NotAFile {
            what: "a device or a pipe, which only `BlockPool::in_raw_files` takes",
        });
    }
    file.require(Side::Source, 0).map_err(|_| OpenFault::NotReadable)?;
    let mut page = buffer(PAGE)?;
    read_to_end_of(file, &mut page, 0)?;
    match Header::parse(*page.first_chunk::<HEADER_BYTES>().expect("a header fits a page"))? {
        None if !is_all_zeros(file)? => Err(OpenFault::NoHeader),
        header => Ok(header),
    }
}

fn is_all_zeros(file: &OpenFile<'_>) -> io::Result<bool> {
    let (mut bytes, mut offset) = (buffer(SCAN_BYTES)?, 0);
    while let Some(data) = file.next_data(offset)? {
        offset = data - data % PAGE as u64;
        read_to_end_of(file, &mut bytes, offset)?;
        if bytes.iter().fold(0, |any, byte| any | byte) != 0 {
            return Ok(false);
        }
        offset += SCAN_BYTES as u64;
    }
    Ok(true)
}

/// Gives a file its length, and a new file its header.
fn prepare(file: &OpenFile<'_>, len: u64, room: Room, header: Option<Header>) -> io::Result<()> {
    let old_len = file.as_file().metadata()?.len();
    if room == Room::Reserved
        && let Err(cause) = FileExt::allocate(file.as_file(), len)
        && cause.kind() != ErrorKind::Unsupported
    {
        // A reservation that failed half-way would leave the disk full.
        let _ = file.as_file().set_len(old_len);
        return Err(io::Error::new(cause.kind(), format!("cannot reserve {len} bytes: {cause}")));
    }
    if old_len < len {
        file.as_file().set_len(len)?;
    }
    let Some(header) = header else { return Ok(()) };
    let mut page = buffer(PAGE)?;
    page[..HEADER_BYTES].copy_from_slice(&header.0);
    file.write(&page, 0).map_err(|(_, cause)| cause)?;
    // Otherwise a crash could leave blocks with no header, which no later opening would accept.
    file.as_file().sync_all()
}

/// Fills `bytes` as far as the file goes, and leaves the rest as it is.
fn read_to_end_of(file: &OpenFile<'_>, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    match file.read(bytes, offset) {
        Err((_, cause)) if cause.kind() != ErrorKind::UnexpectedEof => Err(cause),
        _ => Ok(()),
    }
}

fn buffer(bytes: usize) -> io::Result<PageBuffer> {
    PageBuffer::zeroed(bytes).map_err(|_| ErrorKind::OutOfMemory.into())
}
