//! Copies that are checked once and submitted often.

mod buffers;
mod pools;
mod stored;

pub use buffers::Plan;
pub use pools::BlockPoolPlan;
