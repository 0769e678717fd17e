//! Which atomics a link supports, and what a kernel should do about it.

mod capabilities;
mod facts;
mod operand;
mod plan;
#[allow(unsafe_code)]
mod query;

pub use capabilities::{AtomicCapabilities, AtomicOperation, AtomicTable};
pub use facts::{AtomicFacts, DeviceFacts, Link};
pub use operand::AtomicOperand;
pub use plan::{AtomicPlan, Residence, Strategy};
