//! What a simulated driver looks like.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_void};
use std::sync::Arc;

use super::kernel::{Kernel, KernelRun, Launch};
use crate::{CUatomicOperation, CUdevice_attribute as Attribute};

/// When queued work runs.
///
/// ```
/// # use cuda_attr::{sim::*, *};
/// let driver = Driver::simulated(Config::default().timing(Timing::Shuffled(7)))?;
/// let stream = driver.device(0)?.new_stream()?;
/// let mut gpu = driver.device(0)?.alloc::<u8>(2)?;
/// gpu.copy_from_slice(b"ab", &stream)?;
/// assert_eq!(gpu.to_vec(&stream)?, b"ab");
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Timing {
    /// Only once the host waits for it, or polls for it again and again.
    #[default]
    Late,
    /// As soon as it is enqueued.
    Early,
    /// At random moments, drawn from this seed.
    Shuffled(u64),
}

/// A link's capability bits for each atomic operation.
///
/// No masks of real NVLink, C2C or partial PCIe links are published, so every value but
/// [`NONE`](Self::NONE) is invented.
///
/// ```
/// # use cuda_attr::{sim::*, *};
/// let driver = Driver::simulated(Config::default().host_atomics(AtomicMasks::FULL))?;
/// assert!(driver.device(0)?.has_native_host_atomics()?);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AtomicMasks([u32; 13]);

impl AtomicMasks {
    /// No native atomics, like an H100 on PCIe.
    pub const NONE: Self = Self([0; 13]);
    /// Every capability for every operation.
    pub const FULL: Self = Self([0x7f; 13]);

    /// Sets one operation's bits.
    ///
    /// # Panics
    ///
    /// `operation` is not one of the 13 that CUDA 13 defines.
    #[must_use]
    pub const fn with(mut self, operation: CUatomicOperation, bits: u32) -> Self {
        self.0[operation.0 as usize] = bits;
        self
    }

    pub(super) fn get(self, operation: CUatomicOperation) -> Option<u32> {
        self.0.get(operation.0 as usize).copied()
    }

    pub(super) fn is_native(self) -> bool {
        self == Self::FULL
    }

    pub(super) fn is_only_partial(self) -> bool {
        self != Self::FULL && self != Self::NONE
    }
}

/// Settings of a simulated driver. The default is CUDA 13.2 with one device like an H100 on PCIe.
///
/// ```
/// # use cuda_attr::{sim::*, *};
/// let driver = Driver::simulated(Config::new(12, 8).devices(2).timing(Timing::Early))?;
/// assert_eq!((driver.version(), driver.device_count()?), (Version::new(12, 8), 2));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(super) version: u32,
    pub(super) devices: usize,
    pub(super) memory_bytes: usize,
    pub(super) timing: Timing,
    pub(super) attributes: HashMap<Attribute, i32>,
    pub(super) device_attributes: HashMap<(usize, Attribute), i32>,
    pub(super) host_atomics: AtomicMasks,
    pub(super) links: HashMap<(usize, usize), AtomicMasks>,
    pub(super) distinct_registered_addresses: bool,
    pub(super) late_pageable_reads: bool,
    pub(super) log_copies: bool,
    pub(super) kernels: Vec<Kernel>,
    pub(super) symbols: HashMap<CString, usize>,
}

impl Default for Config {
    fn default() -> Self {
        Self::new(13, 2)
    }
}

