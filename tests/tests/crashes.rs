//! A disk cache after power cuts, damage and kills. It must never give a wrong byte or a wrong key.

#![cfg(target_os = "linux")]

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use cuda_attr::storage::{InFiles, Pinned};
use cuda_attr::{
    BlockKey, BlockPool, CopyAttributes, DiskOptions, ErrorKind, Geometry, MoverQueue, Result,
};
use cuda_attr_tests::random::pick;
use cuda_attr_tests::{Rig, pattern, simulated};
use fastrand::Rng;

const BLOCKS: usize = 6;
const LAYERS: usize = 4;
const NONE: CopyAttributes = CopyAttributes::new();
/// A disk writes each sector whole or not at all, and in any order.
const SECTOR: usize = 512;

type Disk = BlockPool<u8, InFiles>;
/// The bytes of each file of a pool.
type Image = Vec<Vec<u8>>;

/// A block's key, and for each of its layers the seed of its bytes, if it has been written.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Version {
    key: Option<BlockKey>,
    seeds: [Option<u64>; LAYERS],
}

struct Program<'a> {
    rig: &'a Rig,
    queue: MoverQueue<'a>,
    host: BlockPool<u8, Pinned>,
    geometry: Geometry,
    /// Every version that each block has had, oldest first.
    versions: [Vec<Version>; BLOCKS],
    unsynced: BTreeSet<usize>,
    /// The files at the last `sync`, and after each step since.
    images: Vec<Image>,
}

fn image_of(files: &[File]) -> Image {
    let read = |file: &File| {
        let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
        file.read_exact_at(&mut bytes, 0).map(|()| bytes).unwrap()
    };
    files.iter().map(read).collect()
}

fn overwrite(files: &[File], image: &Image) {
    for (file, bytes) in files.iter().zip(image) {
        file.set_len(bytes.len() as u64).and_then(|()| file.write_all_at(bytes, 0)).unwrap();
    }
}

/// Flips a bit, blanks a sector, copies some bytes to another place, or cuts the file short.
fn damage(random: &mut Rng, image: &mut Image) {
    let file = random.usize(..image.len());
    let bytes = &mut image[file];
    // Most of a small file is padding, so this aims at bytes that are in use.
    let used = Vec::from_iter((SECTOR..bytes.len()).filter(|&index| bytes[index] != 0));
    let Some((&here, &there)) = random.choice(&used).zip(random.choice(&used)) else { return };
    let [here_64, there_64] = [here, there].map(|place| place / 64 * 64);
    match random.u8(..4) {
        0 => bytes[here] ^= 1 << random.u8(..8),
        1 => bytes[here / SECTOR * SECTOR..].iter_mut().take(SECTOR).for_each(|byte| *byte = 0),
        2 if here_64.max(there_64) + 64 <= bytes.len() => {
            bytes.copy_within(here_64..here_64 + 64, there_64)
        }
        _ => bytes.truncate(here),
    }
}

