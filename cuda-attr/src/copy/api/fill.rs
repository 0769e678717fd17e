//! Filling a buffer with one value.

#![allow(unsafe_code)]

use std::slice;

use bytemuck::Pod;

use crate::copy::check::{Checked, Placement, Shape};
use crate::copy::exec::Addresses;
use crate::copy::queue::Sealed;
use crate::copy::submit::submit;
use crate::driver::call;
use crate::storage::StorageMut;
use crate::stream::{Buffers, NOTHING};
use crate::{Buffer, CopyAttributes, Feature, MemoryKind, Result, Stream};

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
        let is_uniform = pattern.iter().all(|&it| it == pattern[0]);
        match self.kind() {
            _ if bytes == 0 => return stream.enqueue(&[], &mut [self.as_bytes_mut()], drop),
            _ if is_uniform && matches!(placement, Placement::Device | Placement::Pinned) => {
                // SAFETY: the buffer is this long, the device reaches it, and `enqueue` looks after it.
                let set = |raw| unsafe {
                    call!(driver, cuMemsetD8Async(address, pattern[0], bytes, raw))
                };
                return stream.enqueue(&[], &mut [self.as_bytes_mut()], set)?;
            }
            MemoryKind::Pageable | MemoryKind::Pinned => {
                // This orders the fill after the stream's earlier work.
                stream.enqueue(&[], &mut [self.as_bytes_mut()], drop)?;
                return self.host_slice_mut().map(|it| it.fill(value));
            }
            _ => {}
        }
        let seed = vec![value; SEED_BYTES.div_ceil(pattern.len()).min(self.len())];
        self.view_mut(..seed.len())?.copy_from_slice(&seed, stream)?;
        let mut done = size_of_val(&*seed);
        while done < bytes {
            let shape = Shape::Span(done.min(bytes - done));
            let checked =
                Checked::new(shape, [placement; 2], Feature::Baseline, CopyAttributes::new());
            let buffers = &mut Buffers { reads: NOTHING, writes: slice::from_mut(self) };
            let (from, to) = ([address], [address + done as u64]);
            // SAFETY: both spans lie in the buffer, one after the other.
            unsafe {
                submit(&checked, Addresses::new(&from, &to), Some(buffers), stream.target())
            }?;
            done *= 2;
        }
        Ok(())
    }
}
