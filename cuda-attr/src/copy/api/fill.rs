//! Filling a buffer with one value.

#![allow(unsafe_code)]

use bytemuck::Pod;

use crate::copy::Placement;
use crate::copy::exec::Span;
use crate::copy::queue::Sealed;
use crate::copy::sides::{Pattern, Sides};
use crate::driver::call;
use crate::storage::StorageMut;
use crate::stream::Tracked;
use crate::{Buffer, CopyAttributes, Feature, Layout, MemoryKind, Result, Stream};

/// This much of a pattern is uploaded, and then doubled in place.
const SEED_BYTES: usize = 64 << 10;

impl<T: Pod, S: StorageMut> Buffer<T, S> {
    /// Sets every element to `value`, in stream order and on any driver.
    ///
    /// On the stream's device or in pinned memory, a value whose bytes are all the same takes one call.
    /// Otherwise the host fills host memory itself, once it has waited for the stream; and other memory
    /// takes a small upload, and a copy for each doubling of that.
    ///
    /// ```
    /// # let device = cuda_attr::Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let mut pixels = device.alloc::<[u8; 3]>(3)?;
    /// pixels.view_mut(1..)?.fill([1, 2, 3], &stream)?;
    /// assert_eq!(pixels.to_vec(&stream)?, [[0, 0, 0], [1, 2, 3], [1, 2, 3]]);
    /// # Ok::<(), cuda_attr::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [every copy](Buffer), after which any element may hold the old value or the new.
    #[doc(alias = "cuMemsetD8Async")]
    pub fn fill(&mut self, value: T, stream: &Stream) -> Result<()> {
        let (pattern, address, bytes) =
            (bytemuck::bytes_of(&value), self.address_of(0), self.byte_len());
        let (placement, driver) = (Placement::of(self, stream.device()), stream.device().driver());
        let is_uniform = pattern.iter().all(|&byte| byte == pattern[0]);
        match self.kind() {
            _ if bytes == 0 => return stream.enqueue(&[], &mut [self.as_bytes_mut()], drop),
            _ if is_uniform && matches!(placement, Placement::Device | Placement::Pinned) => {
                let mut runs = Span::new([address; 2], bytes).split_at([self.tracker().seams; 2]);
                let set = |raw| {
                    // SAFETY: each run lies in the buffer, the device reaches it, and `enqueue` looks after it.
                    runs.try_for_each(|run| unsafe {
                        call!(driver, cuMemsetD8Async(run.dst, pattern[0], run.bytes, raw))
                    })
                };
                return stream.enqueue(&[], &mut [self.as_bytes_mut()], set)?;
            }
            MemoryKind::Pageable | MemoryKind::Pinned => {
                // This orders the fill after the stream's earlier work.
                stream.enqueue(&[], &mut [self.as_bytes_mut()], drop)?;
                return self.host_slice_mut().map(|elements| elements.fill(value));
            }
            _ => {}
        }
        let seed = vec![value; SEED_BYTES.div_ceil(pattern.len()).min(self.len())];
        self.view_mut(..seed.len())?.copy_from_slice(&seed, stream)?;
        let (mut done, target) = (seed.len(), stream.target());
        while let len @ 1.. = done.min(self.len().saturating_sub(done)) {
            let first = Layout::contiguous(&[len])?;
            let pairs = [(first, first.starting_at(done)?)];
            Sides::within(self, target).copy(
                Pattern::Layouts(&pairs),
                Feature::Baseline,
                CopyAttributes::new(),
                target,
            )?;
            done *= 2;
        }
        Ok(())
    }
}
