//! Where a packed pool keeps its rows, and the host's access to them.
//!
//! A block has the packed rows of all its layers side by side, so that a copy engine moves any range of layers as one
//! run. The overflow of those rows comes after them. The counters of the pool's statistics follow the last block.
#![allow(unsafe_code)]

use std::slice;
use std::sync::atomic::{AtomicU64, Ordering};

use super::abi::{COUNTER_STRIDE, COUNTERS};
use super::codec::{self, overflow_bytes, packed_bytes};
use crate::order::{MemoryFacts, Tracked};
use crate::{Device, Error, PinnedBuffer, Result};

/// Rows of a multiple of this many values keep every part of a tile aligned for the kernels.
const ROW_ALIGNMENT: usize = 32;
/// The kernels count the bytes of a row in 32 bits.
const MAX_ROW_VALUES: usize = 1 << 30;

pub(crate) struct Packing {
    /// The device's address of the first block.
    start: u64,
    facts: MemoryFacts,
    layers: usize,
    blocks: usize,
    pub row_values: usize,
    /// The bytes of the packed rows that copies have been given to move.
    sent_bytes: AtomicU64,
}

impl Packing {
    /// Allocates blocks that hold zeros.
    pub fn allocate(
        device: &Device,
        layers: usize,
        blocks: usize,
        row_values: usize,
    ) -> Result<(Self, PinnedBuffer<u8>)> {
        if !row_values.is_multiple_of(ROW_ALIGNMENT) || row_values > MAX_ROW_VALUES {
            return Err(Error::PackedPool {
                why: "needs blocks of a multiple of 32 values in each layer, and at most 2^30",
            });
        }
        let row_bytes = packed_bytes(row_values) + overflow_bytes(row_values);
        let bytes = row_bytes.saturating_mul(layers).saturating_mul(blocks);
        let memory = device
            .alloc_pinned_large(bytes.saturating_add((COUNTERS * COUNTER_STRIDE) as usize), None)?;
        let (start, facts) = (memory.address_of(0), memory.tracker().facts);
        Ok((
            Self { start, facts, layers, blocks, row_values, sent_bytes: AtomicU64::new(0) },
            memory,
        ))
    }

    pub fn packed_row_bytes(&self) -> usize {
        packed_bytes(self.row_values)
    }

    pub fn block_bytes(&self) -> usize {
        self.layers * (self.packed_row_bytes() + overflow_bytes(self.row_values))
    }

    pub fn packed_at(&self, block: usize, layer: usize) -> u64 {
        self.start + (block * self.block_bytes() + layer * self.packed_row_bytes()) as u64
    }

    pub(super) fn overflow_at(&self, block: usize, layer: usize) -> u64 {
        self.packed_at(block, self.layers) + (layer * overflow_bytes(self.row_values)) as u64
    }

    /// The layer whose row in block 0 has this address.
    pub(super) fn layer_at(&self, address: u64) -> usize {
        (address - self.start) as usize / self.packed_row_bytes()
    }

    pub(super) fn counters_at(&self) -> u64 {
        self.packed_at(self.blocks, 0)
    }

    pub(super) fn count_sent(&self, rows: usize) {
        self.sent_bytes.fetch_add((rows * self.packed_row_bytes()) as u64, Ordering::Relaxed);
    }

    /// # Safety
    ///
    /// The pool's memory must be alive.
    pub unsafe fn moved_bytes(&self) -> u64 {
        let counter = |index: u32| {
            let pointer =
                self.facts.host_pointer(self.counters_at() + u64::from(index * COUNTER_STRIDE));
            // SAFETY: the counter is aligned and alive, and the kernels change it only by atomic additions.
            unsafe { AtomicU64::from_ptr(pointer) }.load(Ordering::Relaxed)
        };
        self.sent_bytes.load(Ordering::Relaxed) + (0..COUNTERS).map(counter).sum::<u64>()
    }

    /// # Safety
    ///
    /// The pool's memory must be alive, the row must exist, and nothing may write it during the call.
    pub unsafe fn read_row(&self, block: usize, layer: usize, values: &mut [u16]) {
        let [(packed, packed_len), (overflow, overflow_len)] = self.on_host(block, layer);
        // SAFETY: the caller has reserved the row, which consists of these two ranges.
        let (packed, overflow) = unsafe {
            (
                slice::from_raw_parts(packed, packed_len),
                slice::from_raw_parts(overflow, overflow_len),
            )
        };
        codec::unpack(packed, overflow, values);
    }

    /// # Safety
    ///
    /// The pool's memory must be alive, the row must exist, and nothing else may use it during the call.
    pub unsafe fn write_row(&self, block: usize, layer: usize, values: &[u16]) {
        let [(packed, packed_len), (overflow, overflow_len)] = self.on_host(block, layer);
        // SAFETY: the caller has reserved the row, which consists of these two ranges, and they do not overlap.
        let (packed, overflow) = unsafe {
            (
                slice::from_raw_parts_mut(packed, packed_len),
                slice::from_raw_parts_mut(overflow, overflow_len),
            )
        };
        codec::pack(values, packed, overflow);
    }

    fn on_host(&self, block: usize, layer: usize) -> [(*mut u8, usize); 2] {
        [
            (self.facts.host_pointer(self.packed_at(block, layer)), self.packed_row_bytes()),
            (
                self.facts.host_pointer(self.overflow_at(block, layer)),
                overflow_bytes(self.row_values),
            ),
        ]
    }
}
