//! Entries that stay on the device.

use super::job::{Bases, Job, pack_pair, tile_bytes, tiles};
use crate::copy::check::{BUFFER_SPACING, Checked, Shape, check_limit};
use crate::copy::exec::{Addresses, Located, Span};
use crate::copy::route::{Load, MoverLimits, Table, kernel_width};
use crate::scratch::make_room;
use crate::{Device, DeviceBuffer, Result};

/// The table of a copy between this many buffers on each side, if the kernel can take it.
pub(super) fn tabulate(
    device: &Device,
    limits: &MoverLimits,
    (checked, load): (&Checked<'_>, Load),
    buffers: [usize; 2],
) -> Result<Option<(Table, DeviceBuffer<u64>)>> {
    let thread_blocks = kernel_width(limits, checked.placement, load);
    if thread_blocks == 0 {
        return Ok(None);
    }
    let (mut table, mut words) = (Table { load, ..Table::default() }, Vec::new());
    match &checked.shape {
        shape if shape.is_empty() => {}
        Shape::Blocks(blocks) if blocks.has_narrow_indices() => {
            make_room(&mut words, blocks.pairs.len())?;
            words.extend(blocks.pairs.iter().map(pack_pair));
            table.entries = words.len() as u32;
        }
        _ => {
            table.span_bytes = tile_bytes(load, thread_blocks);
            let most = load.rows.saturating_add(load.bytes / table.span_bytes);
            let count = buffers[0].max(buffers[1]) as u64;
            if check_limit("spans", most).is_err() || count > 1 << u16::BITS {
                return Ok(None);
            }
            make_room(&mut words, 3 * most)?;
            let starts = Vec::from_iter((0..count).map(|index| index * BUFFER_SPACING));
            let copy =
                Located { checked, addresses: Addresses::new(&starts, &starts), keeps_order: &[] };
            for (_, Span { src, dst, bytes }) in tiles(copy.rows(), table.span_bytes) {
                let [from, to] = [src, dst].map(|it| it / BUFFER_SPACING);
                let [src, dst] = [src, dst].map(|it| it % BUFFER_SPACING);
                // This is a `JobSpan`, on a machine that is little-endian like the GPU.
                words.extend([src, dst, bytes as u64 | from << 32 | to << 48]);
                table.alignment_bits |= src | dst | bytes as u64;
                table.entries += 1;
            }
        }
    }
    let memory = device.upload(&words)?;
    Ok(Some((Table { address: memory.address_of(0), ..table }, memory)))
}

/// The size of a tile, for a copy that has a table.
pub(super) fn tile_bytes_of(copy: &Located<'_>, thread_blocks: u32) -> usize {
    match copy.addresses.table.expect("routing found a table") {
        Table { span_bytes: 0, load, .. } => tile_bytes(*load, thread_blocks),
        table => table.span_bytes,
    }
}

/// Points a new job at the copy's table, and returns the bases if they did not fit in it.
pub(super) fn fill<'a>(job: &mut Job, copy: &Located<'a>) -> Option<Bases<'a>> {
    let (table, mut offsets) = (copy.addresses.table.expect("routing found a table"), [0; 2]);
    if let (Shape::Blocks(blocks), 0) = (&copy.checked.shape, table.span_bytes) {
        job.set_blocks(blocks);
        offsets = blocks.offsets;
    }
    (job.entries_at, job.entries) = (table.address, table.entries);
    [job.count_at, job.rejected_at] = table.unchecked.unwrap_or_default();
    job.is_unchecked = table.unchecked.is_some().into();
    job.note_alignment(table.alignment_bits);
    let bases = Bases { addresses: copy.addresses, offsets };
    (!job.set_bases(bases)).then_some(bases)
}
