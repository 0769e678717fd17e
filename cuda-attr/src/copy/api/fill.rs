//! Filling a buffer with one value.

use bytemuck::Pod;

use crate::copy::{Pattern, Placement, Sides};
use crate::storage::StorageMut;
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
        let pattern = bytemuck::bytes_of(&value);
        let placement = Placement::of(self, stream.device());
        let is_uniform = pattern.iter().all(|&byte| byte == pattern[0]);
        match self.kind() {
            _ if self.is_empty() => return stream.enqueue(&[], &mut [self.as_bytes_mut()], drop),
            _ if is_uniform && matches!(placement, Placement::Device | Placement::Pinned) => {
                return self.set_bytes(pattern[0], stream);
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
        let mut done = seed.len();
        while let len @ 1.. = done.min(self.len().saturating_sub(done)) {
            let first = Layout::contiguous(&[len])?;
            let pairs = [(first, first.starting_at(done)?)];
            let (sides, layouts) = (Sides::within(self, stream.device()), Pattern::Layouts(&pairs));
            sides.copy(layouts, Feature::Baseline, CopyAttributes::new(), stream)?;
            done *= 2;
        }
        Ok(())
    }
}
