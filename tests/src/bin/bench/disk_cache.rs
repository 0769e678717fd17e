//! The disk cache: what its checks cost, the two orders of a file, a short restore behind long ones, and opening.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use cuda_attr::storage::{InFiles, OnDevice, OwnedStorage, Pinned};
use cuda_attr::{BlockKey, BlockPool, CopyAttributes, DiskOptions, Geometry, Transfer};

use crate::Result;
use crate::bench::Bench;
use crate::disk::on_threads;

const LAYERS: usize = 80;
const BLOCKS: usize = 256;

pub fn run(bench: &Bench) -> Result {
    type Case = fn(&Bench, &Path) -> Result;
    let cases: [(&str, Case); 5] = [
        ("disk-direct", direct),
        ("disk-cached", cached),
        ("disk-order", order),
        ("disk-behind", behind),
        ("disk-open", open),
    ];
    let mut wanted = cases.into_iter().filter(|(name, _)| bench.wants(name));
    wanted.try_for_each(|(_, case)| case(bench, tempfile::tempdir()?.path()))
}

/// The tiers in memory, for rows of one length. The host's and the device's start with the same random blocks.
struct Tiers<'a> {
    bench: &'a Bench,
    geometry: Geometry,
    host: BlockPool<u8, Pinned>,
    gpu: BlockPool<u8, OnDevice>,
    /// Each block goes to its own number. The list is shuffled.
    pairs: Vec<(usize, usize)>,
}

impl<'a> Tiers<'a> {
    fn new(bench: &'a Bench, row_bytes: usize) -> Result<Self> {
        let geometry = Geometry::block_major(LAYERS, BLOCKS, row_bytes);
        let mut arena = bench.device.alloc_pinned(LAYERS * BLOCKS * row_bytes)?;
        arena.as_mut_slice()?.copy_from_slice(&bench.heap_in[..LAYERS * BLOCKS * row_bytes]);
        let tensors = (0..LAYERS)
            .map(|_| bench.device.alloc(BLOCKS * row_bytes))
            .collect::<cuda_attr::Result<_>>()?;
        let tiers = Self {
            bench,
            geometry,
            host: BlockPool::new(vec![arena], geometry)?,
            gpu: BlockPool::new(tensors, Geometry::layer_major(1, BLOCKS, row_bytes))?,
            pairs: (0..BLOCKS).map(|block| (block * 37 % BLOCKS, block * 37 % BLOCKS)).collect(),
        };
        tiers.time(&tiers.host, &tiers.gpu)?;
        Ok(tiers)
    }

    fn start(
        &self,
        from: &BlockPool<u8, impl OwnedStorage>,
        to: &BlockPool<u8, impl OwnedStorage>,
    ) -> Result<Transfer> {
        Ok(from.copy_to(
            to,
            &self.pairs,
            &self.bench.mover.on(&self.bench.stream)?,
            CopyAttributes::new(),
        )?)
    }

    fn time(
        &self,
        from: &BlockPool<u8, impl OwnedStorage>,
        to: &BlockPool<u8, impl OwnedStorage>,
    ) -> Result<Duration> {
        let start = Instant::now();
        self.start(from, to)?.wait()?;
        Ok(start.elapsed())
    }

    /// Fills a pool from the device, and checks that its blocks come back both ways.
    fn filled(&self, disk: BlockPool<u8, InFiles>) -> Result<BlockPool<u8, InFiles>> {
        self.time(&self.gpu, &disk)?;
        disk.sync()?;
        for through_gpu in [false, true] {
            for block in 0..BLOCKS {
                self.host.write_block(block)?.layers_mut().for_each(|layer| layer.fill(0));
            }
            if through_gpu {
                self.time(&self.host, &self.gpu)?;
                self.time(&disk, &self.gpu)?;
                self.time(&self.gpu, &self.host)?;
            } else {
                self.time(&disk, &self.host)?;
            }
            let len = self.host.block_len();
            for (block, expected) in
                self.bench.heap_in.chunks(LAYERS * len).take(BLOCKS).enumerate()
            {
                if !self.host.read_block(block)?.layers().eq(expected.chunks(len)) {
                    return Err("a block from the disk cache has the wrong bytes".into());
                }
            }
        }
        Ok(disk)
    }
}

