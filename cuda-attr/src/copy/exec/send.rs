//! The stream's half of staging: moving a chunk between its slot and the side that is not staged.

#![allow(unsafe_code)]

use std::slice;

use super::chunk::{Chunk, Part};
use super::{Addresses, Executors, Located, Span};
use crate::copy::check::{Checked, Entry, List, Placement, Region, Shape, Strided, merge_adjacent};
use crate::copy::route::Transfer;
use crate::scratch::Scratch;
use crate::{AccessOrder, CopyAttributes, Feature, Method, Result, Route};

impl Chunk<'_> {
    /// Enqueues what lies in the first `filled` bytes of the slot. With no slot it takes the staged side
    /// itself, and with no transfer, plain calls.
    ///
    /// # Safety
    ///
    /// As for [`run`](super::run), of the chunk and the slot.
    pub unsafe fn send(
        mut self,
        on: &Executors<'_>,
        by: Option<Transfer>,
        slot: Option<u64>,
        filled: usize,
    ) -> Result<Route> {
        let (staging, whole) = (self.staging, self.copy.checked.attributes);
        let attributes = match whole.order {
            // A mover has no use for hints.
            _ if staging.by_mover => CopyAttributes::new(),
            AccessOrder::Stream => whole,
            // Nothing writes the slot later, and `DuringApiCall` would block on it.
            _ => whole.src_access_order(AccessOrder::Any),
        };
        let in_slot = |mut sides: [u64; 2], offset: usize| {
            slot.inspect(|slot| sides[staging.side as usize] = slot + offset as u64);
            sides
        };
        let send = |by: Option<Transfer>, shape, [src, dst]: [u64; 2]| {
            let checked = Checked::new(shape, [Placement::Other; 2], Feature::Baseline, attributes);
            let addresses = Addresses::new(slice::from_ref(&src), slice::from_ref(&dst));
            let copy = Located { checked: &checked, addresses, keeps_order: &[] };
            // SAFETY: the caller's contract.
            unsafe { on.transfer(by.unwrap_or(Transfer::Driver(Method::Plain)), &copy) }
        };

        if let Some(slab) = self.slab() {
            if filled < slab.bytes {
                return Ok(Route::NOTHING);
            }
            let mut regions = Scratch::with_room(1)?;
            regions.push(Region {
                entry: 0,
                buffers: [0; 2],
                offsets: in_slot(slab.first, 0),
                row_bytes: slab.row_bytes,
                axes: if slot.is_some() { slab.slot_axes } else { slab.axes },
            });
            let by = by.map(|_| Transfer::Strided { thread_blocks: staging.slab_thread_blocks });
            return send(by, Shape::Strided(Strided { regions, entries: 1 }), [0; 2]);
        }

        let parts = self.parts().take_while(|it| it.offset + it.span.bytes <= filled);
        let mut entries = parts.map(|Part { entry, span: Span { src, dst, bytes }, offset }| {
            let [from, to] = in_slot([src, dst], offset).map(|it| (entry, it as usize));
            Entry { from, to, len: bytes }
        });
        let Some(first) = entries.next() else { return Ok(Route::NOTHING) };
        let Some(second) = entries.next() else {
            return send(by, Shape::Span(first.len), [first.from.1 as u64, first.to.1 as u64]);
        };
        let (mut all, mut list) = (Scratch::default(), List::default());
        all.extend([first, second].into_iter().chain(entries));
        list.set_attributes(attributes)?;
        // Only the rows of one entry are sure to lie in one allocation, so an entry stands for a buffer.
        for (_, Entry { from, to, len }) in merge_adjacent(0..all.len(), |it| all[it], |_| true) {
            list.push(0, Entry { from: (0, from.1), to: (0, to.1), len });
        }
        send(by, Shape::List(list), [0; 2])
    }
}
