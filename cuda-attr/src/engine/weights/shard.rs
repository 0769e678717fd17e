//! One safetensors file of a checkpoint.

use std::fs::File;
use std::io::Read;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::Fault;
use super::header::Header;
use super::reading::{FileStamp, LFS_POINTER, open_regular_file, read_json};
use crate::Result;
use crate::engine::files::make_direct;

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
/// A file starts with the length of its header.
const PREFIX_BYTES: u64 = size_of::<u64>() as u64;
/// A process may usually have 1,024 files open, and a model can have more shards than that. So all checkpoints
/// together keep at most this many open, and the others are opened again for each load.
const MAX_KEPT_FILES: usize = 128;

static KEPT_FILES: AtomicUsize = AtomicUsize::new(0);

#[derive(Debug)]
pub(super) struct Shard {
    /// As the user gave it, for messages.
    pub path: PathBuf,
    /// The byte of the file that the tensors' offsets count from.
    pub data_start: u64,
    access: FileAccess,
    bypasses_cache: AtomicBool,
}

#[derive(Debug)]
enum FileAccess {
    KeptOpen(Arc<File>),
    /// The path is absolute, since the working folder may change.
    Reopened {
        path: PathBuf,
        stamp: FileStamp,
    },
}

impl Shard {
    pub fn open(path: &Path) -> Result<(Self, Header), Fault> {
        let (file, stamp) = open_regular_file(path)?;
        let (header, data_start) = read_header(&file, stamp.len)?;
        let one_more = |kept| (kept < MAX_KEPT_FILES).then_some(kept + 1);
        let access = match KEPT_FILES.fetch_update(Relaxed, Relaxed, one_more) {
            Ok(_) => FileAccess::KeptOpen(Arc::new(file)),
            Err(_) => {
                FileAccess::Reopened { path: path::absolute(path).map_err(Fault::io)?, stamp }
            }
        };
        Ok((
            Self { path: path.to_owned(), data_start, access, bypasses_cache: false.into() },
            header,
        ))
    }

    /// The open file, which is the very one whose header was read.
    pub fn file(&self) -> Result<Arc<File>, Fault> {
        match &self.access {
            FileAccess::KeptOpen(file) => Ok(Arc::clone(file)),
            FileAccess::Reopened { path, stamp } => {
                let (file, found) = open_regular_file(path)?;
                if found != *stamp {
                    return Err(Fault::Changed);
                }
                if self.bypasses_cache.load(Relaxed) {
                    make_direct(&file).map_err(Fault::io)?;
                }
                Ok(Arc::new(file))
            }
        }
    }

    pub fn bypass_cache(&self) -> Result<(), Fault> {
        make_direct(&*self.file()?).map_err(Fault::io)?;
        self.bypasses_cache.store(true, Relaxed);
        Ok(())
    }
}

impl Drop for Shard {
    fn drop(&mut self) {
        if let FileAccess::KeptOpen(_) = self.access {
            KEPT_FILES.fetch_sub(1, Relaxed);
        }
    }
}

/// Returns the header of a file of `len` bytes, and the offset at which it ends.
fn read_header(mut file: &File, len: u64) -> Result<(Header, u64), Fault> {
    if len < PREFIX_BYTES {
        return Err(Fault::Truncated { len, needed: PREFIX_BYTES });
    }
    let mut prefix = [0; PREFIX_BYTES as usize];
    file.read_exact(&mut prefix).map_err(Fault::io)?;
    let header_bytes = u64::from_le_bytes(prefix);
    if header_bytes > MAX_HEADER_BYTES {
        let too_large = Fault::JsonTooLarge { bytes: header_bytes, limit: MAX_HEADER_BYTES };
        return Err(other_format(&prefix).unwrap_or(too_large));
    }
    let data_start = PREFIX_BYTES + header_bytes;
    if len < data_start {
        return Err(Fault::Truncated { len, needed: data_start });
    }
    let json = read_json(file, header_bytes, MAX_HEADER_BYTES)?;
    // A downloader that reserves a file's room first leaves zeros where it has not arrived.
    if json.last().is_none_or(|&last| last == 0) {
        return Err(Fault::Unfinished);
    }
    let header = Header::parse(&json)?;
    match data_start.saturating_add(header.data_bytes()) {
        needed if len < needed => Err(Fault::Truncated { len, needed }),
        expected if len > expected => Err(Fault::TooLong { len, expected }),
        _ => Ok((header, data_start)),
    }
}

/// Recognises a file whose first bytes are too large a number to be the length of a header.
fn other_format(prefix: &[u8]) -> Option<Fault> {
    let found = match prefix {
        LFS_POINTER => return Some(Fault::LfsPointer),
        [b'G', b'G', b'U', b'F', ..] => "a GGUF file",
        [b'P', b'K', 3, 4, ..] => "a zip archive, such as a pickle of PyTorch's",
        // A length of up to 40 bits could be meant as one.
        [.., 0, 0, 0] => return None,
        [0x80, 2..=5, ..] => "a pickle",
        _ => "of an unknown format",
    };
    Some(Fault::OtherFormat { found })
}
