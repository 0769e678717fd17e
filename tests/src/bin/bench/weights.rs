//! A model's weights, from opening a safetensors file until the device has them, with their allocation.

use std::collections::HashMap;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::process::{Command, Stdio};
use std::time::Duration;

use cuda_attr::NumberType::{Bf16, F32};
use cuda_attr::weights::{Checkpoint, load};
use cuda_attr::{DeviceBuffer, Queue};
use cuda_attr_tests::numbers::{convert, first_difference};
use fastrand::Rng;
use serde_json::{Map, json};
use tempfile::NamedTempFile;

use crate::Result;
use crate::bench::{Bench, POOL_BYTES};
use crate::blocks::{Case, H2D};
use crate::layouts::SAMPLES;

/// The contenders of `tests/peers/loaders.py`.
pub const LOADERS: [&str; 3] = ["fastsafetensors", "instanttensor", "safetensors"];
const TENSORS: usize = 400;
const BYTES: usize = 2 * POOL_BYTES;

#[derive(Clone, Copy, PartialEq)]
enum Way {
    AsStored,
    PastTheCache,
    AsBf16,
}

pub fn run(bench: &Bench) -> Result {
    type Race = fn(&Bench, &str, &NamedTempFile) -> Result;
    let cases: [(&str, Race, &str, usize); 3] = [
        ("file-weights", cached, "F16", 2),
        ("file-weights-cold", cold, "F16", 2),
        ("weights-bf16", converted, "F32", 4),
    ];
    for (name, race, dtype, element_bytes) in
        cases.into_iter().filter(|(name, ..)| bench.wants(name))
    {
        race(bench, name, &checkpoint_of(bench, dtype, element_bytes)?)?;
    }
    Ok(())
}

/// Sizes from some KiB to tens of MiB, in whole elements, which add up to `BYTES`.
fn sizes(element_bytes: usize) -> Vec<usize> {
    let mut random = Rng::with_seed(7);
    let weights = Vec::from_iter((0..TENSORS).map(|_| (14.0 * random.f64()).exp2()));
    let scale = BYTES as f64 / weights.iter().sum::<f64>();
    let mut sizes = Vec::from_iter(
        weights.iter().map(|weight| (weight * scale) as usize / element_bytes * element_bytes),
    );
    sizes[0] += BYTES - sizes.iter().sum::<usize>();
    sizes
}

/// A file of 2 GiB in the page cache, whose tensors have this type.
fn checkpoint_of(bench: &Bench, dtype: &str, element_bytes: usize) -> Result<NamedTempFile> {
    let (mut header, mut start) = (Map::new(), 0);
    for (index, bytes) in sizes(element_bytes).into_iter().enumerate() {
        let tensor = json!({"dtype": dtype, "shape": [bytes / element_bytes], "data_offsets": [start, start + bytes]});
        header.insert(index.to_string(), tensor);
        start += bytes;
    }
    let (mut header, mut file) = (serde_json::to_vec(&header)?, NamedTempFile::new()?);
    header.resize(header.len().next_multiple_of(8), b' ');
    for part in [&header.len().to_le_bytes()[..], &header, &bench.heap_in, &bench.heap_in] {
        file.write_all(part)?;
    }
    // Writing back would compete with the timed reads.
    file.as_file().sync_all()?;
    Ok(file)
}

/// The tensors are dropped after the time has been taken.
fn timed_load(
    bench: &Bench,
    file: &NamedTempFile,
    way: Way,
    queue: &impl Queue,
) -> Result<(Duration, Vec<DeviceBuffer<u8>>)> {
    let mut buffers = Vec::new();
    let elapsed = bench.until_done(|| {
        let checkpoint = Checkpoint::open(file)?;
        if way == Way::PastTheCache {
            checkpoint.bypass_cache()?;
        }
        let wanted = checkpoint.tensors().iter().map(|tensor| {
            if way == Way::AsBf16 { tensor.converted(Bf16) } else { Ok(tensor.clone()) }
        });
        for loaded in load(&wanted.collect::<cuda_attr::Result<Vec<_>>>()?, queue)? {
            buffers.push(loaded?.1);
        }
        Ok(())
    })?;
    Ok((elapsed, buffers))
}

