//! Loads a safetensors file into one arena on the device, and checks every tensor.
//!
//! `load_weights FILE`; with no file, it writes a small one of its own.

use std::collections::HashMap;
use std::error::Error;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::ControlFlow;
use std::path::Path;
use std::time::Instant;
use std::{env, slice};

use cuda_attr::{Device, DeviceBuffer, FileBatch, Mover, MoverConfig};
use indicatif::{ProgressBar, ProgressStyle};
use safetensors::tensor::{Dtype, Metadata, TensorView};

mod common;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// Each tensor starts on such a boundary, as kernels like it to.
const ALIGNMENT: usize = 256;

/// Where a tensor lies in the file, and in the arena.
struct Place {
    name: String,
    offset: u64,
    start: usize,
    bytes: usize,
}

/// Reads the header alone. It also returns the size of the arena.
fn read_places(mut file: &File) -> Result<(Vec<Place>, usize)> {
    let mut length = [0; 8];
    file.read_exact(&mut length)?;
    let (length, mut header) = (u64::from_le_bytes(length), Vec::new());
    file.take(length.min(100_000_000)).read_to_end(&mut header)?;
    let metadata: Metadata = serde_json::from_slice(&header)
        .map_err(|error| format!("this is not a safetensors file: {error}"))?;
    if metadata.data_len() as u64 > file.metadata()?.len() {
        return Err("the file is shorter than its header says".into());
    }
    let (mut places, mut start) = (Vec::new(), 0);
    for name in metadata.offset_keys() {
        let (from, to) = metadata.info(&name).ok_or("a tensor has no entry")?.data_offsets;
        places.push(Place { name, offset: 8 + length + from as u64, start, bytes: to - from });
        start = (start + to - from).next_multiple_of(ALIGNMENT);
    }
    Ok((places, start))
}

fn load(device: &Device, path: &Path) -> Result<HashMap<String, DeviceBuffer<u8>>> {
    let mut file = &File::open(path).map_err(|error| format!("{}: {error}", path.display()))?;
    let (places, arena_bytes) = read_places(file)?;
    let (stream, mover) = (device.new_stream()?, Mover::new(device, MoverConfig::new())?);
    let (mut arena, queue) = (device.alloc::<u8>(arena_bytes)?, mover.on(&stream)?);

    let mut batch = FileBatch::new();
    places
        .iter()
        .try_for_each(|place| batch.push((0, place.offset), (0, place.start), place.bytes))?;
    let total: usize = places.iter().map(|place| place.bytes).sum();
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}")?;
    let (bar, start) = (ProgressBar::new(total as u64).with_style(style), Instant::now());
    batch.read(&[file], slice::from_mut(&mut arena), &queue, |done| {
        bar.set_position(done);
        ControlFlow::Continue(())
    })?;
    stream.synchronize()?;
    bar.finish_and_clear();
    let rate = total as f64 / start.elapsed().as_secs_f64() / 1e9;
    println!("loaded {} tensors, {total} bytes, at {rate:.2} GB/s", places.len());

    // Each part is a buffer of its own, and the last one to go frees the arena.
    let mut tensors = HashMap::new();
    for Place { name, offset, start, bytes } in places.into_iter().rev() {
        drop(arena.split_off(start + bytes)?);
        let (tensor, mut expected) = (arena.split_off(start)?, vec![0; bytes]);
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut expected)?;
        assert!(tensor.to_vec(&queue)? == expected, "{name} differs from the file");
        tensors.insert(name, tensor);
    }
    println!("every tensor matches the file");
    Ok(tensors)
}

fn main() -> Result {
    let device = common::device()?;
    if let Some(path) = env::args_os().nth(1) {
        return load(&device, path.as_ref()).map(drop);
    }
    let (file, mut bytes) = (tempfile::NamedTempFile::new()?, vec![0; 3 << 20]);
    fastrand::fill(&mut bytes);
    let tensors = [
        ("embedding", TensorView::new(Dtype::F32, vec![3 << 10, 256], &bytes)?),
        ("bias", TensorView::new(Dtype::F16, vec![7], &bytes[1..15])?),
        ("mask", TensorView::new(Dtype::U8, vec![3, 333], &bytes[2..1001])?),
    ];
    safetensors::serialize_to_file(tensors, None, file.path())?;
    assert_eq!(load(&device, file.path())?["bias"].len(), 14);
    Ok(())
}
