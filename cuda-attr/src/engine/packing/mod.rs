//! Packs `bf16` blocks without loss, so that fewer bytes cross PCIe.
//!
//! The values in a key-value cache have exponents that lie close together. `codec.rs` describes the format that
//! exploits this, and is the host's implementation of it. `kernel.cu` is the GPU's, and the two give the same bytes.

#[rustfmt::skip]
pub(crate) mod abi;
#[forbid(unsafe_code)]
mod codec;
mod kernel;
mod layout;
#[cfg(feature = "sim")]
mod stand_in;
mod submit;

pub(crate) use kernel::packing_kernels;
pub(crate) use layout::Packing;
#[cfg(feature = "sim")]
pub(crate) use stand_in::with_packing_kernels;
pub(crate) use submit::PackedSide;
