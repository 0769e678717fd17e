//! Where memory lives, as the planner of atomics asks it.

use bytemuck::Pod;

use super::buffer::Buffer;
use super::describe::describe;
use crate::storage::Storage;
use crate::sys::CUdeviceptr;
use crate::{Device, Error, MemoryKind, Residence, Result};

fn residence(kind: MemoryKind, ordinal: usize) -> Residence {
    match kind {
        MemoryKind::Device => Residence::Device(ordinal),
        MemoryKind::Pinned => Residence::MappedHost,
        MemoryKind::Managed => Residence::Managed,
        MemoryKind::Pageable => Residence::SystemAllocated,
    }
}

impl<T: Pod, S: Storage> Buffer<T, S> {
    /// Where the buffer lives, for [`AtomicFacts::plan`](crate::AtomicFacts::plan). This makes no driver call.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let facts = device.driver().atomic_facts()?;
    /// let counter = device.alloc::<u32>(1)?;
    /// let plan = facts.plan(AtomicOperation::IntegerAdd, AtomicOperand::U32, counter.residence(), &[0])?;
    /// assert_eq!(plan.strategy(), Strategy::Native);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn residence(&self) -> Residence {
        residence(self.kind(), self.device().ordinal())
    }
}

impl Device {
    /// Like [`Buffer::residence`], for any address. One that the driver does not know is
    /// [system-allocated](Residence::SystemAllocated).
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let flags = device.alloc_pinned::<u32>(4)?;
    /// assert_eq!(device.residence_of(flags.address() + 4)?, Residence::MappedHost);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::BadAddress`] if it is null, or [`Error::Driver`].
    #[doc(alias = "cuPointerGetAttributes")]
    pub fn residence_of(&self, address: CUdeviceptr) -> Result<Residence> {
        if address == 0 {
            return Err(Error::BadAddress { entry: 0, address, problem: "is null" });
        }
        describe(self, address, 0).map(|found| residence(found.kind, found.ordinal as usize))
    }
}