impl Program<'_> {
    fn open(&self, files: &[File]) -> Result<Disk> {
        Ok(BlockPool::in_files(
            &self.rig.device,
            files.iter().map(|file| file.try_clone().unwrap()).collect(),
            self.geometry,
        )?)
    }

    fn spill(&mut self, random: &mut Rng, disk: &Disk) -> Result<()> {
        let blocks = random.choose_multiple(0..BLOCKS, 3);
        let first = random.usize(..LAYERS);
        let layers =
            if random.u8(..3) > 0 { 0..LAYERS } else { first..random.usize(first + 1..=LAYERS) };
        let (has_keys, mut keys) = (random.u8(..4) > 0, Vec::new());
        for &block in &blocks {
            let old = *self.versions[block].last().unwrap();
            let key = old.key.filter(|_| random.bool()).unwrap_or(random.u64(..).into());
            let mut new = Version { key: has_keys.then_some(key), ..old };
            if has_keys && new.key != old.key {
                new.seeds = [None; LAYERS];
            }
            let mut guard = self.host.write_block(block)?;
            for layer in layers.clone() {
                let seed = *new.seeds[layer].insert(random.u64(..));
                guard.layer_mut(layer)?.copy_from_slice(&pattern(seed, self.host.block_len()));
            }
            keys.push((block, key));
            self.versions[block].push(new);
            self.unsynced.insert(block);
        }
        let disk = if has_keys { disk.keyed(keys)? } else { disk.clone() };
        let pairs = Vec::from_iter(blocks.iter().map(|&block| (block, block)));
        self.host
            .layers(layers.clone())?
            .copy_to(&disk.layers(layers)?, &pairs, &self.queue, NONE)?
            .wait()
    }

    /// Each sector is as it was at some moment since the last `sync`. A few are torn as well.
    fn after_a_power_cut(&self, random: &mut Rng) -> Image {
        let (mut image, lost_in_100) =
            (self.images.last().unwrap().clone(), pick(random, &[3, 20, 60]));
        for (file, bytes) in image.iter_mut().enumerate() {
            for (sector, bytes) in bytes
                .chunks_mut(SECTOR)
                .enumerate()
                .filter(|_| random.fork().u8(..100) < lost_in_100)
                .collect::<Vec<_>>()
            {
                let older =
                    &self.images[random.usize(..self.images.len())][file][sector * SECTOR..];
                let from = if random.u8(..8) == 0 { random.usize(..SECTOR) } else { 0 };
                bytes[from..].copy_from_slice(&older[from..SECTOR]);
            }
        }
        image
    }

    /// Restores all that the pool offers, whole and by layer. It returns how many blocks failed.
    fn check(&self, disk: &Disk, keeps_synced: bool) -> Result<usize> {
        let stored = disk.stored_blocks()?;
        let mut failures = 0;
        for (block, versions) in self.versions.iter().enumerate() {
            let listed = stored.iter().find(|stored| stored.block == block);
            let is_intact = keeps_synced && !self.unsynced.contains(&block);
            let allowed = if is_intact { &versions[versions.len() - 1..] } else { versions };
            let allowed = Vec::from_iter(
                allowed
                    .iter()
                    .filter(|version| listed.is_none_or(|listed| listed.key == version.key)),
            );
            assert!(!allowed.is_empty(), "block {block} is listed under a wrong key");
            assert!(!is_intact || listed.is_some() == allowed[0].seeds.iter().all(Option::is_some));

            let source = listed
                .and_then(|listed| listed.key)
                .map_or(Ok(disk.clone()), |key| disk.keyed([(block, key)]))?;
            for layers in [0..LAYERS, block % LAYERS..block % LAYERS + 1] {
                let host = self.host.layers(layers.clone())?;
                let restore = source.layers(layers.clone())?.copy_to(
                    &host,
                    &[(block, block)],
                    &self.queue,
                    NONE,
                )?;
                if let Err(error) = restore.wait() {
                    let was_written = allowed[0].seeds[layers].iter().all(Option::is_some);
                    assert!(!(is_intact && was_written), "a synced block was lost: {error}");
                    assert!(error.to_string().starts_with(&format!("block {block} ")), "{error}");
                    self.host.clear_failures(&[block])?;
                    failures += usize::from(was_written);
                    continue;
                }
                let found = host.read_block(block)?;
                let matches = |version: &&Version| {
                    let expected = version.seeds[layers.clone()]
                        .iter()
                        .map(|seed| seed.map(|seed| pattern(seed, host.block_len())));
                    found.layers().map(|layer| Some(layer.to_vec())).eq(expected)
                };
                assert!(
                    allowed.iter().any(matches),
                    "block {block} has bytes that it never had under its key"
                );
            }
        }
        Ok(failures)
    }
}

/// Returns how many restores found their block torn or damaged.
fn run_program(rig: &Rig, seed: u64) -> Result<usize> {
    let (mut random, stream) = (Rng::with_seed(seed), rig.stream()?);
    let (len, layers) = (pick(&mut random, &[40, 512, 700]), pick(&mut random, &[1, 2, LAYERS]));
    let geometry =
        pick(&mut random, &[Geometry::block_major, Geometry::layer_major])(layers, BLOCKS, len);
    let [files, copies] = [(); 2]
        .map(|()| Vec::from_iter((0..LAYERS / layers).map(|_| tempfile::tempfile().unwrap())));
    let host = vec![rig.device.alloc_pinned(LAYERS * BLOCKS * len)?];
    let mut program = Program {
        rig,
        queue: rig.movers()[0].on(&stream)?,
        host: BlockPool::new(host, Geometry::block_major(LAYERS, BLOCKS, len))?,
        geometry,
        versions: [(); BLOCKS].map(|()| vec![Version::default()]),
        unsynced: BTreeSet::new(),
        images: Vec::new(),
    };
    let (disk, mut failures) = (program.open(&files)?, 0);
    program.images.push(image_of(&files));
    for _ in 0..10 {
        if random.u8(..4) == 0 {
            disk.sync()?;
            program.unsynced.clear();
            program.images.clear();
        } else {
            program.spill(&mut random, &disk)?;
        }
        program.images.push(image_of(&files));

        let mut image = program.after_a_power_cut(&mut random);
        overwrite(&copies, &image);
        let reopened = program.open(&copies)?;
        let is_damaged_while_open = random.bool();
        failures += program.check(&reopened, true)?;
        let reopened = is_damaged_while_open.then_some(reopened);
        (0..3).for_each(|_| damage(&mut random, &mut image));
        overwrite(&copies, &image);
        failures += program.check(&reopened.map_or_else(|| program.open(&copies), Ok)?, false)?;
    }
    Ok(failures)
}

