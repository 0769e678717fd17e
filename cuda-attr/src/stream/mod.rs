//! Streams, events and their futures.

mod api;
mod completion;
mod event;
mod foreign;
mod policy;
mod wakers;
mod watcher;

pub use api::Stream;
pub use completion::Completion;
pub use event::Event;
pub use policy::{Method, Policy};
pub(crate) use watcher::{Watch, Watched, Watcher};
