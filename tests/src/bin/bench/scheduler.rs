//! Block pools as a server's scheduler uses them: layer by layer, from many threads, and with shared prefixes.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use cuda_attr::storage::OnDevice;
use cuda_attr::{BlockPool, CopyAttributes, DevicePairs, Geometry};
use cuda_attr_tests::kernels::{Kernels, argument};
use fastrand::Rng;

use crate::Result;
use crate::bench::Bench;

const NONE: CopyAttributes = CopyAttributes::new();
const SMALL_BLOCK: usize = 256;
const THREADS: usize = 8;

pub fn run(bench: &Bench) -> Result {
    type Case = fn(&Bench, &str) -> Result;
    let cases: [(&str, Case); 5] = [
        ("layerwise-restore", layerwise),
        ("pool-threads-16", |bench, name| threads(bench, name, 16)),
        ("pool-threads-1000", |bench, name| threads(bench, name, 1000)),
        ("pool-writer", writer),
        ("pool-prefixes", prefixes),
    ];
    cases
        .into_iter()
        .filter(|(name, _)| bench.wants(name))
        .try_for_each(|(name, case)| case(bench, name))
}

fn small_blocks(bench: &Bench, blocks: usize) -> Result<BlockPool<u8, OnDevice>> {
    let buffer = bench.device.alloc(blocks * SMALL_BLOCK)?;
    Ok(BlockPool::new(vec![buffer], Geometry::layer_major(1, blocks, SMALL_BLOCK))?)
}

/// Restores 80 layers of 128 blocks of 16 KiB, and runs a kernel on each layer that takes about as long.
fn layerwise(bench: &Bench, name: &str) -> Result {
    const LAYERS: usize = 80;
    const BLOCKS: usize = 128;
    const BYTES: usize = 16 << 10;
    let (device, queue) = (&bench.device, bench.mover.on(&bench.stream)?);
    let (kernels, compute) = (Kernels::load(device), device.new_stream()?);
    let tensors = (0..LAYERS)
        .map(|_| device.alloc::<u8>(BLOCKS * BYTES))
        .collect::<cuda_attr::Result<_>>()?;
    let gpu = BlockPool::new(tensors, Geometry::layer_major(1, BLOCKS, BYTES))?;
    let mut arena = device.alloc_pinned(LAYERS * BLOCKS * BYTES)?;
    arena.copy_from_slice(&bench.heap_in[..arena.len()], &bench.stream)?;
    let host = BlockPool::new(vec![arena], Geometry::block_major(LAYERS, BLOCKS, BYTES))?;
    let blocks = Vec::from_iter(0..BLOCKS);
    let pairs = Vec::from_iter(blocks.iter().map(|&block| (block, block * 37 % BLOCKS)));

    let time = |contender: &str, per_layer: Duration| -> Result<Duration> {
        let (start, nanoseconds) = (Instant::now(), per_layer.as_nanos() as u64);
        for layer in 0..LAYERS {
            let landing = gpu.layers(layer..=layer)?;
            if contender != "compute" {
                host.layers(layer..=layer)?.copy_to(&landing, &pairs, &queue, NONE)?;
            }
            if contender != "restore" {
                // SAFETY: the kernel takes one `u64`, and touches no memory.
                landing.enqueue(&compute, &blocks, &[], |raw| unsafe {
                    kernels.launch(c"stall", [1, 1], raw, &mut [argument(&nanoseconds)]);
                })?;
            }
        }
        bench.stream.synchronize().and(compute.synchronize())?;
        Ok(start.elapsed())
    };
    time("both", Duration::ZERO)?;
    let back = BlockPool::new(
        vec![device.alloc_pinned(LAYERS * BYTES)?],
        Geometry::block_major(LAYERS, 1, BYTES),
    )?;
    gpu.copy_to(&back, &[(37, 0)], &queue, NONE)?;
    if !back.read_block(0)?.layers().eq(host.read_block(1)?.layers()) {
        return Err("the layers of a block have the wrong bytes".into());
    }
    let per_layer = time("restore", Duration::ZERO)? / LAYERS as u32;
    bench.race(name, &["restore", "compute", "both"], |contender| time(contender, per_layer))
}