/// `raw` reads or writes as many bytes of pinned memory by direct I/O, in the fastest of several ways.
fn direct(bench: &Bench, folder: &Path) -> Result {
    let tiers = Tiers::new(bench, 16 << 10)?;
    let disk = tiers.filled(DiskOptions::new().open(
        &bench.device,
        folder.join("checked"),
        tiers.geometry,
    )?)?;
    let bytes = LAYERS * BLOCKS * tiers.host.block_len();
    let raw = File::options()
        .read(true)
        .write(true)
        .create_new(true)
        .custom_flags(libc::O_DIRECT)
        .open(folder.join("raw"))?;
    raw.write_all_at(&bench.host_in.as_slice()?[..bytes], 0)?;
    raw.sync_all()?;

    for (case, is_spill) in [("disk-direct-restore", false), ("disk-direct-spill", true)] {
        let time_raw = |(threads, each)| -> Result<Duration> {
            let host = &mut bench.outputs.borrow_mut().host;
            let call = |part: &mut [u8], offset| {
                if is_spill {
                    raw.write_all_at(part, offset)
                } else {
                    raw.read_exact_at(part, offset)
                }
            };
            Ok(on_threads(&mut host.as_mut_slice()?[..bytes], threads, each, call))
        };
        let ways = [(4, 8 << 20), (16, 1 << 20), (16, 8 << 20), (32, 2 << 20)]
            .map(|way| Ok((time_raw(way)?, way)));
        let (_, fastest) = ways
            .into_iter()
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .min()
            .expect("there are ways");
        bench.race(case, &["raw", "host", "gpu"], |contender| match (contender, is_spill) {
            ("host", false) => tiers.time(&disk, &tiers.host),
            ("host", true) => tiers.time(&tiers.host, &disk),
            ("gpu", false) => tiers.time(&disk, &tiers.gpu),
            ("gpu", true) => tiers.time(&tiers.gpu, &disk),
            _ => time_raw(fastest),
        })?;
    }
    Ok(())
}

fn cached(bench: &Bench, folder: &Path) -> Result {
    let tiers = Tiers::new(bench, 16 << 10)?;
    let checked = DiskOptions::new().page_cache(true).open(
        &bench.device,
        folder.join("checked"),
        tiers.geometry,
    )?;
    let file = tempfile::tempfile_in(folder)?;
    file.set_len((LAYERS * BLOCKS * tiers.host.block_len()) as u64)?;
    let pools = [
        tiers.filled(checked)?,
        tiers.filled(BlockPool::in_raw_files(&bench.device, vec![file], tiers.geometry)?)?,
    ];
    let (contenders, pool) =
        (["checked", "unchecked"], |contender: &str| &pools[usize::from(contender == "unchecked")]);
    bench.race("disk-cached-to-host", &contenders, |contender| {
        tiers.time(pool(contender), &tiers.host)
    })?;
    bench.race("disk-cached-to-gpu", &contenders, |contender| {
        tiers.time(pool(contender), &tiers.gpu)
    })
}

/// The rows have 4 KiB, so a layer-major file has 80 runs of 1 MiB.
fn order(bench: &Bench, folder: &Path) -> Result {
    let tiers = Tiers::new(bench, 4 << 10)?;
    let layer_major = Geometry::layer_major(LAYERS, BLOCKS, tiers.host.block_len());
    for (mode, uses_page_cache) in [("direct", false), ("cached", true)] {
        let open = |name: &str, geometry| {
            let path = folder.join(format!("{mode}-{name}"));
            tiers.filled(DiskOptions::new().page_cache(uses_page_cache).open(
                &bench.device,
                path,
                geometry,
            )?)
        };
        let contenders = ["block-major", "layer-major"];
        let pools = [open(contenders[0], tiers.geometry)?, open(contenders[1], layer_major)?];
        let pool = |contender: &str| &pools[usize::from(contender == contenders[1])];
        bench.race(&format!("disk-order-{mode}-to-host"), &contenders, |contender| {
            tiers.time(pool(contender), &tiers.host)
        })?;
        bench.race(&format!("disk-order-{mode}-to-gpu"), &contenders, |contender| {
            tiers.time(pool(contender), &tiers.gpu)
        })?;
        bench.race(&format!("disk-order-{mode}-spill"), &contenders, |contender| {
            tiers.time(&tiers.gpu, pool(contender))
        })?;
    }
    Ok(())
}

