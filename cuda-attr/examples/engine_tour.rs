//! Shows the engine: a mover scatters blocks and converts an image, and block pools take a cache through three tiers.

use cuda_attr::{BlockPool, CopyAttributes, Geometry, Layout, Mover, MoverConfig, Result, Stream};

mod common;

const BLOCK: usize = 1024;
const BLOCKS: usize = 256;
const NO_HINTS: CopyAttributes = CopyAttributes::new();

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = common::device()?;
    let stream = device.new_stream()?;
    let mover = Mover::new(&device, MoverConfig::new())?;

    println!("\nThe route of each copy, whose bytes are checked:");
    blocks(&stream, &mover)?;
    match mover.kernel_error() {
        Some(error) => {
            println!("  (the mover uses the driver, since its kernel did not load: {error})")
        }
        None => image(&stream, &mover)?,
    }
    cache(&stream, &mover)
}

/// A mover takes the same calls as a stream, and picks the fastest route.
fn blocks(stream: &Stream, mover: &Mover) -> Result<()> {
    let device = stream.device();
    let host = device.register(Vec::from_iter(0..(BLOCK * BLOCKS) as u32))?;
    let mut gpu = device.alloc::<u32>(BLOCK * BLOCKS)?;
    let reversed = Vec::from_iter((0..BLOCKS).map(|block| (block, BLOCKS - 1 - block)));
    let route = host.copy_blocks_to(&mut gpu, BLOCK, &reversed, &mover.on(stream)?, NO_HINTS)?;
    assert!(gpu.to_vec(stream)?.chunks(BLOCK).rev().eq(host.as_slice()?.chunks(BLOCK)));
    println!("  {BLOCKS} scattered blocks      {route}");
    Ok(())
}

/// From rows of RGB bytes to planes of `f32`, in one copy.
fn image(stream: &Stream, mover: &Mover) -> Result<()> {
    let pixels = [10_u8, 20, 30].repeat(64 * 64);
    let mut planes = stream.device().alloc::<f32>(pixels.len())?;
    let channels_first = Layout::contiguous(&[64, 64, 3])?.permute(&[2, 0, 1])?;
    let packed = Layout::contiguous(channels_first.shape())?;

    let queue = mover.on(stream)?;
    let source = stream.device().wrap_slice(&pixels)?;
    let source = source.converted()?;
    let route = source.copy_strided_to(&mut planes, channels_first, packed, &queue, NO_HINTS)?;
    assert!(planes.to_vec(stream)? == [10.0, 20.0, 30.0].map(|value| [value; 64 * 64]).concat());
    println!("  u8 pixels to f32 planes   {route}");
    Ok(())
}

/// Takes two blocks to the device, and one on to the disk and back to the host. The pools order the copies.
fn cache(stream: &Stream, mover: &Mover) -> Result<(), Box<dyn std::error::Error>> {
    const LAYERS: usize = 80;
    let device = stream.device();
    let queue = mover.on(stream)?;
    let tensors = (0..LAYERS).map(|_| device.alloc::<u32>(4 * BLOCK)).collect::<Result<_>>()?;
    let gpu = BlockPool::new(tensors, Geometry::layer_major(1, 4, BLOCK))?;
    // With the layers of a block together, the copy engines cross the link, which spares a running model.
    let whole_blocks = Geometry::block_major(LAYERS, 4, BLOCK);
    let host = BlockPool::new(vec![device.alloc_pinned(LAYERS * 4 * BLOCK)?], whole_blocks)?;
    let disk = BlockPool::in_files(device, vec![tempfile::tempfile()?], whole_blocks)?;

    host.write_block(0)?.layers_mut().for_each(|layer| layer.fill(7));
    let restore = host.copy_to(&gpu, &[(0, 3), (1, 1)], &queue, NO_HINTS)?;
    let spill = gpu.copy_to(&disk, &[(3, 0)], &queue, NO_HINTS)?;
    disk.copy_to(&host, &[(0, 2)], &queue, NO_HINTS)?;
    assert!(host.read_block(2)?.layers().all(|layer| layer == [7; BLOCK]));
    println!("  cache blocks to device    {}", restore.route());
    println!("  a cache block to disk     {}", spill.route());
    Ok(())
}
