//! What can be wrong with a checkpoint.

use std::io;
use std::path::{Path, PathBuf};

use crate::sys::CUresult;
use crate::{Error, ErrorKind, IoError};

/// What is wrong with the file that an [`Error::Checkpoint`] names.
///
/// ```
/// # use cuda_attr::{Error, weights::*};
/// let Err(Error::Checkpoint { path, fault, .. }) = Checkpoint::open("no/such/model") else { panic!() };
/// assert!(path.ends_with("model") && matches!(*fault, Fault::Io { .. }));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message explains its fields")]
pub enum Fault {
    #[error("it cannot be read: {}", **r#source)]
    #[non_exhaustive]
    Io { r#source: IoError },

    #[error("it has {len} bytes and needs {needed}; its download may have been cut short")]
    #[non_exhaustive]
    Truncated { len: u64, needed: u64 },

    #[error(
        "it has {len} bytes, but its header describes {expected}; a resumed download may have been appended \
         to the wrong place, so download it again"
    )]
    #[non_exhaustive]
    TooLong { len: u64, expected: u64 },

    #[error("it is empty or has zeros in place of its JSON; its download probably did not finish")]
    Unfinished,

    #[error("it is a link to {}, which does not exist; its download probably did not finish", target.display())]
    #[non_exhaustive]
    DanglingLink { target: PathBuf },

    #[error("it has been changed or replaced since the checkpoint was opened")]
    Changed,

    #[error(
        "it holds no safetensors file, only {found}; other formats, such as PyTorch's .bin files, must be \
         converted first"
    )]
    #[non_exhaustive]
    NoModel { found: String },

    #[error("it holds more than one model: {found}; open the file or the index that you want")]
    #[non_exhaustive]
    SeveralModels { found: String },

    #[error("it has no index, and lacks the shard {shard}; its download probably did not finish")]
    #[non_exhaustive]
    MissingShard { shard: String },

    #[error("it is encoded as UTF-16, but an index must be UTF-8")]
    Utf16,

    #[error("it is a Git LFS pointer; fetch the real file with `git lfs pull`")]
    LfsPointer,

    #[error("it is {found}, and not a safetensors file")]
    #[non_exhaustive]
    OtherFormat { found: &'static str },

    /// It is about a file's header, or an index.
    #[error("its JSON has {bytes} bytes, and the limit is {limit}")]
    #[non_exhaustive]
    JsonTooLarge { bytes: u64, limit: u64 },

    /// Ranges that overlap or leave a gap are among the reasons.
    #[error("its header is not valid: {reason}")]
    #[non_exhaustive]
    BadHeader { reason: String },

    #[error("it is not a valid index: {reason}")]
    #[non_exhaustive]
    BadIndex { reason: String },

    #[error("it names the shard {shard:?}, which is outside its folder")]
    #[non_exhaustive]
    OutsideFolder { shard: String },

    #[error("it lacks the tensor {tensor:?}, which the index places there")]
    #[non_exhaustive]
    MissingTensor { tensor: String },

    #[error("its tensor {tensor:?} is also in {}", other.display())]
    #[non_exhaustive]
    DuplicateTensor { tensor: String, other: PathBuf },

    #[error(
        "its tensor {tensor:?} has elements of {bits} bits, and this slice would start or end inside a byte"
    )]
    #[non_exhaustive]
    SplitsByte { tensor: String, bits: usize },

    #[error("its tensor {tensor:?} does not fit on the device; all of them need {bytes} bytes")]
    #[non_exhaustive]
    DoesNotFit { tensor: String, bytes: usize },

    #[error("its tensor {tensor:?} cannot be loaded: {}", r#source)]
    #[non_exhaustive]
    Tensor { tensor: String, r#source: Error },
}

impl Fault {
    pub(crate) fn kind(&self) -> ErrorKind {
        match self {
            Self::Io { .. } => ErrorKind::Io,
            Self::DoesNotFit { .. } => ErrorKind::OutOfMemory,
            Self::Tensor { source, .. } => source.kind(),
            _ => ErrorKind::InvalidData,
        }
    }

    pub(crate) fn code(&self) -> Option<CUresult> {
        match self {
            Self::DoesNotFit { .. } => Some(CUresult::CUDA_ERROR_OUT_OF_MEMORY),
            Self::Tensor { source, .. } => source.code(),
            _ => None,
        }
    }

    pub(super) fn io(cause: io::Error) -> Self {
        Self::Io { source: IoError::new(cause) }
    }

    pub(super) fn of(self, path: &Path) -> Error {
        Error::Checkpoint { path: path.to_owned(), fault: Box::new(self) }
    }
}
