//! A mover on a stream.

#![allow(unsafe_code)]

use super::Mover;
#[cfg(doc)]
use crate::Device;
use crate::copy::queue::{Sealed, Target};
use crate::{Policy, Queue, Stream};

/// A [`Mover`] on a stream, from [`Mover::on`].
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// let (mover, rows) = (Mover::new(&device, MoverConfig::new())?, Layout::contiguous(&[64, 64])?);
/// let (matrix, mut transposed) = (device.alloc::<f32>(64 * 64)?, device.alloc(64 * 64)?);
/// let queue: MoverQueue<'_> = mover.on(&stream)?;
/// let route = matrix.copy_strided_to(&mut transposed, rows.permute(&[1, 0])?, rows, &queue, CopyAttributes::new())?;
/// assert_eq!((route.method(), route.calls()), (Method::Kernel, 1));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct MoverQueue<'a> {
    pub(super) mover: &'a Mover,
    pub(super) stream: &'a Stream,
    pub(super) may_enter_graph: bool,
}

impl MoverQueue<'_> {
    /// Lets [plans](crate::Plan) and copies with [`DevicePairs`](crate::DevicePairs) enter a graph that
    /// any library is capturing on the stream, each as one kernel node; and strided copies, as a node for
    /// each pair of layouts. Outside a capture the queue
    /// works as before.
    ///
    /// The graph keeps this crate's memory, the plan's entries and the kernel alive for as long as it
    /// can run, whatever you drop. Once the graph has gone, [`trim`](Device::trim) or
    /// [`synchronize`](Device::synchronize) releases that memory, and so does an allocation that would
    /// otherwise fail. Capturing releases nothing, and waits only for the zeroing of new buffers.
    ///
    /// In a graph, the mover's [priority](crate::MoverConfig::priority) holds only if the graph is
    /// instantiated with `CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY`.
    ///
    /// ```
    /// # use cuda_attr::{CopyAttributes, Driver, Mover, MoverConfig, Plan};
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let (stream, mover) = (device.new_stream()?, Mover::new(&device, MoverConfig::new())?);
    /// # let mut cache = [device.alloc::<u8>(8)?];
    /// // SAFETY: the graph will be launched on `stream`, which is the only one that uses the cache.
    /// let queue = unsafe { mover.on(&stream)?.capturable() };
    /// let plan = Plan::blocks(&cache[0], &cache[0], 4, &[(0, 1)], &queue, CopyAttributes::new())?;
    /// // This is a warm-up. Between the start and the end of a capture, it would add a node.
    /// assert_eq!(plan.submit_within(&mut cache, &queue)?.calls(), 1);
    /// # Ok::<(), cuda_attr::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// Buffers and pools do not see the launches of a graph. For each captured copy:
    ///
    /// - You must order every launch against all other work that writes what the copy reads, or uses
    ///   what it writes. It is enough to put that work and the launches on one stream.
    /// - From the start of a launch until you have waited for it, the host must not write what the copy
    ///   reads, or hold a slice or a guard of what it writes.
    /// - Memory from a `borrow_raw` or [`register_raw`](Device::register_raw), a lent slice of cudarc's,
    ///   and a borrowed context must stay valid until the last launch has finished. Do not drop a `register_raw` buffer sooner.
    pub unsafe fn capturable(self) -> Self {
        Self { may_enter_graph: true, ..self }
    }
}

impl Queue for MoverQueue<'_> {}

impl Sealed for MoverQueue<'_> {
    fn target(&self) -> Target<'_> {
        Target {
            stream: self.stream,
            // A mover was asked for the fastest route, whichever that is.
            policy: if self.stream.policy() == Policy::Plain {
                Policy::Plain
            } else {
                Policy::Compatible
            },
            accelerator: Some(&*self.mover.core),
            may_enter_graph: self.may_enter_graph,
        }
    }
}

const _: () = crate::assert_shareable::<(Mover, MoverQueue<'_>)>();
