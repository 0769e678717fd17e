//! Opens and reads the files of a checkpoint, and names the usual reasons why that fails.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::time::SystemTime;

use super::Fault;
use crate::Result;

/// How the text starts that Git LFS leaves in place of a file it has not fetched.
pub(super) const LFS_POINTER: &[u8] = b"version ";

/// What tells a file from a later one at the same path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FileStamp {
    pub len: u64,
    modified: Option<SystemTime>,
    #[cfg(unix)]
    inode: u64,
}

pub(super) fn open_regular_file(path: &Path) -> Result<(File, FileStamp), Fault> {
    // The kind is checked first, because opening a pipe would block.
    match fs::metadata(path) {
        Ok(found) if found.is_file() => {}
        Ok(_) => return Err(Fault::OtherFormat { found: "a folder, a pipe or a device" }),
        Err(cause) => {
            return Err(match fs::read_link(path) {
                Ok(target) if cause.kind() == io::ErrorKind::NotFound => {
                    Fault::DanglingLink { target }
                }
                _ => Fault::io(cause),
            });
        }
    }
    let file = File::open(path).map_err(Fault::io)?;
    let metadata = file.metadata().map_err(Fault::io)?;
    let stamp = FileStamp {
        len: metadata.len(),
        modified: metadata.modified().ok(),
        #[cfg(unix)]
        inode: std::os::unix::fs::MetadataExt::ino(&metadata),
    };
    Ok((file, stamp))
}

/// Reads the next `bytes` of the file, unless that is more than `limit`.
pub(super) fn read_json(file: &File, bytes: u64, limit: u64) -> Result<Vec<u8>, Fault> {
    if bytes > limit {
        return Err(Fault::JsonTooLarge { bytes, limit });
    }
    let mut text = Vec::new();
    text.try_reserve_exact(bytes as usize).map_err(|cause| Fault::io(cause.into()))?;
    file.take(bytes).read_to_end(&mut text).map_err(Fault::io)?;
    Ok(text)
}
