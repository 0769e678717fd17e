//! Random programs on a packed pool, a pool on the device and one in files, compared with a sequential reference.

use cuda_attr::{BlockPool, Geometry, Queue, Result};
use fastrand::Rng;
use half::bf16;

use crate::caches::Values;
use crate::random::{self, pick};
use crate::{Rig, model};

const BLOCKS: usize = 5;
const STEPS: usize = 10;
const GPU: usize = 0;
const PACKED: usize = 1;
const DISK: usize = 2;

/// Runs the program of one seed, and panics if it goes wrong.
pub fn run(rig: &Rig, seed: u64) {
    model::checked(rig, seed, || {
        let random = &mut Rng::with_seed(seed);
        let (layers, len) = (random.usize(1..4), pick(random, &[32, 96, 512, 2080]));
        let geometry =
            pick(random, &[Geometry::layer_major, Geometry::block_major])(layers, BLOCKS, len);
        let gpu = BlockPool::new(vec![rig.device.alloc::<bf16>(layers * BLOCKS * len)?], geometry)?;
        let packed = BlockPool::packed(&rig.device, layers, BLOCKS, len)?;
        let file = tempfile::tempfile().expect("there is a folder for temporary files");
        file.set_len(2 * (layers * BLOCKS * len) as u64).expect("a short file has room");
        let disk = BlockPool::in_raw_files(&rig.device, vec![file], geometry)?;
        let streams = [rig.stream()?, rig.stream()?];
        // By pool, block and layer.
        let mut expected = vec![vec![vec![vec![0_u16; len]; layers]; BLOCKS]; 3];

        for _ in 0..STEPS {
            let count = random.usize(1..=layers);
            let [read, written] =
                [(); 2].map(|()| random.usize(..=layers - count)).map(|first| first..first + count);
            if random.u8(..3) == 0 {
                let (block, handle) = (random.usize(..BLOCKS), packed.layers(written.clone())?);
                for (row, expected) in handle
                    .write_block(block)?
                    .layers_mut()
                    .zip(&mut expected[PACKED][block][written])
                {
                    assert!(
                        bytemuck::cast_slice::<_, u16>(row) == *expected,
                        "block {block} holds the wrong values"
                    );
                    *expected = pick(random, &Values::ALL).generate(random, len);
                    row.copy_from_slice(bytemuck::cast_slice(expected));
                }
                continue;
            }
            let mut blocks = Vec::from_iter(0..BLOCKS);
            random.shuffle(&mut blocks);
            blocks.truncate(random.usize(..=BLOCKS));
            let pairs = Vec::from_iter(blocks.iter().map(|&block| (random.usize(..BLOCKS), block)));
            let movers = [&rig.movers()[0], &rig.movers()[1], rig.gentle_mover()];
            let queue = movers[random.usize(..3)].on(&streams[random.usize(..2)])?;
            let (from, to) = pick(
                random,
                &[(GPU, PACKED), (PACKED, GPU), (PACKED, GPU), (PACKED, DISK), (DISK, PACKED)],
            );
            macro_rules! copy {
                ($from:expr, $to:expr) => {{
                    let (source, target) =
                        ($from.layers(read.clone())?, $to.layers(written.clone())?);
                    let attributes = random::attributes(random);
                    match random.bool() {
                        true => source
                            .plan_copy_to(&target, &pairs, &queue, attributes)?
                            .submit(&queue)?,
                        false => source.copy_to(&target, &pairs, &queue, attributes)?,
                    }
                }};
            }
            match (from, to) {
                (GPU, _) => copy!(gpu, packed),
                (_, GPU) => copy!(packed, gpu),
                (DISK, _) => copy!(disk, packed),
                _ => copy!(packed, disk),
            };
            for (source, target) in pairs {
                let rows = expected[from][source][read.clone()].to_vec();
                expected[to][target][written.clone()].clone_from_slice(&rows);
            }
        }

        let queue = rig.movers()[0].on(&streams[0])?;
        for (block, rows) in expected[PACKED].iter().enumerate() {
            assert!(
                packed.read_block(block)?.layers().map(bytemuck::cast_slice::<_, u16>).eq(rows)
            );
        }
        assert!(values_of(&gpu, &queue, rig)? == expected[GPU].concat().concat());
        assert!(values_of(&disk, &queue, rig)? == expected[DISK].concat().concat());
        Ok(())
    });
}

/// The bits of a plain pool's values, block by block.
pub fn values_of(
    pool: &BlockPool<bf16, impl cuda_attr::storage::OwnedStorage>,
    queue: &impl Queue,
    rig: &Rig,
) -> Result<Vec<u16>> {
    let (layers, blocks, len) = (pool.layer_count(), pool.block_count(), pool.block_len());
    let host = BlockPool::new(
        vec![rig.device.alloc_pinned(layers * blocks * len)?],
        Geometry::block_major(layers, blocks, len),
    )?;
    let same = Vec::from_iter((0..blocks).map(|block| (block, block)));
    pool.copy_to(&host, &same, queue, cuda_attr::CopyAttributes::new())?.wait()?;
    Ok(bytemuck::cast_slice(host.into_buffers()?[0].as_slice()?).to_vec())
}