impl Config {
    /// A driver for CUDA `major`.`minor`.
    pub fn new(major: u8, minor: u8) -> Self {
        Self {
            version: u32::from(major) * 1000 + u32::from(minor) * 10,
            devices: 1,
            memory_bytes: 8 << 30,
            timing: Timing::Late,
            attributes: HashMap::from([
                (Attribute::CU_DEVICE_ATTRIBUTE_MAX_PITCH, i32::MAX),
                (Attribute::CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT, 512),
                (Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 132),
                (Attribute::CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1),
                (Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9),
                (Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0),
                (Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 1),
                (Attribute::CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, 0),
                (Attribute::CU_DEVICE_ATTRIBUTE_ATOMIC_REDUCTION_SUPPORTED, 0),
                (Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS, 0),
                (Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES, 0),
                (Attribute::CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 1),
                (Attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 1),
                (Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH, 1 << 17),
                (Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_WIDTH, 1 << 17),
                (Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_HEIGHT, 1 << 16),
                (Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH, 1 << 14),
                (Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT, 1 << 14),
                (Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH, 1 << 14),
                (Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH_ALTERNATE, 1 << 13),
                (Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT_ALTERNATE, 1 << 13),
                (Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH_ALTERNATE, 1 << 15),
            ]),
            device_attributes: HashMap::new(),
            host_atomics: AtomicMasks::NONE,
            links: HashMap::new(),
            distinct_registered_addresses: false,
            late_pageable_reads: false,
            log_copies: false,
            kernels: Vec::new(),
            symbols: HashMap::new(),
        }
    }

    /// Sets the number of devices. With none, `cuInit` answers `NO_DEVICE`. The host has as many
    /// NUMA nodes.
    pub fn devices(mut self, count: usize) -> Self {
        self.devices = count;
        self
    }

