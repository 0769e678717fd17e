//! The simulated address space.

use std::alloc::{self, Layout};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::{Problem, host_pointer};

const DEVICE_TAG: u64 = 0x4d << 56;
const JUNK: u8 = 0xa5;
const ALIGNMENT: usize = 256;
/// How much released memory is held back, so that a later use of it can be told.
const QUARANTINE: (usize, usize) = (64, 16 << 20);

pub(super) fn untagged(address: u64) -> u64 {
    address & !(0xff << 56)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Device,
    Pinned,
    Registered,
    Managed,
    Pageable,
}

impl Kind {
    pub fn is_host(self) -> bool {
        matches!(self, Self::Pinned | Self::Registered | Self::Pageable)
    }
}

#[derive(Debug)]
pub(super) struct Allocation {
    pub kind: Kind,
    pub device: usize,
    /// The address that copies and kernels must use.
    pub address: u64,
    pub bytes: usize,
    /// The handle of the pool that it came from.
    pub pool: Option<usize>,
    released: bool,
}

impl Allocation {
    pub fn range(&self) -> Range<u64> {
        untagged(self.address)..untagged(self.address) + self.bytes as u64
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.kind != Kind::Registered {
            // SAFETY: `Memory::allocate` made this allocation, with this layout.
            unsafe { alloc::dealloc(host_pointer(self.address), layout(self.bytes)) }
        }
    }
}

fn layout(bytes: usize) -> Layout {
    Layout::from_size_align(bytes, ALIGNMENT).expect("`allocate` checked the size")
}

#[derive(Debug, Default)]
pub(super) struct Memory {
    /// Keyed by untagged address.
    allocations: BTreeMap<u64, Allocation>,
    quarantine: VecDeque<u64>,
    pub used: usize,
    /// Released allocations that queued work still touched when they were last looked at.
    held: Vec<u64>,
}

impl Memory {
    pub fn allocate(&mut self, kind: Kind, device: usize, bytes: usize) -> Option<u64> {
        if bytes == 0 || Layout::from_size_align(bytes, ALIGNMENT).is_err() {
            return None;
        }
        // SAFETY: the size is not zero.
        let pointer = unsafe { alloc::alloc(layout(bytes)) };
        if pointer.is_null() {
            return None;
        }
        // SAFETY: the allocation is `bytes` long.
        unsafe { pointer.write_bytes(JUNK, bytes) };
        self.used += bytes;
        let start = pointer.expose_provenance() as u64;
        Some(self.insert(kind, device, start, bytes, kind == Kind::Device))
    }

    /// Returns false if part of the range is known to the driver already.
    pub fn register(&mut self, device: usize, start: u64, bytes: usize, tagged: bool) -> bool {
        let last = self.allocations.range(..start + bytes as u64).next_back();
        if last.is_some_and(|(_, other)| other.range().end > start) {
            return false;
        }
        self.insert(Kind::Registered, device, start, bytes, tagged);
        true
    }

    fn insert(&mut self, kind: Kind, device: usize, start: u64, bytes: usize, tagged: bool) -> u64 {
        let address = if tagged { start | DEVICE_TAG } else { start };
        self.allocations.insert(
            start,
            Allocation { kind, device, address, bytes, pool: None, released: false },
        );
        address
    }

    pub fn set_pool(&mut self, address: u64, pool: usize) {
        self.allocations.get_mut(&untagged(address)).expect("it was just allocated").pool =
            Some(pool);
    }

    /// Releases the allocation that starts at `address`. Its bytes stay for as long as they are
    /// `in_use`, so that queued work does no real harm.
    pub fn release(&mut self, address: u64, in_use: impl Fn(Range<u64>) -> bool) {
        let start = untagged(address);
        let Some(allocation) = self.allocations.get_mut(&start) else { return };
        if allocation.kind == Kind::Registered {
            self.allocations.remove(&start);
            return;
        }
        allocation.released = true;
        self.used -= allocation.bytes;
        self.held.push(start);
        self.quarantine
            .extend(self.held.extract_if(.., |start| !in_use(self.allocations[start].range())));
        while self.quarantine.len() > QUARANTINE.0
            || self.quarantine.iter().map(|start| self.allocations[start].bytes).sum::<usize>()
                > QUARANTINE.1
        {
            let oldest = self.quarantine.pop_front().expect("the quarantine is over its limit");
            self.allocations.remove(&oldest);
        }
    }

    /// The live allocation that holds `address`.
    pub fn find(&self, address: u64) -> Option<&Allocation> {
        self.find_any(address).filter(|found| !found.released)
    }

    /// Whether `address` is in memory that was released, and is still in quarantine.
    pub fn is_released(&self, address: u64) -> bool {
        self.find_any(address).is_some_and(|found| found.released)
    }

    fn find_any(&self, address: u64) -> Option<&Allocation> {
        let (_, allocation) = self.allocations.range(..=untagged(address)).next_back()?;
        allocation.range().contains(&untagged(address)).then_some(allocation)
    }

    /// The kind of memory in a range, or the refusal and, if it is a bug, the problem.
    pub fn classify(&self, address: u64, bytes: usize) -> Result<Kind, Option<Problem>> {
        let end = untagged(address).checked_add(bytes as u64).ok_or(None)?;
        let Some(allocation) = self.find_any(address) else {
            return match address {
                0 => Err(None),
                _ if address == untagged(address) => Ok(Kind::Pageable),
                _ => Err(Some(Problem::Invalid(format!("{address:#x} is not allocated")))),
            };
        };
        if allocation.released {
            Err(Some(Problem::UseAfterFree(format!("{address:#x} has been freed"))))
        } else if address >> 56 != allocation.address >> 56 {
            Err(Some(Problem::Invalid(format!("{address:#x} is not a device address"))))
        } else if end > allocation.range().end {
            Err(None)
        } else {
            Ok(allocation.kind)
        }
    }

    pub fn live(&self) -> impl Iterator<Item = &Allocation> {
        self.allocations.values().filter(|allocation| !allocation.released)
    }
}
