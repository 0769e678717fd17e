//! The transfers that run beside the model.

use cuda_attr::storage::{OnDevice, OwnedStorage, Pinned};
use cuda_attr::{BlockPool, CopyAttributes, DevicePairs, Geometry, Layout};
use cuda_attr_tests::graph::Graph;
use cuda_attr_tests::ok;

use crate::Result;
use crate::bench::{Bench, Outputs, Place};
use crate::model::{
    DECODE, LONG_PREFILL, Model, PREFILL, SMALL_COPIES, SPARING_LONG_PREFILL, SPARING_PREFILL,
};
use crate::peers::{LAYER_PEERS, Layers};

const NONE: CopyAttributes = CopyAttributes::new();

/// A cache with a tensor for each layer on the device, of which a quarter of the blocks move.
#[derive(Clone, Copy)]
struct Cache {
    /// Whether the layers of a block lie together on the host.
    is_whole: bool,
    layers: usize,
    count: usize,
    bytes: usize,
}

const CACHES: [Cache; 7] = [
    Cache { is_whole: true, layers: 80, count: 64, bytes: 16_384 },
    Cache { is_whole: true, layers: 160, count: 128, bytes: 4096 },
    Cache { is_whole: true, layers: 32, count: 8, bytes: 65_536 },
    Cache { is_whole: false, layers: 80, count: 64, bytes: 16_384 },
    Cache { is_whole: false, layers: 160, count: 128, bytes: 4096 },
    // Rows that are no power of two, and one layer at a time.
    Cache { is_whole: false, layers: 61, count: 64, bytes: 18_432 },
    Cache { is_whole: false, layers: 1, count: 128, bytes: 16_384 },
];

pub fn run(bench: &Bench) -> Result {
    for direction in ["restore", "evict"] {
        for cache in CACHES.map(Some).into_iter().chain([None]) {
            let name = match cache {
                Some(Cache { is_whole, layers, count, bytes }) => {
                    format!(
                        "model-{direction}-{}-{layers}x{count}x{bytes}",
                        if is_whole { "whole" } else { "scattered" }
                    )
                }
                None => format!("model-{direction}-transposed"),
            };
            if !bench.wants(&name) {
                continue;
            }
            let Some(model) = bench.model() else { return Ok(()) };
            match cache {
                Some(cache) => cache.race(bench, model, &name, direction == "restore")?,
                None => transposed(bench, model, &name, direction == "restore")?,
            }
        }
    }
    Ok(())
}

pub fn contiguous(bench: &Bench, bytes: usize, is_upload: bool) {
    let Outputs { host, gpu, .. } = &*bench.outputs.borrow();
    let (dst, src) = if is_upload {
        (gpu.address(), bench.host_in.address())
    } else {
        (host.address(), bench.gpu_in.address())
    };
    // SAFETY: both are this long, and each turn waits for the stream.
    unsafe { ok!(bench.device.driver(), cuMemcpyAsync(dst, src, bytes, bench.stream.as_raw())) }
}

impl Cache {
    fn host_pool(self, bench: &Bench, is_filled: bool) -> Result<BlockPool<u8, Pinned>> {
        let Self { is_whole, layers, count, bytes } = self;
        let mut arena = bench.device.alloc_pinned(layers * 4 * count * bytes)?;
        if is_filled {
            arena.copy_from_slice(&bench.heap_in[..arena.len()], &bench.stream)?;
        }
        let geometry = if is_whole { Geometry::block_major } else { Geometry::layer_major };
        Ok(BlockPool::new(vec![arena], geometry(layers, 4 * count, bytes))?)
    }

