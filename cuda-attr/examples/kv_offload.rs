//! A scheduler evicts some blocks of a KV cache to the host while it restores others, on two streams
//! that share the pools.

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
async fn main() -> Result<()> {
    let device = common::device()?;
    // The model has a tensor for each layer. The host keeps the layers of a block together.
    let tensors = (0..LAYERS).map(|_| device.alloc::<u32>(BLOCKS * BLOCK_LEN));
    let gpu = BlockPool::new(
        tensors.collect::<Result<_>>()?,
        Geometry::layer_major(1, BLOCKS, BLOCK_LEN),
    )?;
    let arena = device.alloc_pinned(LAYERS * BLOCKS * BLOCK_LEN)?;
    let host = BlockPool::new(vec![arena], Geometry::block_major(LAYERS, BLOCKS, BLOCK_LEN))?;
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
    let (restoring, evicting) = (device.new_stream()?, device.new_stream()?);

    let scheduler = tokio::spawn({
        let (gpu, host) = (gpu.clone(), host.clone());
        async move {
            let (up, down) = (mover.on(&restoring)?, mover.on(&evicting)?);
            let restore = |pairs| host.copy_to(&gpu, pairs, &up, CopyAttributes::new());
            let evict = |pairs| gpu.copy_to(&host, pairs, &down, CopyAttributes::new());
            restore(&first)?;
            // This waits for that block's restore alone. The eviction below brings its bytes back.
            host.write_block(first[0].0)?.layer_mut(0)?.fill(0);
            // The pools order work on one block, so only the last transfer needs awaiting.
            restore(&second)?;
            evict(&first)?;
            evict(&second)?.await?;

            let start = Instant::now();
            evict(&first)?.await?;
            restore(&second)?.await?;
            let in_turn = start.elapsed();
            tokio::try_join!(evict(&first)?.into_future(), restore(&second)?.into_future())?;
            Result::<_>::Ok((in_turn, start.elapsed() - in_turn))
        }
    });
    let (in_turn, together) = scheduler.await.expect("the scheduler does not panic")?;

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
    println!("one after the other {in_turn:.2?}, together {together:.2?}");
    Ok(())
}
