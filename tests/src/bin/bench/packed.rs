//! A packed pool against a plain one and one contiguous copy, for 256 MiB of each kind of values.

use std::path::PathBuf;
use std::{env, fs};

use cuda_attr::storage::{OnDevice, Pinned};
use cuda_attr::{BlockPool, CopyAttributes, Geometry};
use cuda_attr_tests::caches::Values;
use fastrand::Rng;
use half::bf16;

use crate::Result;
use crate::bench::Bench;
use crate::beside::contiguous;
use crate::model::{DECODE, PREFILL, SMALL_COPIES};

const NONE: CopyAttributes = CopyAttributes::new();
const LAYERS: usize = 64;
const BLOCKS: usize = 256;
const LEN: usize = 8192;
const BYTES: usize = LAYERS * BLOCKS * LEN * size_of::<bf16>();

/// The end of the case's name, the model whose keys and values it repeats, and what it does to those.
const DATA: [(&str, &str, Values); 5] = [
    ("", "smollm2", Values::Bell),
    ("-gpt2", "gpt2", Values::Bell),
    ("-outliers", "smollm2", Values::Outliers),
    ("-zeros", "smollm2", Values::PartlyZeros),
    ("-random", "smollm2", Values::RandomBits),
];

pub fn run(bench: &Bench) -> Result {
    for (suffix, model, kind) in DATA {
        let names = ["evict", "restore"].map(|direction| format!("packed-{direction}{suffix}"));
        if !names.iter().any(|name| bench.wants(name)) {
            continue;
        }
        let Some(folder) = env::var_os("CUDA_ATTR_CACHES").map(PathBuf::from) else {
            eprintln!(
                "the packed cases are absent: set CUDA_ATTR_CACHES to the folder that tests/peers/dump_caches.py fills"
            );
            return Ok(());
        };
        let mut values: Vec<u16> =
            bytemuck::pod_collect_to_vec(&fs::read(folder.join(format!("{model}.bf16")))?);
        kind.impose(&mut Rng::with_seed(8), &mut values);
        Pools::new(bench, &values)?.race(bench, &names, suffix.is_empty())?;
    }
    Ok(())
}

struct Pools {
    gpu: BlockPool<bf16, OnDevice>,
    plain: BlockPool<bf16, Pinned>,
    packed: BlockPool<bf16, Pinned>,
}

impl Pools {
    /// Fills all three, and checks that the values survive the way through the packed one.
    fn new(bench: &Bench, values: &[u16]) -> Result<Self> {
        let (device, queue) = (&bench.device, bench.mover.on(&bench.stream)?);
        let rows = || bytemuck::cast_slice::<_, bf16>(values).chunks_exact(LEN).cycle();
        let mut arena = device.alloc_pinned_large(LAYERS * BLOCKS * LEN, None)?;
        arena
            .as_mut_slice()?
            .chunks_mut(LEN)
            .zip(rows())
            .for_each(|(row, new)| row.copy_from_slice(new));
        let tensors =
            (0..LAYERS).map(|_| device.alloc(BLOCKS * LEN)).collect::<cuda_attr::Result<_>>()?;
        let gpu = BlockPool::new(tensors, Geometry::layer_major(1, BLOCKS, LEN))?;
        let plain = BlockPool::new(vec![arena], Geometry::block_major(LAYERS, BLOCKS, LEN))?;
        let packed = BlockPool::packed(device, LAYERS, BLOCKS, LEN)?;

        let reversed = Vec::from_iter((0..BLOCKS).map(|block| (block, BLOCKS - 1 - block)));
        plain.copy_to(&gpu, &reversed, &queue, NONE)?;
        gpu.copy_to(&packed, &reversed, &queue, NONE)?;
        packed.copy_to(
            &gpu,
            &Vec::from_iter((0..BLOCKS).map(|block| (block, block))),
            &queue,
            NONE,
        )?;
        gpu.copy_to(&plain, &reversed, &queue, NONE)?;
        let mut expected = rows().map(bytemuck::cast_slice::<_, u16>);
        for block in (0..BLOCKS).rev() {
            if !plain
                .read_block(block)?
                .layers()
                .map(bytemuck::cast_slice::<_, u16>)
                .eq(expected.by_ref().take(LAYERS))
            {
                return Err("a packed pool changed some values".into());
            }
        }
        Ok(Self { gpu, plain, packed })
    }

    fn race(&self, bench: &Bench, names: &[String; 2], runs_beside_model: bool) -> Result {
        let pairs =
            Vec::from_iter((0..BLOCKS).map(|index| (index * 37 % BLOCKS, index * 101 % BLOCKS)));
        let queue = bench.mover.on(&bench.stream)?;
        for (name, is_upload) in names.iter().zip([false, true]) {
            let enqueue = &mut |contender: &str| -> Result {
                let host = if contender == "packed" { &self.packed } else { &self.plain };
                match contender {
                    "contiguous" => contiguous(bench, BYTES, is_upload),
                    _ if is_upload => _ = host.copy_to(&self.gpu, &pairs, &queue, NONE)?,
                    _ => _ = self.gpu.copy_to(host, &pairs, &queue, NONE)?,
                }
                Ok(())
            };
            bench.race(name, &["packed", "plain", "contiguous"], |contender| {
                bench.until_done(|| enqueue(contender))
            })?;
            if let Some(model) = bench.model().filter(|_| runs_beside_model) {
                for phase in [SMALL_COPIES, DECODE, PREFILL] {
                    model.race(bench, name, phase, &["packed", "plain"], enqueue)?;
                }
            }
        }
        Ok(())
    }
}