    fn race(self, bench: &Bench, model: &Model, name: &str, is_upload: bool) -> Result {
        let (blocks, stream) = (4 * self.count, &bench.stream);
        let tensors = (0..self.layers)
            .map(|_| bench.device.alloc(blocks * self.bytes))
            .collect::<cuda_attr::Result<_>>()?;
        let gpu: BlockPool<u8, OnDevice> =
            BlockPool::new(tensors, Geometry::layer_major(1, blocks, self.bytes))?;
        let (filled, other) = (self.host_pool(bench, true)?, self.host_pool(bench, false)?);
        let pairs = Vec::from_iter(
            (0..self.count).map(|index| (index * 37 % blocks, index * 101 % blocks)),
        );
        let same = |side: usize| {
            Vec::from_iter(pairs.iter().map(|&(from, to)| [(from, from), (to, to)][side]))
        };
        let queue = bench.mover.on(stream)?;

        // It leaves `other` with zeros in the blocks that move, or checks what is there.
        let settle = |has_moved: bool| -> Result {
            if is_upload && has_moved {
                gpu.copy_to(&other, &same(1), &queue, NONE)?;
            }
            stream.synchronize()?;
            for &(from, to) in &pairs {
                if has_moved
                    && !other.read_block(to)?.layers().eq(filled.read_block(from)?.layers())
                {
                    return Err(format!("a contender of {name} moved the wrong bytes").into());
                }
                other.write_block(to)?.layers_mut().for_each(|layer| layer.fill(0));
            }
            let (source, side) = if is_upload { (&other, 1) } else { (&filled, 0) };
            Ok(source.copy_to(&gpu, &same(side), &queue, NONE)?.wait()?)
        };
        settle(false)?;
        match is_upload {
            true => {
                self.race_between(bench, model, name, (&filled, &gpu), &pairs, &|| settle(true))
            }
            false => {
                self.race_between(bench, model, name, (&gpu, &other), &pairs, &|| settle(true))
            }
        }
    }

    fn race_between(
        self,
        bench: &Bench,
        model: &Model,
        name: &str,
        (source, destination): (
            &BlockPool<u8, impl OwnedStorage>,
            &BlockPool<u8, impl OwnedStorage>,
        ),
        pairs: &[(usize, usize)],
        verify: &dyn Fn() -> Result,
    ) -> Result {
        let (Self { is_whole, layers, count, bytes }, stream) = (self, &bench.stream);
        let is_upload = name.contains("restore");
        // SAFETY: the graph is launched on the one stream that uses the pools, which each turn waits for.
        let queue = unsafe { bench.mover.on(stream)?.capturable() };
        let (plan, mut indices) =
            (source.plan_copy_to(destination, pairs, &queue, NONE)?, bench.device.alloc(count)?);
        indices.copy_from_slice(
            &Vec::from_iter(pairs.iter().map(|&(from, to)| [from as u32, to as u32])),
            stream,
        )?;
        let graph = Graph::capture(stream, || plan.submit(&queue).map(drop))?;

        let addresses =
            |layer| Result::Ok([source.address(layer, 0)?, destination.address(layer, 0)?]);
        let addresses = (0..layers).map(addresses).collect::<Result<Vec<_>>>()?;
        let bases = [0, 1].map(|side| Vec::from_iter(addresses.iter().map(|both| both[side])));
        let (room, raw_pairs) = (
            bench.outputs.borrow().gpu.address(),
            Vec::from_iter(pairs.iter().map(|&pair| pair.into())),
        );
        let for_peers = Layers {
            bases: bases.each_ref().map(|all| all.as_ptr()),
            strides: [
                source.address(0, 1)? - bases[0][0],
                destination.address(0, 1)? - bases[1][0],
            ]
            .map(|stride| stride as usize),
            layers,
            bytes,
            count,
            pairs: raw_pairs.as_ptr(),
            stream: stream.as_raw(),
            // The contiguous copy writes only the start of this memory.
            tables: room + (512 << 20),
            staging: room + (256 << 20),
        };
        let mut contenders = vec!["mover", "plan", "indexed", "graph", "batch"];
        // SAFETY: the blocks exist, and there is room for the tables.
        let prepare = |peers: &crate::peers::Peers| unsafe { (peers.prepare_layers)(&for_peers) };
        if bench.peers.as_ref().map(prepare) == Some(0) {
            let suits = [true, bytes.is_multiple_of(4096), is_whole && !is_upload];
            contenders.extend(
                LAYER_PEERS
                    .into_iter()
                    .zip(suits)
                    .filter_map(|(peer, suits)| suits.then_some(peer)),
            );
        }
        let enqueue = &mut |contender: &str| -> Result {
            match contender {
                "contiguous" => contiguous(bench, layers * count * bytes, is_upload),
                "mover" => drop(source.copy_to(destination, pairs, &queue, NONE)?),
                "plan" => drop(plan.submit(&queue)?),
                "indexed" => {
                    drop(source.copy_indexed_to(destination, DevicePairs::new(&indices), &queue)?)
                }
                // SAFETY: as for the queue.
                "graph" => unsafe { graph.launch() },
                "batch" => drop(source.copy_to(destination, pairs, stream, NONE)?),
                peer => {
                    let way =
                        LAYER_PEERS.iter().position(|&known| known == peer).expect("it is a peer");
                    let copy_layers = bench.peers.as_ref().expect("they were loaded").copy_layers;
                    // SAFETY: the tables are prepared, and each turn waits for the stream.
                    if let code @ 1.. = unsafe { copy_layers(way as u32, &for_peers) } {
                        return Err(format!("{peer} failed with {code}").into());
                    }
                }
            }
            Ok(())
        };
        contenders.iter().try_for_each(|contender| enqueue(contender).and_then(|()| verify()))?;
        let is_main = layers == 80 || layers == 1;
        model.race(bench, name, SMALL_COPIES, &["mover", "graph"], enqueue)?;
        model.race(bench, name, DECODE, &contenders, enqueue)?;
        model.race(bench, name, PREFILL, &contenders, enqueue)?;
        if is_main && !is_whole {
            model.race(bench, name, SPARING_PREFILL, &["mover", "batch"], enqueue)?;
            model.race(bench, name, LONG_PREFILL, &["mover"], enqueue)?;
            model.race(bench, name, SPARING_LONG_PREFILL, &["mover"], enqueue)?;
        }
        Ok(())
    }
}

