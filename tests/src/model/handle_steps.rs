//! The steps of a random program that copy whole buffers in a batch, or give a handle away and take it back.

use std::sync::Arc;

use cuda_attr::dlpack::{Consumer, Tensor};
use cuda_attr::sys::CUstream;
use cuda_attr::{Device, DeviceBuffer, Layout, Result, Stream, copy_batch};

use super::{Modelled, Program, with_queue};
use crate::memory::Memory;
use crate::{ok, random};

/// Owns what this crate gave up.
enum Foreign {
    Memory(Device, u64),
    Stream(Device, usize),
}

impl Drop for Foreign {
    fn drop(&mut self) {
        let (Self::Memory(device, _) | Self::Stream(device, _)) = &*self;
        // SAFETY: the handle is ours, and whatever held this owner has let go of it.
        let released = device.with_context(|| unsafe {
            match *self {
                Self::Memory(_, 0) => {}
                Self::Memory(_, address) => ok!(device.driver(), cuMemFree_v2(address)),
                Self::Stream(_, handle) => {
                    ok!(device.driver(), cuStreamDestroy_v2(handle as CUstream))
                }
            }
        });
        released.expect("the context is alive");
    }
}

impl Program<'_> {
    /// The start of the first buffer goes to each of up to three others.
    pub(super) fn copy_whole_buffers(&mut self) -> Result<()> {
        let (source, others) = self.buffers.split_first_mut().expect("there are buffers");
        let mut wholes = Vec::new();
        for Modelled { memory, expected } in others.iter_mut().take(3) {
            let len = expected.len().min(source.expected.len());
            expected[..len].copy_from_slice(&source.expected[..len]);
            wholes.push((memory.view_mut(), len));
        }
        let whole_source = source.memory.view();
        let views = wholes
            .iter_mut()
            .map(|(whole, len)| Ok((whole_source.view(..*len)?, whole.view_mut(..*len)?)));
        let mut views = views.collect::<Result<Vec<_>>>()?;
        with_queue(self.rig, &mut self.random, &self.streams, |random, queue| {
            let pairs = views.iter_mut().map(|(from, to)| (&*from, to));
            copy_batch(pairs, &queue, random::attributes(random)).map(drop)
        })
    }

    /// A copy of the first buffer is exported while it is still queued, imported, and copied back.
    pub(super) fn pass_through_dlpack(&mut self) -> Result<()> {
        let memory = &mut self.buffers[0].memory;
        let [ours, theirs, last] =
            [(); 3].map(|()| &self.streams[self.random.usize(..self.streams.len())]);
        let mut buffer = self.rig.device.alloc(memory.view().len())?;
        memory.view().copy_to(&mut buffer, ours)?;
        let layout = Layout::contiguous(&[buffer.len()])?;
        let exported = Tensor::new(buffer, layout)?.export(&Consumer::from(theirs))?;
        // SAFETY: the tensor is exported for `theirs`, and nothing else uses it.
        let imported = unsafe { Tensor::import(exported, theirs) }?;
        imported.view().copy_to(&mut memory.view_mut(), last).map(drop)
    }

    pub(super) fn pass_through_an_address(&mut self) -> Result<()> {
        let Modelled { memory, expected } = self.buffers.swap_remove(0);
        let device = &self.rig.device;
        let memory = match memory {
            Memory::Device(buffer) => Memory::Device(match buffer.into_raw() {
                Ok(address) => {
                    let owner = Arc::new(Foreign::Memory(device.clone(), address));
                    // SAFETY: the owner keeps the memory, and nothing else uses it.
                    unsafe { DeviceBuffer::from_owner(device, address, expected.len(), owner) }?
                }
                Err(refused) => refused.value,
            }),
            other => other,
        };
        self.buffers.push(Modelled { memory, expected });
        Ok(())
    }

    pub(super) fn pass_through_a_stream_handle(&mut self) -> Result<()> {
        let (stream, device) = (self.streams.swap_remove(0), &self.rig.device);
        let policy = stream.policy();
        self.streams.push(match stream.into_raw() {
            Ok(handle) => {
                let owner = Arc::new(Foreign::Stream(device.clone(), handle as usize));
                // SAFETY: the owner keeps the stream.
                unsafe { Stream::from_owner(device, handle, owner) }?.with_policy(policy)
            }
            Err(refused) => refused.value,
        });
        Ok(())
    }
}
