#![doc = include_str!("../README.md")]

mod cache;
mod engine;
mod weights;

pub use cache::{CacheElement, CacheShape, KvCache, Step};
/// The crate whose pools, transfers and errors this one hands out.
pub use cuda_attr;
pub use engine::Engine;
pub use weights::Loader;
