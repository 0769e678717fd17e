//! Fills one pinned buffer while the other uploads.
//!
//! The program needs no events: `as_mut_slice` waits for that buffer's own upload, and for no other.

use std::time::{Duration, Instant};

use cuda_attr::{DeviceBuffer, PinnedBuffer, Result, Stream};

mod common;

/// A chunk has 16 MiB. One that fitted in a core's cache would make filling alone look too fast.
const CHUNK: usize = 4 << 20;

fn produce(chunk: usize, values: &mut [u32]) {
    let first = (chunk * CHUNK) as u32;
    for (index, value) in (first..).zip(values) {
        *value = !index;
    }
}

/// The steps that a run takes for each chunk. Each is also timed alone, to show that they overlap.
#[derive(Clone, Copy)]
struct Steps {
    fill: bool,
    upload: bool,
}

fn pipeline(
    buffers: &mut [PinnedBuffer<u32>; 2],
    gpu: &mut DeviceBuffer<u32>,
    stream: &Stream,
    Steps { fill, upload }: Steps,
) -> Result<Duration> {
    let start = Instant::now();
    for chunk in 0..gpu.len() / CHUNK {
        let buffer = &mut buffers[chunk % 2];
        if fill {
            produce(chunk, buffer.as_mut_slice()?);
        }
        if upload {
            buffer.copy_to(&mut gpu.view_mut(chunk * CHUNK..(chunk + 1) * CHUNK)?, stream)?;
        }
    }
    stream.synchronize()?;
    Ok(start.elapsed())
}

fn main() -> Result<()> {
    let device = common::device()?;
    let stream = device.new_stream()?;
    let mut buffers = [device.alloc_pinned(CHUNK)?, device.alloc_pinned(CHUNK)?];
    let chunks = if device.driver().simulator().is_some() { 2 } else { 32 };
    let mut gpu = device.alloc(CHUNK * chunks)?;

    let mut median = |steps| -> Result<Duration> {
        let times = (0..5).map(|_| pipeline(&mut buffers, &mut gpu, &stream, steps));
        let mut times = times.collect::<Result<Vec<_>>>()?;
        times.sort();
        Ok(times[2])
    };
    let filling = median(Steps { fill: true, upload: false })?;
    let uploading = median(Steps { fill: false, upload: true })?;
    let both = median(Steps { fill: true, upload: true })?;

    assert!((0..).zip(gpu.to_vec(&stream)?).all(|(index, value): (u32, _)| value == !index));
    println!("filling alone {filling:.2?}, uploading alone {uploading:.2?}, both {both:.2?}");
    println!(
        "{:.2}x the slower of the two; the bytes are right",
        both.div_duration_f64(filling.max(uploading))
    );
    Ok(())
}
