//! The crate's error type, and the messages that several modules share.

use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use crate::sys::CUresult;
use crate::{AtomicOperand, AtomicOperation, Feature, MemoryKind, Side, Version};

/// The result of a call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) const DRIVER_OPERATIONS: &str = "driver operations";
pub(crate) const ONLY_COPIES_CONVERT: Error =
    Error::CannotConvert { why: "only a copy converts them, as it reads its source" };
pub(crate) const DRIVER_CANNOT_CONVERT: Error =
    Error::CannotConvert { why: "that takes a mover; give the call `mover.on(&stream)`" };
pub(crate) const STAGED_IN_GRAPH: Error = Error::Capturing {
    why: "a graph cannot replay a copy of a slice or a file; use pinned memory",
};
/// Why work on tracked memory refuses a capturing stream.
pub(crate) const OUTLIVES_BUFFERS: &str = "a graph can outlive the buffers; only a copy or `enqueue` on \
    `mover.on(&stream)?.capturable()`, or a raw copy, can enter one";

pub(crate) fn require_count(what: &'static str, expected: usize, found: usize) -> Result<()> {
    if found == expected { Ok(()) } else { Err(Error::CountMismatch { what, expected, found }) }
}

pub(crate) fn require_at_most(what: &'static str, count: usize, limit: usize) -> Result<()> {
    if count <= limit { Ok(()) } else { Err(Error::TooLarge { what, count, limit }) }
}

pub(crate) fn require_at_least(what: &'static str, found: usize, min: usize) -> Result<()> {
    if found >= min { Ok(()) } else { Err(Error::TooSmall { what, found, min }) }
}

