//! Evicts some blocks of a KV cache to the host while it restores others, on two streams.
//!
//! Both streams work in the same tensors at once. The safe layer would order them, since it tracks
//! whole buffers; the raw layer lets us say that the blocks are disjoint.

use std::time::{Duration, Instant};

use cuda_attr::raw::{self, Direction};
use cuda_attr::{CopyAttributes, Event, MemoryKind, Mover, MoverConfig, Result, Stream};

mod common;

const LAYERS: usize = 80;
const BLOCK_BYTES: usize = 16 << 10;
const BLOCK: usize = BLOCK_BYTES / size_of::<u32>();
const BLOCKS: usize = 128;

/// Three flat arrays, as an inference server keeps them.
struct Transfer {
    sources: Vec<u64>,
    destinations: Vec<u64>,
    sizes: Vec<usize>,
    direction: Direction,
    stream: Stream,
}

impl Transfer {
    /// Moves each of `blocks`, in every layer, to the same place on the other side.
    fn new(
        from: &[u64],
        to: &[u64],
        blocks: &[usize],
        direction: Direction,
        stream: Stream,
    ) -> Self {
        let addresses = |layers: &[u64]| -> Vec<u64> {
            let offsets = blocks.iter().map(|block| (block * BLOCK_BYTES) as u64);
            offsets.flat_map(|offset| layers.iter().map(move |layer| layer + offset)).collect()
        };
        let sizes = vec![BLOCK_BYTES; blocks.len() * LAYERS];
        Self { sources: addresses(from), destinations: addresses(to), sizes, direction, stream }
    }

    /// # Safety
    ///
    /// Nothing else may use these blocks, or free them, until the stream has run the copy.
    unsafe fn start(&self, mover: &Mover) -> Result<Event> {
        let (queue, attributes) = (mover.on(&self.stream)?, [CopyAttributes::new()]);
        // SAFETY: the caller's contract.
        unsafe {
            raw::copy_batch(
                &self.sources,
                &self.destinations,
                &self.sizes,
                self.direction,
                &queue,
                &attributes,
            )
        }?;
        self.stream.record_event()
    }
}

fn contents(on_gpu: bool, layer: usize, block: usize) -> u32 {
    ((layer * BLOCKS + block) * 2 + usize::from(on_gpu) + 1) as u32
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let device = common::device()?;
    let stream = device.new_stream()?;
    let layer = |on_gpu, layer| -> Vec<u32> {
        (0..BLOCKS * BLOCK).map(|i| contents(on_gpu, layer, i / BLOCK)).collect()
    };
    let (mut gpu, mut host) = (Vec::new(), Vec::new());
    for index in 0..LAYERS {
        gpu.push(device.alloc::<u32>(BLOCKS * BLOCK)?);
        host.push(device.alloc_pinned::<u32>(BLOCKS * BLOCK)?);
        gpu[index].copy_from_slice(&layer(true, index), &stream)?;
        host[index].as_mut_slice()?.copy_from_slice(&layer(false, index));
    }
    stream.synchronize()?;

    let mut blocks = Vec::from_iter(0..BLOCKS);
    fastrand::Rng::with_seed(1).shuffle(&mut blocks);
    let (evicted, restored) = blocks.split_at(BLOCKS / 2);
    let on_gpu: Vec<_> = gpu.iter().map(|it| it.address()).collect();
    let on_host: Vec<_> = host.iter().map(|it| it.address()).collect();
    let down = Direction::new(MemoryKind::Device, MemoryKind::Pinned);
    let up = Direction::new(MemoryKind::Pinned, MemoryKind::Device);
    let evict = Transfer::new(&on_gpu, &on_host, evicted, down, device.new_stream()?);
    let restore = Transfer::new(&on_host, &on_gpu, restored, up, device.new_stream()?);
    let mover = Mover::new(&device, MoverConfig::new())?;

    let (mut in_turn, mut together) = (Vec::new(), Vec::new());
    let rounds = async {
        for _ in 0..9 {
            // SAFETY: the two sets of blocks are disjoint, each copy is awaited before its blocks
            // are used again, and the device is waited for before the buffers go.
            unsafe {
                let start = Instant::now();
                tokio::try_join!(
                    evict.start(&mover)?.into_future(),
                    restore.start(&mover)?.into_future()
                )?;
                together.push(start.elapsed());

                let start = Instant::now();
                evict.start(&mover)?.await?;
                restore.start(&mover)?.await?;
                in_turn.push(start.elapsed());
            }
        }
        Result::Ok(())
    };
    let outcome: Result<()> = rounds.await;
    device.synchronize()?;
    outcome?;

    for index in 0..LAYERS {
        let expected = |block| contents(evicted.contains(&block), index, block);
        for side in [&gpu[index].to_vec(&stream)?[..], host[index].as_slice()?] {
            assert!(
                side.chunks(BLOCK)
                    .enumerate()
                    .all(|(block, values)| values == [expected(block); BLOCK])
            );
        }
    }
    let [in_turn, together] = [in_turn, together].map(|mut times: Vec<Duration>| {
        times.sort();
        times[times.len() / 2]
    });
    println!("{} blocks of 16 KiB each way; the bytes are right", evict.sizes.len());
    println!(
        "one after the other {in_turn:.2?}, together {together:.2?}: {:.2}x",
        together.div_duration_f64(in_turn)
    );
    Ok(())
}
