//! Asks Linux whether a NUMA node has room for an allocation.

use std::fs;

use super::available::sum_of_rows;
use crate::{Error, Result};

/// What a node has free, and what the kernel would reclaim for us.
const AVAILABLE: [&str; 4] = ["MemFree:", "Active(file):", "Inactive(file):", "SReclaimable:"];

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
