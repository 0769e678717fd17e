//! Streams, events, and the ordering of work.

mod access;
mod api;
mod completion;
mod event;
mod policy;
mod tracker;

pub(crate) use access::{Access, Buffers, NOTHING, OUTLIVES_BUFFERS, track};
pub use api::Stream;
pub use completion::Completion;
pub use event::Event;
pub use policy::{Method, Policy};
pub(crate) use tracker::{Tracked, TrackedMut, Tracker};
