//! CUDA arrays, which are the opaque memory behind textures and surfaces.

mod api;
mod element;
mod limits;

pub use api::Array;
pub use element::ArrayElement;
