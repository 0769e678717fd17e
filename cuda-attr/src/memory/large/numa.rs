//! Placing memory on a NUMA node.

#![allow(unsafe_code)]

use std::{fs, io};

use super::available::sum_of_rows;
use crate::{Error, Result};

/// What a node has free, and what the kernel would reclaim for us.
const AVAILABLE: [&str; 4] = ["MemFree:", "Active(file):", "Inactive(file):", "SReclaimable:"];

pub(super) fn place(host: *mut u8, bytes: usize, node: u16, mode: libc::c_int) -> Result<()> {
    let mut mask = vec![0_u64; usize::from(node) / 64 + 1];
    mask[usize::from(node) / 64] = 1 << (node % 64);
    // The kernel reads one bit fewer than it is told.
    let (mode, bits) = (libc::c_long::from(mode), mask.len() * 64 + 1);
    // SAFETY: the mask is this long, and the policy changes no byte.
    match unsafe { libc::syscall(libc::SYS_mbind, host, bytes, mode, mask.as_ptr(), bits, 0_usize) }
    {
        0 => Ok(()),
        _ => Err(Error::NumaNode { node, reason: io::Error::last_os_error().to_string() }),
    }
}

/// The kernel answers a page fault on a full node by killing some process, so this asks first. Where the
/// kernel does not say, it passes.
pub(super) fn require_room(node: u16, bytes: usize) -> Result<()> {
    let report = fs::read_to_string(format!("/sys/devices/system/node/node{node}/meminfo"));
    match report.map(|report| available_bytes(&report)) {
        Ok(available) if available < bytes => {
            let reason = format!("it has {available} bytes available, and {bytes} are needed");
            Err(Error::NumaNode { node, reason })
        }
        _ => Ok(()),
    }
}

fn available_bytes(report: &str) -> usize {
    sum_of_rows(report, &AVAILABLE).map_or(usize::MAX, |kibibytes| kibibytes << 10)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_node_has_its_free_memory_and_its_caches_available() {
        let report = "Node 1 MemTotal: 900 kB\nNode 1 MemFree: 1 kB\nNode 1 Active(anon): 50 kB\n\
                      Node 1 Active(file): 2 kB\nNode 1 Inactive(file): 4 kB\nNode 1 SReclaimable: 8 kB";
        assert_eq!(super::available_bytes(report), 15 << 10);
    }
}
