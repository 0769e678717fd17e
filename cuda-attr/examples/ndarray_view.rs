//! Uploads strided `ndarray` views straight from their storage.

use cuda_attr::{CopyAttributes, Device, Layout, Mover, MoverConfig, Policy, Result};
use ndarray::{Array3, ArrayView3, s};

mod common;

/// Where `view` lies in `storage`, the slice that it was cut from.
fn layout_of(view: &ArrayView3<'_, f32>, storage: &[f32]) -> Result<Layout> {
    let offset = (view.as_ptr().addr() - storage.as_ptr().addr()) / size_of::<f32>();
    Layout::signed(view.shape(), view.strides(), offset)
}

fn run(device: &Device) -> Result<()> {
    let stream = device.new_stream()?.with_policy(Policy::Compatible);
    let volume = Array3::from_shape_fn((16, 32, 64), |(z, y, x)| (z * 10_000 + y * 100 + x) as f32);
    let storage = volume.as_slice().expect("a new array is contiguous");

    let view = volume.slice(s![2..10, ..;2, 8..40]);
    let from = layout_of(&view, storage)?;
    let to = Layout::contiguous(view.shape())?;
    let mut gpu = device.alloc::<f32>(view.len())?;
    let route = stream.scope(|scope| {
        scope.lend(storage)?.copy_strided_to(&mut gpu, from, to, &stream, CopyAttributes::new())
    })?;
    assert!(gpu.to_vec(&stream)?.iter().eq(view.iter()));
    assert_eq!(route.calls(), 1);
    println!("copied a view of shape {:?} and strides {:?}: {route}", view.shape(), view.strides());

    // The driver would need an operation for each element of a transposed view, so this one goes through a mover.
    let mover = Mover::new(device, MoverConfig::new())?;
    let queue = mover.on(&stream)?;
    let view = view.slice(s![.., ..;-1, ..]).reversed_axes();
    let from = layout_of(&view, storage)?;
    let to = Layout::contiguous(view.shape())?;
    let route = stream.scope(|scope| {
        scope.lend(storage)?.copy_strided_to(&mut gpu, from, to, &queue, CopyAttributes::new())
    })?;
    assert!(gpu.to_vec(&stream)?.iter().eq(view.iter()));
    println!("flipped and transposed it on the way, with strides {:?}: {route}", view.strides());
    Ok(())
}

fn main() -> Result<()> {
    run(&common::device()?)
}

#[test]
fn a_view_arrives_packed() -> Result<()> {
    run(&cuda_attr::Driver::simulated(Default::default())?.device(0)?)
}
