//! Copies of every shape, in four steps.
//!
//! | Step | Where | Result |
//! |---|---|---|
//! | Describe | `api/` | The caller's input, in bytes |
//! | Check | `check/` | A `Checked`, which can be stored |
//! | Route | `route/` | The `Steps` that will carry it out |
//! | Submit | `submit.rs`, with the executors in `exec/` | Ordered, enqueued and recorded work |

mod api;
mod attributes;
#[forbid(unsafe_code)]
pub(crate) mod check;
pub(crate) mod exec;
pub(crate) mod queue;
mod report;
#[forbid(unsafe_code)]
pub(crate) mod route;
mod submit;
mod transfer;
mod with_buffers;

#[cfg(feature = "mover")]
pub use api::DevicePairs;
pub use api::{Batch, BatchEntry, BlockPoolPlan, FileBatch, Plan, raw};
pub use attributes::{AccessOrder, CopyAttributes};
pub use queue::Queue;
pub use report::Route;
pub use transfer::Transfer;
