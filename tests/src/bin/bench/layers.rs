//! Block pools with a tensor for each layer on the device.

use std::slice;
use std::time::Instant;

use cuda_attr::storage::OwnedStorage;
use cuda_attr::{Batch, BlockPool, CopyAttributes, Geometry};
use fastrand::Rng;

use crate::Result;
use crate::bench::{Bench, Place};
use crate::blocks::{Case, D2D, H2D};

const NONE: CopyAttributes = CopyAttributes::new();

pub fn run(bench: &Bench) -> Result {
    for (kind, layers, count, bytes) in
        [("h2d", 80, 16, 16_384), ("h2d", 80, 1024, 4096), ("cow", 160, 8, 16_384)]
    {
        let name = format!("{kind}-layers-{layers}x{count}x{bytes}");
        if bench.wants(&name) {
            race(
                bench,
                &name,
                layers,
                Case { direction: if kind == "cow" { D2D } else { H2D }, count, bytes },
            )?;
        }
    }
    for is_whole in [true, false] {
        refilled_batch(bench, is_whole)?;
    }
    if bench.wants("pool-size") { pool_size(bench) } else { Ok(()) }
}

/// Disjoint sources and destinations.
fn pairs(random: &mut Rng, count: usize, blocks: usize) -> Vec<(usize, usize)> {
    let mut chosen = Vec::with_capacity(2 * count);
    while chosen.len() < 2 * count {
        chosen.extend(Some(random.usize(..blocks)).filter(|block| !chosen.contains(block)));
    }
    chosen.chunks(2).map(|pair| (pair[0], pair[1])).collect()
}

fn race(bench: &Bench, name: &str, layers: usize, case: Case) -> Result {
    let (Case { count, bytes, .. }, device) = (case, &bench.device);
    let (blocks, queue) = ((2 * count).max(256), bench.mover.on(&bench.stream)?);
    let geometry = Geometry::layer_major(layers, blocks, bytes);
    let mut arena = device.alloc_pinned(layers * blocks * bytes)?;
    arena.copy_from_slice(&bench.heap_in[..arena.len()], &bench.stream)?;
    let host = BlockPool::new(vec![arena], geometry)?;
    let tensors =
        (0..layers).map(|_| device.alloc(blocks * bytes)).collect::<cuda_attr::Result<_>>()?;
    let gpu = BlockPool::new(tensors, Geometry::layer_major(1, blocks, bytes))?;
    let same = Vec::from_iter((0..blocks).map(|index| (index, index)));
    host.copy_to(&gpu, &same, &queue, NONE)?.wait()?;

    let whole = Case { count: 1, bytes: layers * count * bytes, ..case };
    let time = |contender: &str, pairs: &[_]| match contender {
        "contiguous" => whole.time(bench, contender, &[(0, 0)]),
        _ => bench.until_done(|| {
            let queue: &dyn cuda_attr::Queue =
                if contender == "pool" { &queue } else { &bench.stream };
            match case.direction == D2D {
                true => gpu.copy_to(&gpu, pairs, &queue, NONE)?,
                false => host.copy_to(&gpu, pairs, &queue, NONE)?,
            };
            Ok(())
        }),
    };
    let mut random = Rng::with_seed(4);
    let back = BlockPool::new(vec![device.alloc_pinned(layers * blocks * bytes)?], geometry)?;
    for contender in ["pool", "pool-driver"] {
        let pairs = pairs(&mut random, count, blocks);
        host.copy_to(&gpu, &same, &queue, NONE)?;
        time(contender, &pairs)?;
        gpu.copy_to(&back, &same, &queue, NONE)?;
        for (from, to) in pairs {
            if !back.read_block(to)?.layers().eq(host.read_block(from)?.layers()) {
                return Err("a pool moved the wrong bytes".into());
            }
        }
    }
    // The driver's calls take long enough to leave the CPU's caches cold, so they race apart.
    for contenders in [&["pool", "contiguous"][..], &["pool-driver"]] {
        bench.race(name, contenders, |contender| {
            time(contender, &pairs(&mut random, count, blocks))
        })?;
    }
    Ok(())
}

/// 1,024 blocks of 80 layers of 4 KiB, as a `Batch` that is filled anew for each call.
fn refilled_batch(bench: &Bench, is_whole: bool) -> Result {
    const LAYERS: usize = 80;
    const BLOCKS: usize = 1024;
    const BYTES: usize = 4096;
    let name = format!("batch-refilled-{}", if is_whole { "whole" } else { "scattered" });
    if !bench.wants(&name) {
        return Ok(());
    }
    let (queue, mut batch) = (bench.mover.on(&bench.stream)?, Batch::new());
    let pairs = Case { direction: H2D, count: BLOCKS, bytes: BYTES }.pairs(&mut Rng::with_seed(4));
    let offsets = || {
        pairs.iter().flat_map(|&(from, to)| {
            (0..LAYERS).map(move |layer| {
                let on_host = if is_whole { from * LAYERS + layer } else { layer * BLOCKS + from };
                (on_host * BYTES, (layer * BLOCKS + to) * BYTES)
            })
        })
    };
    let whole = Case { direction: H2D, count: 1, bytes: LAYERS * BLOCKS * BYTES };
    let mut time = |contender: &str| match contender {
        "contiguous" => whole.time(bench, contender, &[(0, 0)]),
        _ => bench.until_done(|| {
            batch.clear();
            offsets().try_for_each(|(from, to)| batch.push((0, from), (0, to), BYTES, NONE))?;
            let gpu = &mut bench.outputs.borrow_mut().gpu;
            Ok(batch
                .submit(slice::from_ref(&bench.host_in), slice::from_mut(gpu), &queue)
                .map(drop)?)
        }),
    };
    let has_moved = |found: &[u8]| {
        offsets().all(|(from, to)| found[to..][..BYTES] == bench.heap_in[from..][..BYTES])
    };
    bench.verify((Place::Gpu, whole.bytes), || time("mover").map(drop), has_moved)?;
    bench.race(&name, &["mover", "contiguous"], time)
}

/// The time of the call alone, for 64 pairs in pools of two sizes.
fn pool_size(bench: &Bench) -> Result {
    fn pool(bench: &Bench, blocks: usize) -> Result<BlockPool<u8, impl OwnedStorage>> {
        Ok(BlockPool::new(
            vec![bench.device.alloc(blocks * 256)?],
            Geometry::layer_major(1, blocks, 256),
        )?)
    }
    let (pools, mut random) = ([pool(bench, 1000)?, pool(bench, 1_000_000)?], Rng::with_seed(5));
    let queue = bench.mover.on(&bench.stream)?;
    bench.race("pool-size", &["1000", "1000000"], |contender| {
        let pool = &pools[usize::from(contender == "1000000")];
        let (pairs, start) = (pairs(&mut random, 64, pool.block_count()), Instant::now());
        let transfer = pool.copy_to(pool, &pairs, &queue, NONE)?;
        let taken = start.elapsed();
        transfer.wait()?;
        Ok(taken)
    })
}
