//! All that planning needs to know of a machine, as a plain value.

#[cfg(feature = "serde")]
use serde::{Deserialize, Serialize};

use super::capabilities::AtomicTable;
use super::terms::AtomicOperation;
use crate::sys::{
    CUdevice, CUdevice_P2PAttribute as PeerAttribute, CUdevice_attribute as Attribute,
};
use crate::{Driver, Feature, Result};

/// What a machine's devices and links can do atomically.
///
/// Read it once with [`Driver::atomic_facts`]; [`plan`](Self::plan) then makes no driver call. To
/// plan for another machine, fill one in from its default, or with the `serde` feature load one
/// that was saved there.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// let facts = device.driver().atomic_facts()?;
/// let plan = facts.plan(AtomicOperation::IntegerAdd, AtomicOperand::U32, Residence::Managed, &[0])?;
/// assert!(plan.strategy().is_safe_on_gpu());
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(Serialize, Deserialize))]
#[non_exhaustive]
pub struct AtomicFacts {
    /// The devices, by ordinal.
    pub devices: Vec<DeviceFacts>,
}

/// One device's part of [`AtomicFacts`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(Serialize, Deserialize), serde(default))]
#[non_exhaustive]
pub struct DeviceFacts {
    /// The device's name. Planning does not use it.
    pub name: String,
    /// Major and minor.
    pub compute_capability: (u32, u32),
    /// Whether the host may touch managed memory while kernels run.
    #[doc(alias = "CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS")]
    pub concurrent_managed_access: bool,
    /// Whether kernels can reach system-allocated memory.
    #[doc(alias = "CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS")]
    pub pageable_memory_access: bool,
    /// Whether they reach it in place, over the link, and not by migrating its pages.
    #[doc(alias = "CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES")]
    pub uses_host_page_tables: bool,
    /// The link to host memory.
    pub host: Link,
    /// The link from this device to the memory of each device, by ordinal. A missing entry is
    /// [`Link::Unknown`], and the device's own entry is ignored.
    pub peers: Vec<Link>,
}

/// What is known of the atomics on one link, in one direction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(Serialize, Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Link {
    /// Some atomics may be native. A driver before CUDA 13.0 says only that not all of them are.
    #[default]
    Unknown,
    /// The device cannot reach that memory at all.
    Unreachable,
    /// Every atomic is native, by a driver before CUDA 13.0.
    Native,
    /// The driver's answer for each operation. One that is missing is unknown.
    Table(AtomicTable),
}

impl Driver {
    /// Reads the facts of every device, on any driver. It creates no context.
    ///
    /// # Errors
    ///
    /// Those of [`device_count`](Self::device_count), or [`Error::Driver`](crate::Error::Driver).
    pub fn atomic_facts(&self) -> Result<AtomicFacts> {
        let count = self.device_count()?;
        let handles = (0..count).map(|ordinal| self.device_handle(ordinal, count));
        let handles = handles.collect::<Result<Vec<_>>>()?;
        let devices = handles.iter().map(|&device| self.device_facts(device, &handles));
        Ok(AtomicFacts { devices: devices.collect::<Result<_>>()? })
    }

    fn device_facts(&self, device: CUdevice, all: &[CUdevice]) -> Result<DeviceFacts> {
        let flag = |attribute| self.device_attribute(device, attribute).map(|value| value != 0);
        let link = |peer: Option<CUdevice>| {
            let ask = |peer, attribute| self.peer_attribute((device, peer), attribute);
            if let Some(peer) = peer
                && (peer == device
                    || !ask(peer, PeerAttribute::CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED)?)
            {
                return Ok(Link::Unreachable);
            }
            if self.supports(Feature::AtomicCapabilities) {
                return self.atomic_table(device, peer, AtomicOperation::ALL).map(Link::Table);
            }
            let native = match peer {
                Some(peer) => {
                    ask(peer, PeerAttribute::CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED)?
                }
                None => flag(Attribute::CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED)?,
            };
            Ok(if native { Link::Native } else { Link::Unknown })
        };
        let managed = Attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS;
        let tables = Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES;
        Ok(DeviceFacts {
            name: self.device_name(device)?,
            compute_capability: self.compute_capability(device)?,
            concurrent_managed_access: flag(managed)?,
            pageable_memory_access: flag(Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS)?,
            uses_host_page_tables: flag(tables)?,
            host: link(None)?,
            peers: all.iter().map(|&peer| link(Some(peer))).collect::<Result<_>>()?,
        })
    }
}
