//! Makes pools whose `bf16` blocks are packed.

use std::sync::Arc;

use half::bf16;

use super::api::{BlockPool, PoolState};
use super::backing::PoolBacking;
use super::geometry::Geometry;
use super::ledger::Ledger;
use crate::engine::packing::Packing;
use crate::storage::Pinned;
#[cfg(doc)]
use crate::{BlockPoolStats, Error};
use crate::{Device, Result};

impl BlockPool<bf16, Pinned> {
    /// Allocates a pool in pinned memory that keeps its blocks packed, so that about a quarter fewer bytes cross PCIe.
    /// It has `blocks` blocks, each with `block_len` values in each of `layers` layers, and starts as zeros.
    ///
    /// Packing loses nothing, and works for any bits. It gains most on values whose exponents lie close together, as in
    /// a key-value cache. Each block has room for its worst case, so the pool takes 2% more memory than a plain one.
    ///
    /// Use it as you would a plain pool. Copies and plans through a mover pack on the way from the device and unpack
    /// on the way back, in any range of [layers](Self::layers). A pool in files gets plain values. A guard holds an
    /// unpacked copy of its block, and packs it again if it could write it. [`BlockPoolStats::packed_bytes`] says how
    /// much has crossed.
    ///
    /// Anything else that needs plain values in place gives [`Error::PackedPool`]: a part, a conversion, an address,
    /// indices on the device, a plain stream, or a copy to or from another pool in host memory.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let (stream, mover) = (device.new_stream()?, Mover::new(&device, MoverConfig::new())?);
    /// let mut cache = device.alloc::<half::bf16>(4 * 2048)?;
    /// cache.fill(half::bf16::PI, &stream)?;
    /// let gpu = BlockPool::new(vec![cache], Geometry::layer_major(1, 4, 2048))?;
    /// let host = BlockPool::packed(&device, 1, 16, 2048)?;
    ///
    /// gpu.copy_to(&host, &[(0, 9)], &mover.on(&stream)?, CopyAttributes::new())?;
    /// assert_eq!(host.read_block(9)?.layer(0)?, [half::bf16::PI; 2048]);
    /// assert_eq!(host.stats().packed_bytes, 3136);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::PackedPool`] unless `block_len` is a multiple of 32, and those of [`new`](Self::new) and of
    /// [`Device::alloc_pinned_large`].
    pub fn packed(device: &Device, layers: usize, blocks: usize, block_len: usize) -> Result<Self> {
        Geometry::block_major(layers, blocks, block_len).check_counts(1)?;
        let (packing, memory) = Packing::allocate(device, layers, blocks, block_len)?;
        let strides = [packing.packed_row_bytes(), packing.block_bytes()]
            .map(|bytes| bytes / size_of::<bf16>());
        Ok(Self::of(PoolState {
            device: device.clone(),
            backing: PoolBacking::Buffers(vec![memory]),
            geometry: Geometry::strided(layers, blocks, block_len, strides),
            addresses: Vec::from_iter((0..layers).map(|layer| packing.packed_at(0, layer))),
            foreign: false,
            ledger: Ledger::new(Default::default()),
            packing: Some(Arc::new(packing)),
        }))
    }
}
