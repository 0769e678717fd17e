//! Scattered and pageable copies at the speed of the hardware.

use std::fmt;

use crate::copy::dispatch::{Dispatch, Engine, Reach};
use crate::copy::queue::{Sealed, Target};
use crate::copy::work::{BoxList, Span, Work};
use crate::device::StagingPool;
use crate::sys::CUdevice_attribute;
use crate::{Device, Error, Feature, Policy, Queue, Result, Route, Stream};

mod config;
mod launch;
mod routing;
mod staged;
mod uncached;
mod workers;

pub use config::MoverConfig;
use launch::Kernel;
use routing::{Load, Way};
use staged::Pipeline;
use workers::Workers;

const MIN_PINNED_BYTES: usize = 64 << 10;
const MAX_SLOT_BYTES: usize = 2 << 20;
const THREAD_BLOCKS_A_MULTIPROCESSOR: u32 = 16;

/// Sends each copy by the fastest route: the driver, a copy kernel, or staging by worker threads.
///
/// Give [`mover.on(&stream)`](Self::on) to any copy, safe or raw, in place of the stream. The
/// checks and guarantees stay the same, and the [`Route`] says which way the bytes went.
///
/// ```
/// # use cuda_attr::{CopyAttributes, Driver, Mover, MoverConfig};
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// # let (host, mut gpu) = (device.alloc_pinned::<u8>(1 << 20)?, device.alloc::<u8>(1 << 20)?);
/// let mover = Mover::new(&device, MoverConfig::new())?;
/// let pairs = [(0, 7), (3, 1), (9, 4)];
/// host.copy_blocks_to(&mut gpu, 4096, &pairs, &mover.on(&stream)?, CopyAttributes::new())?;
/// # Ok::<(), cuda_attr::Error>(())
/// ```
///
/// Make one for a device, and share it among threads and streams. It holds a loaded kernel, worker
/// threads and bounded pinned memory; a copy blocks while that memory is all in use. A staged
/// download returns once its bytes have arrived. Dropping a mover waits for its work.
///
/// The kernel waits for a free multiprocessor. Beside compute work, use a stream of
/// [higher priority](Device::new_stream_with_priority).
///
/// A mover works on every driver and stream, so [`Policy::Native`] acts as [`Policy::Compatible`].
/// Under [`Policy::Plain`] it launches no kernel. The kernel and staging keep stream order, and
/// have no use for hints.
pub struct Mover {
    device: Device,
    config: MoverConfig,
    /// `None` if kernels are forbidden.
    kernel: Option<Result<Kernel>>,
    staging: StagingPool,
    workers: Workers,
}

impl Mover {
    /// Loads the kernel, which can take a tenth of a second, and starts the workers. If the kernel
    /// does not load, the mover uses the driver, and [`kernel_error`](Self::kernel_error) says why.
    ///
    /// # Errors
    ///
    /// [`Error::TooSmall`], [`Error::CannotStart`] or [`Error::Driver`].
    pub fn new(device: &Device, config: MoverConfig) -> Result<Self> {
        let found = config.pinned_bytes;
        if found < MIN_PINNED_BYTES {
            return Err(Error::TooSmall {
                what: "a mover's pinned memory",
                found,
                min: MIN_PINNED_BYTES,
            });
        }
        let multiprocessors =
            device.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        let whole_device = multiprocessors as u32 * THREAD_BLOCKS_A_MULTIPROCESSOR;
        let config = config.max_thread_blocks(config.max_thread_blocks.min(whole_device));

        let descriptor_bytes = (1 << (found / 16).ilog2()).min(4 << 20);
        let slot_bytes = (1 << (found / 8).ilog2()).min(MAX_SLOT_BYTES);
        Ok(Self {
            device: device.clone(),
            config,
            workers: Workers::start(config.threads)?,
            kernel: (config.max_thread_blocks > 0).then(|| Kernel::load(device, descriptor_bytes)),
            staging: StagingPool::new(
                device.context(),
                slot_bytes,
                (found - descriptor_bytes) / slot_bytes,
            ),
        })
    }

    /// Why the kernel did not load, if it did not.
    pub fn kernel_error(&self) -> Option<&Error> {
        self.kernel.as_ref()?.as_ref().err()
    }

    /// The queue that runs copies on `stream` through this mover. It costs nothing to make.
    ///
    /// # Errors
    ///
    /// [`Error::DifferentDrivers`], or [`Error::WrongContext`] for a stream of another device.
    pub fn on<'a>(&'a self, stream: &'a Stream) -> Result<MoverQueue<'a>> {
        self.device.driver().require_same(stream.device().driver())?;
        if self.device.as_raw() != stream.device().as_raw() {
            return Err(Error::WrongContext { what: "stream" });
        }
        Ok(MoverQueue { mover: self, stream })
    }