/// Makes `calls` copies of these pairs on a stream of its own, and waits for them.
fn copy_often(
    mover: &cuda_attr::Mover,
    pool: &BlockPool<u8, OnDevice>,
    stream: &cuda_attr::Stream,
    pairs: &[(usize, usize)],
    calls: usize,
) -> cuda_attr::Result<()> {
    let queue = mover.on(stream)?;
    (0..calls).try_for_each(|_| pool.copy_to(pool, pairs, &queue, NONE).map(drop))?;
    stream.synchronize()
}

/// Shuffled pairs for each thread, among blocks that are neighbours or else interleaved with the other threads'.
fn own_pairs(count: usize, is_interleaved: bool) -> [Vec<(usize, usize)>; THREADS] {
    let (mut blocks, mut random) = (Vec::from_iter(0..THREADS * 2 * count), Rng::with_seed(8));
    let run = if is_interleaved { blocks.len() } else { 2 * count };
    blocks.chunks_mut(run).for_each(|run| random.shuffle(run));
    let mut pairs = blocks.chunks(2).map(|pair| (pair[0], pair[1]));
    [(); THREADS].map(|()| pairs.by_ref().take(count).collect())
}

/// The time in which eight threads make 500 calls each, on one pool or on a pool each.
fn threads(bench: &Bench, name: &str, count: usize) -> Result {
    let pools = (0..THREADS)
        .map(|_| small_blocks(bench, THREADS * 2 * count))
        .collect::<Result<Vec<_>>>()?;
    let streams =
        (0..THREADS).map(|_| bench.device.new_stream()).collect::<cuda_attr::Result<Vec<_>>>()?;
    let (pairs, mover) =
        ([false, true].map(|is_interleaved| own_pairs(count, is_interleaved)), &bench.mover);
    bench.race(name, &["separate", "shared", "interleaved"], |contender| {
        let ready = &Barrier::new(THREADS + 1);
        let start = thread::scope(|scope| {
            for (index, stream) in streams.iter().enumerate() {
                let pool = &pools[if contender == "separate" { index } else { 0 }];
                let pairs = &pairs[usize::from(contender == "interleaved")][index];
                scope.spawn(move || {
                    ready.wait();
                    copy_often(mover, pool, stream, pairs, 500).expect("the copies are valid");
                });
            }
            ready.wait();
            Instant::now()
        });
        Ok(start.elapsed())
    })
}

/// The longest of 20 calls that use every block, while seven threads copy their own.
fn writer(bench: &Bench, name: &str) -> Result {
    let (pool, pairs, mover) =
        (&small_blocks(bench, THREADS * 2000)?, own_pairs(1000, false), &bench.mover);
    let (queue, indices) = (mover.on(&bench.stream)?, bench.device.alloc::<[u32; 2]>(1)?);
    bench.race(name, &["indexed"], |_| {
        thread::scope(|scope| {
            for pairs in &pairs[1..] {
                let stream = bench.device.new_stream()?;
                scope.spawn(move || {
                    copy_often(mover, pool, &stream, pairs, 1000).expect("the copies are valid")
                });
            }
            (0..20).try_fold(Duration::ZERO, |longest, _| {
                thread::sleep(Duration::from_micros(500));
                let start = Instant::now();
                pool.copy_indexed_to(pool, DevicePairs::new(&indices), &queue)?;
                Ok(longest.max(start.elapsed()))
            })
        })
    })
}

/// The host's mean time for each of 64 queued copies that read 4,096 of 16,384 blocks.
fn prefixes(bench: &Bench, name: &str) -> Result {
    const CALLS: usize = 64;
    let (source, destination) = (small_blocks(bench, 16_384)?, small_blocks(bench, CALLS * 4096)?);
    let (kernels, queue) = (Kernels::load(&bench.device), bench.mover.on(&bench.stream)?);
    let (mut blocks, mut random) = (Vec::from_iter(0..16_384), Rng::with_seed(9));
    bench.race(name, &["same", "varied"], |contender| {
        blocks.sort_unstable();
        let copies = Vec::from_iter((0..CALLS).map(|call| {
            if contender == "varied" {
                random.shuffle(&mut blocks);
            }
            Vec::from_iter(blocks.iter().copied().zip(call * 4096..(call + 1) * 4096))
        }));
        kernels.stall(&bench.stream, Duration::from_millis(30));
        let start = Instant::now();
        copies
            .iter()
            .try_for_each(|pairs| source.copy_to(&destination, pairs, &queue, NONE).map(drop))?;
        let mean = start.elapsed() / CALLS as u32;
        bench.stream.synchronize()?;
        Ok(mean)
    })
}