/// A matrix of `f32` that is contiguous on the host, and its transpose on the device.
fn transposed(bench: &Bench, model: &Model, name: &str, is_upload: bool) -> Result {
    const SIDE: usize = 4096;
    const BYTES: usize = 4 * SIDE * SIDE;
    let rows = Layout::contiguous(&[SIDE, SIDE])?;
    let columns = rows.permute(&[1, 0])?;
    // SAFETY: the graph is launched on the one stream that uses the buffers, which each turn waits for.
    let queue = unsafe { bench.mover.on(&bench.stream)?.capturable() };
    let copy = || {
        let Outputs { host, gpu, .. } = &mut *bench.outputs.borrow_mut();
        let (source, mut destination) = match is_upload {
            true => (bench.host_in.as_bytes(), gpu.as_bytes_mut()),
            false => (bench.gpu_in.as_bytes(), host.as_bytes_mut()),
        };
        source
            .cast::<f32>()?
            .copy_strided_to(&mut destination.view_mut(..)?.cast()?, columns, rows, &queue, NONE)
            .map(drop)
    };
    copy()?;
    let graph = Graph::capture(&bench.stream, copy)?;
    let enqueue = &mut |contender: &str| -> Result {
        match contender {
            "contiguous" => contiguous(bench, BYTES, is_upload),
            "mover" => copy()?,
            // SAFETY: as for the queue.
            _ => unsafe { graph.launch() },
        }
        Ok(())
    };
    let is_transposed = |found: &[u8]| {
        (0..SIDE * SIDE).step_by(61).all(|at| {
            found[4 * at..][..4] == bench.heap_in[4 * (at % SIDE * SIDE + at / SIDE)..][..4]
        })
    };
    for contender in ["mover", "graph"] {
        bench.verify(
            (if is_upload { Place::Gpu } else { Place::Host }, BYTES),
            || enqueue(contender),
            is_transposed,
        )?;
    }
    [SMALL_COPIES, DECODE, PREFILL]
        .into_iter()
        .try_for_each(|phase| model.race(bench, name, phase, &["mover", "graph"], enqueue))
}
