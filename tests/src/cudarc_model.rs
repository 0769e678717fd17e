//! Random programs that mix cudarc's slices and streams with ours, compared with a sequential reference.

use std::error::Error;
use std::sync::Arc;

use cuda_attr::cudarc_0_19::{
    lend, lend_mut, scope_without_waiting, with_view, with_view_mut, with_views,
};
use cuda_attr::{Device, DeviceBuffer, Stream};
use cudarc::driver::{CudaContext, CudaSlice};
use fastrand::Rng;

use crate::pattern;

const LEN: usize = 64;
const STEPS: usize = 16;

/// Some memory, and the seed of the bytes that it would hold if every step finished before the next.
struct Modelled<M> {
    memory: M,
    seed: u64,
    /// Whether a loan that did not wait may still be reading it.
    is_lent: bool,
}

impl<M> Modelled<M> {
    fn new(memory: M, seed: u64) -> Self {
        Self { memory, seed, is_lent: false }
    }
}

/// Runs the program of one seed on the system's driver.
pub fn run(seed: u64) -> Result<(), Box<dyn Error>> {
    let (mut random, context) = (Rng::with_seed(seed), CudaContext::new(0)?);
    let device = Device::try_from(&context)?;
    let home = if random.bool() { context.new_stream()? } else { context.default_stream() };
    // cudarc remembers only the last read of a slice, so all of its own reads of one run here.
    let work = context.new_stream()?;
    let ours = [device.new_stream()?, device.new_stream()?, Stream::try_from(&work)?];
    let new_slice =
        |seed| home.clone_htod(&pattern(seed, LEN)).map(|memory| Modelled::new(memory, seed));
    let mut slices: [Modelled<CudaSlice<u8>>; 2] = [new_slice(0)?, new_slice(1)?];
    let new_buffer = |seed| -> Result<_, Box<dyn Error>> {
        Ok(Modelled::new(
            DeviceBuffer::try_from(new_slice(seed)?.memory).map_err(|refused| refused.error)?,
            seed,
        ))
    };
    let mut buffer = new_buffer(2)?;
    for step in 3..3 + STEPS as u64 {
        random.shuffle(&mut slices);
        let ([slice, other], stream) = (&mut slices, &ours[random.usize(..ours.len())]);
        let forks = random.bool();
        let own_or_fork = || if forks { home.fork() } else { Ok(Arc::clone(&work)) };
        // Such a loan counts as a read on the slice's own stream, which cudarc's next read makes it forget.
        let before_reading =
            |slice: &Modelled<_>| if slice.is_lent { work.join(&home) } else { Ok(()) };
        match random.u8(..12) {
            0 => {
                before_reading(other)?;
                work.memcpy_dtod(&other.memory, &mut slice.memory)?;
                slice.seed = other.seed;
            }
            1 => {
                stream.scope(|scope| {
                    lend(&scope, slice.memory.as_view())?.copy_to(&mut buffer.memory, stream)
                })?;
                buffer.seed = slice.seed;
            }
            2 => {
                stream.scope(|scope| {
                    buffer
                        .memory
                        .copy_to(&mut lend_mut(&scope, slice.memory.as_view_mut())?, stream)
                })?;
                slice.seed = buffer.seed;
            }
            3 => {
                with_view(&buffer.memory, &home, |view| {
                    own_or_fork()?.memcpy_dtod(&view, &mut slice.memory)
                })??;
                slice.seed = buffer.seed;
            }
            4 => {
                before_reading(slice)?;
                with_view_mut(&mut buffer.memory, &home, |mut view| {
                    work.memcpy_dtod(&slice.memory, &mut view)
                })??;
                buffer.seed = slice.seed;
            }
            5 => {
                let Modelled { memory, seed, .. } = std::mem::replace(slice, new_slice(step)?);
                buffer = Modelled::new(
                    DeviceBuffer::try_from(memory).map_err(|refused| refused.error)?,
                    seed,
                );
            }
            6 => {
                buffer.memory.copy_from_slice(&pattern(step, LEN), stream)?;
                buffer.seed = step;
            }
            8 => {
                scope_without_waiting(stream, |scope| {
                    lend(&scope, slice.memory.as_view())?.copy_to(&mut buffer.memory, stream)
                })?;
                (buffer.seed, slice.is_lent) = (slice.seed, true);
            }
            9 => {
                scope_without_waiting(stream, |scope| {
                    lend(&scope, other.memory.as_view())?
                        .copy_to(&mut lend_mut(&scope, slice.memory.as_view_mut())?, stream)
                })?;
                (slice.seed, other.is_lent) = (other.seed, true);
            }
            10 => {
                let Modelled { memory, seed, .. } =
                    std::mem::replace(&mut buffer, new_buffer(step)?);
                *slice = Modelled::new(
                    CudaSlice::try_from(memory).map_err(|refused| refused.error)?,
                    seed,
                );
            }
            7 => {
                let mut copy = new_buffer(step)?;
                with_views(&ours[2], |views| {
                    Ok(work.memcpy_dtod(
                        &views.read(&buffer.memory)?,
                        &mut views.write(&mut copy.memory)?,
                    ))
                })??;
                buffer.memory = copy.memory;
            }
            _ => assert_eq!(
                buffer.memory.to_vec(stream)?,
                pattern(buffer.seed, LEN),
                "program {seed}"
            ),
        }
    }
    for slice in &slices {
        let found = work.clone_dtoh(&slice.memory)?;
        work.synchronize()?;
        assert_eq!(found, pattern(slice.seed, LEN), "program {seed}");
    }
    drop(buffer);
    assert_eq!(device.driver().take_drop_errors(), [], "program {seed}");
    Ok(context.synchronize()?)
}
