//! Memory stays flat under long use. These are for a GPU: `soak --ignored`.

use std::time::Duration;
use std::{fs, thread};

use cuda_attr::{AccessOrder, CopyAttributes, Result};
use cuda_attr_tests::kernels::with_context;
use cuda_attr_tests::{Rig, ok, pattern};

/// Growth below this is the allocators' own noise. A leak of 16 bytes a stream would exceed it.
const SLACK: i64 = 1 << 20;
const RING_BYTES: usize = 16 << 20;

/// Resident host bytes, and used device bytes.
fn usage(rig: &Rig) -> [i64; 2] {
    let status = fs::read_to_string("/proc/self/statm").unwrap();
    let pages: i64 = status.split(' ').nth(1).unwrap().parse().unwrap();
    let (mut free, mut total) = (0, 0);
    // SAFETY: both are writable.
    with_context(&rig.device, || unsafe {
        ok!(rig.driver, cuMemGetInfo_v2(&mut free, &mut total))
    });
    [pages * 4096, (total - free) as i64]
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
    assert!(growth.iter().all(|&it| it < SLACK));
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn ten_million_copies_from_four_threads() {
    Rig::gpu().run(|rig| {
        let (bytes, mut shared) = (pattern(1, 256), rig.device.alloc_pinned(256)?);
        shared.as_mut_slice()?.copy_from_slice(&bytes);
        // The upload ring is bounded, but allocates a slot only when it first needs it.
        let (stream, ring) = (rig.stream()?, pattern(2, RING_BYTES));
        let mut sink = rig.device.alloc(RING_BYTES)?;
        rig.kernels.stall(&stream, Duration::from_millis(500));
        sink.copy_from_slice(&ring, &stream)?;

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
                    .try_for_each(|it| it.join().unwrap())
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
