//! Plans, which are copies that are validated once and submitted many times.

mod buffers;
mod pools;
mod stored;

pub use buffers::Plan;
pub use pools::BlockPoolPlan;
