//! What a job keeps of each of its pools. It owns none of their memory, so their drops wait for the job instead.

use std::ops::Range;
use std::sync::Arc;

use crate::copy::check::{Axis, Blocks, positions};
use crate::copy::{Bases, Endpoint, Placement};
#[cfg(feature = "convert")]
use crate::engine::packing::Packing;
use crate::engine::pool::disk::BlockKeys;
use crate::engine::pool::grid::BlockGrid;
use crate::engine::pool::transfer_stats::TransferCounters;
use crate::engine::pool::{BlockSet, Failures};
use crate::kinds::SOURCE;
use crate::memory::Encoding;
use crate::order::RegistrationBounds;
use crate::scratch::make_room;
use crate::{Layout, Result};

/// A handle of a pool, whatever its element and its storage are.
pub(crate) trait DescribeSide {
    fn describe(&self, endpoint: &Endpoint<'_>) -> PoolSide;
}

pub(crate) struct PoolSide {
    pub placement: Placement,
    pub bounds: RegistrationBounds,
    pub is_on_host: bool,
    pub encoding: Option<Encoding>,
    /// The size of an element as it is stored.
    pub element_bytes: usize,
    /// The handle's grid, without its part.
    pub grid: BlockGrid<'static>,
    pub part: Option<Box<Layout>>,
    /// Where block 0 starts in each of the handle's layers.
    pub addresses: Vec<u64>,
    /// The handle's layers, as the whole pool counts them.
    pub layers: Range<usize>,
    pub keys: Option<Arc<BlockKeys>>,
    pub failures: Arc<Failures>,
    pub counters: Arc<[TransferCounters; 2]>,
    #[cfg(feature = "convert")]
    pub packing: Option<Arc<Packing>>,
}

/// One side of a copy between memory: its endpoint, and where its blocks lie.
pub(super) struct Operand<'a> {
    pub endpoint: Endpoint<'a>,
    pub grid: BlockGrid<'a>,
    pub element_bytes: usize,
    #[cfg(feature = "convert")]
    pub packing: Option<&'a Packing>,
}

/// Whether the files are read into a pool's own memory or written from it, and not through a slot.
pub(super) fn is_in_place(sides: &[PoolSide; 2]) -> bool {
    sides.iter().any(|side| side.is_on_host) && sides.iter().all(PoolSide::is_plain)
}

impl PoolSide {
    /// The bytes of one block in one layer.
    pub fn row_bytes(&self) -> usize {
        self.grid.len * self.element_bytes
    }

    /// The address of a block in one of the handle's layers, or its offset in its file.
    pub fn row_start(&self, block: usize, layer: usize) -> u64 {
        self.addresses[layer] + (block * self.grid.stride * self.element_bytes) as u64
    }

    /// Whether a copy takes whole rows as they are stored.
    fn is_plain(&self) -> bool {
        #[cfg(feature = "convert")]
        if self.packing.is_some() {
            return false;
        }
        self.part.is_none() && self.encoding.is_none()
    }

    pub fn require_unspoiled(&self, block: usize) -> Result<()> {
        self.failures.check(BlockSet::Listed(&[block]), &self.layers)
    }

    /// Some of the handle's layers, of a pool in memory.
    pub(super) fn operand(&self, layers: Range<usize>) -> Operand<'_> {
        let Self { placement, bounds, is_on_host, encoding, element_bytes, .. } = *self;
        let grid = BlockGrid {
            layers: layers.len(),
            layer_stride: self.grid.layer_stride.filter(|_| layers.len() > 1),
            part: self.part.as_deref(),
            ..self.grid
        };
        let bases = Bases::Layers(&self.addresses[layers]);
        let endpoint = Endpoint { bounds, is_on_host, encoding, ..Endpoint::new(placement, bases) };
        Operand {
            endpoint,
            grid,
            element_bytes,
            #[cfg(feature = "convert")]
            packing: self.packing.as_deref(),
        }
    }

    /// The ranges of a row's bytes that the handle's part touches, in order and without overlaps.
    pub fn runs(&self) -> Result<Vec<Range<usize>>> {
        let part =
            BlockGrid { layers: 1, layer_stride: None, part: self.part.as_deref(), ..self.grid };
        let packed = BlockGrid { len: part.copied_len(), part: None, ..part };
        let blocks = Blocks::between_grids([part, packed], self.element_bytes, &[], false)?;
        let mut runs = Vec::new();
        make_room(&mut runs, positions(&blocks.axes))?;
        runs.extend((0..positions(&blocks.axes)).map(|position| {
            let start = Axis::locate(&blocks.axes, blocks.offsets, position)[SOURCE] as usize;
            start..start + blocks.row_bytes
        }));
        runs.sort_unstable_by_key(|run| run.start);
        runs.dedup_by(|next, run| {
            let joins = next.start <= run.end;
            if joins {
                run.end = run.end.max(next.end);
            }
            joins
        });
        Ok(runs)
    }
}
