//! Exchanges tensors with other GPU libraries by [DLPack](https://dmlc.github.io/dlpack/latest/), without copying them.
//!
//! DLPack is a C struct that describes a tensor, with a function that frees it. PyTorch, CuPy, JAX and others produce
//! and consume it. The library that hands a tensor over is its *producer*, and the one that takes it is its *consumer*.
//!
//! | Type | What it is |
//! |---|---|
//! | [`ManagedTensor`] | The C struct, of any element type. Dropping it calls the producer's deleter |
//! | [`Tensor`] | One of this crate's buffers with its [`Layout`](crate::Layout). It is what you import and export |
//!
//! ```
//! use cuda_attr::dlpack::{Consumer, ManagedTensor, Tensor};
//! # use cuda_attr::*;
//! # let device = Driver::simulated(Default::default())?.device(0)?;
//! # let stream = device.new_stream()?;
//!
//! // The producer exports the transpose of a matrix, while its upload is still queued.
//! let mut matrix = device.alloc::<i32>(6)?;
//! matrix.copy_from_slice(&[1, 2, 3, 4, 5, 6], &stream)?;
//! let transposed = Layout::contiguous(&[2, 3])?.permute(&[1, 0])?;
//! let their_stream = device.new_stream()?;
//! let pointer = Tensor::new(matrix, transposed)?.export(&Consumer::from(&their_stream))?.into_raw();
//!
//! // The consumer imports it, and packs it with a strided copy.
//! // SAFETY: the pointer is a versioned tensor that we now own, and its producer has ordered `their_stream`.
//! let tensor = unsafe { Tensor::<i32>::import(ManagedTensor::from_versioned(pointer)?, &their_stream) }?;
//! let mut packed = device.alloc(6)?;
//! let rows = Layout::contiguous(tensor.layout().shape())?;
//! tensor.view().copy_strided_to(&mut packed, tensor.layout(), rows, &their_stream, AccessOrder::Any)?;
//! assert_eq!(packed.to_vec(&their_stream)?, [1, 4, 2, 5, 3, 6]);
//! # Ok::<(), Error>(())
//! ```
//!
//! # With Python
//!
//! This module does not depend on Python. In Python the pointer travels in a capsule:
//!
//! - **To import**, call `tensor.__dlpack__(stream=s, max_version=(1, 0))`, where `s` is [`stream_argument`]. If the
//!   capsule is named `dltensor_versioned`, give its pointer to [`ManagedTensor::from_versioned`]; if it is named
//!   `dltensor`, to [`ManagedTensor::from_legacy`]. Then put `used_` before the capsule's name.
//! - **To export**, implement `__dlpack__`. Give its `stream` to [`Consumer::from_argument`]. Call [`Tensor::export`]
//!   if its `max_version` is at least 1.0, and otherwise [`Tensor::export_legacy`]. [`Tensor::device`] answers
//!   `__dlpack_device__`.

#![allow(unsafe_code)]

mod element;
mod export;
mod import;
mod managed;
mod streams;
mod tensor;

pub use element::{DataType, Element};
pub use managed::ManagedTensor;
pub use streams::{Consumer, stream_argument};
pub use tensor::Tensor;

fn refuse(why: impl Into<String>) -> crate::Error {
    crate::Error::Dlpack { why: why.into() }
}