#[test]
fn power_cuts_and_damage_give_right_bytes_or_errors_and_spare_synced_blocks() {
    let programs = env::var("CUDA_ATTR_PROGRAMS").map_or(100, |count| count.parse().unwrap());
    simulated(Default::default(), |rig, _| {
        let mut failures = 0;
        for seed in 0..programs {
            println!("program {seed}");
            failures += run_program(rig, seed)?;
        }
        assert!(failures as u64 > programs, "the cuts hardly ever hit a block");
        Ok(())
    });
}

const KILLED_LEN: usize = 100_000;
const KILLED_GEOMETRY: Geometry = Geometry::block_major(LAYERS, BLOCKS, KILLED_LEN);
const PATH_OF_CHILD: &str = "CUDA_ATTR_SPILL_TO";

/// Spills without a pause. Each key is the seed of its block's bytes. Block 0 is written once, and its key is printed.
fn spill_until_killed(rig: &Rig, path: &Path) -> Result<()> {
    let (disk, stream) =
        (DiskOptions::new().open(&rig.device, path, KILLED_GEOMETRY)?, rig.stream()?);
    let host = BlockPool::new(
        vec![rig.device.alloc_pinned(LAYERS * BLOCKS * KILLED_LEN)?],
        KILLED_GEOMETRY,
    )?;
    for block in [0].into_iter().chain((1..BLOCKS).cycle().take(100_000)) {
        let seed = fastrand::u64(..);
        host.write_block(block)?
            .layers_mut()
            .for_each(|layer| layer.copy_from_slice(&pattern(seed, KILLED_LEN)));
        let spill = host.copy_to(
            &disk.keyed([(block, seed.into())])?,
            &[(block, block)],
            &rig.movers()[1].on(&stream)?,
            NONE,
        )?;
        if block == 0 {
            spill.wait()?;
            println!("\nspilled {seed}");
        }
    }
    Ok(())
}

#[test]
fn a_killed_writer_leaves_its_completed_blocks_no_wrong_ones_and_no_lock() {
    simulated(Default::default(), |rig, _| {
        if let Some(path) = env::var_os(PATH_OF_CHILD) {
            return spill_until_killed(rig, path.as_ref());
        }
        let (folder, stream) = (tempfile::tempdir().unwrap(), rig.stream()?);
        let (path, queue) = (folder.path().join("cache"), rig.movers()[0].on(&stream)?);
        let host = BlockPool::new(
            vec![rig.device.alloc_pinned::<u8>(LAYERS * BLOCKS * KILLED_LEN)?],
            KILLED_GEOMETRY,
        )?;
        let (options, mut restored) = (DiskOptions::new().read_only(true), HashSet::new());
        for round in 0..20 {
            let mut command = Command::new(env::current_exe().unwrap());
            command
                .args(["a_killed_writer", "--nocapture"])
                .env(PATH_OF_CHILD, &path)
                .stdout(Stdio::piped());
            let mut child = command.spawn().unwrap();
            let mut lines =
                BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
            let completed: u64 =
                lines.find_map(|line| line.strip_prefix("spilled ")?.parse().ok()).unwrap();
            let while_alive = options.open::<u8>(&rig.device, &path, KILLED_GEOMETRY);
            thread::sleep(Duration::from_micros(round * 1500));
            child.kill().and_then(|()| child.wait()).unwrap();
            assert_eq!(while_alive.unwrap_err().kind(), ErrorKind::Busy);

            let disk = options.open(&rig.device, &path, KILLED_GEOMETRY)?;
            for stored in disk.stored_blocks()? {
                let (block, key) = (stored.block, stored.key.unwrap());
                let seed = u64::from_le_bytes(key.as_bytes().try_into().unwrap());
                if disk
                    .keyed([(block, key)])?
                    .copy_to(&host, &[(block, 0)], &queue, NONE)?
                    .wait()
                    .is_ok()
                {
                    assert!(
                        host.read_block(0)?
                            .layers()
                            .all(|layer| layer == pattern(seed, KILLED_LEN))
                    );
                    restored.insert(seed);
                }
            }
            assert!(restored.contains(&completed));
        }
        fs::remove_file(path).map(Ok).unwrap()
    });
}
