//! Copies of every shape, in four steps.
//!
//! | Step | Where | Result |
//! |---|---|---|
//! | Describe | `api/`, with `side.rs` | Two sides and a pattern |
//! | Check | `check/` | A `Checked`, which can be stored |
//! | Route | `route/`, or the queue's `Accelerator` | The `Steps` that will carry it out |
//! | Submit | `submit.rs`, with `exec/` and `staging/` | Ordered, enqueued and recorded work |

pub(crate) mod accelerator;
pub(crate) mod api;
mod attributes;
#[forbid(unsafe_code)]
pub(crate) mod check;
pub(crate) mod exec;
mod placement;
pub(crate) mod queue;
mod report;
#[forbid(unsafe_code)]
pub(crate) mod route;
pub(crate) mod side;
pub(crate) mod sides;
pub(crate) mod staging;
pub(crate) mod submit;
mod transfer;

pub use api::{Batch, BatchEntry, BlockPoolPlan, FileBatch, Plan, raw};
pub use attributes::{AccessOrder, CopyAttributes};
pub(crate) use placement::Placement;
pub use queue::Queue;
pub use report::Route;
pub use transfer::Transfer;
