//! Random safe programs, each compared with a sequential reference.

use std::num::NonZeroUsize;
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;
use std::{mem, thread};

#[cfg(feature = "engine")]
use cuda_attr::Plan;
use cuda_attr::storage::{OnDevice, Pinned};
use cuda_attr::{
    Batch, Event, Layout, Location, MemoryPool, Policy, Queue, Result, Stream, View, ViewMut,
};
use fastrand::Rng;

use crate::memory::{Kind, Memory};
use crate::random::{self, pick};
use crate::{Rig, pattern};

#[cfg(feature = "engine")]
mod engine_steps;
mod handle_steps;

const STEPS: usize = 24;

/// A buffer, and what it would hold if every step finished before the next began.
struct Modelled {
    memory: Memory,
    expected: Vec<u8>,
}

struct Program<'a> {
    rig: &'a Rig,
    random: Rng,
    streams: Vec<Stream>,
    buffers: Vec<Modelled>,
    events: Vec<Event>,
    pools: Option<(MemoryPool<OnDevice>, MemoryPool<Pinned>)>,
}

/// Runs the program of one seed, and panics if it goes wrong. It may leak, since it may forget.
pub fn run(rig: &Rig, seed: u64) {
    let mut program = Program {
        rig,
        random: Rng::with_seed(seed),
        streams: Vec::new(),
        buffers: Vec::new(),
        events: Vec::new(),
        pools: None,
    };
    checked(rig, seed, move || {
        (0..STEPS).try_for_each(|_| program.step())?;
        // The rest are dropped with their work still queued.
        (0..program.buffers.len().min(2)).try_for_each(|index| program.verify(index))
    });
}

/// Runs a program, and checks that it caused no race and left no error behind.
pub(crate) fn checked(rig: &Rig, seed: u64, program: impl FnOnce() -> Result<()>) {
    let outcome =
        panic::catch_unwind(AssertUnwindSafe(|| program().and_then(|()| rig.device.synchronize())));
    assert!(matches!(outcome, Ok(Ok(()))), "program {seed} failed: {outcome:?}");
    assert_eq!(rig.driver.take_drop_errors(), [], "program {seed}");
    if let Some(simulator) = rig.driver.simulator() {
        assert_eq!(simulator.problems(), [], "program {seed}");
    }
}

/// A panic that prints nothing, and that `caught` tells from a failed assertion.
struct Deliberate;

pub(crate) fn panic_if(condition: bool) {
    if condition {
        panic::resume_unwind(Box::new(Deliberate));
    }
}

pub(crate) fn caught(body: impl FnOnce() -> Result<()>) -> Result<()> {
    match panic::catch_unwind(AssertUnwindSafe(body)) {
        Err(payload) if payload.is::<Deliberate>() => Ok(()),
        outcome => outcome.unwrap_or_else(|payload| panic::resume_unwind(payload)),
    }
}

/// Runs `body` on a random stream, perhaps through a mover.
#[cfg_attr(not(feature = "engine"), expect(unused_variables))]
pub(crate) fn with_queue<R>(
    rig: &Rig,
    random: &mut Rng,
    streams: &[Stream],
    body: impl FnOnce(&mut Rng, &dyn Queue) -> Result<R>,
) -> Result<R> {
    let stream = &streams[random.usize(..streams.len())];
    #[cfg(feature = "engine")]
    if let Some(mover) = rig.movers().iter().chain([rig.gentle_mover()]).nth(random.usize(..7)) {
        return body(random, &mover.on(stream)?);
    }
    body(random, stream)
}

