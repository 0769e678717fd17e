//! Which atomic operations work between a GPU and host memory, or between two GPUs.
//!
//! A *link* is the connection over which a GPU reaches memory that is not its own, such as PCIe or NVLink. An atomic
//! operation that the link does not support natively still runs, but silently loses updates.
//!
//! - [`Device::host_atomic_capabilities`](crate::Device::host_atomic_capabilities) and
//!   [`Device::peer_atomic_capabilities`](crate::Device::peer_atomic_capabilities) return the driver's own answer, as
//!   an [`AtomicTable`]. They need CUDA 13.0.
//! - [`AtomicFacts::plan`] turns that answer into a [`Strategy`] for one operation on one kind of memory. It works on
//!   every driver.
//!
//! Every type here also has a path at the crate root.

mod capabilities;
mod facts;
mod operand;
mod plan;
mod query;
mod terms;

pub use capabilities::{AtomicCapabilities, AtomicTable};
pub use facts::{AtomicFacts, DeviceFacts, Link};
pub use plan::{AtomicPlan, Residence, Strategy};
pub use terms::{AtomicOperand, AtomicOperation};
