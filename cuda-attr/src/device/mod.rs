//! Devices and contexts, and the driver's stream and event handles that everything else builds on.

mod api;
mod context;
mod extension;
mod handles;
mod stream_id;

pub use api::Device;
pub(crate) use context::{Context, Entered, Owner};
pub(crate) use extension::{Extension, FollowUp, FollowUpFuture, WaitScope};
pub(crate) use handles::{RawEvent, RawStream, StreamLink};
pub(crate) use stream_id::StreamId;
