//! One file, and its header.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use safetensors::tensor::Metadata;

use super::Fault;

/// Parsing can take fifty times as much memory. This much describes some 200,000 tensors.
const MAX_JSON_BYTES: u64 = 32 << 20;
/// A file starts with the length of its header.
const PREFIX_BYTES: u64 = size_of::<u64>() as u64;
const LFS_POINTER: &[u8] = b"version ";

#[derive(Debug)]
pub(super) struct Shard {
    pub path: PathBuf,
    pub file: File,
    /// Where the tensors' offsets count from.
    pub data_start: u64,
}

impl Shard {
    pub fn open(path: &Path) -> Result<(Self, Metadata), Fault> {
        let (mut file, len) = open_file(path)?;
        let require =
            |needed| if len < needed { Err(Fault::Truncated { len, needed }) } else { Ok(()) };
        require(PREFIX_BYTES)?;
        let mut prefix = [0; PREFIX_BYTES as usize];
        file.read_exact(&mut prefix).map_err(Fault::io)?;
        let header_bytes = u64::from_le_bytes(prefix);
        require_small(header_bytes)
            .map_err(|too_large| other_format(&prefix).unwrap_or(too_large))?;
        let data_start = PREFIX_BYTES + header_bytes;
        require(data_start)?;

        let header: Metadata = serde_json::from_slice(&read(&file, header_bytes)?)
            .map_err(|cause| Fault::BadHeader { reason: cause.to_string() })?;
        require(data_start.saturating_add(header.data_len() as u64))?;
        Ok((Self { path: path.to_owned(), file, data_start }, header))
    }
}

/// All of a file that is to be JSON.
pub(super) fn read_json(path: &Path) -> Result<Vec<u8>, Fault> {
    let (file, len) = open_file(path)?;
    let text = require_small(len).and_then(|()| read(&file, len))?;
    if text.starts_with(LFS_POINTER) { Err(Fault::LfsPointer) } else { Ok(text) }
}

/// It also returns the length.
fn open_file(path: &Path) -> Result<(File, u64), Fault> {
    // Opening a pipe would block.
    match fs::metadata(path).map_err(Fault::io)? {
        found if found.is_file() => Ok((File::open(path).map_err(Fault::io)?, found.len())),
        _ => Err(Fault::OtherFormat { found: "a folder, a pipe or a device" }),
    }
}

fn require_small(bytes: u64) -> Result<(), Fault> {
    if bytes > MAX_JSON_BYTES {
        Err(Fault::JsonTooLarge { bytes, limit: MAX_JSON_BYTES })
    } else {
        Ok(())
    }
}

fn read(file: &File, bytes: u64) -> Result<Vec<u8>, Fault> {
    let mut text = Vec::with_capacity(bytes as usize);
    file.take(bytes).read_to_end(&mut text).map_err(Fault::io)?;
    Ok(text)
}

/// What a file is, whose start is too large a number to be the length of a header.
fn other_format(prefix: &[u8]) -> Option<Fault> {
    let found = match prefix {
        LFS_POINTER => return Some(Fault::LfsPointer),
        [b'G', b'G', b'U', b'F', ..] => "a GGUF file",
        [b'P', b'K', 3, 4, ..] => "a zip archive, such as a pickle of PyTorch's",
        // No file is long enough for a header of more than 40 bits.
        [.., 0, 0, 0] => return None,
        [0x80, 2..=5, ..] => "a pickle",
        _ => "of an unknown format",
    };
    Some(Fault::OtherFormat { found })
}
