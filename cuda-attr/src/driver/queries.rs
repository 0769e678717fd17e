//! Safe wrappers for the driver calls that need no context and only answer a question.

#![allow(unsafe_code)]

use std::ffi::CStr;

use super::api::{Driver, call};
use crate::error::require_at_most;
use crate::sys::CUdevice_P2PAttribute as PeerAttribute;
use crate::sys::{CUatomicOperation, CUdevice, CUdevice_attribute as Attribute};
use crate::{Error, Result};

impl Driver {
    pub(crate) fn init_and_count_devices(&self) -> Result<usize> {
        let mut count = 0;
        // SAFETY: `count` is writable.
        unsafe {
            call!(self, cuInit(0))?;
            call!(self, cuDeviceGetCount(&mut count))?;
        }
        Ok(count.try_into().unwrap_or(0))
    }

    pub(crate) fn device_handle(&self, ordinal: usize, count: usize) -> Result<CUdevice> {
        if ordinal >= count {
            return Err(Error::NoSuchDevice { ordinal, count });
        }
        let mut handle = 0;
        // SAFETY: `handle` is writable.
        unsafe { call!(self, cuDeviceGet(&mut handle, ordinal as i32)) }?;
        Ok(handle)
    }

    pub(crate) fn device_attribute(&self, device: CUdevice, attribute: Attribute) -> Result<i32> {
        let mut value = 0;
        // SAFETY: `value` is writable.
        unsafe { call!(self, cuDeviceGetAttribute(&mut value, attribute, device)) }?;
        Ok(value)
    }

    pub(crate) fn compute_capability(&self, device: CUdevice) -> Result<(u32, u32)> {
        let ask = |attribute| self.device_attribute(device, attribute);
        let major = ask(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = ask(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        Ok((major as u32, minor as u32))
    }

    pub(crate) fn device_name(&self, device: CUdevice) -> Result<String> {
        let mut name = [0_u8; 256];
        // SAFETY: `name` has room for this many bytes, and one more.
        unsafe { call!(self, cuDeviceGetName(name.as_mut_ptr().cast(), 255, device)) }?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
    }

    pub(crate) fn peer_attribute(
        &self,
        (from, to): (CUdevice, CUdevice),
        attribute: PeerAttribute,
    ) -> Result<bool> {
        let mut value = 0;
        // SAFETY: `value` is writable.
        unsafe { call!(self, cuDeviceGetP2PAttribute(&mut value, attribute, from, to)) }?;
        Ok(value != 0)
    }

    pub(crate) fn can_access_peer(&self, from: CUdevice, to: CUdevice) -> Result<bool> {
        let mut can = 0;
        // SAFETY: `can` is writable.
        unsafe { call!(self, cuDeviceCanAccessPeer(&mut can, from, to)) }.map(|()| can != 0)
    }

    /// Returns the capability bits of each operation, between `device` and `peer`, or else the host.
    pub(crate) fn atomic_masks(
        &self,
        device: CUdevice,
        peer: Option<CUdevice>,
        operations: &[CUatomicOperation],
    ) -> Result<Vec<u32>> {
        require_at_most("operations", operations.len(), u32::MAX as usize)?;
        let count = operations.len() as u32;
        let mut masks = vec![0; operations.len()];
        let (out, list) = (masks.as_mut_ptr(), operations.as_ptr());
        // SAFETY: both arrays hold `count` values.
        unsafe {
            match peer {
                // The driver refuses an empty list.
                _ if count == 0 => Ok(()),
                None => call!(self, cuDeviceGetHostAtomicCapabilities(out, list, count, device)),
                Some(peer) => {
                    call!(self, cuDeviceGetP2PAtomicCapabilities(out, list, count, device, peer))
                }
            }
        }?;
        Ok(masks)
    }
}
