//! All that it takes to move blocks of a candle tensor.

use std::cell::RefCell;

use candle_core::{CpuStorage, CudaStorage, Error, InplaceOp1, Layout, Result, Tensor};
use cuda_attr::cudarc_0_19::{lend_mut, scope_without_waiting};
use cuda_attr::{CopyAttributes, Mover, MoverQueue, PinnedBuffer, Route, Stream, ViewMut};

/// candle lends a tensor's slice only to an operation.
struct WithSlice<'a, F>(&'a Stream, RefCell<F>);

impl<F: FnMut(&mut ViewMut<'_, f32>) -> cuda_attr::Result<Route>> InplaceOp1 for WithSlice<'_, F> {
    fn name(&self) -> &'static str {
        "cuda-attr"
    }

    fn cpu_fwd(&self, _: &mut CpuStorage, _: &Layout) -> Result<()> {
        Err(Error::msg("the tensor is not on a GPU"))
    }

    fn cuda_fwd(&self, storage: &mut CudaStorage, layout: &Layout) -> Result<()> {
        let (start, end) =
            layout.contiguous_offsets().ok_or(Error::RequiresContiguous { op: self.name() })?;
        let view = storage.as_cuda_slice_mut::<f32>()?.slice_mut(start..end);
        scope_without_waiting(self.0, |scope| self.1.borrow_mut()(&mut lend_mut(&scope, view)?))
            .map_err(Error::wrap)?;
        Ok(())
    }
}

/// The host's blocks for one tensor.
pub struct Offload<'a> {
    stream: &'a Stream,
    queue: MoverQueue<'a>,
    host: PinnedBuffer<f32>,
    block_len: usize,
}

impl<'a> Offload<'a> {
    pub fn new(
        mover: &'a Mover,
        stream: &'a Stream,
        blocks: usize,
        block_len: usize,
    ) -> cuda_attr::Result<Self> {
        Ok(Self {
            stream,
            queue: mover.on(stream)?,
            host: stream.device().alloc_pinned(blocks * block_len)?,
            block_len,
        })
    }

    pub fn evict(&mut self, cache: &Tensor, pairs: &[(usize, usize)]) -> Result<()> {
        let copy = |gpu: &mut ViewMut<'_, f32>| {
            gpu.copy_blocks_to(
                &mut self.host,
                self.block_len,
                pairs,
                &self.queue,
                CopyAttributes::new(),
            )
        };
        cache.inplace_op1(&WithSlice(self.stream, RefCell::new(copy)))
    }

    pub fn restore(&self, cache: &Tensor, pairs: &[(usize, usize)]) -> Result<()> {
        let copy = |gpu: &mut ViewMut<'_, f32>| {
            self.host.copy_blocks_to(gpu, self.block_len, pairs, &self.queue, CopyAttributes::new())
        };
        cache.inplace_op1(&WithSlice(self.stream, RefCell::new(copy)))
    }
}
