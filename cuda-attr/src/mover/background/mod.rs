//! Transfers to and from pools in files, which go on after their call has returned.
//!
//! A transfer claims its blocks at once, as any copy does. When all that it comes after has ended, a courier
//! thread runs it as a blocking copy on a stream of its own. So no stream ever waits for the host, and no courier
//! for another transfer.

mod couriers;
mod transfer;

pub(super) use couriers::Couriers;
pub(super) use transfer::submit;
