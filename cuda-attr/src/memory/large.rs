//! Pinning tens of gigabytes quickly.

#![allow(unsafe_code)]

use bytemuck::Pod;

#[cfg(doc)]
use crate::Error;
use crate::{Device, PinnedBuffer, Result};

impl Device {
    /// Like [`alloc_pinned`](Self::alloc_pinned), but many times faster for gigabytes, and on a chosen
    /// NUMA node. With `None` it prefers this device's node.
    ///
    /// On Linux it maps huge pages, faults them in from short-lived threads, and registers exactly
    /// `len` elements. Elsewhere it is `alloc_pinned`, and takes no node.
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
    /// [`Error::NumaNode`], and those of [`alloc`](Self::alloc).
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

#[cfg(target_os = "linux")]
mod linux {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::{io, ptr, thread};

    use bytemuck::Pod;

    use crate::device::Backing;
    use crate::memory::allocation::{Release, byte_len};
    use crate::memory::register::page_lock;
    use crate::storage::Pinned;
    use crate::{Buffer, Device, Error, MemoryKind, PinnedBuffer, Result};

    const PAGE: usize = 4096;
    /// What a thread faults in at a time.
    const SHARE: usize = 32 << 20;
    const MAX_THREADS: usize = 16;

    pub fn allocate<T: Pod>(
        device: &Device,
        len: usize,
        node: Option<u16>,
    ) -> Result<PinnedBuffer<T>> {
        let (bytes, nearest) = (byte_len::<T>(len)?, device.numa_node()?);
        let host = device.releases().making_room(|| map(bytes))?;
        let mut allocation = device.unregistered(host);
        allocation.release = Release::Unlocked(Backing::Mapping(bytes));
        match (node, nearest) {
            (Some(node), _) => place(host, bytes, node, libc::MPOL_BIND)
                .map_err(|reason| Error::NumaNode { node, reason: reason.to_string() })?,
            // A container may forbid this, and the memory is then only slower.
            (None, Some(node)) => _ = place(host, bytes, node, libc::MPOL_PREFERRED),
            (None, None) => {}
        }
        // SAFETY: the mapping is ours, this long, and full of zeros.
        let address = unsafe {
            fault_in(host.expose_provenance(), bytes);
            page_lock::<T>(&mut allocation, len, Backing::Mapping(bytes))?
        };
        Ok(Buffer::new(address, len, Pinned(allocation)))
    }

    fn map(bytes: usize) -> Result<*mut u8> {
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new mapping replaces nothing, and the advice changes none of its bytes.
        unsafe {
            let host = libc::mmap(ptr::null_mut(), bytes, access, flags, -1, 0);
            if host == libc::MAP_FAILED {
                return Err(Error::OutOfMemory { bytes, kind: MemoryKind::Pinned });
            }
            // Without huge pages it is only slower.
            libc::madvise(host, bytes, libc::MADV_HUGEPAGE);
            Ok(host.cast())
        }
    }

    fn place(host: *mut u8, bytes: usize, node: u16, mode: libc::c_int) -> io::Result<()> {
        let mut mask = vec![0_u64; usize::from(node) / 64 + 1];
        mask[usize::from(node) / 64] = 1 << (node % 64);
        // The kernel reads one bit fewer than it is told.
        let (mode, bits) = (libc::c_long::from(mode), mask.len() * 64 + 1);
        // SAFETY: the mask is this long, and the policy changes no byte.
        match unsafe {
            libc::syscall(libc::SYS_mbind, host, bytes, mode, mask.as_ptr(), bits, 0_usize)
        } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// # Safety
    ///
    /// The range must be writable zeros that nothing else uses.
    unsafe fn fault_in(start: usize, bytes: usize) {
        let next = AtomicUsize::new(0);
        let work = || {
            while let Some(share) =
                Some(next.fetch_add(SHARE, Ordering::Relaxed)).filter(|&it| it < bytes)
            {
                for offset in (share..bytes.min(share + SHARE)).step_by(PAGE) {
                    // SAFETY: the caller's contract, and each share has one thread.
                    unsafe {
                        ptr::with_exposed_provenance_mut::<u8>(start + offset).write_volatile(0)
                    }
                }
            }
        };
        let cores = thread::available_parallelism().map_or(1, usize::from);
        thread::scope(|scope| {
            for _ in 1..cores.min(MAX_THREADS).min(bytes.div_ceil(SHARE)) {
                // The others do the share of a thread that cannot start.
                let _ = thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
    }
}