    /// Sets how much memory there is, of all kinds and on all devices together. The default is 8 GiB.
    ///
    /// ```
    /// # use cuda_attr::{sim::*, *};
    /// let device = Driver::simulated(Config::default().memory_bytes(1000))?.device(0)?;
    /// assert!(matches!(device.alloc::<u8>(1001), Err(Error::OutOfMemory { .. })));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn memory_bytes(mut self, bytes: usize) -> Self {
        self.memory_bytes = bytes;
        self
    }

    /// Sets when queued work runs.
    pub fn timing(mut self, timing: Timing) -> Self {
        self.timing = timing;
        self
    }

    /// Sets an attribute of every device.
    ///
    /// ```
    /// # use cuda_attr::{sim::*, *};
    /// let managed = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS;
    /// let like_windows = Driver::simulated(Config::default().attribute(managed, 0))?.device(0)?;
    /// assert!(matches!(like_windows.alloc_managed::<u8>(1), Err(Error::Unsupported { .. })));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn attribute(mut self, attribute: Attribute, value: i32) -> Self {
        self.attributes.insert(attribute, value);
        self
    }

    /// Sets an attribute of one device, whatever [`attribute`](Self::attribute) says.
    ///
    /// ```
    /// # use cuda_attr_sys::{CUdevice_attribute as Attribute, sim::{Config, Simulator}};
    /// let count = Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
    /// let simulator = Simulator::new(Config::default().devices(2).device_attribute(1, count, 8))?;
    /// let cuda = simulator.functions();
    /// let mut found = 0;
    /// // SAFETY: `found` is writable.
    /// unsafe {
    ///     cuda.cuInit.unwrap()(0);
    ///     cuda.cuDeviceGetAttribute.unwrap()(&mut found, count, 1);
    /// }
    /// assert_eq!(found, 8);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn device_attribute(mut self, ordinal: usize, attribute: Attribute, value: i32) -> Self {
        self.device_attributes.insert((ordinal, attribute), value);
        self
    }

    /// Sets the atomics of every device's link to the host.
    pub fn host_atomics(mut self, masks: AtomicMasks) -> Self {
        self.host_atomics = masks;
        self
    }

    /// Lets device `from` reach the memory of device `to`, with these atomics. A link runs one way.
    ///
    /// ```
    /// # use cuda_attr::{sim::*, *};
    /// let driver = Driver::simulated(Config::default().devices(2).peer_link(0, 1, AtomicMasks::NONE))?;
    /// assert!(driver.device(0)?.can_access_peer(&driver.device(1)?)?);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn peer_link(mut self, from: usize, to: usize, masks: AtomicMasks) -> Self {
        self.links.insert((from, to), masks);
        self
    }

    /// Gives registered host memory a device address of its own, and refuses its host address.
    pub fn distinct_registered_addresses(mut self, distinct: bool) -> Self {
        self.distinct_registered_addresses = distinct;
        self
    }

    /// Makes plain copies read a pageable source after they return, as a coherent system may.
    pub fn late_pageable_reads(mut self, late: bool) -> Self {
        self.late_pageable_reads = late;
        self
    }

    /// Keeps every copy for [`Simulator::take_copies`](super::Simulator::take_copies).
    ///
    /// ```
    /// # use cuda_attr::{sim::*, *};
    /// let driver = Driver::simulated(Config::default().log_copies(true))?;
    /// let device = driver.device(0)?;
    /// let simulator = driver.simulator().unwrap();
    /// device.alloc::<u8>(2)?.copy_from_slice(b"ab", &device.new_stream()?)?;
    /// assert_eq!(simulator.take_copies().len(), 1);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn log_copies(mut self, log: bool) -> Self {
        self.log_copies = log;
        self
    }

    /// Adds a stand-in for the kernel `name`, which every loaded module then holds.
    ///
    /// `launch` is called during `cuLaunchKernel`, and returns the work to run in stream order.
    /// Neither may call the driver or panic.
    ///
    /// ```
    /// # use cuda_attr::{sim::*, *};
    /// # fn launch_on_a_byte(config: Config) -> Result<u8> {
    /// #     let device = Driver::simulated(config)?.device(0)?;
    /// #     let (stream, mut byte, cuda) = (device.new_stream()?, device.alloc(1)?, device.driver().functions());
    /// #     let (mut module, mut kernel, mut address) = (0 as _, 0 as _, byte.address());
    /// #     stream.enqueue(&[], &mut [byte.as_bytes_mut()], |raw| unsafe {
    /// #         cuda.cuModuleLoadData.unwrap()(&mut module, c"".as_ptr().cast());
    /// #         cuda.cuModuleGetFunction.unwrap()(&mut kernel, module, c"example".as_ptr());
    /// #         cuda.cuLaunchKernel.unwrap()(kernel, 1, 1, 1, 32, 1, 1, 0, raw, &mut (&raw mut address).cast(), 0 as _)
    /// #     })?;
    /// #     Ok(byte.to_vec(&stream)?[0])
    /// # }
    /// let set = |launch: &Launch| {
    ///     // SAFETY: the kernel takes one address.
    ///     let address = unsafe { launch.argument::<u64>(0) };
    ///     // SAFETY: the simulator keeps the declared byte alive.
    ///     KernelRun::new(move || unsafe { host_pointer(address).write(7) }).writes(address, 1)
    /// };
    /// // This loads a module, launches its kernel "example" on a byte, and reads that byte.
    /// assert_eq!(launch_on_a_byte(Config::default().kernel("example", set))?, 7);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn kernel(
        mut self,
        name: &str,
        launch: impl Fn(&Launch) -> KernelRun + Send + Sync + 'static,
    ) -> Self {
        self.kernels.push(Kernel { name: name.to_owned(), launch: Arc::new(launch) });
        self
    }

    /// Exports your stand-in for a driver call that the simulator does not model, so that a lookup by name finds it.
    ///
    /// ```
    /// # use cuda_attr_sys::{CUresult, sim::*};
    /// extern "C" fn start_profiler() -> CUresult {
    ///     CUresult::CUDA_SUCCESS
    /// }
    /// let config = Config::default().symbol(c"cuProfilerStart", start_profiler as _);
    /// let functions = Simulator::new(config)?.functions();
    /// assert!(functions.lookup(c"cuProfilerStart").is_some());
    /// assert!(functions.lookup(c"cuProfilerStop").is_none());
    /// # Ok::<(), TooManySimulators>(())
    /// ```
    pub fn symbol(mut self, name: &CStr, function: *const c_void) -> Self {
        self.symbols.insert(name.to_owned(), function.expose_provenance());
        self
    }
}
