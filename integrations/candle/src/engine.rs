//! Ties a candle device to a mover and its streams.

use std::fmt;
use std::sync::Arc;

use candle_core::cuda::cudarc::cublas::sys::cublasSetSmCountTarget;
use candle_core::cuda::cudarc::driver::sys::CUdevice_attribute;
use candle_core::{CudaDevice, Device, Error, Result};
use cuda_attr::{Mover, MoverConfig, MoverQueue, Stream};

/// Moves weights and caches for one candle device. Make one for each device, and clone it into your tasks.
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

struct Shared {
    candle: CudaDevice,
    mover: Mover,
    /// candle's own stream.
    compute: Stream,
    uploads: Stream,
    downloads: Stream,
}

impl Engine {
    /// Starts a mover on a CUDA device. This loads the mover's kernels, which waits for the device, so call it at the
    /// start.
    ///
    /// # Errors
    ///
    /// It fails for a device that is not a CUDA device, and if the kernels do not load.
    pub fn new(device: &Device) -> Result<Self> {
        // candle launches its kernels one by one, and a download by copy engine would slow each launch.
        Self::with_config(device, MoverConfig::new().gentle_downloads(true))
    }

    /// Like [`new`](Self::new), with settings for the mover. `new` turns on [`MoverConfig::gentle_downloads`].
    pub fn with_config(device: &Device, config: MoverConfig) -> Result<Self> {
        let candle = device.as_cuda_device()?.clone();
        let start = || {
            let compute = Stream::try_from(&candle.cuda_stream())?;
            let device = compute.device();
            let mover = Mover::new(device, config)?;
            mover.kernel_error().cloned().map_or(Ok(()), Err)?;
            let (uploads, downloads) = (device.new_stream()?, device.new_stream()?);
            Ok::<_, cuda_attr::Error>(Shared {
                candle: candle.clone(),
                mover,
                compute,
                uploads,
                downloads,
            })
        };
        start().map(Arc::new).map(Self).map_err(Error::wrap)
    }

    /// The queue for copies towards the GPU. They run in order, beside candle's work.
    pub fn uploads(&self) -> MoverQueue<'_> {
        self.0.mover.on(&self.0.uploads).expect("the stream is of the mover's device")
    }

    /// The queue for copies away from the GPU. They run in order, beside candle's work and the uploads.
    pub fn downloads(&self) -> MoverQueue<'_> {
        self.0.mover.on(&self.0.downloads).expect("the stream is of the mover's device")
    }

    /// The mover, for its statistics or for streams of your own.
    pub fn mover(&self) -> &Mover {
        &self.0.mover
    }

    /// The device, as `cuda_attr` knows it.
    pub fn device(&self) -> &cuda_attr::Device {
        self.0.compute.device()
    }

    /// Tells cuBLAS to leave this many SMs (streaming multiprocessors) out of its plans. Four are enough.
    ///
    /// During a prefill, cuBLAS otherwise fills every SM, and each of the mover's kernels has to wait for one. Call this
    /// before other threads use the device. A matrix product may round differently under another plan.
    ///
    /// # Errors
    ///
    /// It fails if no SM would be left for cuBLAS.
    pub fn leave_sms_free(&self, count: u32) -> Result<()> {
        let all = self
            .0
            .candle
            .cuda_stream()
            .context()
            .attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
            .map_err(Error::wrap)?;
        let target = all.saturating_sub_unsigned(count);
        if target < 1 {
            candle_core::bail!("cannot leave {count} SMs free on a device that has {all}");
        }
        let blas = self.0.candle.cublas_handle();
        // SAFETY: `blas` keeps the handle alive, and the call only stores a hint in it.
        unsafe { cublasSetSmCountTarget(*blas.handle(), target) }.result().map_err(Error::wrap)
    }

    pub(crate) fn candle(&self) -> &CudaDevice {
        &self.0.candle
    }

    pub(crate) fn compute(&self) -> &Stream {
        &self.0.compute
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Engine").field(&self.0.mover).finish()
    }
}
