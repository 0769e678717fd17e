//! Mapping huge pages, faulting them in, and registering them.

#![allow(unsafe_code)]

use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{ptr, thread};

use bytemuck::Pod;

use super::available::available_bytes;
use super::numa;
use crate::driver::Handle;
use crate::memory::{Allocation, Release, byte_len, device_address, register_range};
use crate::order::RegistrationBounds;
use crate::reclaim::{Backing, Resource};
use crate::storage::Pinned;
use crate::sys::CUresult;
use crate::{Buffer, Device, Error, MemoryKind, PinnedBuffer, Result};

const PAGE: usize = 4096;
/// What a thread faults in at a time.
const SHARE: usize = 32 << 20;
const MAX_THREADS: usize = 16;
/// A driver that refuses a registration of this size is out of memory.
const MIN_REGISTRATION_BYTES: usize = 2 << 20;

pub(super) fn allocate<T: Pod>(
    device: &Device,
    len: usize,
    node: Option<u16>,
) -> Result<PinnedBuffer<T>> {
    let (bytes, nearest) = (byte_len::<T>(len)?, device.numa_node()?);
    let require_room = |needed| {
        node.map_or(Ok(()), |node| numa::require_room(node, needed))?;
        let available = available_bytes(Path::new("/"));
        if available.is_none_or(|available| available >= needed) {
            return Ok(());
        }
        Err(Error::OutOfMemory { bytes, kind: MemoryKind::Pinned, available, code: None })
    };
    let host = device.retry_after_trim(|| require_room(bytes).and_then(|()| map(bytes)))?;
    let mut allocation = device.unregistered(host);
    allocation.release = Release::Unlocked(Backing::Mapping(bytes));
    match (node, nearest) {
        (Some(node), _) => place_on_node(host, bytes, node, libc::MPOL_BIND)?,
        // A container may forbid this, and the memory is then only slower.
        (None, Some(node)) => _ = place_on_node(host, bytes, node, libc::MPOL_PREFERRED),
        (None, None) => {}
    }
    // SAFETY: the mapping is ours, this long, and full of zeros.
    let address = unsafe {
        fault_in(host.expose_provenance(), bytes, require_room)?;
        register_in_pieces(&mut allocation, bytes)?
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
            return Err(Error::out_of_memory(bytes, MemoryKind::Pinned));
        }
        // Without either it is only slower. A fork would copy every pinned page at once.
        libc::madvise(host, bytes, libc::MADV_HUGEPAGE);
        libc::madvise(host, bytes, libc::MADV_DONTFORK);
        Ok(host.cast())
    }
}

/// Another process may take memory meanwhile, so `require_room` is asked before each share, for the rest.
///
/// # Safety
///
/// The range must be writable zeros that nothing else uses.
unsafe fn fault_in(
    start: usize,
    bytes: usize,
    require_room: impl Fn(usize) -> Result<()> + Sync,
) -> Result<()> {
    let (next, failure) = (AtomicUsize::new(0), OnceLock::new());
    let work = || {
        while let share = next.fetch_add(SHARE, Ordering::Relaxed)
            && share < bytes
            && failure.get().is_none()
        {
            // The shares that other threads have taken are not counted, since they may be in already.
            if let needed @ 1.. = bytes.saturating_sub(share + MAX_THREADS * SHARE)
                && let Err(error) = require_room(needed)
            {
                let _ = failure.set(error);
                return;
            }
            for offset in (share..bytes.min(share + SHARE)).step_by(PAGE) {
                // SAFETY: the caller promises writable zeros that nothing else uses, and only this thread has this
                // share of them.
                unsafe { ptr::with_exposed_provenance_mut::<u8>(start + offset).write_volatile(0) }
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
    failure.into_inner().map_or(Ok(()), Err)
}

/// Returns the memory's address for the GPU. Each refusal halves the size of a piece. Pieces end at
/// multiples of their size, so the smallest size says where any registration may end.
///
/// # Safety
///
/// The allocation must own a mapping of this many bytes.
unsafe fn register_in_pieces(allocation: &mut Allocation, bytes: usize) -> Result<u64> {
    let Allocation { tracker, host, release, .. } = allocation;
    let (device, host) = (&tracker.device, host.0);
    let (mut done, mut spacing, mut first_address) = (0, None::<usize>, 0);
    let _entered = device.context().enter_relaxed()?;
    while done < bytes {
        let start = host.wrapping_add(done);
        let piece =
            spacing.map_or(bytes, |spacing| spacing - start.addr() % spacing).min(bytes - done);
        // SAFETY: the piece lies in the mapping.
        if let Err(error) = unsafe { register_range(device, start, piece, 0) } {
            let is_too_large = matches!(error, Error::OutOfMemory { .. })
                || error.code() == Some(CUresult::CUDA_ERROR_INVALID_VALUE);
            if !is_too_large {
                return Err(error);
            }
            if piece <= MIN_REGISTRATION_BYTES {
                return Err(error.allocating(bytes, MemoryKind::Pinned));
            }
            spacing = Some(piece.next_power_of_two() / 2);
            continue;
        }
        match release {
            Release::Resource(Resource::Registration { bounds, .. }) => bounds.push(done),
            _ => {
                let (host, backing) = (Handle(host), Backing::Mapping(bytes));
                *release =
                    Release::Resource(Resource::Registration { host, backing, bounds: Vec::new() });
            }
        }
        let address = device_address(device, start)?;
        if done == 0 {
            first_address = address;
            tracker.facts.host_offset = (host.expose_provenance() as u64).wrapping_sub(address);
        }
        let keeps_seams =
            spacing.is_none_or(|spacing| tracker.facts.host_offset.is_multiple_of(spacing as u64));
        if address != first_address + done as u64 || !keeps_seams {
            let what = "contiguous addresses for host memory that is registered in pieces";
            return Err(Error::Unsupported { ordinal: device.ordinal(), what });
        }
        done += piece;
    }
    tracker.facts.bounds = spacing.map_or(RegistrationBounds::NONE, RegistrationBounds::every);
    Ok(first_address)
}

fn place_on_node(host: *mut u8, bytes: usize, node: u16, mode: libc::c_int) -> Result<()> {
    let mut mask = vec![0_u64; usize::from(node) / 64 + 1];
    mask[usize::from(node) / 64] = 1 << (node % 64);
    // The kernel reads one bit fewer than it is told.
    let (mode, bits) = (libc::c_long::from(mode), mask.len() * 64 + 1);
    // SAFETY: the mask is this long, and the policy changes no byte.
    let status =
        unsafe { libc::syscall(libc::SYS_mbind, host, bytes, mode, mask.as_ptr(), bits, 0_usize) };
    match status {
        0 => Ok(()),
        _ => Err(Error::NumaNode { node, reason: std::io::Error::last_os_error().to_string() }),
    }
}
