//! Shows the core: copies with attributes, what an old driver says about them, and which atomics work.

use cuda_attr::{
    AccessOrder, AtomicOperand, AtomicOperation, CopyAttributes, Device, Feature, Policy,
    Residence, Result, Stream,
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
    copies(&stream)?;
    atomics(&device)
}

fn copies(stream: &Stream) -> Result<()> {
    println!("\nThe route of each copy, whose bytes are checked:");
    let device = stream.device();
    let host = device.register(Vec::from_iter(0..(BLOCK * BLOCKS) as u32))?;
    let mut gpu = device.alloc::<u32>(BLOCK * BLOCKS)?;
    let attributes = CopyAttributes::new().src_access_order(AccessOrder::Any);

    let route = host.copy_to_with(&mut gpu, stream, attributes)?;
    assert!(gpu.to_vec(stream)? == host.as_slice()?);
    println!("  pinned buffer to device   {route}");

    let mut values = vec![7; BLOCK * BLOCKS];
    let route = gpu.copy_from_slice_with(&values, stream, attributes)?;
    values.fill(0); // The slice is free on return.
    assert!(gpu.to_vec(stream)?.iter().all(|&value| value == 7));
    println!("  Vec to device             {route}");

    let reversed = Vec::from_iter((0..BLOCKS).map(|block| (block, BLOCKS - 1 - block)));
    let route = host.copy_blocks_to(&mut gpu, BLOCK, &reversed, stream, attributes)?;
    assert!(gpu.to_vec(stream)?.chunks(BLOCK).rev().eq(host.as_slice()?.chunks(BLOCK)));
    println!("  {BLOCKS} scattered blocks      {route}");
    Ok(())
}

fn atomics(device: &Device) -> Result<()> {
    println!("\nAtomics that are native between the GPU and host memory:");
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