/// Checks a load of the tensors as they are stored, and so warms it up.
fn verify(bench: &Bench, file: &NamedTempFile, way: Way, queue: &impl Queue) -> Result {
    let mut start = 0;
    for buffer in timed_load(bench, file, way, queue)?.1 {
        let (found, rest) = (buffer.to_vec(queue)?, &bench.heap_in[start % POOL_BYTES..]);
        let (head, tail) = found.split_at(found.len().min(rest.len()));
        if !rest.starts_with(head) || !bench.heap_in.starts_with(tail) {
            return Err("a tensor has the wrong bytes".into());
        }
        start += found.len();
    }
    if start == BYTES { Ok(()) } else { Err("a tensor is missing".into()) }
}

fn cached(bench: &Bench, name: &str, file: &NamedTempFile) -> Result {
    let (half, mover) =
        (Case { direction: H2D, count: 1, bytes: POOL_BYTES }, bench.mover.on(&bench.stream)?);
    verify(bench, file, Way::AsStored, &bench.stream)?;
    verify(bench, file, Way::AsStored, &mover)?;
    bench.race(name, &["safe", "mover", "contiguous"], |contender| match contender {
        "safe" => Ok(timed_load(bench, file, Way::AsStored, &bench.stream)?.0),
        "mover" => Ok(timed_load(bench, file, Way::AsStored, &mover)?.0),
        _ => Ok(half.time(bench, contender, &[(0, 0)])? + half.time(bench, contender, &[(0, 0)])?),
    })?;
    record_loaders(bench, name, file, "cached")
}

/// `mover` reads past the page cache, and `buffered` through it.
fn cold(bench: &Bench, name: &str, file: &NamedTempFile) -> Result {
    let mover = bench.mover.on(&bench.stream)?;
    verify(bench, file, Way::PastTheCache, &mover)?;
    bench.race(name, &["mover", "buffered"], |contender| {
        // SAFETY: the file is open, and the advice changes none of its bytes.
        let code =
            unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
        if code != 0 {
            return Err(io::Error::from_raw_os_error(code).into());
        }
        let way = if contender == "mover" { Way::PastTheCache } else { Way::AsStored };
        Ok(timed_load(bench, file, way, &mover)?.0)
    })?;
    record_loaders(bench, name, file, "cold")
}

fn converted(bench: &Bench, name: &str, file: &NamedTempFile) -> Result {
    let mover = bench.mover.on(&bench.stream)?;
    let run = |contender: &str| {
        timed_load(
            bench,
            file,
            if contender == "plain" { Way::AsStored } else { Way::AsBf16 },
            &mover,
        )
    };
    for (plain, converted) in run("plain")?.1.iter().zip(run("converted")?.1) {
        let sampled = converted.len().min(2 * SAMPLES);
        let expected =
            convert((F32, Bf16), &plain.view(plain.len() - 2 * sampled..)?.to_vec(&mover)?);
        let found = converted.view(converted.len() - sampled..)?.to_vec(&mover)?;
        if first_difference(Bf16, &found, &expected).is_some() {
            return Err("a tensor has the wrong numbers".into());
        }
    }
    bench.race(name, &["plain", "converted"], |contender| Ok(run(contender)?.0))
}

/// Two processes would take turns on the GPU and the disk, so the other loaders run after our rounds.
fn record_loaders(bench: &Bench, name: &str, file: &NamedTempFile, state: &str) -> Result {
    let mut python = Command::new("python3");
    python.args(["-c", include_str!("../../../peers/loaders.py")]).arg(file.path()).arg(state);
    let Some(output) =
        python.stderr(Stdio::inherit()).output().ok().filter(|output| output.status.success())
    else {
        eprintln!(
            "the other loaders are absent: they need python3, with a torch that sees the GPU"
        );
        return Ok(());
    };
    let seconds: HashMap<String, Vec<f64>> = serde_json::from_slice(&output.stdout)?;
    for loader in LOADERS {
        bench.record(
            name,
            loader,
            seconds[loader].iter().copied().map(Duration::from_secs_f64).collect(),
        );
    }
    Ok(())
}
