//! Gives up a buffer's memory, for other code to own and free.

use bytemuck::Pod;

use super::allocation::Release;
use super::buffer::Buffer;
use crate::reclaim::Resource;
use crate::storage::OwnedStorage;
use crate::sys::CUdeviceptr;
use crate::{Error, Rejected, Result};

impl<T: Pod, S: OwnedStorage> Buffer<T, S> {
    /// Waits for this buffer's work, gives up its memory, and returns the address.
    ///
    /// You must free device and managed memory with `cuMemFree`, and pinned memory with `cuMemFreeHost`. Keep a
    /// [`Device`](crate::Device) until then, or the context may go away. An empty buffer has no memory, and gives 0.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// let address = device.alloc::<f32>(16)?.into_raw()?;
    /// let free = device.driver().functions().cuMemFree_v2.expect("every driver has it");
    /// // SAFETY: the memory is ours, and is not used again.
    /// device.driver().check("cuMemFree", device.with_context(|| unsafe { free(address) })?)?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::CannotGiveBack`] unless the buffer is a whole allocation from `alloc`, `alloc_pitched`,
    /// `alloc_pinned` or `alloc_managed`; or [`Error::Driver`] if the wait fails. The error comes with the buffer.
    #[allow(clippy::result_large_err, reason = "the buffer must not be lost")]
    pub fn into_raw(mut self) -> Result<CUdeviceptr, Rejected<Self>> {
        self.give_up_memory().map_err(|error| Rejected { error, value: self })
    }

    fn give_up_memory(&mut self) -> Result<CUdeviceptr> {
        let is_empty = self.is_empty();
        let allocation = self.storage.allocation();
        let why = match allocation.release {
            _ if allocation.tracker.shared_owner.get().is_some() => {
                "the buffer has been split, or used in a graph"
            }
            Release::Resource(Resource::Memory { address, .. }) => {
                allocation.tracker.wait_for_all()?;
                allocation.tracker.follow_up_result()?;
                allocation.release = Release::NOTHING;
                return Ok(address);
            }
            _ if is_empty => return Ok(0),
            _ => "its memory is borrowed, registered or pooled, so a plain free would be wrong",
        };
        Err(Error::CannotGiveBack { why })
    }
}
