//! A disk tier's transfers: blocks from a cached file, a file to pinned memory, and `O_DIRECT`.

use std::fs::File;
use std::io::Write;
use std::ops::ControlFlow::Continue;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{slice, thread};

use cuda_attr::{BlockPool, CopyAttributes, FileBatch, Geometry};
use tempfile::NamedTempFile;

use crate::Result;
use crate::bench::{Bench, Outputs, POOL_BYTES, Place, copying_threads};

const CACHED_BYTES: usize = 256 << 20;

pub fn run(bench: &Bench) -> Result {
    type Case = fn(&Bench, &str, &NamedTempFile) -> Result;
    let cases: [(&str, Case, usize); 3] = [
        ("file-pool-256m", pool, CACHED_BYTES),
        ("file-pinned-256m", pinned, CACHED_BYTES),
        ("file-direct", direct, POOL_BYTES),
    ];
    for (name, case, bytes) in cases.into_iter().filter(|(name, ..)| bench.wants(name)) {
        let mut file = NamedTempFile::new()?;
        file.write_all(&bench.heap_in[..bytes])?;
        file.write_all(&bench.heap_in[..4096])?;
        // Writing back would compete with the timed reads.
        file.as_file().sync_all()?;
        case(bench, name, &file)?;
    }
    Ok(())
}

/// 256 shuffled blocks of 64 layers of 16 KiB, to a tensor for each layer.
fn pool(bench: &Bench, name: &str, file: &NamedTempFile) -> Result {
    const LAYERS: usize = 64;
    const BLOCKS: usize = 256;
    const BYTES: usize = CACHED_BYTES / LAYERS / BLOCKS;
    let (device, queue, none) =
        (&bench.device, bench.mover.on(&bench.stream)?, CopyAttributes::new());
    let tensors = || {
        (0..LAYERS)
            .map(|_| device.alloc::<u8>(BLOCKS * BYTES))
            .collect::<cuda_attr::Result<Vec<_>>>()
    };
    let (gpu, mut buffers) =
        (BlockPool::new(tensors()?, Geometry::layer_major(1, BLOCKS, BYTES))?, tensors()?);
    let geometry = Geometry::block_major(LAYERS, BLOCKS, BYTES);
    let disk = BlockPool::in_raw_files(device, vec![file.reopen()?], geometry)?;
    let (pairs, mut batch) =
        (Vec::from_iter((0..BLOCKS).map(|block| (block * 37 % BLOCKS, block))), FileBatch::new());
    for (&(from, to), layer) in
        pairs.iter().flat_map(|pair| (0..LAYERS).map(move |layer| (pair, layer)))
    {
        batch.push((0, ((from * LAYERS + layer) * BYTES) as u64), (layer, to * BYTES), BYTES)?;
    }
    bench.race(name, &["batch", "pool"], |contender| {
        bench.until_done(|| match contender {
            "pool" => Ok(disk.copy_to(&gpu, &pairs, &queue, none)?.wait()?),
            _ => Ok(batch
                .read(&[file.as_file()], &mut buffers, &queue, |_| Continue(()))
                .map(drop)?),
        })
    })?;

    let (back, found) = (
        Vec::from_iter(pairs.iter().map(|&(from, to)| (to, from))),
        BlockPool::new(vec![device.alloc_pinned(CACHED_BYTES)?], geometry)?,
    );
    for filled in [gpu, BlockPool::new(buffers, Geometry::layer_major(1, BLOCKS, BYTES))?] {
        filled.copy_to(&found, &back, &queue, none)?;
        for (block, expected) in bench.heap_in[..CACHED_BYTES].chunks(LAYERS * BYTES).enumerate() {
            if !found.read_block(block)?.layers().eq(expected.chunks(BYTES)) {
                return Err("a block from a file has the wrong bytes".into());
            }
        }
    }
    Ok(())
}

/// Fills `memory` from the start of the file, by reads of `bytes` each on this many threads.
fn read_on_threads(file: &File, memory: &mut [u8], threads: usize, bytes: usize) -> Duration {
    on_threads(memory, threads, bytes, |part, offset| file.read_exact_at(part, offset))
}

/// Gives `call` each part of `memory` with its offset, on this many threads.
pub fn on_threads(
    memory: &mut [u8],
    threads: usize,
    bytes: usize,
    call: impl Fn(&mut [u8], u64) -> std::io::Result<()> + Sync,
) -> Duration {
    let parts = Vec::from_iter(memory.chunks_mut(bytes).map(std::sync::Mutex::new));
    let (next, ready) = (AtomicUsize::new(0), std::sync::Barrier::new(threads + 1));
    let start = thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                ready.wait();
                while let index = next.fetch_add(1, Ordering::Relaxed)
                    && let Some(part) = parts.get(index)
                {
                    call(&mut part.lock().unwrap(), (index * bytes) as u64)
                        .expect("the file is that long");
                }
            });
        }
        ready.wait();
        Instant::now()
    });
    start.elapsed()
}

fn pinned(bench: &Bench, name: &str, file: &NamedTempFile) -> Result {
    let (queue, mut batch) = (bench.mover.on(&bench.stream)?, FileBatch::new());
    batch.push((0, 0), (0, 0), CACHED_BYTES)?;
    let time = |contender: &str| {
        let host = &mut bench.outputs.borrow_mut().host;
        match contender {
            "threads" => Ok(read_on_threads(
                file.as_file(),
                &mut host.as_mut_slice()?[..CACHED_BYTES],
                copying_threads(),
                2 << 20,
            )),
            _ => bench.until_done(|| {
                Ok(batch
                    .read(&[file.as_file()], slice::from_mut(host), &queue, |_| Continue(()))
                    .map(drop)?)
            }),
        }
    };
    for contender in ["threads", "mover"] {
        bench.verify(
            (Place::Host, CACHED_BYTES),
            || time(contender).map(drop),
            |found| found == &bench.heap_in[..CACHED_BYTES],
        )?;
    }
    bench.race(name, &["threads", "mover"], time)
}

/// `raw` reads whole pages into pinned memory, in the fastest of several ways.
fn direct(bench: &Bench, name: &str, file: &NamedTempFile) -> Result {
    const OFFSET: usize = 89;
    let direct = File::options().read(true).custom_flags(libc::O_DIRECT).open(file.path())?;
    let (queue, mut batch) = (bench.mover.on(&bench.stream)?, FileBatch::new());
    batch.push((0, OFFSET as u64), (0, 0), POOL_BYTES)?;
    let time = |way: Option<(usize, usize)>| {
        let Outputs { host, gpu, .. } = &mut *bench.outputs.borrow_mut();
        match way {
            Some((threads, bytes)) => {
                Ok(read_on_threads(&direct, host.as_mut_slice()?, threads, bytes))
            }
            None => bench.until_done(|| {
                Ok(batch
                    .read(&[&direct], slice::from_mut(gpu), &queue, |_| Continue(()))
                    .map(drop)?)
            }),
        }
    };
    bench.verify(
        (Place::Gpu, POOL_BYTES),
        || time(None).map(drop),
        |found| {
            found.starts_with(&bench.heap_in[OFFSET..]) && found.ends_with(&bench.heap_in[..OFFSET])
        },
    )?;
    let ways = [(4, 8 << 20), (16, 1 << 20), (16, 8 << 20), (32, 2 << 20)]
        .map(|way| Ok((time(Some(way))?, way)));
    let fastest =
        ways.into_iter().collect::<Result<Vec<_>>>()?.into_iter().min().map(|(_, way)| way);
    bench.race(name, &["raw", "mover"], |contender| time(fastest.filter(|_| contender == "raw")))
}
