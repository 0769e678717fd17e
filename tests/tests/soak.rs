//! Memory stays flat under long use. These are for a GPU: `soak --ignored`.

use std::{fs, thread};

use cuda_attr::{AccessOrder, CopyAttributes, Result};
use cuda_attr_tests::{Rig, pattern};

/// Growth below this is the allocators' own noise. A leak of 16 bytes a stream would exceed it.
const SLACK: i64 = 1 << 20;
const STREAM_QUOTA: usize = 16 << 20;

/// Resident host bytes, and used device bytes less a constant.
fn usage(rig: &Rig) -> [i64; 2] {
    let status = fs::read_to_string("/proc/self/statm").unwrap();
    let pages: i64 = status.split(' ').nth(1).unwrap().parse().unwrap();
    [pages * 4096, -(rig.device.free_memory().unwrap() as i64)]
}

fn stays_flat(
    rig: &Rig,
    what: &str,
    count: usize,
    mut work: impl FnMut(usize) -> Result<()>,
) -> Result<()> {
    work(count / 20)?;
    let before = usage(rig);
    work(count)?;
    let [host, device] = usage(rig);
    let growth = [host - before[0], device - before[1]];
    println!(
        "{count} {what}: the host grew by {} KiB, and the device by {} KiB",
        growth[0] >> 10,
        growth[1] >> 10
    );
    assert!(growth.iter().all(|&grown| grown < SLACK));
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn ten_million_copies_from_four_threads() {
    Rig::gpu().run(|rig| {
        let (bytes, mut shared) = (pattern(1, 256), rig.device.alloc_pinned(256)?);
        shared.as_mut_slice()?.copy_from_slice(&bytes);
        // The upload ring is bounded, but allocates a slot only when it first needs it.
        let gate = rig.gate(&rig.stream()?)?;
        let mut sinks = Vec::new();
        for len in [STREAM_QUOTA].into_iter().chain([2 << 20; 8]) {
            let (stream, mut sink) = (rig.stream()?, rig.device.alloc(len)?);
            stream.wait_event(&gate.passed)?;
            sink.copy_from_slice(&pattern(2, len), &stream)?;
            sinks.push(sink);
        }
        drop(gate);

        let any = CopyAttributes::new().src_access_order(AccessOrder::Any);
        let copies = |count: usize| -> Result<()> {
            let (stream, mut gpu) = (rig.stream()?, rig.device.alloc(256)?);
            for index in 0..count {
                match index % 64 {
                    0 => shared.copy_blocks_to(
                        &mut gpu,
                        64,
                        &[(3, 3), (1, 1), (2, 2), (0, 0)],
                        &rig.movers()[1].on(&stream)?,
                        any,
                    ),
                    1 => gpu.copy_from_slice(&bytes, &stream),
                    _ => shared.copy_to_with(&mut gpu, &stream, any),
                }?;
            }
            assert_eq!(gpu.to_vec(&stream)?, bytes);
            Ok(())
        };
        stays_flat(rig, "copies", 10_000_000, |count| {
            thread::scope(|scope| {
                [(); 4]
                    .map(|()| scope.spawn(|| copies(count / 4)))
                    .into_iter()
                    .try_for_each(|thread| thread.join().unwrap())
            })
        })
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_buffer_outlives_a_hundred_thousand_streams() {
    Rig::gpu().run(|rig| {
        let (mut source, mut sink) = (rig.device.alloc_pinned::<u8>(64)?, rig.device.alloc(64)?);
        source.as_mut_slice()?.fill(7);
        stays_flat(rig, "streams", 100_000, |count| {
            (0..count).try_for_each(|_| source.copy_to(&mut sink, &rig.stream()?).map(drop))?;
            assert_eq!(sink.to_vec(&rig.stream()?)?, [7; 64]);
            Ok(())
        })
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_million_pool_buffers_of_mixed_sizes_on_four_streams() {
    Rig::gpu().run(|rig| {
        let (gpu, host) =
            (rig.device.new_device_pool(64 << 20)?, rig.device.new_pinned_pool(64 << 20)?);
        let (streams, mut random) =
            ([(); 4].map(|()| rig.stream().unwrap()), fastrand::Rng::with_seed(1));
        stays_flat(rig, "allocations", 1_000_000, |count| {
            let mut alive = std::collections::VecDeque::new();
            for _ in 0..count / 2 {
                let (bits, [first, second]) =
                    (random.usize(1..20), [(); 2].map(|()| &streams[random.usize(..4)]));
                let source = gpu.alloc::<u8>(random.usize(1..1 << bits), first)?;
                alive.push_back((host.alloc_from(&source, second)?, source));
                if alive.len() > 16 {
                    alive.pop_front();
                }
            }
            assert_eq!(alive[0].0.as_slice()?[0], 0);
            rig.device.synchronize()
        })
    });
}