/// Why a call failed.
///
/// The message says what was wrong and what to do about it, and includes the message of any underlying cause. `Debug`
/// prints the same message, so `unwrap` and a `?` in `main` show it too. To react to an error, match on its
/// [`kind`](Self::kind), or on a variant if you need its numbers.
///
/// Lengths and offsets count elements unless a field says bytes. An `entry` is an index into the
/// caller's own list; a single copy is entry 0.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// let error = device.alloc::<u8>(4)?.copy_from_slice(b"abc", &stream).unwrap_err();
/// assert!(matches!(error, Error::LengthMismatch { source_len: 3, destination_len: 4, .. }));
/// assert_eq!(error.to_string(), "the source has 3 elements, but the destination has 4");
/// # Ok::<(), Error>(())
/// ```
// thiserror would return a field named `source` from `source()`, and an error reporter would then print that cause a
// second time. The spelling `r#source` opts out.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message says what its fields are")]
pub enum Error {
    /// The driver's library could not be opened.
    #[error(
        "cannot load the CUDA driver from {}: {reason}; check the path, or install NVIDIA's driver (in a \
         container, pass the GPU through)",
        path.display()
    )]
    #[non_exhaustive]
    LibraryNotFound { path: PathBuf, reason: String, r#source: IoError },

    /// The library lacks a call that a driver of its version has.
    #[error(
        "the library does not export {name}, although a CUDA driver of its version should; check the \
         name and which library was loaded, or reinstall the driver"
    )]
    #[non_exhaustive]
    MissingSymbol { name: &'static str },

    /// The library is the toolkit's link-time stub.
    #[error(
        "the loaded libcuda is the CUDA toolkit's stub; take its `stubs` folder off the library \
         path, and install NVIDIA's driver"
    )]
    StubLibrary,

    /// The driver sees no GPU.
    #[error(
        "the CUDA driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES, and in a \
         container pass the GPU through"
    )]
    NoDevice,

    /// The driver's library and its kernel module do not belong together.
    #[error(
        "the CUDA {library} library does not match the loaded kernel module (error {}); reboot \
         after a driver update, or take the compatibility library off the library path",
        code.0
    )]
    #[non_exhaustive]
    DriverMismatch { library: Version, code: CUresult },

    /// The driver is older than a feature.
    #[error(
        "{feature} requires CUDA {required} (driver R{} or newer), but this driver supports CUDA \
         {found}; update the driver{}",
        feature.release().1,
        if feature.has_fallback() {
            ", or allow an equivalent older call with Policy::Compatible"
        } else {
            ""
        }
    )]
    #[non_exhaustive]
    DriverTooOld { feature: Feature, required: Version, found: Version },

    /// The driver is older than a call that was [looked up](crate::Driver::lookup) by name.
    #[error(
        "{name} requires CUDA {required}, but this driver supports CUDA {found}; update the driver"
    )]
    #[non_exhaustive]
    DriverTooOldForCall { name: &'static str, required: Version, found: Version },

    /// A driver call failed. `name` is the driver's own name for `code`, if it has one.
    #[error("{call} failed with {} ({})", name.unwrap_or("an unknown error"), code.0)]
    #[non_exhaustive]
    Driver { call: &'static str, code: CUresult, name: Option<&'static str> },

    /// The operating system refused a thread, or the simulator a slot.
    #[error("cannot start {what}: {reason}")]
    #[non_exhaustive]
    CannotStart { what: &'static str, reason: String },

    /// An ordinal names no device.
    #[error("there is no device {ordinal}: the driver has {count}")]
    #[non_exhaustive]
    NoSuchDevice { ordinal: usize, count: usize },

    /// The device lacks something that the call depends on.
    #[error("device {ordinal} lacks {what}")]
    #[non_exhaustive]
    Unsupported { ordinal: usize, what: &'static str },

    /// A question about peers named one device twice.
    #[error("device {ordinal} cannot be its own peer")]
    #[non_exhaustive]
    OwnPeer { ordinal: usize },

    /// There is no link over which one device could reach the other's memory.
    #[error("device {from} cannot access the memory of device {to}")]
    #[non_exhaustive]
    NoPeerAccess { from: usize, to: usize },

    /// Handles of two different drivers met in one call.
    #[error("these handles belong to two different drivers")]
    DifferentDrivers,

    /// Two handles must share a context, and do not.
    #[error("the {what} belongs to another context; use handles of one device")]
    #[non_exhaustive]
    WrongContext { what: &'static str },

    /// The driver refuses this feature on the NULL or legacy stream.
    #[error(
        "{feature} cannot run on the NULL or legacy default stream; use another stream{}",
        if feature.has_fallback() { ", or allow plain calls with Policy::Compatible" } else { "" }
    )]
    #[non_exhaustive]
    LegacyStream { feature: Feature },

    /// The stream is capturing a graph, which cannot hold this call.
    #[error("the stream is capturing a graph, and {why}")]
    #[non_exhaustive]
    Capturing { why: &'static str },

    /// An allocation is too large. `available` is what the operating system has left, where that was the limit. `code`
    /// is set if it was the driver that refused.
    #[error(
        "cannot allocate {bytes} bytes of {kind} memory: out of memory{}",
        available.map_or(String::new(), |bytes| format!("; the system and this process's cgroup leave it {bytes} bytes"))
    )]
    #[non_exhaustive]
    OutOfMemory { bytes: usize, kind: MemoryKind, available: Option<usize>, code: Option<CUresult> },

    /// An allocation would take a memory pool over its limit. `held` counts its live buffers.
    #[error("cannot allocate {bytes} bytes: the pool holds {held} of its limit of {limit}")]
    #[non_exhaustive]
    PoolLimit { bytes: usize, held: usize, limit: usize },

    /// The operating system will not place memory on a NUMA node.
    #[error("cannot place memory on NUMA node {node}: {reason}")]
    #[non_exhaustive]
    NumaNode { node: u16, reason: String },

    /// A size or an address does not fit its type.
    #[error("{what} overflows: {count} times {each}")]
    #[non_exhaustive]
    SizeOverflow { what: &'static str, count: usize, each: usize },

    /// Buffers cannot hold this element type.
    #[error(
        "an element of {size} bytes aligned to {align} is not supported: it must not be \
         zero-sized, nor aligned to more than 256 bytes"
    )]
    #[non_exhaustive]
    UnsupportedElement { size: usize, align: usize },

    /// An address is null or misaligned, or its range wraps around.
    #[error("the address {address:#x} of entry {entry} {problem}")]
    #[non_exhaustive]
    BadAddress { entry: usize, address: u64, problem: &'static str },

    /// Memory is of another kind than the call needs.
    #[error("entry {entry} is {found} memory, but {expected} memory is needed")]
    #[non_exhaustive]
    WrongMemoryKind { entry: usize, expected: MemoryKind, found: MemoryKind },

    /// A range runs off the end of an allocation or a host registration. Only the driver can tell,
    /// so other entries of its batch may have been enqueued.
    #[error(
        "the {side} of entry {entry} runs off the end of its allocation or host registration \
         after {available} bytes; split it there"
    )]
    #[non_exhaustive]
    CrossesAllocations { side: Side, entry: usize, available: usize },

    /// The two sides of a copy differ in length.
    #[error(
        "the source{} has {source_len} elements, but the destination has {destination_len}",
        if *entry > 0 { format!(" of entry {entry}") } else { String::new() }
    )]
    #[non_exhaustive]
    LengthMismatch { entry: usize, source_len: usize, destination_len: usize },

    /// Lists that go together differ in length.
    #[error("there are {found} {what}, but {expected} are needed")]
    #[non_exhaustive]
    CountMismatch { what: &'static str, expected: usize, found: usize },

    /// A range does not lie within a buffer, an axis or an allocation.
    #[error("the range {start}..{end} does not fit in a length of {len}")]
    #[non_exhaustive]
    InvalidRange { start: usize, end: usize, len: usize },

    /// An entry reaches past the end of a buffer.
    #[error("the {side} of entry {entry} ends at {end}, but there are only {len} elements")]
    #[non_exhaustive]
    OutOfRange { side: Side, entry: usize, end: usize, len: usize },

    /// An entry names a block that its buffer does not have.
    #[error("entry {entry} names block {block} of the {side}, which has {blocks} blocks")]
    #[non_exhaustive]
    BlockOutOfRange { side: Side, entry: usize, block: usize, blocks: usize },

    /// An index on the device named a block that its side does not have. The copy moved its other blocks.
    #[error(
        "entry {entry} of the indices on the device names none of the {side}'s {blocks} blocks, so it was not \
         copied; to skip such entries, count them with DevicePairs::rejected"
    )]
    #[non_exhaustive]
    DeviceIndexOutOfRange { side: Side, entry: usize, blocks: usize },

    /// A count on the device was larger than its list of indices. The copy moved the blocks that are listed.
    #[error("the count on the device is {count}, but its list has only {len} entries")]
    #[non_exhaustive]
    DeviceCountOutOfRange { count: usize, len: usize },

    /// An entry names a buffer that was not submitted.
    #[error("entry {entry} names {side} buffer {buffer}, but {buffers} were submitted")]
    #[non_exhaustive]
    NoSuchBuffer { side: Side, entry: usize, buffer: usize, buffers: usize },

    /// An entry reads or writes bytes that entry `writer` writes. A strided destination that
    /// overlaps itself is its own `writer`.
    #[error(
        "the {side} of entry {entry} overlaps {}",
        if (*side, entry) == (Side::Destination, writer) {
            "itself: its strides reach some element twice".to_owned()
        } else {
            format!("the destination of entry {writer}, and the entries of a copy have no order")
        }
    )]
    #[non_exhaustive]
    Overlap { side: Side, entry: usize, writer: usize },

    /// A copy or a block pool is over a limit, such as that of 2^24 entries.
    #[error(
        "there are {count} {what}, over the limit of {limit}; split them{}",
        if *what == DRIVER_OPERATIONS { ", or give the copy to a Mover, whose kernels take any layout" } else { "" }
    )]
    #[non_exhaustive]
    TooLarge { what: &'static str, count: usize, limit: usize },

    /// A layout or an array has a number of dimensions that is not supported.
    #[error("{found} dimensions are not supported here: the range is {min} to {max}")]
    #[non_exhaustive]
    Dimensions { found: usize, min: usize, max: usize },

    /// An axis of a CUDA array is longer than the device allows.
    #[error("axis {axis} of the array has length {len}, over this device's limit of {limit}")]
    #[non_exhaustive]
    ArrayTooLarge { axis: usize, len: usize, limit: usize },

    /// An axis does not exist, or was named twice.
    #[error("axis {axis} is repeated, or is not one of the layout's {dimensions}")]
    #[non_exhaustive]
    BadAxis { axis: usize, dimensions: usize },

    /// `Layout::new` was given a stride that runs backwards, or `Layout::signed` one that runs past the
    /// start of the buffer.
    #[error(
        "axis {axis} has the negative stride {stride}; that takes Layout::signed, and a first element \
         that leaves room for the axis before it"
    )]
    #[non_exhaustive]
    NegativeStride { axis: usize, stride: isize },

    /// The two sides of a strided copy differ in shape.
    #[error(
        "the source of entry {entry} has the shape {source_shape:?}, but its destination has \
         {destination_shape:?}"
    )]
    #[non_exhaustive]
    ShapeMismatch { entry: usize, source_shape: Vec<usize>, destination_shape: Vec<usize> },

    /// An atomic operation makes no sense for an operand type.
    #[error("{operation} makes no sense for an operand of type {operand}")]
    #[non_exhaustive]
    WrongOperand { operation: AtomicOperation, operand: AtomicOperand },

    /// A number is below its minimum.
    #[error("{what} is {found}, but must be at least {min}")]
    #[non_exhaustive]
    TooSmall { what: &'static str, found: usize, min: usize },

    /// A copy took several driver calls, and one after the first failed.
    ///
    /// The first `submitted` entries will be copied. Any of the others may be, in whole or in part.
    #[error("only the first {submitted} of {total} entries were submitted: {cause}")]
    #[non_exhaustive]
    PartlySubmitted { submitted: usize, total: usize, cause: Box<Error> },

    /// A pool's geometry leaves one of its buffers.
    #[error("the geometry ends at {end}, but buffer {buffer} has only {len} elements")]
    #[non_exhaustive]
    GeometryTooLarge { buffer: usize, end: usize, len: usize },

    /// Two blocks of a pool's geometry share an element.
    #[error(
        "blocks of {block_len} elements overlap, with {layer_stride} between layers and \
         {block_stride} between blocks"
    )]
    #[non_exhaustive]
    GeometryOverlaps { block_len: usize, layer_stride: usize, block_stride: usize },

    /// The two pools of a copy differ in their layers, or in the size of a block.
    #[error("the source has {in_source} {what}, but the destination has {in_destination}")]
    #[non_exhaustive]
    UnlikePools { what: &'static str, in_source: usize, in_destination: usize },

    /// A pool lacks some of these layers.
    #[error("there are no layers {start}..{end}: the pool has {layers}")]
    #[non_exhaustive]
    LayerOutOfRange { start: usize, end: usize, layers: usize },

    /// A pool lacks this block.
    #[error("there is no block {block}: the pool has {blocks}")]
    #[non_exhaustive]
    NoSuchBlock { block: usize, blocks: usize },

    /// The host is using a block of a pool in a way that conflicts with the call.
    #[error("block {block} is in use by {by}")]
    #[non_exhaustive]
    BlockInUse { block: usize, by: &'static str },

    /// Memory does not suit another element type. The sizes count bytes.
    #[error(
        "{bytes} bytes at {address:#x} are not a whole number of elements of {size} bytes aligned \
         to {align}"
    )]
    #[non_exhaustive]
    BadCast { address: u64, bytes: usize, size: usize, align: usize },

    /// A buffer, a stream or a pool cannot give up what it holds: a `Vec`, a slice, a raw handle or its buffers.
    #[error("it cannot be given up, because {why}")]
    #[non_exhaustive]
    CannotGiveBack { why: &'static str },

    /// The call needs a stream that was made from one of cudarc's.
    #[error("this stream is not cudarc's; make it with `Stream::try_from`")]
    NotCudarcStream,

    /// Only a mover's kernel can carry out a copy with indices on the device, or a safe copy in a graph.
    #[error("this copy needs a mover's kernel, but {why}")]
    #[non_exhaustive]
    NeedsKernel { why: &'static str },

    /// A buffer is unlike the one that a plan was made for.
    #[error("{side} buffer {buffer} differs from the plan's in {what}")]
    #[non_exhaustive]
    UnlikePlan { side: Side, buffer: usize, what: &'static str },

    /// An entry names a file that was not given.
    #[error("entry {entry} names file {file}, but {files} were given")]
    #[non_exhaustive]
    NoSuchFile { entry: usize, file: usize, files: usize },

    /// An entry reaches past the end of its file, or past 2^48 bytes. The numbers count bytes.
    #[error("entry {entry} ends at byte {end} of its file, which has room for {len}")]
    #[non_exhaustive]
    PastEndOfFile { entry: usize, end: u64, len: u64 },

    /// An entry would be written to a file that puts every write at its end.
    #[error("the file of entry {entry} was opened to append, so it cannot be written at an offset")]
    #[non_exhaustive]
    AppendingFile { entry: usize },

    /// The file of an entry was not opened for what the copy does with it.
    #[error(
        "the file of entry {entry} is not open for {}",
        if *side == Side::Source { "reading" } else { "writing" }
    )]
    #[non_exhaustive]
    FileAccess { entry: usize, side: Side },

    /// Copies convert only to `f32`, `f16` and `bf16`.
    #[cfg(feature = "convert")]
    #[error("{from} cannot be converted to {to}; a copy converts to f32, f16 or bf16")]
    #[non_exhaustive]
    NoSuchConversion { from: crate::NumberType, to: crate::NumberType },

    /// Numbers of one type would be written into a buffer of another.
    #[error(
        "the numbers are {numbers}, but the buffer's elements are {element}; convert them, or use a buffer of their type"
    )]
    #[non_exhaustive]
    WrongNumberType { numbers: String, element: &'static str },

    /// This call cannot take a source that is converted to another type of number.
    #[error("the numbers cannot be converted, because {why}")]
    #[non_exhaustive]
    CannotConvert { why: &'static str },

    /// A file of a checkpoint cannot be opened, or a tensor in it cannot be loaded.
    #[cfg(feature = "safetensors")]
    #[error("{}: {fault}", path.display())]
    #[non_exhaustive]
    Checkpoint { path: PathBuf, fault: Box<crate::weights::Fault> },

    /// A DLPack tensor cannot be imported, exported or written.
    #[cfg(feature = "dlpack")]
    #[error("the DLPack tensor {why}")]
    #[non_exhaustive]
    Dlpack { why: String },

    /// A pool in files cannot do this.
    #[error("a pool in files {why}")]
    #[non_exhaustive]
    FilePool { why: &'static str },

    /// A packed pool cannot do this.
    #[error("a packed pool {why}")]
    #[non_exhaustive]
    PackedPool { why: &'static str },

    /// A transfer failed at this block of a pool in files. The block that it was to write is spoiled.
    #[error("block {block} of the pool in files failed: {cause}")]
    #[non_exhaustive]
    FileBlock { block: usize, cause: Box<Error> },

    /// A pool in files does not hold a block as it was asked for. This is the cause of an [`Error::FileBlock`].
    #[cfg(feature = "mover")]
    #[error("{fault}")]
    #[non_exhaustive]
    BadBlock { fault: Box<crate::BlockFault> },

    /// A file cannot hold a pool. `file` is its index in the caller's list.
    #[cfg(feature = "mover")]
    #[error("cannot open a pool in {}: {fault}", path.as_ref().map_or(format!("file {file}"), |path| path.display().to_string()))]
    #[non_exhaustive]
    CannotOpenPool { file: usize, path: Option<PathBuf>, fault: Box<crate::OpenFault> },

    /// The disk may have lost some of what a pool has written to this file since its last good flush.
    #[error("file {file} of the pool could not be flushed, so its recent writes may be lost: {}", **cause)]
    #[non_exhaustive]
    FlushFailed { file: usize, cause: IoError },

    /// The caller cancelled a transfer.
    #[error("the transfer was cancelled")]
    Cancelled,

    /// A transfer that was to write this block has failed. A copy that replaces all of it in those layers mends it,
    /// and so does `BlockPool::clear_failures`.
    #[error("block {block} is spoiled, since the transfer that was to write it failed: {cause}")]
    #[non_exhaustive]
    SpoiledBlock { block: usize, cause: Box<Error> },

    /// A file could not be read or written at this byte. The earlier entries are complete, and each
    /// byte of the others is old or new.
    #[error("the file of entry {entry} failed at byte {offset}: {}", **r#source)]
    #[non_exhaustive]
    File { entry: usize, offset: u64, r#source: IoError },

    /// The caller stopped a copy to or from files. The earlier entries are complete, and each byte of
    /// the others is old or new.
    #[error("the copy was stopped before entry {entry} was complete")]
    #[non_exhaustive]
    Stopped { entry: usize },
}

/// The broad class of an [`Error`], which is enough to decide what to do about it.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// let cache = match device.alloc::<u8>(1 << 50) {
///     Err(error) if error.kind() == ErrorKind::OutOfMemory => device.alloc(1 << 20)?,
///     result => result?,
/// };
/// assert_eq!(cache.len(), 1 << 20);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no working driver, or it sees no GPU. A program can fall back to the CPU.
    Unavailable,
    /// The call needs a newer driver.
    DriverTooOld,
    /// The device, the stream or the system cannot do this, although the request is valid.
    Unsupported,
    /// An argument is wrong. This is usually a bug in the caller.
    InvalidInput,
    /// Memory ran out, or a memory pool is at its limit. The call may succeed after you have freed some.
    OutOfMemory,
    /// A guard that you hold conflicts with the call, the stream is capturing a graph, or a file is locked.
    Busy,
    /// The context has faulted, as after an illegal access by a kernel. Every later call in that context fails.
    ContextFault,
    /// A driver call failed for another reason. [`Error::code`] says which.
    Driver,
    /// The operating system could not read or write a file, or start a thread.
    Io,
    /// A file does not hold what it should.
    InvalidData,
    /// You stopped the call from a progress callback, or cancelled it.
    Stopped,
}

impl Error {
    /// The broad class of this error. An error that wraps another has that one's kind.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::PartlySubmitted { cause, .. }
            | Self::SpoiledBlock { cause, .. }
            | Self::FileBlock { cause, .. } => cause.kind(),
            Self::LibraryNotFound { .. }
            | Self::MissingSymbol { .. }
            | Self::StubLibrary
            | Self::NoDevice
            | Self::DriverMismatch { .. } => ErrorKind::Unavailable,
            Self::DriverTooOld { .. } | Self::DriverTooOldForCall { .. } => ErrorKind::DriverTooOld,
            Self::Driver { code, .. } => match *code {
                _ if code.is_context_fault() => ErrorKind::ContextFault,
                CUresult::CUDA_ERROR_OUT_OF_MEMORY => ErrorKind::OutOfMemory,
                CUresult::CUDA_ERROR_NOT_SUPPORTED => ErrorKind::Unsupported,
                CUresult::CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER
                | CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => ErrorKind::DriverTooOld,
                _ => ErrorKind::Driver,
            },
            Self::Unsupported { .. }
            | Self::NoPeerAccess { .. }
            | Self::LegacyStream { .. }
            | Self::NumaNode { .. }
            | Self::NeedsKernel { .. } => ErrorKind::Unsupported,
            Self::OutOfMemory { .. } | Self::PoolLimit { .. } => ErrorKind::OutOfMemory,
            Self::Capturing { .. } | Self::BlockInUse { .. } => ErrorKind::Busy,
            Self::File { .. } | Self::FlushFailed { .. } | Self::CannotStart { .. } => {
                ErrorKind::Io
            }
            Self::Stopped { .. } | Self::Cancelled => ErrorKind::Stopped,
            #[cfg(feature = "mover")]
            Self::BadBlock { fault } => fault.kind(),
            #[cfg(feature = "mover")]
            Self::CannotOpenPool { fault, .. } => fault.kind(),
            #[cfg(feature = "safetensors")]
            Self::Checkpoint { fault, .. } => fault.kind(),
            _ => ErrorKind::InvalidInput,
        }
    }

    /// The driver's result code, if the error came from the driver.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// let code = sys::CUresult::CUDA_ERROR_UNKNOWN;
    /// device.driver().simulator().unwrap().set_fault(Some(sim::Fault::new(code)));
    /// assert_eq!(device.new_stream().unwrap_err().code(), Some(code));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn code(&self) -> Option<CUresult> {
        match self {
            Self::Driver { code, .. } | Self::DriverMismatch { code, .. } => Some(*code),
            Self::OutOfMemory { code, .. } => *code,
            Self::StubLibrary => Some(CUresult::CUDA_ERROR_STUB_LIBRARY),
            Self::NoDevice => Some(CUresult::CUDA_ERROR_NO_DEVICE),
            Self::CrossesAllocations { .. } | Self::ArrayTooLarge { .. } => {
                Some(CUresult::CUDA_ERROR_INVALID_VALUE)
            }
            Self::PartlySubmitted { cause, .. }
            | Self::SpoiledBlock { cause, .. }
            | Self::FileBlock { cause, .. } => cause.code(),
            #[cfg(feature = "safetensors")]
            Self::Checkpoint { fault, .. } => fault.code(),
            _ => None,
        }
    }

    pub(crate) fn out_of_memory(bytes: usize, kind: MemoryKind) -> Self {
        Self::OutOfMemory { bytes, kind, available: None, code: None }
    }

    pub(crate) fn is_context_fault(&self) -> bool {
        self.code().is_some_and(CUresult::is_context_fault)
    }

    /// Says how far a copy got, if it had `begun`.
    pub(crate) fn after(self, begun: bool, submitted: usize, total: usize) -> Self {
        let cause = match self {
            Self::PartlySubmitted { cause, .. } => cause,
            cause if begun => Box::new(cause),
            cause => return cause,
        };
        Self::PartlySubmitted { submitted, total, cause }
    }

    /// Names the size and the kind, if the driver ran out of memory.
    pub(crate) fn allocating(self, bytes: usize, kind: MemoryKind) -> Self {
        let code = self.code();
        let is_full = code == Some(CUresult::CUDA_ERROR_OUT_OF_MEMORY);
        if is_full { Self::OutOfMemory { bytes, kind, available: None, code } } else { self }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The operating system's error behind an [`Error`]. It derefs to an [`io::Error`], but unlike that type it can be
/// cloned and compared.
///
/// ```
/// # use cuda_attr::*;
/// // SAFETY: there is no such file.
/// let error = unsafe { Driver::load_from("/nowhere/libcuda.so.1") }.unwrap_err();
/// let Error::LibraryNotFound { source, .. } = &error else { unreachable!() };
/// assert!(error.to_string().contains(&source.to_string()));
/// ```
#[derive(Clone, Debug)]
pub struct IoError(Arc<AssertUnwindSafe<io::Error>>);

impl IoError {
    pub(crate) fn new(cause: io::Error) -> Self {
        Self(Arc::new(AssertUnwindSafe(cause)))
    }
}

impl Deref for IoError {
    type Target = io::Error;

    fn deref(&self) -> &io::Error {
        &self.0
    }
}

impl PartialEq for IoError {
    fn eq(&self, other: &Self) -> bool {
        (self.kind(), self.raw_os_error()) == (other.kind(), other.raw_os_error())
    }
}

impl Eq for IoError {}

/// An error, and the value that the failed call was given. `?` turns it into an [`Error`].
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// let Rejected { error, value, .. } = device.alloc::<u8>(3)?.cast::<u16>().unwrap_err();
/// assert!(matches!(error, Error::BadCast { .. }));
/// assert_eq!(value.len(), 3); // The buffer is not lost.
/// # Ok::<(), Error>(())
/// ```
#[derive(thiserror::Error)]
#[error("{error}")]
#[non_exhaustive]
pub struct Rejected<T> {
    /// Why the call failed.
    pub error: Error,
    /// The value, unchanged.
    pub value: T,
}

impl<T> fmt::Debug for Rejected<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<T> From<Rejected<T>> for Error {
    fn from(rejected: Rejected<T>) -> Self {
        rejected.error
    }
}
