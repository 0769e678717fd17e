//! Copies buffers, slices and blocks, converts an image, moves a cache through three tiers, and asks about atomics.

use cuda_attr::{
    AccessOrder, AtomicOperand, AtomicOperation, BlockPool, CopyAttributes, Device, Feature,
    Geometry, Layout, Mover, MoverConfig, Policy, Residence, Result, Stream,
};

mod common;

const BLOCK: usize = 1024;
const BLOCKS: usize = 256;
const NONE: CopyAttributes = CopyAttributes::new();

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = common::device()?;
    let mut stream = device.new_stream()?;
    if let Err(error) = device.driver().require(Feature::CopyWithAttributes) {
        println!("\n{error}\nCarrying on under Policy::Compatible.");
        stream = stream.with_policy(Policy::Compatible);
    }
    let mover = Mover::new(&device, MoverConfig::new())?;

    println!("\nRoutes taken, each with its bytes checked:");
    copies(&stream, &mover)?;
    match mover.kernel_error() {
        Some(error) => {
            println!("  (the mover uses the driver, since its kernel did not load: {error})")
        }
        None => image(&stream, &mover)?,
    }
    cache(&stream, &mover)?;
    Ok(atomics(&device)?)
}

fn copies(stream: &Stream, mover: &Mover) -> Result<()> {
    let device = stream.device();
    let mut host = device.alloc_pinned::<u32>(BLOCK * BLOCKS)?;
    let mut gpu = device.alloc::<u32>(BLOCK * BLOCKS)?;
    (1..).zip(host.as_mut_slice()?).for_each(|(value, element)| *element = value);
    let attributes = CopyAttributes::new().src_access_order(AccessOrder::Any);

    let route = host.copy_to_with(&mut gpu, stream, attributes)?;
    assert!(gpu.to_vec(stream)? == host.as_slice()?);
    println!("  pinned buffer to device   {route}");

    let mut values = vec![7; BLOCK * BLOCKS];
    let route = gpu.copy_from_slice_with(&values, stream, attributes)?;
    values.fill(0); // The slice is free on return.
    assert!(gpu.to_vec(stream)?.iter().all(|&value| value == 7));
    println!("  Vec to device             {route}");

    let reversed: Vec<_> = (0..BLOCKS).map(|block| (block, BLOCKS - 1 - block)).collect();
    let route = host.copy_blocks_to(&mut gpu, BLOCK, &reversed, stream, attributes)?;
    assert!(gpu.to_vec(stream)?.chunks(BLOCK).rev().eq(host.as_slice()?.chunks(BLOCK)));
    println!("  {BLOCKS} blocks                {route}");

    // A mover takes the same calls, and picks the fastest route.
    let mut restored = device.alloc::<u32>(BLOCK * BLOCKS)?;
    let route =
        gpu.copy_blocks_to(&mut restored, BLOCK, &reversed, &mover.on(stream)?, attributes)?;
    assert!(restored.to_vec(stream)? == host.as_slice()?);
    println!("  {BLOCKS} blocks, by a mover    {route}");
    Ok(())
}

/// From rows of RGB bytes to planes of `f32`, in one copy.
fn image(stream: &Stream, mover: &Mover) -> Result<()> {
    let (device, pixels) = (stream.device(), [10_u8, 20, 30].repeat(64 * 64));
    let mut planes = device.alloc::<f32>(pixels.len())?;
    let from = Layout::contiguous(&[64, 64, 3])?.permute(&[2, 0, 1])?;
    let (to, queue) = (Layout::contiguous(from.shape())?, mover.on(stream)?);
    let route = device.wrap_slice(&pixels)?.converted()?.copy_strided_to(
        &mut planes,
        from,
        to,
        &queue,
        NONE,
    )?;
    assert!(planes.to_vec(stream)? == [10.0, 20.0, 30.0].map(|value| [value; 64 * 64]).concat());
    println!("  u8 pixels to f32 planes   {route}");
    Ok(())
}

/// Takes two blocks to the device, and one on to the disk and back to the host. The pools order the copies.
fn cache(stream: &Stream, mover: &Mover) -> Result<(), Box<dyn std::error::Error>> {
    const LAYERS: usize = 80;
    let (device, queue) = (stream.device(), mover.on(stream)?);
    let tensors = (0..LAYERS).map(|_| device.alloc::<u32>(4 * BLOCK)).collect::<Result<_>>()?;
    let gpu = BlockPool::new(tensors, Geometry::layer_major(1, 4, BLOCK))?;
    // With the layers of a block together, the copy engines cross the link, which spares a running model.
    let whole = Geometry::block_major(LAYERS, 4, BLOCK);
    let host = BlockPool::new(vec![device.alloc_pinned(LAYERS * 4 * BLOCK)?], whole)?;
    let file = tempfile::tempfile()?;
    file.set_len((LAYERS * 4 * BLOCK * size_of::<u32>()) as u64)?;
    let disk = BlockPool::in_files(device, vec![file], whole)?;

    host.write_block(0)?.layers_mut().for_each(|layer| layer.fill(7));
    let restore = host.copy_to(&gpu, &[(0, 3), (1, 1)], &queue, NONE)?;
    let spill = gpu.copy_to(&disk, &[(3, 0)], &queue, NONE)?;
    disk.copy_to(&host, &[(0, 2)], &queue, NONE)?;
    assert!(host.read_block(2)?.layers().all(|layer| layer == [7; BLOCK]));
    println!("  cache blocks to device    {}", restore.route());
    println!("  a cache block to disk     {}", spill.route());
    Ok(())
}

fn atomics(device: &Device) -> Result<()> {
    println!("\nAtomics that are native on the link to the host:");
    match device.host_atomic_capabilities(AtomicOperation::ALL) {
        Ok(table) => table.to_string().lines().for_each(|line| println!("  {line}")),
        Err(error) => println!("  {error}"),
    }
    println!("\nMay a kernel add an f32 to memory that the host uses too?");
    let facts = device.driver().atomic_facts()?;
    for residence in [Residence::MappedHost, Residence::Managed] {
        let plan = facts.plan(AtomicOperation::FloatAdd, AtomicOperand::F32, residence, &[0])?;
        println!("  {residence:?}: {plan}");
    }
    Ok(())
}
