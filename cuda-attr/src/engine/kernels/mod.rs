//! The copy kernels: their source, their parameters, and the code that loads and launches them.

#[rustfmt::skip]
pub(crate) mod abi;
mod descriptors;
mod job;
mod launch;
mod lazy_module;
mod loaded;
mod modules;
#[cfg(feature = "sim")]
mod stand_ins;
#[forbid(unsafe_code)]
pub(crate) mod strided;
mod table;

#[cfg(feature = "convert")]
pub(crate) use job::Grid;
pub(crate) use job::{JobBases, WORD, as_pairs, tile_bytes};
pub(crate) use launch::{Launches, NO_DESCRIPTORS};
#[cfg(feature = "convert")]
pub(crate) use lazy_module::LazyModule;
pub(crate) use loaded::Kernels;
#[cfg(feature = "convert")]
pub(crate) use loaded::as_c_string;
pub(crate) use modules::Modules;
#[cfg(all(feature = "convert", feature = "sim"))]
pub(crate) use stand_ins::running_on_rows;
#[cfg(feature = "sim")]
pub(crate) use stand_ins::with_kernels;
pub(crate) use table::{Entries, Faults, Table, UploadedTable};
