//! Copies of every shape.
//!
//! Each front end checks its input with pure functions, and lowers it to a `Work`. `Dispatch`
//! orders that, and hands it to an engine or to `Sender`, which makes the driver's calls.

mod attributes;
mod batch;
mod blocks;
mod check;
mod descriptors;
pub(crate) mod dispatch;
pub(crate) mod footprint;
pub(crate) mod lower;
mod managed;
pub(crate) mod queue;
pub mod raw;
mod route;
mod scratch;
mod send;
mod single;
mod strided;
pub(crate) mod work;

pub use attributes::{AccessOrder, CopyAttributes};
pub use batch::Batch;
pub use queue::Queue;
pub use route::Route;
pub(crate) use send::Sender;
