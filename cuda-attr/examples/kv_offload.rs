//! A KV cache in three tiers. A scheduler evicts one request to the host and on to the disk, while it restores another
//! layer by layer. Then the server restarts, finds the first request's blocks on the disk by their keys, and restores
//! them.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::time::Instant;

use cuda_attr::storage::{InFiles, OnDevice, Pinned};
use cuda_attr::{
    BlockKey, BlockPool, CopyAttributes, Device, DiskOptions, Geometry, Mover, MoverConfig, Result,
};

mod common;

const LAYERS: usize = 80;
const BLOCKS: usize = 128;
const BLOCK_LEN: usize = 4096;
const NO_HINTS: CopyAttributes = CopyAttributes::new();

/// The blocks of the two requests, on the host and on the GPU.
const IDLE_REQUEST: Range<usize> = 0..BLOCKS / 2;
const NEXT_REQUEST: Range<usize> = BLOCKS / 2..BLOCKS;

struct Cache {
    gpu: BlockPool<u32, OnDevice>,
    host: BlockPool<u32, Pinned>,
    disk: BlockPool<u32, InFiles>,
    mover: Mover,
}

impl Cache {
    fn open(device: &Device, path: &Path) -> Result<Self> {
        // The model has a tensor for each layer. The host and the disk keep the layers of a block together.
        let tensors =
            (0..LAYERS).map(|_| device.alloc(BLOCKS * BLOCK_LEN)).collect::<Result<_>>()?;
        let whole_blocks = Geometry::block_major(LAYERS, BLOCKS, BLOCK_LEN);
        let host_memory = device.alloc_pinned(LAYERS * BLOCKS * BLOCK_LEN)?;
        let disk_options = DiskOptions::new().identity("example model, rank 0");
        Ok(Self {
            gpu: BlockPool::new(tensors, Geometry::layer_major(1, BLOCKS, BLOCK_LEN))?,
            host: BlockPool::new(vec![host_memory], whole_blocks)?,
            disk: disk_options.open(device, path, whole_blocks)?,
            mover: Mover::new(device, MoverConfig::new())?,
        })
    }
}

/// Stands for the hash of all the tokens up to the end of a block.
fn prefix_hash(block: usize) -> BlockKey {
    BlockKey::from(0x5eed_0000 + block as u64)
}

/// Stands for the keys and values that the model computed.
fn contents(block: usize, layer: usize) -> u32 {
    (block * LAYERS + layer + 1) as u32
}

fn same_blocks(blocks: Range<usize>) -> Vec<(usize, usize)> {
    blocks.map(|block| (block, block)).collect()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = common::device()?;
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("kv.cache");
    swap_requests(&device, Cache::open(&device, &path)?).await?;
    // Nothing but the file is left of the first cache.
    resume_after_restart(&device, Cache::open(&device, &path)?).await?;
    Ok(())
}

async fn swap_requests(device: &Device, Cache { gpu, host, disk, mover }: Cache) -> Result<()> {
    let restoring = device.new_stream()?;
    let evicting = device.new_stream()?;
    let compute = device.new_stream()?;
    let up = mover.on(&restoring)?;
    let down = mover.on(&evicting)?;
    let idle = same_blocks(IDLE_REQUEST);
    let next = same_blocks(NEXT_REQUEST);

    // To begin with, the idle request is only on the GPU.
    for block in IDLE_REQUEST {
        let mut guard = host.write_block(block)?;
        for (layer, values) in guard.layers_mut().enumerate() {
            values.fill(contents(block, layer));
        }
    }
    host.copy_to(&gpu, &idle, &up, NO_HINTS)?;
    for block in IDLE_REQUEST {
        host.write_block(block)?.layers_mut().for_each(|values| values.fill(0));
    }

    let start = Instant::now();
    let eviction = gpu.copy_to(&host, &idle, &down, NO_HINTS)?;
    let under_keys = disk.keyed(IDLE_REQUEST.map(|block| (block, prefix_hash(block))))?;
    let spill = host.copy_to(&under_keys, &idle, &down, NO_HINTS)?;
    let model_reads = Vec::from_iter(NEXT_REQUEST);
    for layer in 0..LAYERS {
        let landing = gpu.layers(layer..=layer)?;
        host.layers(layer..=layer)?.copy_to(&landing, &next, &up, NO_HINTS)?;
        // The model's kernels for this layer go here. They wait for this layer alone, on the GPU.
        landing.enqueue(&compute, &model_reads, &[], |_stream| ())?;
    }
    tokio::try_join!(eviction.into_future(), compute.record_event()?.into_future())?;
    println!("evicting one request and restoring another took {:.2?}", start.elapsed());

    spill.await?;
    disk.sync()
}

async fn resume_after_restart(
    device: &Device,
    Cache { gpu, host, disk, mover }: Cache,
) -> Result<()> {
    let stream = device.new_stream()?;
    let queue = mover.on(&stream)?;
    let stored = disk.stored_blocks()?;
    let by_key: HashMap<BlockKey, usize> =
        stored.iter().filter_map(|stored| Some((stored.key?, stored.block))).collect();

    // The request comes back. Its blocks go to whichever blocks of the GPU are free.
    let start = Instant::now();
    let wanted = IDLE_REQUEST.map(prefix_hash);
    let found = Vec::from_iter(wanted.map_while(|key| Some((*by_key.get(&key)?, key))));
    let pairs = Vec::from_iter(found.iter().map(|&(block, _)| block).zip(NEXT_REQUEST));
    disk.keyed(found)?.copy_to(&gpu, &pairs, &queue, NO_HINTS)?.await?;
    println!(
        "after a restart, {} blocks came back from the disk in {:.2?}",
        pairs.len(),
        start.elapsed()
    );

    gpu.copy_to(&host, &Vec::from_iter(NEXT_REQUEST.zip(IDLE_REQUEST)), &queue, NO_HINTS)?;
    for block in IDLE_REQUEST {
        let guard = host.read_block(block)?;
        for (layer, values) in guard.layers().enumerate() {
            assert!(values == [contents(block, layer); BLOCK_LEN]);
        }
    }
    println!("the bytes are right");
    Ok(())
}
