//! A paged key-value cache whose layers are candle tensors, and which is a block pool to `cuda_attr`.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use candle_core::cuda::CudaDType;
use candle_core::cuda::cudarc::driver::DevicePtr;
use candle_core::{Device, Error, Result, Storage, Tensor, WithDType};
use cuda_attr::storage::{OnDevice, Pinned};
use cuda_attr::{BlockPool, DeviceBuffer, Geometry};
use half::{bf16, f16};

use crate::Engine;

/// A type of number that a cache can hold: `bf16`, `f16` or `f32`.
pub trait CacheElement: Pod + WithDType + CudaDType {}

impl CacheElement for bf16 {}
impl CacheElement for f16 {}
impl CacheElement for f32 {}

/// The size of a cache. A *block* holds the keys and the values of a few consecutive tokens, in every layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheShape {
    /// The model's layers.
    pub layers: usize,
    /// The blocks on the GPU.
    pub blocks: usize,
    /// The tokens in one block, such as 16.
    pub block_tokens: usize,
    /// The heads of keys and values.
    pub kv_heads: usize,
    /// The numbers in one head.
    pub head_dim: usize,
}

/// A paged key-value cache on the GPU. Cloning it is cheap, and gives another handle of the same cache.
///
/// The model uses it through [`step`](Self::step) or [`with_layer`](Self::with_layer), and copies through
/// [`pool`](Self::pool). Each of those waits only for earlier work on the same layers of the same blocks.
#[derive(Clone, Debug)]
pub struct KvCache<T> {
    engine: Engine,
    shape: CacheShape,
    pool: BlockPool<T, OnDevice>,
    layers: Arc<[Layer<T>]>,
}

#[derive(Debug)]
struct Layer<T> {
    tensor: Tensor,
    pool: BlockPool<T, OnDevice>,
}

impl<T: CacheElement> KvCache<T> {
    /// Allocates a cache of zeros.
    ///
    /// # Errors
    ///
    /// It fails if the shape is empty, or the cache does not fit on the GPU.
    pub fn new(engine: &Engine, shape: CacheShape) -> Result<Self> {
        let CacheShape { layers, blocks, block_tokens, kv_heads, head_dim } = shape;
        let dims = [blocks, 2, block_tokens, kv_heads, head_dim];
        let bytes = dims.iter().try_fold(size_of::<T>(), |bytes, &len| bytes.checked_mul(len));
        if layers == 0 || bytes.is_none_or(|bytes| bytes == 0) {
            candle_core::bail!("a cache cannot have the shape {shape:?}");
        }
        let device = Device::Cuda(engine.candle().clone());
        let tensors = (0..layers)
            .map(|_| Tensor::zeros(&dims, T::DTYPE, &device))
            .collect::<Result<Vec<_>>>()?;
        // The pool does not know of the zeroing.
        device.synchronize()?;

        let buffers = tensors.iter().map(|tensor| share(engine, tensor)).collect::<Result<_>>()?;
        let geometry = Geometry::layer_major(1, blocks, tensors[0].elem_count() / blocks);
        let pool =
            BlockPool::new(buffers, geometry).map_err(|refused| Error::wrap(refused.error))?;
        let layer = |(index, tensor)| {
            Ok(Layer { tensor, pool: pool.layers(index..=index).map_err(Error::wrap)? })
        };
        let layers = tensors.into_iter().enumerate().map(layer).collect::<Result<_>>()?;
        Ok(Self { engine: engine.clone(), shape, pool, layers })
    }

    /// The shape that it was made with.
    pub fn shape(&self) -> CacheShape {
        self.shape
    }

    /// The cache as a block pool, with one layer for each of the model's. Evict and restore with its `copy_to`.
    pub fn pool(&self) -> &BlockPool<T, OnDevice> {
        &self.pool
    }

    /// The geometry for a pool of this many such blocks on the host or in a file. It keeps the layers of each block
    /// together, which is fastest.
    pub fn geometry(&self, blocks: usize) -> Geometry {
        Geometry::block_major(self.shape.layers, blocks, self.pool.block_len())
    }

    /// Allocates a pool of this many such blocks in pinned host memory.
    ///
    /// # Errors
    ///
    /// It fails if `blocks` is 0, or the host lacks the memory.
    pub fn host_pool(&self, blocks: usize) -> Result<BlockPool<T, Pinned>> {
        let len = blocks.saturating_mul(self.shape.layers * self.pool.block_len());
        let memory = self.engine.device().alloc_pinned_large(len, None).map_err(Error::wrap)?;
        BlockPool::new(vec![memory], self.geometry(blocks))
            .map_err(|refused| Error::wrap(refused.error))
    }

    /// Calls `work` with one layer's tensor, whose shape is `[blocks, 2, block_tokens, kv_heads, head_dim]`. On its
    /// second axis the keys come before the values. Use this for an attention kernel of your own.
    ///
    /// The operations that `work` gives to candle are ordered against every copy of the blocks that it `reads` and
    /// `writes`. You may keep the tensor or a view of it, but an operation on it outside this call is not ordered, and
    /// may see a block that is half copied. The call blocks while those blocks are being restored from a file.
    ///
    /// # Errors
    ///
    /// It fails if the layer or a block does not exist, or if a restore has failed to fill one of the blocks.
    pub fn with_layer<R>(
        &self,
        layer: usize,
        reads: &[usize],
        writes: &[usize],
        work: impl FnOnce(&Tensor) -> Result<R>,
    ) -> Result<R> {
        let Some(Layer { tensor, pool }) = self.layers.get(layer) else {
            candle_core::bail!("there is no layer {layer} in a cache of {}", self.layers.len());
        };
        pool.enqueue(self.engine.compute(), reads, writes, |_| work(tensor)).map_err(Error::wrap)?
    }

