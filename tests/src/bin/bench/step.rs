//! A server's whole step beside large transfers, by each route that crosses the link.

use cuda_attr::storage::{OnDevice, Pinned};
use cuda_attr::{BlockPool, CopyAttributes, DiskOptions, Geometry, Mover, MoverConfig, Stream};

use crate::Result;
use crate::bench::{Bench, Outputs};
use crate::beside::contiguous;
use crate::model::{DECODE, LONG_PREFILL, Model, PREFILL, SMALL_COPIES};

const NONE: CopyAttributes = CopyAttributes::new();
const LAYERS: usize = 64;
const ROW_BYTES: usize = 16 << 10;
const STREAMS: usize = 4;

pub fn run(bench: &Bench) -> Result {
    for (size, bytes) in [("64m", 64 << 20), ("1g", 1 << 30)] {
        let name = format!("step-beside-{size}");
        if let Some(model) = bench.model().filter(|_| bench.wants(&name)) {
            let cache = Cache::new(bench, bytes)?;
            cache.race(bench, model, &format!("{name}-restore"), true)?;
            cache.race(bench, model, &format!("{name}-evict"), false)?;
            cache.verify(bench)?;
        }
    }
    Ok(())
}

/// A cache with a tensor for each layer on the device, and whole blocks on the host. All its blocks move.
struct Cache {
    bytes: usize,
    gpu: BlockPool<u8, OnDevice>,
    host: BlockPool<u8, Pinned>,
    /// Each is a block on the host, and its place on the device.
    pairs: Vec<(usize, usize)>,
}

impl Cache {
    fn new(bench: &Bench, bytes: usize) -> Result<Self> {
        let blocks = bytes / LAYERS / ROW_BYTES;
        let tensors = (0..LAYERS)
            .map(|_| bench.device.alloc(bytes / LAYERS))
            .collect::<cuda_attr::Result<_>>()?;
        let mut arena = bench.device.alloc_pinned(bytes)?;
        arena.as_mut_slice()?.copy_from_slice(&bench.heap_in[..bytes]);
        Ok(Self {
            bytes,
            gpu: BlockPool::new(tensors, Geometry::layer_major(1, blocks, ROW_BYTES))?,
            host: BlockPool::new(vec![arena], Geometry::block_major(LAYERS, blocks, ROW_BYTES))?,
            pairs: Vec::from_iter(
                (0..blocks).map(|index| (index * 37 % blocks, index * 101 % blocks)),
            ),
        })
    }

    /// After restores and then evictions, the host must have the bytes that it began with.
    fn verify(&self, bench: &Bench) -> Result {
        for (block, expected) in bench.heap_in[..self.bytes].chunks(LAYERS * ROW_BYTES).enumerate()
        {
            if !self.host.read_block(block)?.layers().eq(expected.chunks(ROW_BYTES)) {
                return Err("a transfer beside the model moved the wrong bytes".into());
            }
        }
        Ok(())
    }

    fn race(&self, bench: &Bench, model: &Model, name: &str, is_upload: bool) -> Result {
        let Self { bytes, gpu, host, .. } = self;
        let pairs = Vec::from_iter(
            self.pairs.iter().map(|&(from, to)| if is_upload { (from, to) } else { (to, from) }),
        );
        let queue = bench.mover.on(&bench.stream)?;
        let streams = (0..STREAMS)
            .map(|_| bench.device.new_stream())
            .collect::<cuda_attr::Result<Vec<_>>>()?;
        let copy_blocks = |pairs: &[(usize, usize)], stream: &Stream| match is_upload {
            true => host.copy_to(gpu, pairs, &bench.mover.on(stream)?, NONE),
            false => gpu.copy_to(host, pairs, &bench.mover.on(stream)?, NONE),
        };

        let mut contenders = vec!["driver", "blocks", "buffer", "streams", "slice"];
        let folder = tempfile::tempdir()?;
        let geometry = Geometry::block_major(LAYERS, pairs.len(), ROW_BYTES);
        let disk = DiskOptions::new().page_cache(true).open(
            &bench.device,
            folder.path().join("cache"),
            geometry,
        )?;
        if is_upload {
            host.copy_to(
                &disk,
                &Vec::from_iter((0..pairs.len()).map(|block| (block, block))),
                &queue,
                NONE,
            )?;
            disk.sync()?;
            contenders.push("disk");
        } else {
            contenders.push("gentle");
        }
        let gentle = Mover::new(&bench.device, MoverConfig::new().gentle_downloads(true))?;

        let enqueue = &mut |contender: &str| -> Result {
            if let "contiguous" | "driver" = contender {
                contiguous(bench, *bytes, is_upload);
                return Ok(());
            }
            let outputs = &mut *bench.outputs.borrow_mut();
            let Outputs { host: pinned, gpu: device, heap } = outputs;
            match (contender, is_upload) {
                ("blocks", _) => _ = copy_blocks(&pairs, &bench.stream)?,
                ("streams", _) => {
                    for (share, stream) in pairs.chunks(pairs.len() / STREAMS).zip(&streams) {
                        bench.stream.wait_transfer(&copy_blocks(share, stream)?)?;
                    }
                }
                ("gentle", _) => _ = gpu.copy_to(host, &pairs, &gentle.on(&bench.stream)?, NONE)?,
                ("disk", _) => disk.copy_to(gpu, &pairs, &queue, NONE)?.wait()?,
                ("buffer", true) => {
                    _ = bench
                        .host_in
                        .view(..*bytes)?
                        .copy_to(&mut device.view_mut(..*bytes)?, &queue)?
                }
                ("buffer", false) => {
                    _ = bench
                        .gpu_in
                        .view(..*bytes)?
                        .copy_to(&mut pinned.view_mut(..*bytes)?, &queue)?
                }
                (_, true) => {
                    _ = device
                        .view_mut(..*bytes)?
                        .copy_from_slice(&bench.heap_in[..*bytes], &queue)?
                }
                (_, false) => {
                    _ = bench.gpu_in.view(..*bytes)?.copy_to_slice(&mut heap[..*bytes], &queue)?
                }
            }
            Ok(())
        };
        contenders.iter().try_for_each(|contender| enqueue(contender))?;
        bench.device.synchronize()?;
        model.race(bench, name, SMALL_COPIES, &contenders, enqueue)?;
        model.race(bench, name, DECODE, &contenders, enqueue)?;
        model.race(bench, name, PREFILL, &["blocks"], enqueue)?;
        model.race(bench, name, LONG_PREFILL, &["blocks"], enqueue)
    }
}
