//! Streams, events, and the ordering of work.

mod access;
mod api;
mod completion;
mod event;
mod keeper;
mod policy;
mod seams;
mod tracker;

pub(crate) use access::{Access, Both, Buffers, NOTHING, OUTLIVES_BUFFERS, track};
pub use api::Stream;
pub use completion::Completion;
pub use event::Event;
pub(crate) use keeper::Keeper;
pub use policy::{Method, Policy};
pub(crate) use seams::Seams;
pub(crate) use tracker::{Tracked, TrackedMut, Tracker};
