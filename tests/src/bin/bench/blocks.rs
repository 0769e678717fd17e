//! Scattered blocks, shuffled on both sides, and slices.

use std::mem::ManuallyDrop;
use std::ops::Range;
use std::slice;
use std::time::{Duration, Instant};

use cuda_attr::sys::CUmemcpyFlags;
use cuda_attr::{CopyAttributes, Plan, Queue};
use cuda_attr_tests::ok;
use fastrand::Rng;
use serde_json::json;

use crate::Result;
use crate::bench::{Bench, Outputs, POOL_BYTES, Place};
use crate::peers::PEERS;
use crate::single::in_stream_order;
use crate::slices::host_copy;

pub type Direction = (&'static str, Place, Place);

pub const H2D: Direction = ("h2d", Place::Host, Place::Gpu);
pub const D2H: Direction = ("d2h", Place::Gpu, Place::Host);
pub const D2D: Direction = ("d2d", Place::Gpu, Place::Gpu);
pub const FROM_HEAP: Direction = ("h2d-pageable", Place::Heap, Place::Gpu);
pub const TO_HEAP: Direction = ("d2h-pageable", Place::Gpu, Place::Heap);

const ALL: &[&str] = &["loop", "batch", "batch-overlap", "cudarc", "mover", "contiguous"];

#[derive(Clone, Copy)]
pub struct Case {
    pub direction: Direction,
    pub count: usize,
    pub bytes: usize,
}

pub fn run(bench: &mut Bench, sweep: bool) -> Result {
    let named = [
        (H2D, 256),
        (H2D, 4096),
        (H2D, 16_384),
        (H2D, 65_536),
        (D2H, 4096),
        (D2D, 4096),
        (D2D, 65_536),
        (FROM_HEAP, 65_536),
    ];
    for (direction, bytes) in named {
        let thin: &[_] = if (direction.0, bytes) == ("h2d", 4096) { &["raw", "safe"] } else { &[] };
        Case { direction, count: 4096, bytes }.race(
            bench,
            &format!("{}-4096x{bytes}", direction.0),
            &[thin, ALL].concat(),
        )?;
    }
    Case { direction: H2D, count: 1024, bytes: 65_538 }.race(
        bench,
        "odd-h2d-1024x65538",
        &["batch", "mover", "contiguous"],
    )?;
    for direction in [FROM_HEAP, TO_HEAP] {
        let threads: &[_] = if direction == FROM_HEAP { &["threads"] } else { &[] };
        Case { direction, count: 1, bytes: POOL_BYTES }.race(
            bench,
            &format!("{}-1g", direction.0),
            &[&["safe"], ALL, threads].concat(),
        )?;
    }
    Case { direction: H2D, count: 4096, bytes: 16 << 10 }
        .race_long_batch(bench, "long-batch-16k")?;
    for direction in [H2D, D2H].into_iter().filter(|_| sweep) {
        for (count, bytes) in [200, 4096]
            .into_iter()
            .flat_map(|count| [256, 4096, 16_384, 32_768, 131_072].map(|bytes| (count, bytes)))
        {
            let name = format!("sweep-long-batch-{}-{count}x{bytes}", direction.0);
            Case { direction, count, bytes }.race_long_batch(bench, &name)?;
        }
    }
    // Somewhere in this range, the driver's batch of uploads is slower than a loop.
    for bytes in (6..=32)
        .step_by(2)
        .filter(|&kibibytes| sweep && kibibytes != 16)
        .map(|kibibytes| kibibytes << 10)
    {
        let name = format!("sweep-h2d-256x{bytes}");
        Case { direction: H2D, count: 256, bytes }.race(
            bench,
            &name,
            &["loop", "batch", "mover", "contiguous"],
        )?;
    }
    for direction in [H2D, D2H, D2D].into_iter().filter(|_| sweep) {
        // Both sides of each threshold of routing, in sizes that are not aligned.
        for count in [7, 9, 472, 473, 2047] {
            for bytes in [17, 255, 257, 4095, 4098, 32_772, 262_143, 262_146] {
                let name = format!("sweep-odd-{}-{count}x{bytes}", direction.0);
                Case { direction, count, bytes }.race(
                    bench,
                    &name,
                    &["loop", "batch", "mover", "contiguous"],
                )?;
            }
        }
        for count in [1, 4, 8, 16, 64, 256, 1024, 4096, 16_384, 65_536] {
            for bytes in
                (3..12).map(|power| 1 << (2 * power)).filter(|bytes| count * bytes <= POOL_BYTES)
            {
                let name = format!("sweep-{}-{count}x{bytes}", direction.0);
                Case { direction, count, bytes }.race(
                    bench,
                    &name,
                    &["loop", "batch", "mover", "contiguous"],
                )?;
            }
        }
    }
    Ok(())
}

impl Case {
    pub fn pairs(self, random: &mut Rng) -> Vec<(usize, usize)> {
        let [from, to] = [(); 2].map(|()| {
            let mut blocks = Vec::from_iter(0..self.count);
            random.shuffle(&mut blocks);
            blocks
        });
        from.into_iter().zip(to).collect()
    }

    /// On a plain stream, against the driver's batch in one call, a loop, and Python's `cuda.core`.
    fn race_long_batch(self, bench: &Bench, name: &str) -> Result {
        self.race(bench, name, &["raw", "safe", "loop"])?;
        if bench.wants(name) {
            let request = json!({"count": self.count, "size": self.bytes, "is_upload": self.direction == H2D});
            bench.record(name, "cuda-core", bench.time_cuda_core(&request)?);
        }
        Ok(())
    }

    pub fn race(self, bench: &Bench, name: &str, contenders: &[&'static str]) -> Result {
        if !bench.wants(name) {
            return Ok(());
        }
        let (mut random, mut contenders) = (Rng::with_seed(3), contenders.to_vec());
        for &contender in &contenders {
            self.verify(bench, contender, &self.pairs(&mut random))?;
        }
        let mut ways = Vec::new();
        let has_peers = bench.peers.is_some()
            && self.direction.1 != Place::Heap
            && self.direction.2 != Place::Heap;
        for (peer, all) in PEERS
            .into_iter()
            .filter(|_| has_peers && !name.starts_with("sweep") && !name.starts_with("odd"))
        {
            ways.push((peer, self.fastest_way(bench, all, &mut random)?));
            contenders.push(peer);
        }
        // A plan's pairs are fixed, so they are shuffled once.
        let (pairs, queue) = (self.pairs(&mut random), bench.mover.on(&bench.stream)?);
        let (mut plan, source) = (
            None,
            [if self.direction == D2D {
                bench.gpu_in.as_bytes()
            } else {
                bench.host_in.as_bytes()
            }],
        );
        if [H2D, D2D].contains(&self.direction) && !name.starts_with("sweep") {
            let gpu = &bench.outputs.borrow().gpu;
            plan = Some(Plan::blocks(
                &source[0],
                gpu,
                self.bytes,
                &pairs,
                &queue,
                CopyAttributes::new(),
            )?);
            contenders.push("plan");
        }
        let replay = |plan: &Plan| {
            let gpu = &mut bench.outputs.borrow_mut().gpu;
            bench.until_done(|| Ok(plan.submit(&source, slice::from_mut(gpu), &queue).map(drop)?))
        };
        if let Some(plan) = &plan {
            bench.verify(
                (Place::Gpu, self.count * self.bytes),
                || replay(plan).map(drop),
                |found| self.has_moved(bench, &pairs, found),
            )?;
        }
        bench.race(name, &contenders, |contender| {
            if let ("plan", Some(plan)) = (contender, &plan) {
                return replay(plan);
            }
            let way = ways.iter().find(|way| way.0 == contender).map_or(contender, |way| &way.1);
            self.time(bench, way, &self.pairs(&mut random))
        })
    }

    /// Tries a peer's ways, each of which is a contender named by its number.
    fn fastest_way(self, bench: &Bench, ways: Range<u32>, random: &mut Rng) -> Result<String> {
        let mut medians = Vec::new();
        for way in ways.map(|way| way.to_string()) {
            self.verify(bench, &way, &self.pairs(random))?;
            let times = (0..15).map(|_| self.time(bench, &way, &self.pairs(random)));
            medians.push((*times.collect::<Result<Vec<_>>>()?.select_nth_unstable(7).1, way));
        }
        Ok(medians.into_iter().min().expect("a peer has a way").1)
    }

    /// This also warms the contender up.
    pub fn verify(self, bench: &Bench, contender: &str, pairs: &[(usize, usize)]) -> Result {
        let (to, total) = (self.direction.2, self.count * self.bytes);
        let copy = || self.time(bench, contender, pairs).map(drop);
        if let "contiguous" | "threads" = contender {
            let place = if to == Place::Heap || contender == "threads" { Place::Host } else { to };
            return bench.verify((place, total), copy, |found| found == &bench.heap_in[..total]);
        }
        bench.verify((to, total), copy, |found| self.has_moved(bench, pairs, found))
    }

    fn has_moved(self, bench: &Bench, pairs: &[(usize, usize)], found: &[u8]) -> bool {
        let bytes = self.bytes;
        pairs.iter().all(|&(from, to)| {
            found[to * bytes..][..bytes] == bench.heap_in[from * bytes..][..bytes]
        })
    }

    pub fn time(
        self,
        bench: &Bench,
        contender: &str,
        pairs: &[(usize, usize)],
    ) -> Result<Duration> {
        let Self { direction: (_, from, to), bytes, count } = self;
        if contender == "threads" {
            return host_copy(bench, count * bytes, false);
        }
        let outputs = &mut *bench.outputs.borrow_mut();
        let (driver, stream) = (bench.device.driver(), bench.stream.as_raw());
        let pinned_for_heap = |place| {
            if place == Place::Heap && contender == "contiguous" { Place::Host } else { place }
        };
        let src = match pinned_for_heap(from) {
            Place::Host => bench.host_in.address(),
            Place::Gpu => bench.gpu_in.address(),
            Place::Heap => bench.heap_in.as_ptr() as u64,
        };
        let dst = match pinned_for_heap(to) {
            Place::Host => outputs.host.address(),
            Place::Gpu => outputs.gpu.address(),
            Place::Heap => outputs.heap.as_mut_ptr() as u64,
        };
        let addresses = pairs
            .iter()
            .map(|&(from, to)| (src + (from * bytes) as u64, dst + (to * bytes) as u64));
        // The raw batch gets its arrays for free.
        let (mut srcs, mut dsts): (Vec<_>, Vec<_>) = addresses.clone().unzip();
        let (mut sizes, mut attributes) = (vec![bytes; count], in_stream_order());
        let (srcs, dsts, sizes) = (srcs.as_mut_ptr(), dsts.as_mut_ptr(), sizes.as_mut_ptr());
        if contender == "cudarc" {
            return self.time_cudarc(bench, outputs, pairs);
        }
        if let (Ok(way), Some(peers)) = (contender.parse(), &bench.peers) {
            let pairs = Vec::from_iter(pairs.iter().map(|&pair| pair.into()));
            // SAFETY: every block lies in its pool, and the stream is waited for.
            return bench.until_done(|| unsafe {
                peers.copy(way, [src, dst], (bytes, &pairs), &bench.stream)
            });
        }
        if contender == "batch-overlap" {
            attributes.flags = CUmemcpyFlags::CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE.0;
        }
        bench.until_done(|| {
            // SAFETY: every block lies in its pool, and the stream is waited for.
            unsafe {
                match contender {
                    "contiguous" => ok!(driver, cuMemcpyAsync(dst, src, count * bytes, stream)),
                    "loop" => addresses
                        .for_each(|(src, dst)| ok!(driver, cuMemcpyAsync(dst, src, bytes, stream))),
                    "raw" | "batch" | "batch-overlap" => ok!(
                        driver,
                        cuMemcpyBatchAsync_v2(
                            dsts,
                            srcs,
                            sizes,
                            count,
                            &mut attributes,
                            &mut 0,
                            1,
                            stream
                        )
                    ),
                    "safe" => self.copy(bench, outputs, pairs, &bench.stream)?,
                    _ => self.copy(bench, outputs, pairs, &bench.mover.on(&bench.stream)?)?,
                }
            }
            Ok(())
        })
    }

    fn copy(
        self,
        bench: &Bench,
        outputs: &mut Outputs,
        pairs: &[(usize, usize)],
        queue: &impl Queue,
    ) -> Result {
        let (Self { direction: (_, from, to), bytes, count }, none) = (self, CopyAttributes::new());
        let Outputs { host, gpu, heap } = outputs;
        match (from, to) {
            (Place::Heap, _) if count == 1 => {
                gpu.view_mut(..bytes)?.copy_from_slice(&bench.heap_in[..bytes], queue)
            }
            (Place::Heap, _) => bench.stream.scope(|scope| {
                scope.lend(&bench.heap_in)?.copy_blocks_to(gpu, bytes, pairs, queue, none)
            }),
            (_, Place::Heap) => {
                bench.gpu_in.view(..bytes)?.copy_to_slice(&mut heap[..bytes], queue)
            }
            (Place::Host, _) => bench.host_in.copy_blocks_to(gpu, bytes, pairs, queue, none),
            (_, Place::Host) => bench.gpu_in.copy_blocks_to(host, bytes, pairs, queue, none),
            _ => bench.gpu_in.copy_blocks_to(gpu, bytes, pairs, queue, none),
        }?;
        Ok(())
    }

    /// cudarc's safe copies, one for each block, on the same memory.
    fn time_cudarc(
        self,
        bench: &Bench,
        outputs: &mut Outputs,
        pairs: &[(usize, usize)],
    ) -> Result<Duration> {
        let (Self { direction: (_, from, to), bytes, .. }, stream) = (self, &bench.cudarc);
        let [gpu_in, mut gpu_out] =
            [bench.gpu_in.address(), outputs.gpu.address()].map(|address| {
                // SAFETY: the pools are this long and idle, and cudarc never gets to free them.
                ManuallyDrop::new(unsafe { stream.upgrade_device_ptr::<u8>(address, POOL_BYTES) })
            });
        let host_in =
            if from == Place::Heap { &bench.heap_in } else { bench.host_in.as_slice()? };
        let host_out =
            if to == Place::Heap { &mut outputs.heap } else { outputs.host.as_mut_slice()? };
        let start = Instant::now();
        for (source, target) in pairs
            .iter()
            .map(|&(from, to)| (from * bytes..(from + 1) * bytes, to * bytes..(to + 1) * bytes))
        {
            match (from, to) {
                (Place::Gpu, Place::Gpu) => {
                    stream.memcpy_dtod(&gpu_in.slice(source), &mut gpu_out.slice_mut(target))
                }
                (Place::Gpu, _) => stream.memcpy_dtoh(&gpu_in.slice(source), &mut host_out[target]),
                _ => stream.memcpy_htod(&host_in[source], &mut gpu_out.slice_mut(target)),
            }?;
        }
        stream.synchronize()?;
        Ok(start.elapsed())
    }
}
