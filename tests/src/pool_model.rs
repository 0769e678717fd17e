//! Random programs in which several threads share block pools, compared with a sequential reference.
//!
//! A step locks its blocks in the reference while it calls the pool, as a scheduler would, but never
//! waits for the GPU. So steps on different blocks, and reads of one, really do overlap.

use std::fs::File;
use std::ops::Range;
use std::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::{mem, thread};

use cuda_attr::storage::{InFiles, OnDevice, Pinned};
use cuda_attr::{
    BlockMut, BlockPool, BlockRef, DevicePairs, Error, Geometry, Layout, Queue, Result, Stream,
};
use fastrand::Rng;

use crate::model::{self, with_queue};
use crate::random::{self, pick};
use crate::{Rig, ok, pattern};

const BLOCKS: usize = 6;
const STEPS: usize = 7;
/// The indices of the host's pool and of the one in files, after the device's.
const HOST: usize = 1;
const DISK: usize = 2;

/// A block in all its layers, and the guards on it.
#[derive(Default)]
struct Block {
    bytes: Vec<u8>,
    /// The layers of each guard, and whether it writes.
    guards: Vec<(Range<usize>, bool)>,
}

impl Block {
    fn refuses(&self, layers: &Range<usize>, writing: bool) -> bool {
        let conflicts = |(held, writes): &(Range<usize>, bool)| {
            (writing || *writes) && held.clone().any(|layer| layers.contains(&layer))
        };
        self.guards.iter().any(conflicts)
    }
}

struct Program<'a> {
    rig: &'a Rig,
    streams: Vec<Stream>,
    gpu: BlockPool<u8, OnDevice>,
    host: BlockPool<u8, Pinned>,
    /// One program in four has it.
    disk: Option<BlockPool<u8, InFiles>>,
    /// A handle of the host's pool for each range of its layers.
    handles: Vec<(Range<usize>, BlockPool<u8, Pinned>)>,
    expected: [[RwLock<Block>; BLOCKS]; 3],
}

struct Held<'a> {
    block: usize,
    layers: Range<usize>,
    guard: Guard<'a>,
}

