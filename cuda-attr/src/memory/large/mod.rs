//! Pinning tens of gigabytes quickly.

#[cfg(target_os = "linux")]
mod available;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
mod numa;

use bytemuck::Pod;

#[cfg(doc)]
use crate::Error;
use crate::{Device, PinnedBuffer, Result};

impl Device {
    /// Like [`alloc_pinned`](Self::alloc_pinned), but many times faster for gigabytes, and on a chosen
    /// NUMA node. With `None` it prefers this device's node.
    ///
    /// On Linux it maps huge pages, faults them in from short-lived threads, and registers exactly
    /// `len` elements. A child of `fork` does not have the memory, so forking stays quick. Elsewhere it is
    /// `alloc_pinned`, and takes no node.
    ///
    /// If the driver refuses so large a registration, it makes several. Safe copies can span several of them, but
    /// the driver refuses a [raw](crate::raw) copy or a fill of your own that does.
    ///
    /// ```
    /// # let device = cuda_attr::Driver::simulated(Default::default())?.device(0)?;
    /// let offloaded = device.alloc_pinned_large::<u16>(3_000_000, None)?;
    /// assert!(offloaded.as_slice()?.iter().all(|&value| value == 0));
    /// # Ok::<(), cuda_attr::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::NumaNode`] if the node is missing or lacks the memory, [`Error::OutOfMemory`] if the system or this
    /// process's cgroup lacks it, and those of [`alloc`](Self::alloc).
    #[doc(alias = "mmap", alias = "mbind")]
    pub fn alloc_pinned_large<T: Pod>(
        &self,
        len: usize,
        numa_node: Option<u16>,
    ) -> Result<PinnedBuffer<T>> {
        #[cfg(target_os = "linux")]
        if len > 0 {
            return linux::allocate(self, len, numa_node);
        }
        match numa_node.filter(|_| len > 0) {
            Some(node) => {
                Err(crate::Error::NumaNode { node, reason: "only Linux is supported".to_owned() })
            }
            None => self.alloc_pinned(len),
        }
    }
}
