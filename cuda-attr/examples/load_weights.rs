//! Loads a model's weights to the device, with its `f32` tensors as `bf16`.
//!
//! `load_weights PATH` takes a safetensors file or a model's folder. With no path, it loads a tiny model.

use std::collections::HashMap;
use std::env;
use std::process::ExitCode;
use std::time::Instant;

use cuda_attr::weights::{self, Checkpoint, Tensor};
use cuda_attr::{Mover, MoverConfig, NumberType, Result};
use indicatif::ProgressBar;

mod common;

fn as_bf16(tensor: &Tensor) -> Result<Tensor> {
    match tensor.number_type() {
        Some(NumberType::F32) => tensor.converted(NumberType::Bf16),
        _ => Ok(tensor.clone()),
    }
}

fn load(checkpoint: &Checkpoint) -> Result<()> {
    let device = common::device()?;
    let stream = device.new_stream()?;
    let mover = Mover::new(&device, MoverConfig::new())?;
    let wanted = checkpoint.tensors().iter().map(as_bf16).collect::<Result<Vec<_>>>()?;

    let queue = mover.on(&stream)?;
    let start = Instant::now();
    let mut buffers = HashMap::new();
    let loading = weights::load(&wanted, &queue)?;
    let bar = ProgressBar::new(loading.total_bytes());
    for loaded in loading {
        let (tensor, buffer) = loaded?;
        bar.inc(buffer.len() as u64);
        buffers.insert(tensor.name(), buffer);
    }
    stream.synchronize()?;
    bar.finish_and_clear();
    println!(
        "loaded {} tensors, {} bytes, in {:.2?}",
        buffers.len(),
        bar.position(),
        start.elapsed()
    );
    Ok(())
}

fn main() -> std::result::Result<ExitCode, Box<dyn std::error::Error>> {
    let tiny = tempfile::NamedTempFile::new()?;
    std::fs::write(&tiny, include_bytes!("../tests/data/model/first.safetensors"))?;
    let path = env::args_os().nth(1).unwrap_or_else(|| tiny.path().into());
    if let Err(error) = Checkpoint::open(path).and_then(|checkpoint| load(&checkpoint)) {
        eprintln!("error: {error}");
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}
