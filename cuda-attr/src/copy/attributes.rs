//! The attributes of a copy: when its source may be read, and hints for the driver.

use crate::Location;
use crate::sys::{
    CUmemLocation, CUmemLocationType, CUmemcpyAttributes, CUmemcpyFlags, CUmemcpySrcAccessOrder,
};

/// When the driver may read a copy's source.
///
/// For buffers and slices, an order is a permission and never a race: while a write to the source
/// may be pending, the copy keeps stream order, and its [`Route`](crate::Route) says so.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// let text = device.register(b"abcd".to_vec())?;
/// let mut gpu = device.alloc::<u8>(4)?;
/// let early = CopyAttributes::new().src_access_order(AccessOrder::Any);
/// assert!(!text.copy_to_with(&mut gpu, &stream, early)?.kept_stream_order());
/// // That upload is still queued, so an early read of its destination would race with it.
/// assert!(gpu.copy_to_with(&mut device.alloc(4)?, &stream, early)?.kept_stream_order());
/// # Ok::<(), Error>(())
/// ```
#[doc(alias = "CUmemcpySrcAccessOrder")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AccessOrder {
    /// After the stream's earlier work.
    #[default]
    Stream,
    /// Before the call returns, even if that is ahead of the stream. The call may block.
    DuringApiCall,
    /// At any time from the call until the stream reaches the copy.
    Any,
}

/// An access order and hints, for copies of every shape. The default is stream order and no hints.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// let text = device.register(b"abcd".to_vec())?;
/// let mut gpu = device.alloc::<u8>(4)?;
/// const ATTRIBUTES: CopyAttributes = CopyAttributes::new().src_access_order(AccessOrder::Any).overlap_with_compute(true);
/// text.copy_to_with(&mut gpu, &stream, ATTRIBUTES)?;
/// assert_eq!(gpu.to_vec(&stream)?, b"abcd");
/// # Ok::<(), Error>(())
/// ```
#[doc(alias = "CUmemcpyAttributes")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct CopyAttributes {
    pub(crate) order: AccessOrder,
    src_location: Hint,
    dst_location: Hint,
    overlap_with_compute: bool,
}

/// A location as the driver takes it, which is quick to compare in a batch's inner loop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Hint {
    kind: u32,
    id: i32,
}

impl Hint {
    const fn new(location: Option<Location>) -> Self {
        let CUmemLocation { type_, id } = raw_location(location);
        Self { kind: type_.0, id }
    }

    fn to_raw(self) -> CUmemLocation {
        CUmemLocation { type_: CUmemLocationType(self.kind), id: self.id }
    }
}

impl CopyAttributes {
    /// Stream order, and no hints.
    pub const fn new() -> Self {
        let (order, nowhere) = (AccessOrder::Stream, Hint::new(None));
        Self { order, src_location: nowhere, dst_location: nowhere, overlap_with_compute: false }
    }

    /// Sets when the driver may read the source.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let text = device.register(b"abcd".to_vec())?;
    /// let mut gpu = device.alloc::<u8>(4)?;
    /// gpu.copy_from(&text, &stream)?;
    /// // That upload is still queued, so the early read is set aside.
    /// let early = CopyAttributes::new().src_access_order(AccessOrder::DuringApiCall);
    /// assert!(gpu.copy_to_with(&mut device.alloc(4)?, &stream, early)?.kept_stream_order());
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias = "srcAccessOrder")]
    pub const fn src_access_order(self, order: AccessOrder) -> Self {
        Self { order, ..self }
    }

    /// Hints at where a managed source resides. The driver ignores a hint for other memory, and
    /// pageable memory is never given to a call that takes one.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let table = device.alloc_managed::<u8>(4)?;
    /// let mut gpu = device.alloc(4)?;
    /// let on_host = CopyAttributes::new().src_location(Location::Host);
    /// assert_eq!(table.copy_to_with(&mut gpu, &stream, on_host)?.method(), Method::WithAttributes);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias = "srcLocHint")]
    pub const fn src_location(self, location: Location) -> Self {
        Self { src_location: Hint::new(Some(location)), ..self }
    }

    /// Like [`src_location`](Self::src_location), for the destination.
    #[doc(alias = "dstLocHint")]
    pub const fn dst_location(self, location: Location) -> Self {
        Self { dst_location: Hint::new(Some(location)), ..self }
    }

    /// Hints that the copy should leave the multiprocessors to kernels.
    ///
    /// Measure before you set it: on CUDA 13.2 it makes large device-to-device copies many times
    /// slower, and batches of small ones faster.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let driver = Driver::simulated(sim::Config::default().log_copies(true))?;
    /// # let device = driver.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let text = device.register(b"abcd".to_vec())?;
    /// let mut gpu = device.alloc::<u8>(4)?;
    /// text.copy_to_with(&mut gpu, &stream, CopyAttributes::new().overlap_with_compute(true))?;
    /// let sent = driver.simulator().unwrap().take_copies()[0].attributes.unwrap();
    /// assert_eq!(sent.flags, sys::CUmemcpyFlags::CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE.0);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias = "CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE")]
    pub const fn overlap_with_compute(self, overlap: bool) -> Self {
        Self { overlap_with_compute: overlap, ..self }
    }

    /// The highest ordinal that a hint names.
    #[inline]
    pub(crate) fn hinted_device(self) -> Option<usize> {
        let device = CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE.0;
        let ordinal = |Hint { kind, id }| (kind == device).then_some(id as usize);
        ordinal(self.src_location).max(ordinal(self.dst_location))
    }

    /// Whether the source may be read ahead of the stream.
    pub(crate) fn reads_early(self) -> bool {
        self.order != AccessOrder::Stream
    }

    pub(crate) fn to_raw(self) -> CUmemcpyAttributes {
        CUmemcpyAttributes {
            srcAccessOrder: match self.order {
                AccessOrder::Stream => CUmemcpySrcAccessOrder::CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
                AccessOrder::DuringApiCall => {
                    CUmemcpySrcAccessOrder::CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL
                }
                AccessOrder::Any => CUmemcpySrcAccessOrder::CU_MEMCPY_SRC_ACCESS_ORDER_ANY,
            },
            srcLocHint: self.src_location.to_raw(),
            dstLocHint: self.dst_location.to_raw(),
            flags: match self.overlap_with_compute {
                true => CUmemcpyFlags::CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE.0,
                false => CUmemcpyFlags::CU_MEMCPY_FLAG_DEFAULT.0,
            },
        }
    }
}

/// Makes attributes that have this access order and no hints.
impl From<AccessOrder> for CopyAttributes {
    fn from(order: AccessOrder) -> Self {
        Self::new().src_access_order(order)
    }
}

/// An ordinal that is too large becomes the largest, which no device has.
pub(crate) const fn raw_location(location: Option<Location>) -> CUmemLocation {
    let (type_, id) = match location {
        None => (CUmemLocationType::CU_MEM_LOCATION_TYPE_INVALID, 0),
        Some(Location::Device(id)) => {
            let id = if id > i32::MAX as usize { i32::MAX } else { id as i32 };
            (CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id)
        }
        Some(Location::Host) => (CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST, 0),
        Some(Location::HostNuma(id)) => {
            (CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA, id as i32)
        }
        Some(Location::HostNumaCurrent) => {
            (CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT, 0)
        }
    };
    CUmemLocation { type_, id }
}