    /// # Safety
    ///
    /// As for [`Engine::copy`].
    unsafe fn copy_or_send(
        &self,
        dispatch: &Dispatch<'_>,
        work: Work<'_>,
        reach: [Reach; 2],
    ) -> Result<Route> {
        // SAFETY: the caller's contract.
        unsafe {
            match self.copy(dispatch, work, reach)? {
                Some(route) => Ok(route),
                None => dispatch.sender(dispatch.method_for(Feature::CopyBatch)?).send(work),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`Engine::copy`], and `way` must have been chosen for these spans.
    unsafe fn copy_spans(
        &self,
        pipeline: &Pipeline<'_>,
        way: Way,
        spans: impl Iterator<Item = (usize, Span)>,
    ) -> Result<Option<Route>> {
        let Pipeline { dispatch, load, entries, .. } = *pipeline;
        // SAFETY: the caller's contract; each way is chosen only for memory that it can reach.
        unsafe {
            match (way, &self.kernel) {
                (Way::Kernel { thread_blocks }, Some(Ok(kernel))) => {
                    kernel.copy_spans(&dispatch.lane, spans, entries, load, thread_blocks).map(Some)
                }
                (Way::StagedUpload, _) => pipeline.upload(spans).map(Some),
                (Way::StagedDownload, _) => pipeline.download(spans).map(Some),
                _ => Ok(None),
            }
        }
    }
}

impl Engine for Mover {
    unsafe fn copy(
        &self,
        dispatch: &Dispatch<'_>,
        work: Work<'_>,
        reach: [Reach; 2],
    ) -> Result<Option<Route>> {
        let Some(load) = measure(work) else { return Ok(None) };
        let kernel = self.kernel.as_ref().and_then(|it| it.as_ref().ok());
        let kernel = kernel.filter(|_| dispatch.policy != Policy::Plain);
        let config = if kernel.is_some() { self.config } else { self.config.max_thread_blocks(0) };
        let way = routing::choose(&config, reach, load);
        let pipeline = |entries| Pipeline { mover: self, dispatch, load, entries };
        // SAFETY: the caller's contract, and the way was chosen for this work.
        unsafe {
            match (work, way, kernel) {
                (Work::Blocks(blocks, _), Way::Kernel { thread_blocks }, Some(kernel))
                    if Kernel::can_index(blocks) =>
                {
                    kernel.copy_blocks(&dispatch.lane, blocks, load, thread_blocks).map(Some)
                }
                (Work::Blocks(blocks, _), ..) => {
                    let spans = blocks.pairs.iter().map(|&pair| blocks.span(pair)).enumerate();
                    self.copy_spans(&pipeline(blocks.pairs.len()), way, spans)
                }
                (Work::Single(span, _), ..) => {
                    self.copy_spans(&pipeline(1), way, [(0, span)].into_iter())
                }
                (Work::List(list), ..) => {
                    let spans = list.origins.iter().map(|&it| it as usize).zip(list.spans());
                    self.copy_spans(&pipeline(list.entries), way, spans)
                }
                (Work::Boxes(list, _), ..) => {
                    self.copy_spans(&pipeline(list.entries), way, rows(list))
                }
            }
        }
    }
}

/// Returns `None` for a CUDA array, which only the driver can address.
fn measure(work: Work<'_>) -> Option<Load> {
    let (entries, rows, bytes) = match work {
        Work::Single(span, _) => (1, 1, span.bytes),
        Work::Blocks(it, _) => (it.pairs.len(), it.pairs.len(), it.pairs.len() * it.bytes),
        Work::List(list) => (list.sizes.len(), list.sizes.len(), list.sizes.iter().sum()),
        Work::Boxes(list, _) => {
            list.boxes.iter().try_fold((0, 0, 0), |(entries, rows, bytes), it| {
                let more = it.height * it.depth;
                it.row(0, 0).map(|row| (entries + 1, rows + more, bytes + more * row.bytes))
            })?
        }
    };
    Some(Load { entries, rows, bytes })
}

fn rows(list: &BoxList) -> impl Iterator<Item = (usize, Span)> {
    list.boxes.iter().flat_map(|copy| {
        let rows =
            (0..copy.depth).flat_map(move |z| (0..copy.height).filter_map(move |y| copy.row(y, z)));
        rows.map(|row| (copy.origin as usize, row))
    })
}

impl fmt::Debug for Mover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mover")
            .field("device", &self.device.ordinal())
            .field("config", &self.config)
            .field("kernel_error", &self.kernel_error())
            .finish_non_exhaustive()
    }
}

/// A [`Mover`] on a stream, from [`Mover::on`].
#[derive(Clone, Copy, Debug)]
pub struct MoverQueue<'a> {
    mover: &'a Mover,
    stream: &'a Stream,
}

impl Queue for MoverQueue<'_> {}

impl Sealed for MoverQueue<'_> {
    fn target(&self) -> Target<'_> {
        Target { stream: self.stream, engine: Some(self.mover) }
    }
}

const _: () = crate::assert_shareable::<(Mover, MoverQueue<'_>)>();
