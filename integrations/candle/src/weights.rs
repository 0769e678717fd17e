//! Loads safetensors files straight into candle's tensors.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};

use bytemuck::Pod;
use candle_core::cuda::CudaDType;
use candle_core::cuda::cudarc::driver::{CudaSlice, DeviceRepr, ValidAsZeroBits};
use candle_core::op::BackpropOp;
use candle_core::{CudaDevice, CudaStorage, DType, Device, Error, Result, Shape, Storage, Tensor};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use cuda_attr::weights::{self, Checkpoint};
use cuda_attr::{DeviceBuffer, NumberType, ViewMut};
use float8::F8E4M3;
use half::{bf16, f16};

use crate::Engine;

impl Engine {
    /// Loads every tensor of a model's folder, index or safetensors file. Floating-point tensors of 16 bits or more
    /// become `dtype` on the way. For progress or a rank's shard, use [`loader`](Self::loader).
    ///
    /// # Errors
    ///
    /// The error names the file and the tensor at fault.
    pub fn load(&self, path: impl AsRef<Path>, dtype: DType) -> Result<VarBuilder<'static>> {
        self.loader(path).load(dtype)
    }

    /// Like [`load`](Self::load), with options.
    pub fn loader(&self, path: impl AsRef<Path>) -> Loader<'_> {
        Loader {
            engine: self,
            path: path.as_ref().to_owned(),
            progress: Box::new(|_, _| ()),
            shard: None,
        }
    }
}

/// The options of one load, from [`Engine::loader`].
#[must_use = "nothing is loaded until `load` is called"]
pub struct Loader<'a> {
    engine: &'a Engine,
    path: PathBuf,
    progress: Box<dyn FnMut(u64, u64) + 'a>,
    shard: Option<Shard<'a>>,
}

struct Shard<'a> {
    rank: usize,
    ranks: usize,
    axis_of: AxisOf<'a>,
}

type AxisOf<'a> = Box<dyn Fn(&str) -> Option<usize> + 'a>;

impl<'a> Loader<'a> {
    /// Calls `report` after each tensor, with the bytes that have been loaded and the bytes in all.
    pub fn progress(self, report: impl FnMut(u64, u64) + 'a) -> Self {
        Self { progress: Box::new(report), ..self }
    }

    /// Loads the share of one `rank` among `ranks`, for tensor parallelism. `axis_of` takes a tensor's name, and gives
    /// the axis that the ranks divide, or `None` if every rank has all of it. Ask the builder for the divided shapes.
    pub fn shard(
        self,
        rank: usize,
        ranks: usize,
        axis_of: impl Fn(&str) -> Option<usize> + 'a,
    ) -> Self {
        Self { shard: Some(Shard { rank, ranks, axis_of: Box::new(axis_of) }), ..self }
    }

    /// Loads the tensors, as [`Engine::load`] does. Any of candle's streams may use them at once.
    ///
    /// # Errors
    ///
    /// It also fails, before it allocates anything, if the ranks cannot divide a tensor evenly.
    pub fn load(mut self, dtype: DType) -> Result<VarBuilder<'static>> {
        let checkpoint = Checkpoint::open(&self.path).map_err(Error::wrap)?;
        let mut loaded = Loaded::default();
        let (mut wanted, mut allocators) = (Vec::new(), Vec::new());
        for stored in checkpoint.tensors() {
            let share = self.shard.as_ref().map_or(Ok(stored.clone()), |shard| shard.of(stored))?;
            let tensor = converted(share, dtype).map_err(Error::wrap)?;
            match allocator(tensor.dtype()) {
                Some(allocate) => {
                    wanted.push(tensor);
                    allocators.push(allocate);
                }
                None => {
                    _ = loaded
                        .unsupported
                        .insert(tensor.name().to_owned(), tensor.dtype().to_owned())
                }
            }
        }

        let (gpu, queue) = (self.engine.candle(), self.engine.uploads());
        let slices =
            wanted.iter().zip(allocators).map(|(tensor, allocate)| allocate(gpu, tensor.bytes()));
        let mut slices = slices.collect::<Result<Vec<_>>>()?;
        let views = slices.iter_mut().map(|slice| slice.as_bytes_mut()).collect();
        let mut loading = weights::load_into(&wanted, views, &queue)
            .map_err(|refused| Error::wrap(refused.error))?;
        while loading.next().transpose().map_err(Error::wrap)?.is_some() {
            (self.progress)(loading.loaded_bytes(), loading.total_bytes());
        }
        drop(loading);

        for (tensor, slice) in wanted.iter().zip(slices) {
            let storage = Storage::Cuda(slice.into_storage(gpu).map_err(Error::wrap)?);
            let theirs = Tensor::from_storage(storage, tensor.shape(), BackpropOp::none(), false);
            loaded.tensors.insert(tensor.name().to_owned(), theirs);
        }
        Ok(VarBuilder::from_backend(Box::new(loaded), dtype, Device::Cuda(gpu.clone())))
    }
}

