//! Puts a decode step's copy-on-write of a few blocks, in every layer of a KV cache, into a CUDA graph. cudarc captures
//! the copy once, and each launch reads new indices from the GPU. This example needs a GPU.

use std::error::Error;
use std::time::Instant;

use cuda_attr::{
    BlockPool, CopyAttributes, DevicePairs, Driver, Geometry, Mover, MoverConfig, Stream,
};
use cudarc::driver::CudaContext;
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};

const LAYERS: usize = 160;
const BLOCKS: usize = 32;
const BLOCK_LEN: usize = 4096;
const MAX_PAIRS: usize = 8;

fn contents(block: usize, layer: usize) -> u32 {
    (block * LAYERS + layer) as u32
}

fn main() -> Result<(), Box<dyn Error>> {
    // cudarc panics where there is no driver, so this comes first.
    let device = Driver::load()?.device(0)?;
    let cudarc_stream = CudaContext::new(0)?.new_stream()?;
    let stream = Stream::try_from(&cudarc_stream)?;
    let mover = Mover::new(&device, MoverConfig::new())?;
    // SAFETY: the graph is launched on this stream, and no other uses the cache or the indices.
    let queue = unsafe { mover.on(&stream)?.capturable() };

    let tensors =
        (0..LAYERS).map(|_| device.alloc::<u32>(BLOCKS * BLOCK_LEN)).collect::<Result<_, _>>()?;
    let cache = BlockPool::new(tensors, Geometry::layer_major(1, BLOCKS, BLOCK_LEN))?;
    let arena = device.alloc_pinned(LAYERS * BLOCKS * BLOCK_LEN)?;
    let host = BlockPool::new(vec![arena], Geometry::block_major(LAYERS, BLOCKS, BLOCK_LEN))?;
    for block in 0..BLOCKS {
        for (layer, values) in host.write_block(block)?.layers_mut().enumerate() {
            values.fill(contents(block, layer));
        }
    }
    let all = Vec::from_iter((0..BLOCKS).map(|block| (block, block)));
    host.copy_to(&cache, &all, &queue, CopyAttributes::new())?;

    let mut pairs = device.alloc::<[u32; 2]>(MAX_PAIRS)?;
    let mut count = device.alloc::<u32>(1)?;
    cudarc_stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    cache.copy_indexed_to(&cache, DevicePairs::new(&pairs).count(&count), &queue)?;
    let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let graph = cudarc_stream.end_capture(flags)?.ok_or("nothing was captured")?;

    // For each block, the block whose original contents it should hold now.
    let mut origins = Vec::from_iter(0..BLOCKS);
    let mut times = Vec::new();
    let mut random = fastrand::Rng::with_seed(1);
    let mut blocks = Vec::from_iter(0..BLOCKS as u32);
    for used in [8, 3, 8, 0, 8, 8, 1, 8, 8] {
        random.shuffle(&mut blocks);
        let chosen = &blocks.as_chunks::<2>().0[..MAX_PAIRS];
        for &[from, to] in &chosen[..used] {
            origins[to as usize] = origins[from as usize];
        }
        // In a server, a kernel earlier in the graph would write these.
        pairs.copy_from_slice(chosen, &stream)?;
        count.copy_from_slice(&[used as u32], &stream)?;
        stream.synchronize()?;
        let start = Instant::now();
        graph.launch()?;
        stream.synchronize()?;
        times.push(start.elapsed());
    }

    cache.copy_to(&host, &all, &queue, CopyAttributes::new())?;
    for (block, &origin) in origins.iter().enumerate() {
        let found = host.read_block(block)?;
        for (layer, values) in found.layers().enumerate() {
            assert!(values == [contents(origin, layer); BLOCK_LEN]);
        }
    }
    times.sort();
    println!(
        "up to {MAX_PAIRS} pairs in {LAYERS} tensors take {:.1?} a step; the bytes are right",
        times[times.len() / 2]
    );
    Ok(())
}
