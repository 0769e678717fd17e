//! What the simulator runs in place of the packing kernels: the host's encoder and decoder.
#![allow(unsafe_code)]

use std::slice;
use std::sync::atomic::{AtomicU64, Ordering};

use super::abi::PackJob;
use super::codec::{self, overflow_bytes, packed_bytes};
use super::kernel::NAMES;
use crate::sim::{Config, KernelRun, Launch, host_pointer};

pub(crate) fn with_packing_kernels(config: Config) -> Config {
    let [unpack, pack] = NAMES.map(|name| name.to_string_lossy());
    config.kernel(&unpack, |launch| run(launch, false)).kernel(&pack, |launch| run(launch, true))
}

fn run(launch: &Launch, packs: bool) -> KernelRun {
    // SAFETY: the mover passes one `PackJob`.
    let job = unsafe { launch.argument::<PackJob>(0) };
    let values = job.row_values as usize;
    let (packed_len, overflow_len) = (packed_bytes(values), overflow_bytes(values));
    let mut rows = Vec::new();
    for (position, pair) in (0..).zip(&job.pairs[..job.pair_count as usize]) {
        let in_pool = u64::from(pair.packed) * job.packed_stride;
        let first = if job.slot_at == 0 {
            job.packed_at + in_pool
        } else {
            job.slot_at + position * job.slot_stride
        };
        rows.extend((0..job.layer_count as usize).map(|layer| {
            let plain = job.layers[layer] + u64::from(pair.plain) * job.plain_stride;
            (
                plain,
                first + (layer * packed_len) as u64,
                job.overflow_at + in_pool + (layer * overflow_len) as u64,
            )
        }));
    }

    let declared = rows.clone();
    // SAFETY: each row is declared below. The counters lie in the packed pool's memory, which those rows keep alive.
    let run = KernelRun::new(move || unsafe {
        for &(plain, packed, overflow) in &rows {
            let (plain, packed, overflow) =
                (host_pointer(plain).cast(), host_pointer(packed), host_pointer(overflow));
            let moved = match packs {
                true => codec::pack(
                    slice::from_raw_parts(plain, values),
                    slice::from_raw_parts_mut(packed, packed_len),
                    slice::from_raw_parts_mut(overflow, overflow_len),
                ),
                false => codec::unpack(
                    slice::from_raw_parts(packed, packed_len),
                    slice::from_raw_parts(overflow, overflow_len),
                    slice::from_raw_parts_mut(plain, values),
                ),
            };
            AtomicU64::from_ptr(host_pointer(job.counters_at).cast())
                .fetch_add(moved as u64, Ordering::Relaxed);
        }
    });
    declared.into_iter().fold(run, |run, (plain, packed, overflow)| match packs {
        true => {
            run.reads(plain, 2 * values).writes(packed, packed_len).writes(overflow, overflow_len)
        }
        false => {
            run.writes(plain, 2 * values).reads(packed, packed_len).reads(overflow, overflow_len)
        }
    })
}