/// `block` is a restore of one block that starts just after four transfers of 320 MiB on the same stream, and `others`
/// is the time of those. `cancelled` is the time that four such restores take to end once they are cancelled.
fn behind(bench: &Bench, folder: &Path) -> Result {
    let tiers = Tiers::new(bench, 16 << 10)?;
    let open = |name: usize| {
        tiers.filled(DiskOptions::new().open(
            &bench.device,
            folder.join(name.to_string()),
            tiers.geometry,
        )?)
    };
    let (wanted, others) = (open(0)?, (1..=4).map(open).collect::<Result<Vec<_>>>()?);
    let hosts =
        (0..4).map(|_| Ok(Tiers::new(bench, 16 << 10)?.host)).collect::<Result<Vec<_>>>()?;
    let queue = bench.mover.on(&bench.stream)?;
    for (case, are_spills) in [("disk-behind-restores", false), ("disk-behind-spills", true)] {
        let start_others = || -> Result<Vec<Transfer>> {
            let start = |(disk, host)| {
                if are_spills { tiers.start(host, disk) } else { tiers.start(disk, host) }
            };
            let transfers = others.iter().zip(&hosts).map(start).collect();
            std::thread::sleep(Duration::from_millis(5));
            transfers
        };
        let mut times = [(); 3].map(|()| Vec::new());
        for _ in 0..5 {
            let (start, transfers, asked) = (Instant::now(), start_others()?, Instant::now());
            wanted.copy_to(&tiers.gpu, &[(7, 7)], &queue, CopyAttributes::new())?.wait()?;
            times[0].push(asked.elapsed());
            transfers.iter().try_for_each(Transfer::wait)?;
            times[1].push(start.elapsed());

            let (transfers, asked) = (start_others()?, Instant::now());
            transfers.iter().for_each(Transfer::cancel);
            transfers.iter().for_each(|transfer| _ = transfer.wait());
            times[2].push(asked.elapsed());
        }
        // The spills need sources that are not spoiled.
        start_others()?.iter().try_for_each(Transfer::wait)?;
        ["block", "others", "cancelled"]
            .into_iter()
            .zip(times)
            .for_each(|(contender, times)| bench.record(case, contender, times));
    }
    Ok(())
}

/// Opens a full cache by direct I/O, and lists its keys.
fn open(bench: &Bench, folder: &Path) -> Result {
    let geometry = |blocks| Geometry::block_major(4, blocks, 16);
    let open = |blocks: usize| {
        DiskOptions::new().open::<u8>(
            &bench.device,
            folder.join(blocks.to_string()),
            geometry(blocks),
        )
    };
    for blocks in [100_000, 1_000_000] {
        let host = BlockPool::new(vec![bench.device.alloc_pinned(blocks * 64)?], geometry(blocks))?;
        let disk =
            open(blocks)?.keyed((0..blocks).map(|block| (block, BlockKey::from(block as u64))))?;
        let pairs = Vec::from_iter((0..blocks).map(|block| (block, block)));
        host.copy_to(&disk, &pairs, &bench.mover.on(&bench.stream)?, CopyAttributes::new())?;
        disk.sync()?;
    }
    bench.race("disk-open", &["100000", "1000000"], |contender| {
        let (blocks, start) = (contender.parse()?, Instant::now());
        let disk = open(blocks)?;
        let (listed, time) = (disk.stored_blocks()?.len(), start.elapsed());
        if listed == blocks { Ok(time) } else { Err("the cache has lost blocks".into()) }
    })
}
