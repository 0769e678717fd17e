//! Uploads with attributes, moves a batch of blocks, checks the bytes, and asks about atomics.

use cuda_attr::{
    AccessOrder, AtomicOperand, AtomicOperation, CopyAttributes, Feature, Mover, MoverConfig,
    Policy, Residence, Result,
};

mod common;

const BLOCK: usize = 1024;
const BLOCKS: usize = 256;

fn main() -> Result<()> {
    let device = common::device()?;
    let mut stream = device.new_stream()?;
    if let Err(error) = device.driver().require(Feature::CopyWithAttributes) {
        println!("\n{error}\nCarrying on under Policy::Compatible.");
        stream = stream.with_policy(Policy::Compatible);
    }

    let mut host = device.alloc_pinned::<u32>(BLOCK * BLOCKS)?;
    let mut gpu = device.alloc::<u32>(BLOCK * BLOCKS)?;
    (1..).zip(host.as_mut_slice()?).for_each(|(value, element)| *element = value);
    let attributes = CopyAttributes::new().src_access_order(AccessOrder::Any);

    println!("\nRoutes taken, each with its bytes checked:");
    let route = host.copy_to_with(&mut gpu, &stream, attributes)?;
    assert!(gpu.to_vec(&stream)? == host.as_slice()?);
    println!("  pinned buffer to device   {route}");

    let mut values = vec![7; BLOCK * BLOCKS];
    let route = gpu.copy_from_slice_with(&values, &stream, attributes)?;
    values.fill(0); // The slice is free on return.
    assert!(gpu.to_vec(&stream)?.iter().all(|&value| value == 7));
    println!("  Vec to device             {route}");

    let reversed: Vec<_> = (0..BLOCKS).map(|block| (block, BLOCKS - 1 - block)).collect();
    let route = host.copy_blocks_to(&mut gpu, BLOCK, &reversed, &stream, attributes)?;
    assert!(gpu.to_vec(&stream)?.chunks(BLOCK).rev().eq(host.as_slice()?.chunks(BLOCK)));
    println!("  {BLOCKS} blocks                {route}");

    // A mover takes the same calls, and picks the fastest route.
    let mover = Mover::new(&device, MoverConfig::new())?;
    let mut restored = device.alloc::<u32>(BLOCK * BLOCKS)?;
    let route =
        gpu.copy_blocks_to(&mut restored, BLOCK, &reversed, &mover.on(&stream)?, attributes)?;
    assert!(restored.to_vec(&stream)? == host.as_slice()?);
    println!("  {BLOCKS} blocks, by a mover    {route}");
    if let Some(error) = mover.kernel_error() {
        println!("  (the mover uses the driver, since its kernel did not load: {error})");
    }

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
