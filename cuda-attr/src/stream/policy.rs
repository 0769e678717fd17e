//! Says which driver calls a stream may take, and names the kinds of call that a copy can report.

use std::fmt;

#[cfg(feature = "serde")]
use serde::{Deserialize, Serialize};

/// What a stream does when the driver, or the stream itself, cannot take the call asked for.
///
/// A fallback may drop a hint, but never a guarantee.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(sim::Config::new(12, 4))?.device(0)?;
/// // This driver is CUDA 12.4.
/// let text = device.register(b"abcd".to_vec())?;
/// let mut gpu = device.alloc::<u8>(4)?;
/// let mut copy = |policy| text.copy_to_with(&mut gpu, &device.new_stream()?.with_policy(policy), CopyAttributes::new());
/// assert!(matches!(copy(Policy::Native), Err(Error::DriverTooOld { .. })));
/// assert_eq!(copy(Policy::Compatible)?.method(), Method::Plain);
/// # Ok::<(), Error>(())
/// ```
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
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// let text = device.register(b"abcd".to_vec())?;
/// let mut gpu = device.alloc::<u8>(4)?;
/// assert_eq!(text.copy_to(&mut gpu, &stream)?.method(), Method::Plain);
/// assert_eq!(text.copy_blocks_to(&mut gpu, 2, &[(0, 1)], &stream, CopyAttributes::new())?.method(), Method::Batch);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(Serialize, Deserialize), serde(rename_all = "snake_case"))]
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
    /// One of the engine's kernels.
    Kernel,
    /// The engine's ring: the GPU's copy engines move the bytes to or from device memory, where a kernel gathers or
    /// scatters them.
    Ring,
    /// The engine read or wrote files on the host, with no copy by the GPU or in the background.
    File,
    /// The engine makes the copy in the background, once a transfer of files has finished with its blocks.
    Deferred,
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
            Self::Ring => "ring",
            Self::File => "file",
            Self::Deferred => "deferred",
        })
    }
}
