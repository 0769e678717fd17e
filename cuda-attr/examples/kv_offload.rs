//! A KV cache in three tiers. A scheduler restores one request layer by layer while the model starts on it, and
//! evicts another to the host and on to the disk.

#![forbid(unsafe_code)]

use std::time::Instant;

use cuda_attr::{BlockPool, CopyAttributes, Geometry, Mover, MoverConfig, Result};

mod common;

const LAYERS: usize = 80;
const BLOCKS: usize = 128;
const BLOCK_LEN: usize = 4096;

fn contents(block: usize, layer: usize) -> u32 {
    (block * LAYERS + layer + 1) as u32
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = common::device()?;
    // The model has a tensor for each layer. The host keeps the layers of a block together.
    let tensors = (0..LAYERS).map(|_| device.alloc::<u32>(BLOCKS * BLOCK_LEN));
    let gpu = BlockPool::new(
        tensors.collect::<Result<_>>()?,
        Geometry::layer_major(1, BLOCKS, BLOCK_LEN),
    )?;
    let arena = device.alloc_pinned(LAYERS * BLOCKS * BLOCK_LEN)?;
    let host = BlockPool::new(vec![arena], Geometry::block_major(LAYERS, BLOCKS, BLOCK_LEN))?;
    let file = tempfile::tempfile()?;
    file.set_len((LAYERS * BLOCKS * BLOCK_LEN * size_of::<u32>()) as u64)?;
    let disk =
        BlockPool::in_files(&device, vec![file], Geometry::block_major(LAYERS, BLOCKS, BLOCK_LEN))?;
    for block in 0..BLOCKS {
        let mut guard = host.write_block(block)?;
        guard
            .layers_mut()
            .enumerate()
            .for_each(|(layer, values)| values.fill(contents(block, layer)));
    }

    let mut blocks = Vec::from_iter(0..BLOCKS);
    fastrand::Rng::with_seed(1).shuffle(&mut blocks);
    let (first, second) = blocks.split_at(BLOCKS / 2);
    let [first, second] =
        [first, second].map(|part| Vec::from_iter(part.iter().map(|&part| (part, part))));
    let mover = Mover::new(&device, MoverConfig::new())?;
    let (restoring, evicting, compute) =
        (device.new_stream()?, device.new_stream()?, device.new_stream()?);
    let (up, down) = (mover.on(&restoring)?, mover.on(&evicting)?);

    // The first request is on the GPU, and the host's copy of it is forgotten.
    host.copy_to(&gpu, &first, &up, CopyAttributes::new())?;
    for &(block, _) in &first {
        host.write_block(block)?.layers_mut().for_each(|values| values.fill(0));
    }

    let start = Instant::now();
    let eviction = gpu.copy_to(&host, &first, &down, CopyAttributes::new())?;
    let spill = host.copy_to(&disk, &first, &down, CopyAttributes::new())?;
    let request = Vec::from_iter(second.iter().map(|&(_, block)| block));
    for layer in 0..LAYERS {
        let landing = gpu.layers(layer..=layer)?;
        host.layers(layer..=layer)?.copy_to(&landing, &second, &up, CopyAttributes::new())?;
        // The model's kernels for this layer go here. They wait for this layer alone, on the GPU.
        landing.enqueue(&compute, &request, &[], |_stream| ())?;
    }
    tokio::try_join!(eviction.into_future(), compute.record_event()?.into_future())?;
    let together = start.elapsed();
    spill.await?;

    // The requests change places: the first comes back from the disk, into the second's blocks of the GPU.
    gpu.copy_to(&host, &second, &down, CopyAttributes::new())?;
    let moved =
        Vec::from_iter(first.iter().zip(&request).map(|(&(block, _), &free)| (block, free)));
    let back = Vec::from_iter(moved.iter().map(|&(block, free)| (free, block)));
    for &(block, _) in &first {
        host.write_block(block)?.layers_mut().for_each(|values| values.fill(0));
    }
    disk.copy_to(&gpu, &moved, &up, CopyAttributes::new())?.await?;
    gpu.copy_to(&host, &back, &down, CopyAttributes::new())?;

    for block in 0..BLOCKS {
        let guard = host.read_block(block)?;
        assert!(
            guard
                .layers()
                .enumerate()
                .all(|(layer, values)| values == [contents(block, layer); BLOCK_LEN])
        );
    }
    println!("{} blocks of 16 KiB each way; the bytes are right", BLOCKS / 2 * LAYERS);
    println!("evicting one request and restoring another took {together:.2?}");
    Ok(())
}
