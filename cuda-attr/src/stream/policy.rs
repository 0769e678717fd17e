//! Which calls a stream may take, and the kinds of call that there are.

use std::fmt;

/// What a stream does when the driver, or the stream itself, cannot take the call asked for.
///
/// A fallback may drop a hint, but never a guarantee.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Policy {
    /// Return an error that names the version needed.
    #[default]
    Native,
    /// Take the newest call that gives the same bytes: the single call with attributes, a batch,
    /// a batch with the old signature, or plain calls.
    Compatible,
    /// Always take plain calls.
    Plain,
}

/// The kind of call that moved the bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
#[non_exhaustive]
pub enum Method {
    /// There were no bytes to move.
    Nothing,
    /// Calls that every driver has, one for each entry, without attributes.
    #[doc(alias = "cuMemcpyAsync", alias = "cuMemcpy3DAsync")]
    Plain,
    /// CUDA 13.2's single copy with attributes.
    WithAttributes,
    /// A batch.
    Batch,
    /// A batch with the signature of CUDA 12.8 and 12.9.
    OldBatch,
    /// The mover's copy kernel.
    Kernel,
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Nothing => "nothing",
            Self::Plain => "plain",
            Self::WithAttributes => "with attributes",
            Self::Batch => "batch",
            Self::OldBatch => "batch (12.8 signature)",
            Self::Kernel => "kernel",
        })
    }
}
