//! Keeps memory alive and ordered while queued work uses it. Start with `tracker.rs`.

mod access;
mod active_stream;
mod fence;
mod fences;
mod memory_facts;
mod registration_bounds;
mod shared_owner;
mod tracker;

pub(crate) use access::{Access, BufferAccess, NO_READS, track};
pub(crate) use active_stream::ActiveStream;
pub(crate) use fence::{EventPool, FailedWait, Fence, SpareEvent};
pub(crate) use fences::Fences;
pub(crate) use memory_facts::MemoryFacts;
pub(crate) use registration_bounds::RegistrationBounds;
pub(crate) use shared_owner::SharedOwner;
pub(crate) use tracker::{Tracked, TrackedMut, Tracker};
