//! What can be wrong with the files of a pool, or with one block in them.

use std::io;

use super::keys::BlockKey;
use crate::{Error, ErrorKind, IoError};

/// Why a pool in files did not serve a block. It comes in [`Error::BadBlock`], as the cause of [`Error::FileBlock`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what its fields are")]
pub enum BlockFault {
    /// No completed transfer has written this layer of the block, or a later one has failed.
    #[error("its layer {layer} has not been written")]
    #[non_exhaustive]
    NotWritten { layer: usize },

    /// The layer does not match its checksum.
    #[error(
        "its layer {layer} does not match its checksum; a crash cut its write short, or the file is damaged"
    )]
    #[non_exhaustive]
    Damaged { layer: usize },

    /// The block's key and checksums do not match their own checksum.
    #[error(
        "its record in the index is invalid; a crash cut its write short, or the file is damaged"
    )]
    DamagedRecord,

    /// The block was written with another key than the handle has for it.
    #[error("it was written with {}, and not with key {wanted}", stored.map_or("no key".to_owned(), |key| format!("key {key}")))]
    #[non_exhaustive]
    WrongKey { stored: Option<BlockKey>, wanted: BlockKey },

    /// The handle has keys, but none for this block.
    #[error("the handle from `keyed` has no key for it")]
    NoKeyGiven,
}

impl From<BlockFault> for Error {
    fn from(fault: BlockFault) -> Self {
        Self::BadBlock { fault: Box::new(fault) }
    }
}

impl BlockFault {
    pub(crate) fn kind(&self) -> ErrorKind {
        if *self == Self::NoKeyGiven { ErrorKind::InvalidInput } else { ErrorKind::InvalidData }
    }
}

/// Why a file cannot hold a pool. It comes in [`Error::CannotOpenPool`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what its fields are")]
pub enum OpenFault {
    /// The file holds something else than a pool's checked format. It was left untouched.
    #[error(
        "it is not empty and has no header of ours, so it was left untouched; if it holds bare blocks, as files from \
         version 1 do, open it with `BlockPool::in_raw_files`"
    )]
    NoHeader,

    /// The header does not match its checksum.
    #[error("its header is damaged; delete the file to start again with an empty pool")]
    DamagedHeader,

    /// A later version of this crate wrote the file.
    #[error("it has format {format}, which needs a newer cuda-attr")]
    #[non_exhaustive]
    NewerFormat { format: u64 },

    /// The header describes another pool than the one that was asked for.
    #[error(
        "its {what} is {stored}, but {wanted} was asked for; open it as it was made, or use another file"
    )]
    #[non_exhaustive]
    Mismatch { what: &'static str, stored: String, wanted: String },

    /// The file was made together with other files than these.
    #[error("it belongs to another pool than file {other}")]
    #[non_exhaustive]
    OtherPool { other: usize },

    /// Another pool, in this process or another, has the file open.
    #[error(
        "another pool has it open, and a file can have either one writer or any number of readers"
    )]
    InUse,

    /// The list names one file twice.
    #[error("it is the same file as file {other}")]
    #[non_exhaustive]
    SameFile { other: usize },

    /// It is a folder, or for the checked format anything but a regular file.
    #[error("it is {what}")]
    #[non_exhaustive]
    NotAFile { what: &'static str },

    /// The checked format has to read its header and its index.
    #[error("it is not open for reading")]
    NotReadable,

    /// The operating system refused.
    #[error("{}", **cause)]
    #[non_exhaustive]
    Io { cause: IoError },
}

impl From<io::Error> for OpenFault {
    fn from(cause: io::Error) -> Self {
        Self::Io { cause: IoError::new(cause) }
    }
}

impl OpenFault {
    /// The error for the file with this index.
    pub(super) fn of_file(self, file: usize) -> Error {
        Error::CannotOpenPool { file, path: None, fault: Box::new(self) }
    }

    pub(crate) fn kind(&self) -> ErrorKind {
        match self {
            Self::InUse => ErrorKind::Busy,
            Self::Io { .. } => ErrorKind::Io,
            Self::SameFile { .. } | Self::NotAFile { .. } | Self::NotReadable => {
                ErrorKind::InvalidInput
            }
            _ => ErrorKind::InvalidData,
        }
    }
}
