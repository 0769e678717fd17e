//! Loading weights straight into candle's own tensors.

use std::collections::HashMap;
use std::error::Error;

use candle_core::{CudaDevice, CudaStorage, Storage, Tensor, op::BackpropOp};
use cuda_attr::weights::{Checkpoint, load_into};
use cuda_attr::{DeviceBuffer, MoverQueue, NumberType};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Every tensor, as `f32`.
pub fn load(
    checkpoint: &Checkpoint,
    gpu: &CudaDevice,
    queue: &MoverQueue<'_>,
) -> Result<HashMap<String, Tensor>> {
    let wanted = checkpoint.tensors().iter().map(|tensor| tensor.converted(NumberType::F32));
    let wanted = wanted.collect::<cuda_attr::Result<Vec<_>>>()?;
    let alloc = |bytes: usize| Ok(DeviceBuffer::try_from(gpu.alloc_zeros::<f32>(bytes / 4)?)?);
    let buffers = wanted.iter().map(|tensor| alloc(tensor.bytes())).collect::<Result<_>>()?;
    let hand_over = |(tensor, buffer): (&cuda_attr::weights::Tensor, DeviceBuffer<f32>)| {
        let storage = Storage::Cuda(CudaStorage::wrap_cuda_slice(buffer.try_into()?, gpu.clone()));
        let theirs = Tensor::from_storage(storage, tensor.shape(), BackpropOp::none(), false);
        Ok((tensor.name().to_owned(), theirs))
    };
    load_into(&wanted, buffers, queue)?.map(|loaded| hand_over(loaded?)).collect()
}
