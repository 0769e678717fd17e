//! Asking the driver about atomics.

use super::capabilities::{AtomicCapabilities, AtomicTable};
use super::terms::AtomicOperation;
#[cfg(doc)]
use crate::Error;
use crate::sys::{
    CUdevice, CUdevice_P2PAttribute as PeerAttribute, CUdevice_attribute as Attribute,
};
use crate::{Device, Driver, Feature, Result};

impl Device {
    /// Asks which forms of each operation are atomic between this GPU and host memory. It takes one driver call. It
    /// needs [`Feature::AtomicCapabilities`].
    ///
    /// # Errors
    ///
    /// [`Error::DriverTooOld`] or [`Error::Driver`].
    #[doc(alias = "cuDeviceGetHostAtomicCapabilities")]
    pub fn host_atomic_capabilities(&self, operations: &[AtomicOperation]) -> Result<AtomicTable> {
        self.driver().atomic_table(self.handle(), None, operations)
    }

    /// What this device can do natively on the memory of `peer`, in one driver call. It needs
    /// [`Feature::AtomicCapabilities`].
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let driver = Driver::simulated(sim::Config::default().devices(2).peer_link(0, 1, sim::AtomicMasks::FULL))?;
    /// // A link runs from the first to the second.
    /// let first = driver.device(0)?;
    /// let second = driver.device(1)?;
    /// let table = first.peer_atomic_capabilities(&second, &[AtomicOperation::Exchange])?;
    /// assert_eq!(table.get(AtomicOperation::Exchange), Some(AtomicCapabilities::all()));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::DriverTooOld`], [`Error::OwnPeer`], [`Error::DifferentDrivers`] or
    /// [`Error::Driver`].
    #[doc(alias = "cuDeviceGetP2PAtomicCapabilities")]
    pub fn peer_atomic_capabilities(
        &self,
        peer: &Self,
        operations: &[AtomicOperation],
    ) -> Result<AtomicTable> {
        let (ours, theirs) = self.pair_with(peer)?;
        self.driver().atomic_table(ours, Some(theirs), operations)
    }

    /// Whether the link to the host supports every atomic natively. Works on every supported driver.
    ///
    /// # Errors
    ///
    /// [`Error::Driver`].
    #[doc(alias = "CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED")]
    pub fn has_native_host_atomics(&self) -> Result<bool> {
        Ok(self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED)? != 0)
    }

    /// Whether the link to the host supports only some atomics natively. It needs
    /// [`Feature::AtomicCapabilities`].
    ///
    /// # Errors
    ///
    /// [`Error::DriverTooOld`] or [`Error::Driver`].
    #[doc(alias = "CU_DEVICE_ATTRIBUTE_ONLY_PARTIAL_HOST_NATIVE_ATOMIC_SUPPORTED")]
    pub fn has_only_partial_host_atomics(&self) -> Result<bool> {
        self.driver().require(Feature::AtomicCapabilities)?;
        let attribute = Attribute::CU_DEVICE_ATTRIBUTE_ONLY_PARTIAL_HOST_NATIVE_ATOMIC_SUPPORTED;
        Ok(self.attribute(attribute)? != 0)
    }

    /// Whether this device can do every atomic natively on the memory of `peer`. Works on every supported driver.
    ///
    /// # Errors
    ///
    /// [`Error::OwnPeer`], [`Error::DifferentDrivers`] or [`Error::Driver`].
    #[doc(alias = "CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED")]
    pub fn has_native_peer_atomics(&self, peer: &Self) -> Result<bool> {
        let attribute = PeerAttribute::CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED;
        self.driver().peer_attribute(self.pair_with(peer)?, attribute)
    }

    /// Whether this device can do only some atomics natively on the memory of `peer`. It needs
    /// [`Feature::AtomicCapabilities`].
    ///
    /// # Errors
    ///
    /// As for [`peer_atomic_capabilities`](Self::peer_atomic_capabilities).
    #[doc(alias = "CU_DEVICE_P2P_ATTRIBUTE_ONLY_PARTIAL_NATIVE_ATOMIC_SUPPORTED")]
    pub fn has_only_partial_peer_atomics(&self, peer: &Self) -> Result<bool> {
        self.driver().require(Feature::AtomicCapabilities)?;
        let attribute = PeerAttribute::CU_DEVICE_P2P_ATTRIBUTE_ONLY_PARTIAL_NATIVE_ATOMIC_SUPPORTED;
        self.driver().peer_attribute(self.pair_with(peer)?, attribute)
    }

    /// Whether stream memory operations can do atomic reductions. It needs
    /// [`Feature::AtomicReductionQuery`].
    ///
    /// ```
    /// # use cuda_attr::*;
    /// let old = Driver::simulated(sim::Config::new(13, 0))?.device(0)?;
    /// assert!(matches!(old.has_stream_atomic_reductions(), Err(Error::DriverTooOld { .. })));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::DriverTooOld`] or [`Error::Driver`].
    #[doc(alias = "CU_DEVICE_ATTRIBUTE_ATOMIC_REDUCTION_SUPPORTED")]
    pub fn has_stream_atomic_reductions(&self) -> Result<bool> {
        self.driver().require(Feature::AtomicReductionQuery)?;
        Ok(self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_ATOMIC_REDUCTION_SUPPORTED)? != 0)
    }
}

impl Driver {
    /// Asks about the link from `device` to `peer`, or else to the host.
    pub(super) fn atomic_table(
        &self,
        device: CUdevice,
        peer: Option<CUdevice>,
        operations: &[AtomicOperation],
    ) -> Result<AtomicTable> {
        self.require(Feature::AtomicCapabilities)?;
        let raw = Vec::from_iter(operations.iter().map(|operation| operation.to_raw()));
        let masks = self.atomic_masks(device, peer, &raw)?;
        let capabilities = masks.into_iter().map(AtomicCapabilities::from_bits_retain);
        Ok(operations.iter().copied().zip(capabilities).collect())
    }
}
