//! Rust stand-ins for kernels.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::CUdeviceptr;

pub(super) type Condition = Arc<dyn Fn() -> bool + Send + Sync>;

#[derive(Clone)]
pub(super) struct Kernel {
    pub name: String,
    pub launch: Arc<dyn Fn(&Launch) -> KernelRun + Send + Sync>,
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// The arguments of one `cuLaunchKernel` call.
///
/// ```
/// # use cuda_attr::{sim::*, *};
/// # fn launch_on_a_byte(config: Config) -> Result<u8> {
/// #     let device = Driver::simulated(config)?.device(0)?;
/// #     let (stream, mut byte, cuda) = (device.new_stream()?, device.alloc(1)?, device.driver().functions());
/// #     let (mut module, mut kernel, mut address) = (0 as _, 0 as _, byte.address());
/// #     let code = stream.enqueue(&[], &mut [byte.as_bytes_mut()], |raw| unsafe {
/// #         assert_eq!(cuda.cuModuleLoadData.unwrap()(&mut module, c"".as_ptr().cast()), sys::CUresult::CUDA_SUCCESS);
/// #         assert_eq!(cuda.cuModuleGetFunction.unwrap()(&mut kernel, module, c"example".as_ptr()), sys::CUresult::CUDA_SUCCESS);
/// #         cuda.cuLaunchKernel.unwrap()(kernel, 1, 1, 1, 32, 1, 1, 0, raw, &mut (&raw mut address).cast(), 0 as _)
/// #     })?;
/// #     device.driver().check("cuLaunchKernel", code)?;
/// #     Ok(byte.to_vec(&stream)?[0])
/// # }
/// let check = |launch: &Launch| {
///     // SAFETY: the kernel takes one address.
///     let address = unsafe { launch.argument::<u64>(0) };
///     let threads = launch.block[0] as u8;
///     // SAFETY: the simulator keeps the declared byte alive.
///     KernelRun::new(move || unsafe { host_pointer(address).write(threads) }).writes(address, 1)
/// };
/// assert_eq!(launch_on_a_byte(Config::default().kernel("example", check))?, 32);
/// # Ok::<(), Error>(())
/// ```
#[derive(Debug)]
pub struct Launch {
    /// Thread blocks in x, y and z.
    pub grid: [u32; 3],
    /// Threads a block in x, y and z.
    pub block: [u32; 3],
    /// The priority that the launch names, or else its stream's.
    pub priority: i32,
    /// Thread blocks a cluster in x, y and z.
    pub cluster: [u32; 3],
    pub(super) parameters: *mut *mut c_void,
}

impl Launch {
    /// Reads one of the kernel's arguments.
    ///
    /// # Safety
    ///
    /// The launch must have passed a `T` at `index`.
    pub unsafe fn argument<T: Copy>(&self, index: usize) -> T {
        // SAFETY: the caller vouches for the index and the type.
        unsafe { self.parameters.add(index).read().cast::<T>().read_unaligned() }
    }
}

/// The work of one launch, and the memory that it touches.
///
/// ```
/// # use cuda_attr::{sim::*, *};
/// # fn launch_on_a_byte(config: Config) -> Result<u8> {
/// #     let device = Driver::simulated(config)?.device(0)?;
/// #     let (stream, mut byte, cuda) = (device.new_stream()?, device.alloc(1)?, device.driver().functions());
/// #     let (mut module, mut kernel, mut address) = (0 as _, 0 as _, byte.address());
/// #     let code = stream.enqueue(&[], &mut [byte.as_bytes_mut()], |raw| unsafe {
/// #         assert_eq!(cuda.cuModuleLoadData.unwrap()(&mut module, c"".as_ptr().cast()), sys::CUresult::CUDA_SUCCESS);
/// #         assert_eq!(cuda.cuModuleGetFunction.unwrap()(&mut kernel, module, c"example".as_ptr()), sys::CUresult::CUDA_SUCCESS);
/// #         cuda.cuLaunchKernel.unwrap()(kernel, 1, 1, 1, 32, 1, 1, 0, raw, &mut (&raw mut address).cast(), 0 as _)
/// #     })?;
/// #     device.driver().check("cuLaunchKernel", code)?;
/// #     Ok(byte.to_vec(&stream)?[0])
/// # }
/// let slow_increment = |launch: &Launch| {
///     // SAFETY: the kernel takes one address.
///     let address = unsafe { launch.argument::<u64>(0) };
///     // SAFETY: the simulator keeps the declared byte alive.
///     let run = KernelRun::new(move || unsafe { *host_pointer(address) += 1 });
///     run.reads(address, 1).writes(address, 1).lasting(std::time::Duration::from_millis(1))
/// };
/// assert_eq!(launch_on_a_byte(Config::default().kernel("example", slow_increment))?, 1);
/// # Ok::<(), Error>(())
/// ```
#[must_use]
pub struct KernelRun {
    pub(super) body: Arc<dyn Fn() + Send + Sync>,
    pub(super) reads: Vec<(CUdeviceptr, usize)>,
    pub(super) writes: Vec<(CUdeviceptr, usize)>,
    pub(super) duration: Duration,
    pub(super) until: Option<Condition>,
}

impl KernelRun {
    /// Runs `body` in stream order. It reaches memory through
    /// [`host_pointer`](super::host_pointer).
    pub fn new(body: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            body: Arc::new(body),
            reads: Vec::new(),
            writes: Vec::new(),
            duration: Duration::ZERO,
            until: None,
        }
    }

    /// Declares a range that the kernel reads, so that its bounds and its order are checked.
    pub fn reads(mut self, address: CUdeviceptr, bytes: usize) -> Self {
        self.reads.push((address, bytes));
        self
    }

    /// Declares a range that the kernel writes, so that its bounds and its order are checked.
    pub fn writes(mut self, address: CUdeviceptr, bytes: usize) -> Self {
        self.writes.push((address, bytes));
        self
    }

    /// Holds the stream up until this long after the launch.
    pub fn lasting(mut self, duration: Duration) -> Self {
        self.duration = duration;
        self
    }

    /// Holds the stream up until `is_open` returns true. It must not call the driver or panic.
    ///
    /// Whatever waits for a kernel on a GPU waits for one that is held, here or by
    /// [`lasting`](Self::lasting). So a test can show, with no clock, that a call does not.
    ///
    /// ```
    /// # use std::sync::atomic::{AtomicBool, Ordering};
    /// # use cuda_attr_sys::sim::{Config, KernelRun, Simulator};
    /// static OPEN: AtomicBool = AtomicBool::new(false);
    /// let gate = |_: &_| KernelRun::new(|| ()).until(|| OPEN.load(Ordering::Acquire));
    /// let simulator = Simulator::new(Config::default().kernel("gate", gate))?;
    /// assert_eq!(simulator.problems(), []);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn until(mut self, is_open: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        self.until = Some(Arc::new(is_open));
        self
    }
}

impl fmt::Debug for KernelRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KernelRun").field("duration", &self.duration).finish_non_exhaustive()
    }
}
