//! Makes the driver calls that routing has chosen. Nothing here chooses again.

mod calls;
mod descriptors;
mod driver;
mod staging;
mod uncached;

pub(crate) use calls::{BoxEntry, Executor, Pacer, SpanEntry, input};
pub(crate) use driver::DriverCalls;
pub(crate) use staging::{
    UNCACHED_UPLOAD_BYTES, copy_on_host, host_pointer, staging_chunk_bytes, upload_slices,
};
