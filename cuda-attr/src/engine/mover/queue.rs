//! The queue that sends a stream's copies through a mover.

#![allow(unsafe_code)]

use super::api::Mover;
use super::graph::{graph_owners, keep_alive};
#[cfg(doc)]
use crate::Device;
use crate::copy::{QueueTarget, Request, Sealed};
use crate::engine::submit::{Extras, submit_to_engine};
use crate::order::{Access, BufferAccess};
use crate::sys::CUstream;
use crate::{Error, MemoryKind, Policy, Queue, Result, Route, Stream, View, ViewMut};

/// A [`Mover`] on a stream, from [`Mover::on`].
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// let mover = Mover::new(&device, MoverConfig::new())?;
/// let rows = Layout::contiguous(&[64, 64])?;
/// let matrix = device.alloc::<f32>(64 * 64)?;
/// let mut transposed = device.alloc(64 * 64)?;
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

impl Mover {
    /// The queue that runs copies on `stream` through this mover. It costs nothing to make.
    ///
    /// # Errors
    ///
    /// [`Error::DifferentDrivers`], or [`Error::WrongContext`] for a stream of another device.
    pub fn on<'a>(&'a self, stream: &'a Stream) -> Result<MoverQueue<'a>> {
        self.state.device.driver().require_same(stream.device().driver())?;
        if self.state.device.as_raw() != stream.device().as_raw() {
            return Err(Error::WrongContext { what: "stream" });
        }
        Ok(MoverQueue { mover: self, stream, may_enter_graph: false })
    }
}

impl MoverQueue<'_> {
    /// Lets copies and [`enqueue`](Self::enqueue) enter a graph that any library is capturing on the stream,
    /// unless they have a slice or a file. A [plan](crate::Plan), a copy of many entries, and one with
    /// [`DevicePairs`](crate::DevicePairs) are each one kernel node, and a strided copy is one for each pair of
    /// layouts. Outside a capture the queue works as before.
    ///
    /// The graph keeps this crate's memory, the plan's entries and the kernel alive for as long as it
    /// can run, whatever you drop. Once the graph has gone, [`trim`](Device::trim) or
    /// [`synchronize`](Device::synchronize) releases that memory, and so does an allocation that would
    /// otherwise fail. Capturing releases nothing, and waits only for the zeroing of new buffers and the
    /// upload of entries.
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
    /// Buffers and pools do not see the launches of a graph. For each captured copy, and the work of each
    /// `enqueue`:
    ///
    /// - You must order every launch against all other work that writes what the copy reads, or uses
    ///   what it writes. It is enough to put that work and the launches on one stream.
    /// - From the start of a launch until you have waited for it, the host must not write what the copy
    ///   reads, or hold a slice or a guard of what it writes.
    /// - Memory from a `borrow_raw` or [`register_raw`](Device::register_raw), a lent slice of cudarc's,
    ///   and a borrowed context must stay valid until the last launch has finished. Do not drop a `register_raw` buffer
    ///   sooner.
    pub unsafe fn capturable(self) -> Self {
        Self { may_enter_graph: true, ..self }
    }

    /// Like [`Stream::enqueue`]. On a [capturable](Self::capturable) queue the work may enter a graph, which then
    /// keeps the buffers alive.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let mover = Mover::new(&device, MoverConfig::new())?;
    /// let mut gpu = device.alloc::<u8>(4)?;
    /// let address = gpu.address();
    /// let fill = device.driver().functions().cuMemsetD8Async.unwrap();
    /// // SAFETY: the work keeps to the buffer and the stream that `enqueue` was given.
    /// let code = mover.on(&stream)?.enqueue(&[], &mut [gpu.as_bytes_mut()], |raw| unsafe { fill(address, 9, 4, raw) })?;
    /// device.driver().check("cuMemsetD8Async", code)?;
    /// assert_eq!(gpu.to_vec(&stream)?, [9; 4]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Stream::enqueue`].
    pub fn enqueue<R>(
        &self,
        reads: &[View<'_, u8>],
        writes: &mut [ViewMut<'_, u8>],
        launch: impl FnOnce(CUstream) -> R,
    ) -> Result<R> {
        let stream = self.stream.enter()?;
        if !self.may_enter_graph || !stream.is_capturing()? {
            return self.stream.enqueue(reads, writes, launch);
        }
        if reads
            .iter()
            .map(View::kind)
            .chain(writes.iter().map(ViewMut::kind))
            .any(|kind| kind == MemoryKind::Pageable)
        {
            return Err(Error::Capturing {
                why: "a graph cannot keep a slice alive; use pinned memory",
            });
        }
        let buffers = BufferAccess { reads, writes };
        buffers.require_driver(stream.driver())?;
        keep_alive(&stream, graph_owners(&buffers))?;
        Ok(launch(stream.raw()))
    }
}

impl Queue for MoverQueue<'_> {}

#[allow(private_interfaces, reason = "only this crate can name or call the sealed trait")]
impl Sealed for MoverQueue<'_> {
    fn target(&self) -> QueueTarget<'_> {
        QueueTarget {
            stream: self.stream,
            // A mover was asked for the fastest route, whichever that is.
            policy: if self.stream.policy() == Policy::Plain {
                Policy::Plain
            } else {
                Policy::Compatible
            },
            may_enter_graph: self.may_enter_graph,
            extension: Some(&self.mover.state),
        }
    }

    fn submit(&self, request: Request<'_>) -> Result<Route> {
        // SAFETY: the request comes with no table and no files, which are all that the contract is about.
        unsafe { submit_to_engine(request, Extras::NONE, self.target()) }
    }
}

const _: () = crate::assert_shareable::<(Mover, MoverQueue<'_>)>();