/// One copy of a random shape, and the same on the reference.
fn copy(
    random: &mut Rng,
    (source, from): (View<'_, u8>, &[u8]),
    (destination, to): (&mut ViewMut<'_, u8>, &mut [u8]),
    queue: &dyn Queue,
) -> Result<()> {
    let (attributes, shorter) = (random::attributes(random), from.len().min(to.len()));
    match random.u8(..5) {
        form @ (0 | 1) => {
            let len = if random.bool() { shorter } else { random.usize(..=shorter) };
            let (src, dst) = (random.usize(..=from.len() - len), random.usize(..=to.len() - len));
            let (source, mut destination) =
                (source.view(src..src + len)?, destination.view_mut(dst..dst + len)?);
            match form {
                0 => source.copy_to(&mut destination, &queue)?,
                _ => source.copy_to_with(&mut destination, &queue, attributes)?,
            };
            to[dst..dst + len].copy_from_slice(&from[src..src + len]);
        }
        2 => {
            let len = pick(random, &[1, 7, 16, 100, 256, shorter / 2]).max(1);
            let pairs = random::block_pairs(random, from.len() / len, (to.len() / len).min(512));
            match random.u8(..3) {
                #[cfg(feature = "engine")]
                0 => Plan::blocks(&source, destination, len, &pairs, &queue, attributes)?.submit(
                    &[source],
                    std::slice::from_mut(destination),
                    &queue,
                )?,
                _ => source.copy_blocks_to(destination, len, &pairs, &queue, attributes)?,
            };
            random::copy_blocks(from, to, len, &pairs);
        }
        3 => {
            let mut batch = Batch::new();
            for (dst, len) in random::ranges(random, shorter) {
                let src = if random.bool() { dst } else { random.usize(..=from.len() - len) };
                batch.push((0, src), (0, dst), len, random::attributes(random))?;
                to[dst..dst + len].copy_from_slice(&from[src..src + len]);
            }
            let destinations = std::slice::from_mut(destination);
            match random.u8(..3) {
                #[cfg(feature = "engine")]
                0 => Plan::batch(&mut batch, &[source], destinations, &queue)?.submit(
                    &[source],
                    destinations,
                    &queue,
                )?,
                _ => batch.submit(&[source], destinations, &queue)?,
            };
        }
        _ if shorter == 0 => {}
        _ => {
            // The first has enough rows for the strided kernels.
            let shape = match shorter > 1100 && random.u8(..4) == 0 {
                true => vec![23, 24],
                false => random::shape(random, shorter.min(96)),
            };
            // Where both sides are aligned, the first takes the kernel of patches and the second the gathering one.
            let (src, dst) = match random.u8(..8) {
                0 if shorter > 1100 => {
                    (Layout::new(&[3, 352], &[1, 3], 0)?, Layout::contiguous(&[3, 352])?)
                }
                1 | 2 if shorter > 2100 => {
                    (Layout::new(&[520, 2], &[4, 1], 0)?, Layout::contiguous(&[520, 2])?)
                }
                _ => (
                    random::layout(random, &shape, from.len()),
                    random::layout(random, &shape, to.len()),
                ),
            };
            match random.u8(..3) {
                #[cfg(feature = "engine")]
                0 => Plan::strided(&source, destination, &[(src, dst)], &queue, attributes)?
                    .submit(&[source], std::slice::from_mut(destination), &queue)?,
                _ => source.copy_strided_to(destination, src, dst, &queue, attributes)?,
            };
            random::copy_strided(from, to, &src, &dst);
        }
    }
    Ok(())
}

impl Program<'_> {
    fn step(&mut self) -> Result<()> {
        if self.streams.is_empty() {
            return self.add_stream();
        }
        if self.buffers.len() < 2 {
            return self.add_buffer();
        }
        // Later steps work on the first buffers and streams.
        self.random.shuffle(&mut self.buffers);
        self.random.shuffle(&mut self.streams);
        match self.random.u8(..65) {
            61 => self.copy_whole_buffers(),
            62 => self.pass_through_dlpack(),
            63 => self.pass_through_an_address(),
            64 => self.pass_through_a_stream_handle(),
            #[cfg(feature = "engine")]
            57..61 => self.convert(),
            54..57 => self.upload_from_borrowed(),
            #[cfg(feature = "engine")]
            52..54 => self.short_lived_pool(),
            #[cfg(feature = "engine")]
            50..52 => self.through_a_file(),
            45..47 => self.split(),
            47..49 => self.fill(),
            49 => self.batch_within(),
            40..44 => self.add_pool_buffer(),
            44 => self.trim(),
            0..14 => self.copy_between_buffers(),
            14..17 => self.upload(),
            17..19 => self.verify(0),
            19..21 => self.write_on_host(),
            21..24 => self.scope(),
            24..26 => self.add_buffer(),
            26..29 => self.add_stream(),
            29 => self.move_blocks_within(),
            30 => self.kernel(),
            31 => self.fan_out(),
            32 => thread::scope(|scope| scope.spawn(|| self.step()).join())
                .unwrap_or_else(|error| panic::resume_unwind(error)),
            33..35 => self.event(),
            35 => self.prefetch(),
            36..38 => {
                let micros = if self.rig.driver.simulator().is_some() { 0 } else { 300 };
                self.rig.kernels.stall(&self.streams[0], Duration::from_micros(micros));
                Ok(())
            }
            _ => {
                self.discard_something();
                Ok(())
            }
        }
    }

    fn len(&mut self) -> usize {
        match self.random.u8(..40) {
            0 => 0,
            1 => self.random.usize(65_000..90_000),
            _ => self.random.usize(1..3000),
        }
    }

    fn add_stream(&mut self) -> Result<()> {
        let native = self.rig.driver.supports(cuda_attr::Feature::CopyWithAttributes);
        let first = if native { Policy::Native } else { Policy::Compatible };
        let stream = self
            .rig
            .device
            .new_stream()?
            .with_policy(pick(&mut self.random, &[first, first, Policy::Plain]));
        let limit = NonZeroUsize::new(pick(&mut self.random, &[3, usize::MAX, usize::MAX]));
        self.streams.push(stream.with_batch_limit(limit.expect("it is not 0")));
        Ok(())
    }

    fn add_buffer(&mut self) -> Result<()> {
        let kinds = [
            [Kind::Device; 4],
            Kind::ALL,
            [Kind::Pinned, Kind::Pinned, Kind::Device, Kind::Device],
        ]
        .concat();
        let (kind, len) = (pick(&mut self.random, &kinds), self.len());
        let (memory, expected) = match self.random.u8(..4) {
            0 => (kind.zeroed(&self.rig.device, len)?, vec![0; len]),
            _ => {
                let bytes = pattern(self.random.u64(..), len);
                (kind.filled(&self.streams[0], &bytes)?, bytes)
            }
        };
        self.buffers.push(Modelled { memory, expected });
        Ok(())
    }

    /// Replaces a buffer, so that the pools have blocks with queued work to reuse.
    fn add_pool_buffer(&mut self) -> Result<()> {
        let (len, device) = (self.len(), &self.rig.device);
        let pools = match self.pools.take().filter(|_| self.random.u8(..8) > 0) {
            Some(pools) => pools,
            None => (device.new_device_pool(usize::MAX)?, device.new_pinned_pool(usize::MAX)?),
        };
        let (gpu, host) = self.pools.insert(pools);
        self.buffers.pop();
        let (stream, source) =
            (&self.streams[0].clone().with_policy(Policy::Compatible), &self.buffers[0]);
        let bytes = pattern(self.random.u64(..), len);
        let (memory, expected) = match self.random.u8(..6) {
            0 => (Memory::Device(gpu.alloc(len, stream)?), vec![0; len]),
            1 => (Memory::Pinned(host.alloc(len, stream)?), vec![0; len]),
            2 => (Memory::Device(gpu.alloc_from_slice(&bytes, stream)?), bytes),
            3 => (Memory::Pinned(host.alloc_from_slice(&bytes, stream)?), bytes),
            4 => (
                Memory::Device(gpu.alloc_from(&source.memory.view(), stream)?),
                source.expected.clone(),
            ),
            _ => (
                Memory::Pinned(host.alloc_from(&source.memory.view(), stream)?),
                source.expected.clone(),
            ),
        };
        self.buffers.push(Modelled { memory, expected });
        Ok(())
    }

    fn split(&mut self) -> Result<()> {
        let Modelled { memory, expected } = &mut self.buffers[0];
        // The test kernel needs aligned words.
        let at = self.random.usize(..=expected.len()) / 4 * 4;
        let rest = Modelled { memory: memory.split_off(at)?, expected: expected.split_off(at) };
        self.buffers.push(rest);
        Ok(())
    }

    fn fill(&mut self) -> Result<()> {
        let Modelled { memory, expected } = &mut self.buffers[0];
        let (values, rest) = expected.as_chunks_mut::<3>();
        let value = pick(&mut self.random, &[[7, 7, 7], [1, 2, 3]]);
        values.fill(value);
        let end = memory.view().len() - rest.len();
        memory.view_mut().view_mut(..end)?.cast()?.fill(value, &self.streams[0])
    }

    /// The first halves of two buffers go to each other's second halves.
    fn batch_within(&mut self) -> Result<()> {
        let [a, b, ..] = &mut self.buffers[..] else { unreachable!() };
        let (half, mut batch) = (a.expected.len().min(b.expected.len()) / 2, Batch::new());
        batch.push((0, 0), (1, half), half, random::attributes(&mut self.random))?;
        batch.push((1, 0), (0, half), half, random::attributes(&mut self.random))?;
        a.expected[half..][..half].copy_from_slice(&b.expected[..half]);
        b.expected[half..][..half].copy_from_slice(&a.expected[..half]);
        with_queue(self.rig, &mut self.random, &self.streams, |_, queue| {
            batch.submit_within(&mut [a.memory.view_mut(), b.memory.view_mut()], &queue).map(drop)
        })
    }

    fn trim(&mut self) -> Result<()> {
        self.rig.device.trim();
        self.pools.iter().try_for_each(|(gpu, host)| gpu.trim().and(host.trim()))
    }

    fn discard_something(&mut self) {
        match self.random.u8(..100) {
            0 => mem::forget(self.buffers.pop()),
            1 => mem::forget(self.events.pop().map(IntoFuture::into_future)),
            2..60 => drop(self.buffers.pop()),
            _ => drop(self.streams.pop()),
        }
    }

    fn verify(&mut self, index: usize) -> Result<()> {
        let Modelled { memory, expected } = &self.buffers[index];
        if self.streams.is_empty() {
            self.streams.push(self.rig.stream()?);
        }
        let found = match self.random.bool() {
            true => memory.read(&self.streams[0])?,
            false => with_queue(self.rig, &mut self.random, &self.streams, |_, queue| {
                memory.view().to_vec(&queue)
            })?,
        };
        assert!(found == *expected, "{memory:?} holds the wrong bytes");
        Ok(())
    }

    fn copy_between_buffers(&mut self) -> Result<()> {
        let [source, destination, ..] = &mut self.buffers[..] else { unreachable!() };
        with_queue(self.rig, &mut self.random, &self.streams, |random, queue| {
            let to = (&mut destination.memory.view_mut(), &mut destination.expected[..]);
            copy(random, (source.memory.view(), &source.expected), to, queue)
        })
    }

    fn upload(&mut self) -> Result<()> {
        let Modelled { memory, expected } = &mut self.buffers[0];
        with_queue(self.rig, &mut self.random, &self.streams, |random, queue| {
            let mut bytes = pattern(random.u64(..), expected.len());
            match random.bool() {
                true => memory.view_mut().copy_from_slice(&bytes, &queue)?,
                false => memory.view_mut().copy_from_slice_with(
                    &bytes,
                    &queue,
                    random::attributes(random),
                )?,
            };
            expected.copy_from_slice(&bytes);
            std::hint::black_box(&mut bytes).fill(0xee);
            Ok(())
        })
    }

    /// Copies from a wrapped slice that changes on return, or from an `Arc` that is dropped.
    fn upload_from_borrowed(&mut self) -> Result<()> {
        let (mut bytes, device) = (pattern(self.random.u64(..), self.len()), &self.rig.device);
        let Modelled { memory, expected } = &mut self.buffers[0];
        with_queue(self.rig, &mut self.random, &self.streams, |random, queue| {
            let to = (&mut memory.view_mut(), &mut expected[..]);
            match random.bool() {
                true => copy(random, (device.wrap_slice(&bytes)?.as_bytes(), &bytes), to, queue)?,
                false => copy(
                    random,
                    (
                        device
                            .register_read_only::<u8>(std::sync::Arc::new(bytes.clone()))?
                            .as_bytes(),
                        &bytes,
                    ),
                    to,
                    queue,
                )?,
            }
            std::hint::black_box(&mut bytes).fill(0xee);
            Ok(())
        })
    }

    fn write_on_host(&mut self) -> Result<()> {
        let Modelled { memory, expected } = &mut self.buffers[0];
        let start = self.random.usize(..=expected.len());
        let bytes = pattern(self.random.u64(..), expected.len() - start);
        expected[start..].copy_from_slice(&bytes);
        memory.write(start, &bytes, &self.streams[0])
    }

    fn move_blocks_within(&mut self) -> Result<()> {
        let Modelled { memory, expected } = &mut self.buffers[0];
        with_queue(self.rig, &mut self.random, &self.streams, |random, queue| {
            let len = pick(random, &[5, 32, 128]);
            let half = (expected.len() / len / 2).min(256);
            let pairs: Vec<_> = random::block_pairs(random, half, half)
                .iter()
                .map(|&(from, to)| (from * 2, to * 2 + 1))
                .collect();
            memory.view_mut().copy_blocks_within(
                len,
                &pairs,
                &queue,
                random::attributes(random),
            )?;
            random::copy_blocks(&expected.clone(), expected, len, &pairs);
            Ok(())
        })
    }

    /// Copies among two lent slices and two buffers, and may leave the scope by a panic.
    fn scope(&mut self) -> Result<()> {
        let (input, mut output) = (pattern(self.random.u64(..), self.len()), vec![9; self.len()]);
        let mut expected = output.clone();
        let Self { rig, random, streams, buffers, .. } = self;
        caught(|| {
            streams[0].scope(|scope| {
                let (lent, mut lent_mut) = (scope.lend(&input)?, scope.lend_mut(&mut output)?);
                for _ in 0..random.usize(1..6) {
                    let Modelled { memory, expected: buffer } = &mut buffers[random.usize(..2)];
                    with_queue(rig, random, streams, |random, queue| match random.u8(..7) {
                        0 => copy(random, (lent, &input), (&mut lent_mut, &mut expected), queue),
                        1..3 => {
                            copy(random, (lent, &input), (&mut memory.view_mut(), buffer), queue)
                        }
                        3..5 => copy(
                            random,
                            (memory.view(), buffer),
                            (&mut lent_mut, &mut expected),
                            queue,
                        ),
                        _ => copy(
                            random,
                            (lent_mut.as_bytes(), &expected),
                            (&mut memory.view_mut(), buffer),
                            queue,
                        ),
                    })?;
                }
                panic_if(random.u8(..4) == 0);
                Ok(())
            })
        })?;
        assert!(output == expected, "a lent slice holds the wrong bytes");
        Ok(())
    }

    fn kernel(&mut self) -> Result<()> {
        let Modelled { memory, expected } = &mut self.buffers[0];
        // A `Vec` of bytes need not be aligned for the kernel's words.
        if expected.len() < 4 || matches!(memory, Memory::Registered(_)) {
            return Ok(());
        }
        for word in expected.as_chunks_mut().0 {
            *word = u32::from_ne_bytes(*word).wrapping_add(1).to_ne_bytes();
        }
        let panics = self.random.bool();
        caught(|| {
            self.rig.kernels.add_one(&self.streams[0], &mut memory.view_mut(), || panic_if(panics))
        })
    }

    /// Several threads copy from one buffer at once, on whichever streams they pick.
    fn fan_out(&mut self) -> Result<()> {
        let Self { rig, random, streams, buffers, .. } = self;
        let (source, destinations) = buffers.split_first_mut().expect("there are buffers");
        let (source, streams) = (&*source, &*streams);
        thread::scope(|scope| {
            for Modelled { memory, expected } in destinations.iter_mut().take(3) {
                let (mut random, rig) = (random.fork(), *rig);
                scope.spawn(move || {
                    with_queue(rig, &mut random, streams, |random, queue| {
                        copy(
                            random,
                            (source.memory.view(), &source.expected),
                            (&mut memory.view_mut(), expected),
                            queue,
                        )
                    })
                    .expect("the copy is valid");
                });
            }
        });
        Ok(())
    }

    fn event(&mut self) -> Result<()> {
        let Some(event) = self.events.last().filter(|_| self.random.bool()) else {
            self.events.push(self.streams[0].record_event()?);
            return Ok(());
        };
        match self.random.u8(..3) {
            0 => event.synchronize(),
            1 => event.is_complete().map(drop),
            _ => self.streams[0].wait_event(event),
        }
    }

    fn prefetch(&mut self) -> Result<()> {
        let managed =
            self.buffers.iter().filter(|buffer| matches!(buffer.memory, Memory::Managed(_)));
        let places = [Location::Host, Location::Device(0)];
        let ranges: Vec<_> =
            managed.map(|buffer| (buffer.memory.view(), pick(&mut self.random, &places))).collect();
        self.streams[0].prefetch(&ranges).map(drop)
    }
}
