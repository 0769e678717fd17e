//! Loads and launches the packing kernels. Their pairs and layers ride in the launch, so they need no other memory.
#![allow(unsafe_code)]

use std::ffi::CStr;

use super::abi::{PACK_LAYERS, PACK_PAIRS, PackJob, PackPair, TILE_VALUES};
use super::layout::Packing;
use crate::engine::kernels::{Grid, LazyModule, as_c_string};
use crate::engine::mover::MoverState;
use crate::engine::mover::route::LaunchWidth;
use crate::order::ActiveStream;
use crate::{Result, Side};

static PTX: &CStr = as_c_string(concat!(include_str!("kernel.ptx"), "\0"));
/// In the order of the side that is packed: a packed source is unpacked.
pub(super) const NAMES: [&CStr; 2] = [c"cuda_attr_unpack", c"cuda_attr_pack"];
/// The kernels count their tiles in 32 bits.
const MAX_TILES: usize = 1 << 31;

const _: () = assert!(size_of::<PackJob>() <= 4096);

pub(crate) fn packing_kernels() -> LazyModule {
    LazyModule::new(PTX, &NAMES)
}

/// Some blocks of a copy between a packed pool and a plain one.
#[derive(Clone, Copy)]
pub(super) struct PackedBlocks<'a> {
    pub packing: &'a Packing,
    /// The side that is packed.
    pub side: Side,
    /// The copy's first layer in the packed pool.
    pub first_layer: usize,
    /// Where block 0 of the plain pool starts in each of the copy's layers.
    pub plain_layers: &'a [u64],
    pub plain_stride: usize,
    /// Each index fits in 32 bits.
    pub pairs: &'a [(usize, usize)],
}

impl PackedBlocks<'_> {
    /// The packed bytes of one block in the copy's layers.
    pub fn run_bytes(&self) -> usize {
        self.plain_layers.len() * self.packing.packed_row_bytes()
    }

    /// The index of a pair's block in the packed pool, and in the plain one.
    pub fn blocks_of(&self, (from, to): (usize, usize)) -> [usize; 2] {
        self.side.pair(from, to)
    }

    /// Packs or unpacks the blocks, and returns the number of launches. Nothing records them. With a `slot`, the packed
    /// rows lie there side by side, and only their overflow is in the pool.
    ///
    /// # Safety
    ///
    /// The blocks and the slot must be safe to use when the stream reaches them.
    pub unsafe fn launch(
        &self,
        mover: &MoverState,
        stream: &ActiveStream<'_>,
        slot: Option<u64>,
        width: LaunchWidth,
    ) -> Result<usize> {
        let (packing, function) =
            (self.packing, &mover.packing_kernels.functions()[self.side as usize]);
        let mut launches = 0;
        for (group, layers) in self.plain_layers.chunks(PACK_LAYERS as usize).enumerate() {
            let skipped = group * PACK_LAYERS as usize;
            let tiles_per_pair = layers.len() * packing.row_values.div_ceil(TILE_VALUES as usize);
            let per_launch = (MAX_TILES / tiles_per_pair).min(PACK_PAIRS as usize);
            for (number, pairs) in self.pairs.chunks(per_launch).enumerate() {
                let in_slot =
                    number * per_launch * self.run_bytes() + skipped * packing.packed_row_bytes();
                let mut job = PackJob {
                    packed_at: packing.packed_at(0, self.first_layer + skipped),
                    overflow_at: packing.overflow_at(0, self.first_layer + skipped),
                    packed_stride: packing.block_bytes() as u64,
                    plain_stride: self.plain_stride as u64,
                    slot_at: slot.map_or(0, |slot| slot + in_slot as u64),
                    slot_stride: self.run_bytes() as u64,
                    counters_at: packing.counters_at(),
                    row_values: packing.row_values as u32,
                    packed_row_bytes: packing.packed_row_bytes() as u32,
                    layer_count: layers.len() as u32,
                    pair_count: pairs.len() as u32,
                    layers: [0; PACK_LAYERS as usize],
                    pairs: [PackPair::default(); PACK_PAIRS as usize],
                };
                job.layers[..layers.len()].copy_from_slice(layers);
                for (raw, &pair) in job.pairs.iter_mut().zip(pairs) {
                    let [packed, plain] = self.blocks_of(pair).map(|block| block as u32);
                    *raw = PackPair { plain, packed };
                }
                let grid = Grid::of_tiles((pairs.len() * tiles_per_pair) as u32, width);
                // SAFETY: the job is of these blocks and this slot, and the caller vouches for them.
                unsafe { mover.kernel.launch_with(stream, function, grid, &job) }
                    .map_err(|error| error.after(launches > 0, 0, self.pairs.len()))?;
                launches += 1;
            }
        }
        Ok(launches)
    }
}