enum Guard<'a> {
    Reading(BlockRef<'a, u8, Pinned>),
    Writing(BlockMut<'a, u8, Pinned>),
}

/// The reference's blocks that a step reads and writes, each with its pool and index.
#[derive(Default)]
struct Locked<'a> {
    reads: Vec<((usize, usize), RwLockReadGuard<'a, Block>)>,
    writes: Vec<((usize, usize), RwLockWriteGuard<'a, Block>)>,
    is_refused: bool,
}

impl Locked<'_> {
    /// Whether the call went through. It must have, unless a guard stood in its way.
    fn agrees<R>(&self, result: Result<R>) -> bool {
        let is_refused = self.is_refused;
        match result {
            Err(error) => {
                assert!(is_refused && matches!(error, Error::BlockInUse { .. }), "{error}")
            }
            Ok(_) => assert!(!is_refused, "a guard was ignored"),
        }
        !is_refused
    }
}

/// Some buffers or files, each from its length, and their geometry.
fn random_storage<B>(
    random: &mut Rng,
    (layers, len): (usize, usize),
    alloc: impl Fn(usize) -> Result<B>,
) -> Result<(Vec<B>, Geometry)> {
    let (each, padded) = (pick(random, &[1, layers]), len + pick(random, &[0, 0, 3, 16]));
    let strides = pick(random, &[[BLOCKS * padded, padded], [padded, each * padded]]);
    let buffers = (0..layers / each).map(|_| alloc(each * BLOCKS * padded));
    Ok((buffers.collect::<Result<_>>()?, Geometry::strided(each, BLOCKS, len, strides)))
}

fn zeroed_file(len: usize) -> Result<File> {
    let file = tempfile::tempfile().expect("there is a folder for temporary files");
    file.set_len(len as u64).expect("a short file has room");
    Ok(file)
}

/// Runs the program of one seed, and panics if it goes wrong.
pub fn run(rig: &Rig, seed: u64) {
    model::checked(rig, seed, || {
        let mut random = Rng::with_seed(seed);
        let size = (random.usize(1..4), pick(&mut random, &[6, 32]));
        let zeros = || RwLock::new(Block { bytes: vec![0; size.0 * size.1], ..Block::default() });
        let gpu = random_storage(&mut random, size, |len| rig.device.alloc(len))?;
        let host = random_storage(&mut random, size, |len| rig.device.alloc_pinned(len))?;
        let disk = (random.u8(..4) == 0)
            .then(|| random_storage(&mut random, size, zeroed_file))
            .transpose()?;
        let open = if random.bool() { BlockPool::in_files } else { BlockPool::in_raw_files };
        let host = BlockPool::new(host.0, host.1)?;
        let ranges = (0..size.0).flat_map(|start| (start + 1..=size.0).map(move |end| start..end));
        let program = &Program {
            handles: ranges
                .map(|range| Ok((range.clone(), host.layers(range)?)))
                .collect::<Result<_>>()?,
            rig,
            streams: (0..3).map(|_| rig.stream()).collect::<Result<_>>()?,
            gpu: BlockPool::new(gpu.0, gpu.1)?,
            disk: disk.map(|(files, geometry)| open(&rig.device, files, geometry)).transpose()?,
            host,
            expected: [(); 3].map(|()| std::array::from_fn(|_| zeros())),
        };
        if let Some(disk) = &program.disk {
            // The checked format serves only blocks that have been written.
            let pairs = Vec::from_iter((0..BLOCKS).map(|block| (block, block)));
            let queue = rig.movers()[0].on(&program.streams[0])?;
            program.host.copy_to(disk, &pairs, &queue, random::attributes(&mut random))?;
        }
        thread::scope(|scope| {
            for mut random in (0..random.usize(1..3)).map(|_| random.fork()).collect::<Vec<_>>() {
                scope.spawn(move || program.steps(&mut random).expect("the steps are valid"));
            }
            program.steps(&mut random)
        })?;
        program.verify(&mut random)
    });
}

impl Program<'_> {
    fn steps(&self, random: &mut Rng) -> Result<()> {
        let mut guards = Vec::new();
        // Some programs are long enough to fill a pool's backlog.
        for _ in 0..if random.u8(..16) == 0 { 10 * STEPS } else { STEPS } {
            match random.u8(..12) {
                0..6 => with_queue(self.rig, random, &self.streams, |random, queue| {
                    self.copy(random, queue)
                })?,
                6 => self.kernel(random)?,
                7..10 => guards.extend(self.borrow(random)),
                _ => guards.pop().into_iter().for_each(|guard| self.release(guard)),
            }
            if random.bool() {
                guards.pop().into_iter().for_each(|guard| self.release(guard));
            }
        }
        match random.u8(..8) {
            0 => guards.into_iter().for_each(mem::forget),
            _ => guards.into_iter().for_each(|guard| self.release(guard)),
        }
        Ok(())
    }

    /// `layers` are those that are read, and those that are written.
    fn lock(
        &self,
        reads: &[(usize, usize)],
        writes: &[(usize, usize)],
        layers: &[Range<usize>; 2],
    ) -> Locked<'_> {
        let mut locked = Locked::default();
        for place @ (pool, block) in (0..3 * BLOCKS).map(|index| (index / BLOCKS, index % BLOCKS)) {
            if writes.contains(&place) {
                let expected = self.expected[pool][block].write().unwrap();
                locked.is_refused |= expected.refuses(&layers[1], true)
                    || reads.contains(&place) && expected.refuses(&layers[0], false);
                locked.writes.push((place, expected));
            } else if reads.contains(&place) {
                let expected = self.expected[pool][block].read().unwrap();
                locked.is_refused |= expected.refuses(&layers[0], false);
                locked.reads.push((place, expected));
            }
        }
        locked
    }

    fn copy(&self, random: &mut Rng, queue: &dyn Queue) -> Result<()> {
        let (layers, len) = (self.gpu.layer_count(), self.gpu.block_len());
        let has_files = self.disk.is_some() && random.bool();
        let (from, to) = match has_files {
            true => pick(random, &[(0, DISK), (HOST, DISK), (DISK, 0), (DISK, HOST)]),
            false => {
                pick(random, &[(0, HOST), (0, HOST), (HOST, 0), (HOST, 0), (0, 0), (HOST, HOST)])
            }
        };
        let mut blocks = Vec::from_iter(0..BLOCKS);
        random.shuffle(&mut blocks);
        let (written, others) = blocks.split_at(random.usize(..4));
        let sources = if from == to { others } else { &blocks };
        let pairs = Vec::from_iter(written.iter().map(|&block| (pick(random, sources), block)));
        let count = if random.bool() { layers } else { random.usize(..=layers) };
        let firsts = [(); 2].map(|()| random.usize(..=layers - count));
        let parts = match random.u8(..3) {
            0 => {
                let shape = random::shape(random, len.min(8));
                [(); 2].map(|()| random::layout(random, &shape, len))
            }
            _ => [Layout::contiguous(&[len])?; 2],
        };
        if parts[0].shape().len() > 7 || parts[0].shape().contains(&0) || count == 0 {
            return Ok(());
        }

        let (form, stream) = (random.u8(..8), &self.streams[random.usize(..3)]);
        let by_mover = self.rig.movers()[random.usize(..3)].on(stream)?;
        let queue = if has_files { &by_mover } else { queue };
        let is_indexed = form == 0 && !pairs.is_empty() && (from, to) != (HOST, HOST) && !has_files;
        let (has_bad_pair, counts_bad_pairs) = (is_indexed && random.bool(), random.bool());
        let mut indices = self.rig.device.alloc(if is_indexed {
            pairs.len() + usize::from(has_bad_pair)
        } else {
            0
        })?;
        let mut rejected = self.rig.device.alloc(is_indexed.into())?;
        let ranges = firsts.map(|first| first..first + count);
        let mut locked = if is_indexed {
            let good = pairs.iter().map(|pair| [pair.0 as u32, pair.1 as u32]);
            indices.copy_from_slice(
                &Vec::from_iter(good.chain(has_bad_pair.then_some([0, BLOCKS as u32]))),
                &self.streams[0],
            )?;
            let all = |pool| Vec::from_iter((0..BLOCKS).map(|index| (pool, index)));
            self.lock(&all(from), &all(to), &ranges)
        } else {
            let reads = Vec::from_iter(pairs.iter().map(|pair| (from, pair.0)));
            self.lock(&reads, &Vec::from_iter(pairs.iter().map(|pair| (to, pair.1))), &ranges)
        };
        macro_rules! copy {
            ($from:expr, $to:expr) => {{
                let source = $from.layers(ranges[0].clone())?.part(parts[0])?;
                let target = $to.layers(ranges[1].clone())?.part(parts[1])?;
                let attributes = random::attributes(random);
                if is_indexed {
                    let all = DevicePairs::new(&indices);
                    source.copy_indexed_to(
                        &target,
                        if counts_bad_pairs { all.rejected(&mut rejected) } else { all },
                        &self.rig.movers()[0].on(stream)?,
                    )
                } else if form == 1 {
                    source.plan_copy_to(&target, &pairs, &queue, attributes)?.submit(&queue)
                } else {
                    source.copy_to(&target, &pairs, &queue, attributes)
                }
            }};
        }
        let Self { gpu, host, disk, .. } = self;
        let result = match (from, to, disk) {
            (DISK, HOST, Some(disk)) => copy!(disk, host),
            (DISK, _, Some(disk)) => copy!(disk, gpu),
            (HOST, DISK, Some(disk)) => copy!(host, disk),
            (_, DISK, Some(disk)) => copy!(gpu, disk),
            (HOST, HOST, _) => copy!(host, host),
            (HOST, ..) => copy!(host, gpu),
            (_, HOST, _) => copy!(gpu, host),
            _ => copy!(gpu, gpu),
        };
        if let (Ok(transfer), true) = (&result, has_bad_pair && !counts_bad_pairs) {
            crate::assert_error!(
                transfer.wait(),
                Error::DeviceIndexOutOfRange { blocks: BLOCKS, .. }
            );
        }
        if locked.agrees(result) {
            for (source, destination) in pairs {
                let read = locked.reads.iter().map(|held| (held.0, &held.1.bytes));
                let mut all = read.chain(locked.writes.iter().map(|held| (held.0, &held.1.bytes)));
                let source = all.find(|held| held.0 == (from, source)).unwrap().1.clone();
                let target = locked
                    .writes
                    .iter_mut()
                    .find(|written| written.0 == (to, destination))
                    .unwrap();
                for layer in 0..count {
                    let [src, dst] = firsts.map(|first| (first + layer) * len);
                    let (source, target) = (&source[src..], &mut target.1.bytes[dst..]);
                    random::copy_strided(source, target, &parts[0], &parts[1]);
                }
            }
        }
        Ok(())
    }

    /// Sets one layer of a block, and may then panic.
    fn kernel(&self, random: &mut Rng) -> Result<()> {
        let (pool, block, value) = (random.usize(..2), random.usize(..BLOCKS), random.u8(..));
        let layers = self.handles[random.usize(..self.handles.len())].0.clone();
        let (layer, len) = (random.usize(layers.clone()), self.gpu.block_len());
        let address = [self.gpu.address(layer, block)?, self.host.address(layer, block)?][pool];
        let (stream, panics) = (&self.streams[random.usize(..3)], random.bool());
        let launch = |raw| {
            // SAFETY: this writes only the block that is declared.
            unsafe { ok!(self.rig.driver, cuMemsetD8Async(address, value, len, raw)) };
            model::panic_if(panics);
        };
        let mut locked = self.lock(&[], &[(pool, block)], &[0..0, layers.clone()]);
        if locked.agrees(model::caught(|| match pool {
            HOST => self.host.layers(layers)?.enqueue(stream, &[block], &[block], launch),
            _ => self.gpu.layers(layers)?.enqueue(stream, &[], &[block, block], launch),
        })) {
            locked.writes[0].1.bytes[layer * len..][..len].fill(value);
        }
        Ok(())
    }

    fn borrow(&self, random: &mut Rng) -> Option<Held<'_>> {
        let (block, writing) = (random.usize(..BLOCKS), random.bool());
        let (layers, pool) = &self.handles[random.usize(..self.handles.len())];
        let mut expected = self.expected[HOST][block].write().unwrap();
        let guard = match (writing, random.bool()) {
            (false, false) => pool.read_block(block).map(|guard| Some(Guard::Reading(guard))),
            (false, true) => pool.try_read_block(block).map(|guard| guard.map(Guard::Reading)),
            (true, false) => pool.write_block(block).map(|guard| Some(Guard::Writing(guard))),
            (true, true) => pool.try_write_block(block).map(|guard| guard.map(Guard::Writing)),
        };
        assert_eq!(guard.is_err(), expected.refuses(layers, writing));
        let (mut guard, bytes) = (guard.ok()??, &mut expected.bytes[self.bytes_of(layers)]);
        assert!(guard.bytes() == bytes, "block {block} holds the wrong bytes");
        if let Guard::Writing(guard) = &mut guard {
            bytes.copy_from_slice(&pattern(random.u64(..), bytes.len()));
            let new = bytes.chunks(pool.block_len());
            guard.layers_mut().zip(new).for_each(|(layer, new)| layer.copy_from_slice(new));
        }
        expected.guards.push((layers.clone(), writing));
        Some(Held { block, layers: layers.clone(), guard })
    }

    fn release(&self, Held { block, layers, guard }: Held<'_>) {
        let mut expected = self.expected[HOST][block].write().unwrap();
        assert!(
            guard.bytes() == expected.bytes[self.bytes_of(&layers)],
            "block {block} changed under a guard"
        );
        let index = expected.guards.iter().position(|(held, _)| *held == layers).unwrap();
        expected.guards.remove(index);
        drop(guard);
    }

    fn bytes_of(&self, layers: &Range<usize>) -> Range<usize> {
        layers.start * self.host.block_len()..layers.end * self.host.block_len()
    }

    /// Reads the device's pool and the one in files, and half the time leaves the host's with its work still queued.
    fn verify(&self, random: &mut Rng) -> Result<()> {
        let (layers, len) = (self.gpu.layer_count(), self.gpu.block_len());
        let all = vec![self.rig.device.alloc_pinned(layers * BLOCKS * len)?];
        let all = BlockPool::new(all, Geometry::block_major(layers, BLOCKS, len))?;
        let pairs = Vec::from_iter((0..BLOCKS).map(|index| (index, index)));
        let check = |pool: &BlockPool<u8, Pinned>, index: usize| {
            for (block, expected) in
                self.expected[index].iter().map(|block| block.read().unwrap()).enumerate()
            {
                if !expected.refuses(&(0..layers), false) {
                    let found = Guard::Reading(pool.read_block(block)?).bytes();
                    assert!(
                        found == expected.bytes,
                        "block {block} of pool {index} ends with the wrong bytes"
                    );
                }
            }
            Ok(())
        };
        self.gpu.copy_to(&all, &pairs, &self.streams[0], random::attributes(random))?;
        check(&all, 0)?;
        if let Some(disk) = &self.disk {
            disk.copy_to(
                &all,
                &pairs,
                &self.rig.movers()[0].on(&self.streams[1])?,
                random::attributes(random),
            )?;
            check(&all, DISK)?;
        }
        if random.bool() { check(&self.host, HOST) } else { Ok(()) }
    }
}

impl Guard<'_> {
    fn bytes(&self) -> Vec<u8> {
        let block = match self {
            Self::Reading(it) => it,
            Self::Writing(it) => &**it,
        };
        block.layers().flatten().copied().collect()
    }
}
