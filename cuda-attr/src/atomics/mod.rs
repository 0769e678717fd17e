//! Which atomics a link supports, and what a kernel should do about it.

mod capabilities;
mod facts;
mod operand;
mod plan;
mod query;

pub use capabilities::{AtomicCapabilities, AtomicTable};
pub use facts::{AtomicFacts, DeviceFacts, Link};
pub use plan::{AtomicPlan, Residence, Strategy};
