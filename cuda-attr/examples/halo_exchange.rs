//! Exchanges the faces of a periodic 3D grid that is split into two blocks.
//!
//! Each block is the other's neighbour on all six sides, so one call fills a block's whole halo.

use cuda_attr::{CopyAttributes, Layout, Policy, Result};

mod common;

/// Cells along each axis, with a halo of one on both sides.
const SIDE: usize = 66;

/// The plane at `position` along `axis`, without its edges.
fn face(grid: Layout, axis: usize, position: usize) -> Result<Layout> {
    grid.index(axis, position)?.slice(0, 1..SIDE - 1)?.slice(1, 1..SIDE - 1)
}

fn value(block: usize, [z, y, x]: [usize; 3]) -> f32 {
    (((block * SIDE + z) * SIDE + y) * SIDE + x + 1) as f32
}

fn cells() -> impl Iterator<Item = [usize; 3]> {
    (0..SIDE.pow(3)).map(|index| [index / SIDE / SIDE, index / SIDE % SIDE, index % SIDE])
}

/// A cell of a face holds the neighbour's cell from the opposite side; all others are unchanged.
fn expected(block: usize, cell: [usize; 3]) -> f32 {
    let across = cell.map(|position| (position + SIDE - 3) % (SIDE - 2) + 1);
    match cell.iter().zip(&across).filter(|(here, there)| here != there).count() {
        1 => value(1 - block, across),
        _ => value(block, cell),
    }
}

fn main() -> Result<()> {
    let device = common::device()?;
    let stream = device.new_stream()?.with_policy(Policy::Compatible);
    let attributes = CopyAttributes::new();
    let packed = Layout::contiguous(&[SIDE; 3])?;

    let (first, grid) = device.alloc_pitched::<f32>(&[SIDE; 3])?;
    let mut blocks = [first, device.alloc_pitched(&[SIDE; 3])?.0];
    for (index, block) in blocks.iter_mut().enumerate() {
        let values: Vec<_> = cells().map(|cell| value(index, cell)).collect();
        stream.scope(|scope| {
            scope.lend(&values)?.copy_strided_to(block, packed, grid, &stream, attributes)
        })?;
    }

    let mut faces = Vec::new();
    for axis in 0..3 {
        faces.push((face(grid, axis, 1)?, face(grid, axis, SIDE - 1)?));
        faces.push((face(grid, axis, SIDE - 2)?, face(grid, axis, 0)?));
    }
    let [left, right] = &mut blocks;
    left.copy_strided_batch_to(right, &faces, &stream, attributes)?;
    let route = right.copy_strided_batch_to(left, &faces, &stream, attributes)?;

    let mut host = device.alloc_pinned::<f32>(SIDE.pow(3))?;
    for (index, block) in blocks.iter().enumerate() {
        block.copy_strided_to(&mut host, grid, packed, &stream, attributes)?;
        assert!(cells().zip(host.as_slice()?).all(|(cell, &found)| found == expected(index, cell)));
    }
    println!("exchanged six faces each way ({route}); every cell is right");
    Ok(())
}
