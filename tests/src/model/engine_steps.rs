//! The steps of a random program that need the engine.

use std::ops::ControlFlow::Continue;

use cuda_attr::{BlockPool, FileBatch, Geometry, Layout, Policy, Result};

use super::{Modelled, Program, with_queue};
use crate::memory::Memory;
use crate::numbers::{self, convert_layout};
use crate::random::{self, pick};
use crate::with_types;

impl Program<'_> {
    /// Drops a pool of new and used buffers, from any device, with their work still queued.
    pub(super) fn short_lived_pool(&mut self) -> Result<()> {
        let (driver, mut buffers) = (&self.rig.driver, Vec::new());
        for _ in 0..self.random.usize(1..4) {
            let device = driver.device(self.random.usize(..driver.device_count()?))?;
            let mut buffer = device.alloc::<u8>(64)?;
            if self.random.bool() {
                buffer.copy_from_slice(&[1; 64], &self.streams[0])?;
            }
            buffers.push(buffer);
        }
        let pool = BlockPool::new(buffers, Geometry::layer_major(1, 2, 32))?;
        if self.random.bool() {
            pool.layers(..1)?.copy_to(
                &pool.layers(..1)?,
                &[(0, 1)],
                &self.streams[0],
                random::attributes(&mut self.random),
            )?;
        }
        if self.random.bool() {
            pool.into_buffers()?[0].fill(2, &self.streams[self.streams.len() - 1])?;
        }
        Ok(())
    }

    /// Writes a part of one buffer to a file, and reads it into another in reverse.
    pub(super) fn through_a_file(&mut self) -> Result<()> {
        let [a, b, ..] = &mut self.buffers[..] else { unreachable!() };
        let len = self.random.usize(..=a.expected.len().min(b.expected.len()).min(700));
        let (file, place) =
            (tempfile::tempfile().expect("a file opens"), (0, self.random.u64(..99)));
        let (mut out, mut back, go_on) = (FileBatch::new(), FileBatch::new(), |_| Continue(()));
        out.push(place, (0, 0), len)?;
        back.push_strided(place, (0, 0), Layout::contiguous(&[len])?.reverse(0)?)?;
        file.set_len(place.1).expect("the file grows");
        b.expected[..len].copy_from_slice(&a.expected[..len]);
        b.expected[..len].reverse();
        with_queue(self.rig, &mut self.random, &self.streams, |_, queue| {
            out.write(&[&file], &[a.memory.view()], &queue, go_on)
        })?;
        with_queue(self.rig, &mut self.random, &self.streams, |_, queue| {
            back.read(&[&file], &mut [b.memory.view_mut()], &queue, go_on).map(drop)
        })
    }

    /// Converts from one buffer or its slice to another.
    pub(super) fn convert(&mut self) -> Result<()> {
        let [source, destination, ..] = &mut self.buffers[..] else { unreachable!() };
        let (random, mut slice) = (&mut self.random, source.expected.clone());
        let is_from_slice = random.u8(..3) == 0;
        let is_managed = |buffer: &Modelled| matches!(buffer.memory, Memory::Managed(_));
        if !is_from_slice && (is_managed(source) || is_managed(destination)) {
            return Ok(());
        }
        let mover = &self.rig.movers()[random.usize(..if is_from_slice { 3 } else { 2 })];
        let stream = self.streams[0].clone().with_policy(Policy::Compatible);
        let queue = mover.on(&stream)?;
        let wrapped = self.rig.device.wrap_slice(&slice)?;
        let from = (
            if is_from_slice { wrapped.view(..)? } else { source.memory.view() },
            &source.expected[..],
        );
        let to = (&mut destination.memory.view_mut(), &mut destination.expected[..]);
        let pair = pick(random, &Vec::from_iter(numbers::conversions()));
        with_types!(pair, convert_layout(random, from, to, &queue))?;
        drop(wrapped);
        std::hint::black_box(&mut slice).fill(0xee);
        Ok(())
    }
}
