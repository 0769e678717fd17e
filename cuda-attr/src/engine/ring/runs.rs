//! The runs that the copy engines move between the host and a slot. A slot has the host's order, and no gaps.

use std::borrow::Cow;
use std::iter;
use std::ops::Range;

use crate::Side;
use crate::copy::Span;
use crate::copy::check::{Axis, Blocks, positions};
use crate::engine::staging::{Chunk, RowFragment};

/// Blocks whose rows, in all their layers, fill one range of the host's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct WholeBlocks {
    host: Side,
    /// The size of one block, in all its layers.
    pub bytes: usize,
    /// How far that range starts before the first row.
    pub below: u64,
}

impl WholeBlocks {
    pub fn of(blocks: &Blocks<'_>, host: Side) -> Option<Self> {
        let side = host as usize;
        let layers = match blocks.layers {
            1 => None,
            len => Some(Axis { len, strides: [blocks.layer_strides[side]? as isize; 2] }),
        };
        let axes = || blocks.axes.iter().copied().chain(layers);
        // Each axis in turn must carry on where the others so far end.
        let carry_on = |bytes: usize, _| {
            axes().find(|axis| axis.pitch(side) == bytes).map(|axis| bytes * axis.len)
        };
        let bytes = axes().try_fold(blocks.row_bytes, carry_on)?;
        let backwards = axes().filter(|axis| axis.strides[side] < 0);
        Some(Self {
            host,
            bytes,
            below: backwards.map(|axis| (axis.pitch(side) * (axis.len - 1)) as u64).sum(),
        })
    }

    /// The host's index in a pair.
    pub fn on_host(self, (from, to): (usize, usize)) -> usize {
        [from, to][self.host as usize]
    }

    /// The positions of the pairs whose blocks adjoin on the host.
    pub fn runs<'a>(
        self,
        blocks: &Blocks<'_>,
        pairs: &'a [(usize, usize)],
    ) -> impl Iterator<Item = Range<usize>> + Clone + use<'a> {
        let (is_packed, mut end) = (blocks.strides[self.host as usize] == self.bytes, 0);
        iter::from_fn(move || {
            let (start, first) = (end, self.on_host(*pairs.get(end)?));
            let adjoining = pairs[start + 1..].iter().zip(first + 1..);
            end += 1 + adjoining
                .take_while(|&(&pair, next)| is_packed && self.on_host(pair) == next)
                .count();
            Some(start..end)
        })
    }

    /// The same blocks with a slot in the host's place, where `pairs` count from the slot's start.
    pub fn in_slot<'a>(self, blocks: &Blocks<'_>, pairs: Cow<'a, [(usize, usize)]>) -> Blocks<'a> {
        let mut strides = blocks.strides;
        strides[self.host as usize] = self.bytes;
        Blocks { pairs, strides, ..*blocks }
    }
}

/// The runs of a chunk whose slot is at this address, each with the first of the caller's entries behind it.
pub(crate) fn host_runs(
    chunk: Chunk<'_>,
    slot: u64,
) -> impl Iterator<Item = (usize, Span)> + Clone {
    let host = chunk.rows.staging.side;
    let to_slot = move |start: u64, offset: usize, bytes| {
        Span::new(host.pair(start, slot + offset as u64), bytes)
    };
    let of_box = chunk.packed_box().into_iter().flat_map(move |(piece, packed)| {
        (0..positions(&packed.axes[packed.run_axes..])).map(move |run| {
            let start =
                Axis::locate(&packed.axes[packed.run_axes..], packed.first, run)[host as usize];
            (piece.entry, to_slot(start, run * packed.run_bytes, packed.run_bytes))
        })
    });
    let mut parts = chunk.rows.parts().peekable();
    let of_rows = iter::from_fn(move || {
        let RowFragment { entry, buffer, span, offset } = parts.next()?;
        let (start, mut bytes) = (span.starts()[host as usize], span.bytes);
        while let Some(next) = parts.next_if(|next| {
            next.buffer == buffer && next.span.starts()[host as usize] == start + bytes as u64
        }) {
            bytes += next.span.bytes;
        }
        Some((entry, to_slot(start, offset, bytes)))
    });
    of_box.chain(of_rows)
}