impl fmt::Debug for Loader<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader").field("path", &self.path).finish_non_exhaustive()
    }
}

impl Shard<'_> {
    fn of(&self, tensor: &weights::Tensor) -> Result<weights::Tensor> {
        let Self { rank, ranks, .. } = *self;
        let (name, shape) = (tensor.name(), tensor.shape());
        if rank >= ranks {
            candle_core::bail!("there is no rank {rank} among {ranks}, since they count from 0");
        }
        let Some(axis) = (self.axis_of)(name) else { return Ok(tensor.clone()) };
        match shape.get(axis) {
            Some(len) if len.is_multiple_of(ranks) => tensor
                .slice(axis, rank * (len / ranks)..(rank + 1) * (len / ranks))
                .map_err(Error::wrap),
            _ => candle_core::bail!(
                "{ranks} ranks cannot divide axis {axis} of {name}, whose shape is {shape:?}"
            ),
        }
    }
}

/// Integers and 8-bit numbers stay as they are stored, since they are usually indices or quantized weights.
fn converted(tensor: weights::Tensor, dtype: DType) -> cuda_attr::Result<weights::Tensor> {
    let is_float = tensor.number_type().is_some_and(|stored| stored != NumberType::U8);
    match dtype {
        DType::F16 if is_float => tensor.converted(NumberType::F16),
        DType::BF16 if is_float => tensor.converted(NumberType::Bf16),
        DType::F32 if is_float => tensor.converted(NumberType::F32),
        _ => Ok(tensor),
    }
}

/// Memory of candle's that a load is filling, whatever its element.
trait Slice {
    fn as_bytes_mut(&mut self) -> ViewMut<'_, u8>;
    fn into_storage(self: Box<Self>, gpu: &CudaDevice) -> cuda_attr::Result<CudaStorage>;
}

impl<T: Pod + CudaDType> Slice for DeviceBuffer<T> {
    fn as_bytes_mut(&mut self) -> ViewMut<'_, u8> {
        DeviceBuffer::as_bytes_mut(self)
    }

    fn into_storage(self: Box<Self>, gpu: &CudaDevice) -> cuda_attr::Result<CudaStorage> {
        Ok(CudaStorage::wrap_cuda_slice(CudaSlice::try_from(*self)?, gpu.clone()))
    }
}

/// Allocates a number of bytes.
type Allocator = fn(&CudaDevice, usize) -> Result<Box<dyn Slice>>;

/// The allocator for a type as safetensors names it, if candle has tensors of that type.
fn allocator(dtype: &str) -> Option<Allocator> {
    fn allocate<T: Pod + CudaDType + DeviceRepr + ValidAsZeroBits>(
        gpu: &CudaDevice,
        bytes: usize,
    ) -> Result<Box<dyn Slice>> {
        let slice = gpu.alloc_zeros::<T>(bytes / size_of::<T>())?;
        Ok(Box::new(DeviceBuffer::try_from(slice).map_err(|refused| Error::wrap(refused.error))?))
    }
    Some(match dtype {
        "U8" => allocate::<u8>,
        "U32" => allocate::<u32>,
        "I16" => allocate::<i16>,
        "I32" => allocate::<i32>,
        "I64" => allocate::<i64>,
        "F8_E4M3" => allocate::<F8E4M3>,
        "BF16" => allocate::<bf16>,
        "F16" => allocate::<f16>,
        "F32" => allocate::<f32>,
        "F64" => allocate::<f64>,
        _ => return None,
    })
}

#[derive(Default)]
struct Loaded {
    tensors: HashMap<String, Tensor>,
    /// The type of each tensor that was left out. Many checkpoints hold masks that no model asks for.
    unsupported: HashMap<String, String>,
}

impl Loaded {
    fn require_supported(&self, name: &str) -> Result<()> {
        match self.unsupported.get(name) {
            Some(dtype) => candle_core::bail!(
                "{name} was not loaded, because its type {dtype} is not supported"
            ),
            None => Ok(()),
        }
    }
}

impl SimpleBackend for Loaded {
    fn get(
        &self,
        shape: Shape,
        name: &str,
        init: Init,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        self.require_supported(name)?;
        SimpleBackend::get(&self.tensors, shape, name, init, dtype, device)
    }

    fn get_unchecked(&self, name: &str, dtype: DType, device: &Device) -> Result<Tensor> {
        self.require_supported(name)?;
        SimpleBackend::get_unchecked(&self.tensors, name, dtype, device)
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.tensors.contains_key(name) || self.unsupported.contains_key(name)
    }
}
