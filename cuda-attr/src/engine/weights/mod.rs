//! Loading a model's weights from safetensors files.
//!
//! Open a [`Checkpoint`], pick its [`Tensor`]s, and give those to [`load`], or with your framework's memory to
//! [`load_into`].
//!
//! ```
//! use cuda_attr::weights::{self, Checkpoint};
//! # use cuda_attr::*;
//! # let device = Driver::simulated(Default::default())?.device(0)?;
//! # let (stream, mover) = (device.new_stream()?, Mover::new(&device, MoverConfig::new())?);
//! # let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/model");
//!
//! let checkpoint = Checkpoint::open(folder)?;
//! let queue = mover.on(&stream)?;
//! for loaded in weights::load(checkpoint.tensors(), &queue)? {
//!     let (tensor, buffer) = loaded?;
//!     println!("{} is {} {:?}", tensor.name(), tensor.dtype(), tensor.shape());
//!     assert_eq!(buffer.len(), tensor.bytes());
//! }
//! # Ok::<(), Error>(())
//! ```

mod checkpoint;
mod fault;
mod folder;
mod header;
mod index;
mod loading;
mod reading;
mod shard;
mod tensor;

pub use checkpoint::Checkpoint;
pub use fault::Fault;
pub use loading::{Loading, load, load_into};
pub use tensor::Tensor;
