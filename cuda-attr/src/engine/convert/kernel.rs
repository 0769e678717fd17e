//! Loading and launching the converting kernels. Their entries ride in the launch, so they need no other memory.

#![allow(unsafe_code)]

use std::ffi::CStr;

use super::job::ConvertLaunch;
use super::rescaled::{Converter, Rescaled};
use crate::copy::Piece;
use crate::engine::kernels::{Grid, LazyModule, as_c_string};
use crate::engine::mover::MoverState;
use crate::engine::mover::route::LaunchWidth;
use crate::engine::staging::Chunk;
use crate::order::ActiveStream;
use crate::{Result, Route};

static PTX: &CStr = as_c_string(concat!(include_str!("kernel.ptx"), "\0"));
pub(super) const CONVERT_NAMES: [&CStr; 2] =
    [c"cuda_attr_convert_rows", c"cuda_attr_convert_tiles"];

pub(crate) fn converting_kernels() -> LazyModule {
    LazyModule::new(PTX, &CONVERT_NAMES)
}

/// The `unsafe` functions need pieces of the restated copy that are safe to convert when the stream reaches them.
impl Rescaled {
    /// Returns how many launches there were. Nothing records them.
    pub unsafe fn launch<'p>(
        &self,
        mover: &MoverState,
        stream: &ActiveStream<'_>,
        pieces: impl Iterator<Item = Piece<'p>>,
        width: LaunchWidth,
        entries: usize,
    ) -> Result<usize> {
        let functions = mover.convert_kernels.functions();
        let (mut pieces, mut launches) = (pieces.peekable(), 0);
        while let Some(first) = pieces.next() {
            let mut load = ConvertLaunch::new(self, &first, width);
            while pieces.next_if(|piece| load.add(piece)).is_some() {}
            let grid = Grid::of_tiles(load.tiles().try_into().unwrap_or(u32::MAX), width);
            let (kernel, function) =
                (mover.launches(stream).kernel, &functions[load.kind as usize]);
            // SAFETY: the job is of these pieces, and the caller vouches for them.
            unsafe { kernel.launch_with(stream, function, grid, &load.job) }
                .map_err(|error| error.after(launches > 0, first.entry, entries))?;
            launches += 1;
        }
        Ok(launches)
    }

    /// The kernel's width, if a kernel converts.
    pub(crate) fn kernel_width(&self) -> Option<LaunchWidth> {
        if let Converter::Kernel(width) = self.converter { Some(width) } else { None }
    }

    /// Converts between the first `filled` bytes of a chunk's slot and the device's side.
    pub(crate) unsafe fn launch_chunk(
        &self,
        mover: &MoverState,
        stream: &ActiveStream<'_>,
        chunk: Chunk<'_>,
        (slot, filled): (u64, usize),
        width: LaunchWidth,
    ) -> Result<Route> {
        let (packed, entries) = (chunk.packed_box(), chunk.rows.copy.validated.shape.entries());
        let of_box = (packed.iter().filter(|(_, packed)| filled >= packed.bytes))
            .map(|(piece, packed)| packed.in_slot(chunk.rows.staging.side, slot, piece.entry));
        let of_rows = (chunk.rows.spans(slot, filled)).map(|(entry, first_row)| Piece {
            entry,
            buffers: [0; 2],
            first_row,
            axes: &[],
        });
        // SAFETY: the pieces join the slot to the chunk's rows, and the caller has ordered both.
        mover.launches(stream).recorded(|| unsafe {
            self.launch(mover, stream, of_box.chain(of_rows), width, entries)
        })
    }
}
