//! A column of numbers on the GPU that can sum itself. It shows how to build a crate on `cuda-attr`.
//!
//! - This file is the safe API. It holds no `unsafe`, and never synchronizes a stream.
//! - `kernel.rs` loads a kernel and launches it in order with the copies.
//! - `simulated.rs` lets all of it run with no GPU.

mod kernel;
pub mod simulated;

use std::ffi::CStr;

use cuda_attr::{
    AtomicCapabilities, AtomicOperation, Device, DeviceBuffer, ErrorKind, Pod, Result, Stream,
};

use crate::kernel::SumKernel;

/// A type of number that a column can hold. The trait is sealed, since each kernel fits one type.
pub trait Number: Pod + sealed::Number {}

impl<T: Pod + sealed::Number> Number for T {}

mod sealed {
    use super::{AtomicCapabilities, AtomicOperation, CStr};

    pub trait Number {
        /// The kernel in `sum.cu` that sums this type.
        const KERNEL: &CStr;
        /// The atomic that the kernel uses, and its width.
        const ATOMIC: (AtomicOperation, AtomicCapabilities);
    }

    impl Number for u64 {
        const KERNEL: &CStr = c"sum_u64";
        const ATOMIC: (AtomicOperation, AtomicCapabilities) =
            (AtomicOperation::IntegerAdd, AtomicCapabilities::SCALAR_64);
    }

    impl Number for f32 {
        const KERNEL: &CStr = c"sum_f32";
        const ATOMIC: (AtomicOperation, AtomicCapabilities) =
            (AtomicOperation::FloatAdd, AtomicCapabilities::SCALAR_32);
    }
}

/// Where the kernel accumulates a sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    /// In pinned host memory, which saves a copy. The link to the host must support the atomic.
    OnHost,
    /// In device memory, from where the total is then copied. This works everywhere.
    OnDevice,
}

impl Reduction {
    /// Picks the reduction that suits a device's link to the host.
    pub fn best_for<T: Number>(device: &Device) -> Result<Self> {
        let (operation, width) = T::ATOMIC;
        match device.host_atomic_capabilities(&[operation]) {
            Ok(table) if table[operation].contains(width) => Ok(Self::OnHost),
            Ok(_) => Ok(Self::OnDevice),
            // A driver from before CUDA 13.0 cannot be asked.
            Err(error) if error.kind() == ErrorKind::DriverTooOld => Ok(Self::OnDevice),
            Err(error) => Err(error),
        }
    }
}

/// Numbers in device memory.
#[derive(Debug)]
pub struct Column<T: Number> {
    values: DeviceBuffer<T>,
    kernel: SumKernel<T>,
    reduction: Reduction,
}

impl<T: Number> Column<T> {
    /// Makes a column of `len` zeros.
    pub fn zeroed(device: &Device, len: usize) -> Result<Self> {
        Ok(Self {
            values: device.alloc(len)?,
            kernel: SumKernel::load(device)?,
            reduction: Reduction::best_for::<T>(device)?,
        })
    }

    /// The reduction that [`sum`](Self::sum) uses.
    pub fn reduction(&self) -> Reduction {
        self.reduction
    }

    /// Queues an upload that replaces the column's values.
    pub fn write(&mut self, values: &[T], stream: &Stream) -> Result<()> {
        self.values.copy_from_slice(values, stream)?;
        Ok(())
    }

    /// Returns the sum of the values. The kernel follows the last write, on whichever stream that was queued.
    pub fn sum(&self, stream: &Stream) -> Result<T> {
        match self.reduction {
            Reduction::OnHost => {
                let mut total = stream.device().alloc_pinned(1)?;
                self.kernel.launch(&self.values, &mut total, stream)?;
                Ok(total.as_slice()?[0])
            }
            Reduction::OnDevice => {
                let mut total = stream.device().alloc(1)?;
                self.kernel.launch(&self.values, &mut total, stream)?;
                Ok(total.to_vec(stream)?[0])
            }
        }
    }
}
