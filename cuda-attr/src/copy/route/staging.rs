//! Whether a copy is staged, and in what sizes.

use super::kernels::{is_scattered, suits_strided_kernels};
use super::{Capabilities, Load, MoverLimits, Staging, has_many_short_rows};
use crate::Side;
use crate::copy::check::{Checked, Placement, Shape};

/// The stream starts on a copy once its first chunk is ready, but each chunk costs it some microseconds.
const CHUNKS_PER_COPY: usize = 8;
const MIN_CHUNK_BYTES: usize = 256 << 10;
/// Below this, waking the workers costs more than it saves.
const MIN_SHARED_BYTES: usize = 512 << 10;
/// Threads take their pieces one at a time, about a microsecond apart.
const PIECES_PER_COPY: usize = 32;
const MIN_PIECE_BYTES: usize = 64 << 10;
/// In memory, and in a file, where each is a system call.
const MAX_PIECE_BYTES: [usize; 2] = [256 << 10, 1 << 20];
/// From these sizes on, an upload and a download are faster past the CPU's cache.
const UNCACHED_BYTES: [usize; 2] = [512 << 10, 32 << 20];
/// Copying this many bytes costs about as much as starting another run: in memory, and in a file.
const GAP_BYTES: [usize; 2] = [3, 4096];
/// This many workers pack runs faster than the link could carry their gaps.
const PACKING_WORKERS: usize = 4;

/// Staging by the calling thread alone, through the device's own pinned memory.
#[inline(always)]
pub(super) fn by_caller(side: Side, bytes: usize, slot_bytes: usize) -> Staging {
    let share = (bytes / CHUNKS_PER_COPY).max(MIN_CHUNK_BYTES);
    Staging {
        side,
        chunk_bytes: share.next_multiple_of(4096).min(slot_bytes),
        by_mover: false,
        piece_bytes: 0,
        bypasses_cache: bytes >= UNCACHED_BYTES[side as usize],
        slab_thread_blocks: 0,
        max_gap: 0,
    }
}

/// Staging by a mover, if the copy needs it or is faster for it.
pub(super) fn by_mover(
    mover: &MoverLimits,
    copy: &Checked<'_>,
    on: &Capabilities<'_>,
    load: Load,
) -> Option<Staging> {
    use Placement::{Device, File, Pageable};
    let side = match copy.placement {
        [Pageable, Device] | [File, _] => Side::Source,
        [Device, Pageable] | [_, File] => Side::Destination,
        _ => return None,
    };
    let is_file = copy.placement.contains(&File);
    let has_slabs = matches!(&copy.shape, Shape::Strided(strided)
        if strided.regions.iter().any(|it| has_many_short_rows(it.row_bytes, &it.axes)))
        && suits_strided_kernels(mover, copy, load)
        && copy.placement.contains(&Device);
    let is_large = load.bytes >= mover.staging_min_bytes;
    // Staging hands the rows on one by one, which only a kernel does faster than a box.
    let is_faster = match mover.link_thread_blocks {
        0 => is_large && load.rows == load.operations,
        _ if has_slabs => is_large || load.operations >= mover.kernel_min_entries,
        _ => is_large || is_scattered(mover, load),
    };
    let is_shared = load.bytes >= MIN_SHARED_BYTES.min(2 * mover.slot_bytes);
    let piece_bytes = (load.bytes / PIECES_PER_COPY)
        .next_power_of_two()
        .clamp(MIN_PIECE_BYTES, MAX_PIECE_BYTES[usize::from(is_file)])
        .min(mover.slot_bytes / 2);
    // Only a source can take its gaps along, and a raw copy's may be another thread's to write.
    let may_read_gaps =
        side == Side::Source && on.tracked && (is_file || mover.workers < PACKING_WORKERS);
    (is_faster || is_file).then(|| Staging {
        by_mover: true,
        piece_bytes: if is_shared { piece_bytes } else { 0 },
        slab_thread_blocks: if has_slabs { mover.brief_thread_blocks } else { 0 },
        max_gap: if may_read_gaps { GAP_BYTES[usize::from(is_file)] } else { 0 },
        ..by_caller(side, load.bytes, mover.slot_bytes)
    })
}
