//! Raw bindings to the parts of the CUDA driver that move memory and describe atomics.
//!
//! Nothing links to CUDA. [`Functions`] is filled at run time, and a call that the driver lacks is
//! `None`, so one binary runs on every driver. For safe code, use the `cuda-attr` crate.
//!
//! ```no_run
//! use cuda_attr_sys::{Functions, LIBRARY_NAME};
//!
//! // SAFETY: this is the system's CUDA driver.
//! let cuda = unsafe { Functions::load(LIBRARY_NAME) }?;
//! println!("copies with attributes: {}", cuda.cuMemcpyWithAttributesAsync.is_some());
//! # Ok::<(), cuda_attr_sys::LoadError>(())
//! ```
//!
//! Types and calls keep their C names, and NVIDIA's driver API reference describes them. C enums
//! are integer newtypes, so a value from a newer driver is harmless.
//!
//! # Features
//!
//! - `bindgen` (default): generate the types from an installed `cuda.h`, where there is one. The
//!   output is the same as the committed one; see [`FALLBACK_REASON`].
//! - `sim`: a simulated driver that fills the same table.

#![warn(missing_docs)]
#![allow(non_snake_case)]

#[allow(dead_code, missing_docs, missing_debug_implementations, nonstandard_style, clippy::all)]
#[allow(clippy::undocumented_unsafe_blocks)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}
mod loader;
mod manual;
mod result;
#[cfg(feature = "sim")]
pub mod sim;
mod symbols;
mod table;

pub use generated::types::*;
pub use loader::{LIBRARY_NAME, LoadError};
pub use manual::*;
pub use table::{Functions, Symbol};

/// Why this build compiled the committed bindings, or `None` if bindgen ran.
pub const FALLBACK_REASON: Option<&str> = option_env!("CUDA_ATTR_SYS_FALLBACK");
