//! A model's weights, from a safetensors file in the page cache.

use std::io::Write;
use std::ops::ControlFlow;
use std::{mem, slice};

use cuda_attr::{DeviceBuffer, FileBatch, Queue};
use fastrand::Rng;
use serde_json::{Map, json};
use tempfile::NamedTempFile;

use crate::Result;
use crate::bench::{Bench, POOL_BYTES};
use crate::blocks::{Case, H2D};

const NAME: &str = "file-weights";
const TENSORS: usize = 400;
const BYTES: usize = 2 * POOL_BYTES;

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
pub fn checkpoint_of(bench: &Bench, dtype: &str, element_bytes: usize) -> Result<NamedTempFile> {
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

pub fn run(bench: &Bench) -> Result {
    if !bench.wants(NAME) {
        return Ok(());
    }
    let file = checkpoint_of(bench, "F16", 2)?;
    let data_start = file.as_file().metadata()?.len() as usize - BYTES;
    let place = |end: &mut usize, bytes| Some((mem::replace(end, *end + bytes), bytes));
    let places = Vec::from_iter(sizes(2).into_iter().scan(0, place));
    let mut tensors = places
        .iter()
        .map(|tensor| bench.device.alloc::<u8>(tensor.1))
        .collect::<cuda_attr::Result<Vec<_>>>()?;
    let load = |tensors: &mut [DeviceBuffer<u8>], queue: &dyn Queue| {
        bench.until_done(|| {
            let mut batch = FileBatch::new();
            for (index, &(start, bytes)) in places.iter().enumerate() {
                batch.push((0, (data_start + start) as u64), (index, 0), bytes)?;
            }
            batch.read(slice::from_ref(&file.as_file()), tensors, &queue, |_| {
                ControlFlow::Continue(())
            })?;
            Ok(())
        })
    };
    let (half, mover) =
        (Case { direction: H2D, count: 1, bytes: POOL_BYTES }, bench.mover.on(&bench.stream)?);
    load(&mut tensors, &mover)?;
    for (tensor, &(start, bytes)) in tensors.iter().zip(&places) {
        let (found, rest) = (tensor.to_vec(&mover)?, &bench.heap_in[start % POOL_BYTES..]);
        let (head, tail) = found.split_at(bytes.min(rest.len()));
        if !rest.starts_with(head) || !bench.heap_in.starts_with(tail) {
            return Err("a tensor has the wrong bytes".into());
        }
    }
    bench.race(NAME, &["safe", "mover", "contiguous"], |contender| match contender {
        "safe" => load(&mut tensors, &bench.stream),
        "mover" => load(&mut tensors, &mover),
        _ => Ok(half.time(bench, contender, &[(0, 0)])? + half.time(bench, contender, &[(0, 0)])?),
    })?;
    bench.record(NAME, "safetensors", bench.time_pytorch(&json!({"path": file.path()}))?);
    Ok(())
}
