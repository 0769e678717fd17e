//! Copies of every shape. Each copy goes through the same five steps.
//!
//! | Step | Where | Result |
//! |---|---|---|
//! | Describe | `api/` and `sides.rs` | Two `Endpoint`s and a `Pattern` |
//! | Validate | `check/` | A `ValidatedCopy`, which holds offsets and no addresses |
//! | Route | `route/` | A `DriverRoute`, which names the driver call |
//! | Order | `ordered.rs` | An `OrderedCopy`, whose stream has waited for all conflicting work |
//! | Run | `exec/` | Driver calls, and one event that the buffers remember |

pub(crate) mod api;
mod attributes;
#[forbid(unsafe_code)]
pub(crate) mod check;
mod endpoint;
pub(crate) mod exec;
mod ordered;
mod placement;
mod queue;
mod report;
mod resolved;
#[forbid(unsafe_code)]
pub(crate) mod route;
mod sides;
mod submit;

pub use api::{Batch, BatchEntry};
pub(crate) use attributes::raw_location;
pub use attributes::{AccessOrder, CopyAttributes};
pub(crate) use endpoint::{ArrayHandle, Bases, Endpoint};
pub(crate) use ordered::{OrderedCopy, Request};
pub(crate) use placement::Placement;
pub use queue::Queue;
pub(crate) use queue::Sealed;
pub use report::Route;
pub(crate) use resolved::{Piece, ResolvedCopy, Span};
pub(crate) use sides::{Pattern, Sides};
pub(crate) use submit::{QueueTarget, try_submit_span, with_stream};