    /// Begins a step that adds the tokens at these `positions` to a sequence. `blocks` lists the sequence's blocks in
    /// order, and may have more than it needs so far.
    ///
    /// # Errors
    ///
    /// It fails if there is no position, or if the blocks do not exist or cannot hold the positions.
    pub fn step<'a>(&'a self, blocks: &'a [usize], positions: Range<usize>) -> Result<Step<'a, T>> {
        let CacheShape { block_tokens, blocks: count, .. } = self.shape;
        let Some(used) =
            blocks.get(..positions.end.div_ceil(block_tokens)).filter(|_| !positions.is_empty())
        else {
            candle_core::bail!(
                "{} blocks of {block_tokens} tokens cannot take the positions {positions:?}",
                blocks.len()
            );
        };
        if let Some(block) = used.iter().find(|&&block| block >= count) {
            candle_core::bail!("there is no block {block} in a cache of {count}");
        }
        let indices = Tensor::from_iter(
            used.iter().map(|&block| block as i64),
            self.layers[0].tensor.device(),
        )?;
        Ok(Step { cache: self, blocks: used, indices, positions })
    }
}

impl KvCache<bf16> {
    /// Like [`host_pool`](Self::host_pool), for a [packed pool](BlockPool::packed), whose copies send fewer bytes.
    /// Its restores are faster, but under an engine's gentle downloads its evictions are slower.
    pub fn packed_host_pool(&self, blocks: usize) -> Result<BlockPool<bf16, Pinned>> {
        BlockPool::packed(self.engine.device(), self.shape.layers, blocks, self.pool.block_len())
            .map_err(Error::wrap)
    }
}

/// A buffer over a new tensor's memory, which holds the tensor.
fn share<T: CacheElement>(engine: &Engine, tensor: &Tensor) -> Result<DeviceBuffer<T>> {
    let (storage, _) = tensor.storage_and_layout();
    let Storage::Cuda(storage) = &*storage else { unreachable!("the tensor is on a CUDA device") };
    let slice = storage.as_cuda_slice::<T>()?;
    let (address, _) = slice.device_ptr(slice.stream());
    // SAFETY: candle frees a tensor's memory only with its last clone, and the buffer holds one until its work has ended.
    // (A custom operation could swap that memory for other memory, but candle's own kernels do not survive that either.)
    // `with_layer` orders candle's work against the pool. Work outside it can only read or write stale numbers.
    unsafe {
        DeviceBuffer::from_owner(engine.device(), address, slice.len(), Arc::new(tensor.clone()))
    }
    .map_err(Error::wrap)
}

/// One forward pass of one sequence, from [`KvCache::step`].
#[derive(Debug)]
pub struct Step<'a, T> {
    cache: &'a KvCache<T>,
    blocks: &'a [usize],
    /// The same blocks, on the GPU.
    indices: Tensor,
    positions: Range<usize>,
}

impl<T: CacheElement> Step<'_, T> {
    /// Stores the new tokens' keys and values in one layer, and returns those of the whole sequence so far. All four
    /// have the shape `[tokens, kv_heads, head_dim]`. The results are copies, which no transfer can change.
    ///
    /// # Errors
    ///
    /// It fails for keys or values of another shape or type, and as [`KvCache::with_layer`] does.
    pub fn extend(&self, layer: usize, keys: &Tensor, values: &Tensor) -> Result<(Tensor, Tensor)> {
        let CacheShape { block_tokens, kv_heads, head_dim, .. } = self.cache.shape;
        let Range { start, end } = self.positions;
        let expected = [end - start, kv_heads, head_dim];
        if let Some(wrong) =
            [keys, values].into_iter().find(|new| new.dims() != expected || new.dtype() != T::DTYPE)
        {
            candle_core::bail!(
                "expected {expected:?} of {:?}, but got {:?} of {:?}",
                T::DTYPE,
                wrong.dims(),
                wrong.dtype()
            );
        }
        let new = [keys.contiguous()?, values.contiguous()?];
        let (full, written) = self.blocks.split_at(start / block_tokens);
        let gathered = self.cache.with_layer(layer, full, written, |tensor| {
            let rows = tensor.reshape(((), kv_heads, head_dim))?;
            for (&block, block_start) in
                written.iter().zip((full.len() * block_tokens..).step_by(block_tokens))
            {
                let (first, last) = (start.max(block_start), end.min(block_start + block_tokens));
                for (half, new) in new.iter().enumerate() {
                    let row = (2 * block + half) * block_tokens + first - block_start;
                    rows.slice_set(&new.narrow(0, first - start, last - first)?, 0, row)?;
                }
            }
            tensor.index_select(&self.indices, 0)
        })?;
        let half = |index| {
            gathered.narrow(1, index, 1)?.reshape(((), kv_heads, head_dim))?.narrow(0, 0, end)
        };
        Ok((half(0)?, half(1)?))
    }
}
