//! The driver, its devices and their contexts.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::{ptr, thread};

use super::array;
use crate::sim::AtomicMasks;
use crate::sim::pool::Pool;
use crate::sim::schedule::{Clock, merge};
use crate::sim::state::{Answer, INVALID_VALUE, State, answer, as_pointer, require};
use crate::{CUdevice_P2PAttribute as PeerAttribute, CUdevice_attribute as Attribute, *};

/// # Safety
///
/// Both arrays must hold `count` values.
unsafe fn answer_masks(
    link: AtomicMasks,
    masks: *mut c_uint,
    operations: *const CUatomicOperation,
    count: c_uint,
) -> Answer {
    // SAFETY: the caller vouches for both arrays.
    unsafe {
        for (index, &operation) in array(operations, count as usize)?.iter().enumerate() {
            answer(masks.wrapping_add(index), link.get(operation).ok_or(INVALID_VALUE)?)?;
        }
    }
    Ok(())
}

impl State {
    fn link(&self, from: CUdevice, to: CUdevice) -> Answer<Option<AtomicMasks>> {
        if from == to {
            return Err(CUresult::CUDA_ERROR_INVALID_DEVICE);
        }
        Ok(self.config.links.get(&(self.device(from)?, self.device(to)?)).copied())
    }

    fn context(&mut self, context: CUcontext) -> Answer<usize> {
        let device = self
            .contexts
            .iter()
            .position(|known| known.handle == context.addr() && known.references > 0);
        device.ok_or_else(|| self.invalid_handle("context"))
    }

    pub fn attribute(&self, device: usize, attribute: Attribute) -> Answer<i32> {
        let since = match attribute {
            Attribute::CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID => 12020,
            Attribute::CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED => 12090,
            Attribute::CU_DEVICE_ATTRIBUTE_ONLY_PARTIAL_HOST_NATIVE_ATOMIC_SUPPORTED => 13000,
            Attribute::CU_DEVICE_ATTRIBUTE_ATOMIC_REDUCTION_SUPPORTED => 13010,
            _ => 0,
        };
        require(self.config.version >= since)?;
        self.property(device, attribute).ok_or(INVALID_VALUE)
    }

    /// What the device is like, whether or not this driver has an attribute that asks. It is `None` for what the
    /// simulator does not model, since a made-up 0 would pass for an answer.
    pub fn property(&self, device: usize, attribute: Attribute) -> Option<i32> {
        let own = self.config.device_attributes.get(&(device, attribute));
        if let Some(&configured) = own.or(self.config.attributes.get(&attribute)) {
            return Some(configured);
        }
        let host = self.config.host_atomics;
        let derived = match attribute {
            Attribute::CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED => host.is_native(),
            Attribute::CU_DEVICE_ATTRIBUTE_ONLY_PARTIAL_HOST_NATIVE_ATOMIC_SUPPORTED => {
                host.is_only_partial()
            }
            Attribute::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH => {
                self.property(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? >= 9
            }
            Attribute::CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED => {
                self.config.version >= 12020
            }
            _ => return None,
        };
        Some(derived.into())
    }

    pub fn cuInit(&mut self, flags: c_uint) -> Answer {
        require(flags == 0)?;
        self.initialised = self.config.devices > 0;
        if self.initialised { Ok(()) } else { Err(CUresult::CUDA_ERROR_NO_DEVICE) }
    }

    pub unsafe fn cuDriverGetVersion(&mut self, version: *mut c_int) -> Answer {
        // SAFETY: the real call's contract.
        unsafe { answer(version, self.config.version as c_int) }
    }

    pub unsafe fn cuGetErrorName(&mut self, error: CUresult, name: *mut *const c_char) -> Answer {
        // SAFETY: the real call's contract.
        unsafe { answer(name, error.c_name().map_or(ptr::null(), CStr::as_ptr)) }?;
        require(error.c_name().is_some())
    }

    pub unsafe fn cuDeviceGet(&mut self, device: *mut CUdevice, ordinal: c_int) -> Answer {
        self.device(ordinal)?;
        // SAFETY: the real call's contract.
        unsafe { answer(device, ordinal) }
    }

    pub unsafe fn cuDeviceGetCount(&mut self, count: *mut c_int) -> Answer {
        // SAFETY: the real call's contract.
        unsafe { answer(count, self.config.devices as c_int) }
    }

    pub unsafe fn cuDeviceGetName(
        &mut self,
        name: *mut c_char,
        len: c_int,
        device: CUdevice,
    ) -> Answer {
        self.device(device)?;
        require(len > 0)?;
        let text = b"Simulated GPU (cuda-attr)".iter().take(len as usize - 1).chain(&[0]);
        // SAFETY: the real call's contract; at most `len` bytes are written.
        text.enumerate()
            .try_for_each(|(i, &byte)| unsafe { answer(name.wrapping_add(i).cast(), byte) })
    }

    pub unsafe fn cuDeviceGetAttribute(
        &mut self,
        value: *mut c_int,
        attribute: Attribute,
        device: CUdevice,
    ) -> Answer {
        // SAFETY: the real call's contract.
        unsafe { answer(value, self.attribute(self.device(device)?, attribute)?) }
    }

    pub unsafe fn cuDeviceGetP2PAttribute(
        &mut self,
        value: *mut c_int,
        attribute: PeerAttribute,
        src: CUdevice,
        dst: CUdevice,
    ) -> Answer {
        let link = self.link(src, dst)?;
        let supported = match attribute {
            PeerAttribute::CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED => link.is_some(),
            PeerAttribute::CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED => {
                link.is_some_and(AtomicMasks::is_native)
            }
            PeerAttribute::CU_DEVICE_P2P_ATTRIBUTE_ONLY_PARTIAL_NATIVE_ATOMIC_SUPPORTED
                if self.config.version >= 13000 =>
            {
                link.is_some_and(AtomicMasks::is_only_partial)
            }
            _ => return Err(INVALID_VALUE),
        };
        // SAFETY: the real call's contract.
        unsafe { answer(value, supported.into()) }
    }

    pub unsafe fn cuDeviceCanAccessPeer(
        &mut self,
        can: *mut c_int,
        device: CUdevice,
        peer: CUdevice,
    ) -> Answer {
        let linked = device != peer && self.link(device, peer)?.is_some();
        // SAFETY: the real call's contract.
        unsafe { answer(can, linked.into()) }
    }

    pub unsafe fn cuDeviceGetHostAtomicCapabilities(
        &mut self,
        masks: *mut c_uint,
        operations: *const CUatomicOperation,
        count: c_uint,
        device: CUdevice,
    ) -> Answer {
        self.device(device)?;
        // SAFETY: the real call's contract.
        unsafe { answer_masks(self.config.host_atomics, masks, operations, count) }
    }

    pub unsafe fn cuDeviceGetP2PAtomicCapabilities(
        &mut self,
        masks: *mut c_uint,
        operations: *const CUatomicOperation,
        count: c_uint,
        src: CUdevice,
        dst: CUdevice,
    ) -> Answer {
        let link = self.link(src, dst)?.unwrap_or_default();
        // SAFETY: the real call's contract.
        unsafe { answer_masks(link, masks, operations, count) }
    }

    pub unsafe fn cuDevicePrimaryCtxRetain(
        &mut self,
        context: *mut CUcontext,
        device: CUdevice,
    ) -> Answer {
        let device = self.device(device)?;
        self.contexts[device].references += 1;
        // SAFETY: the real call's contract.
        unsafe { answer(context, as_pointer(self.contexts[device].handle)) }
    }

    pub fn cuDevicePrimaryCtxRelease_v2(&mut self, device: CUdevice) -> Answer {
        let device = self.device(device)?;
        self.context(as_pointer(self.contexts[device].handle))?;
        self.contexts[device].references -= 1;
        Ok(())
    }

    pub unsafe fn cuCtxGetCurrent(&mut self, context: *mut CUcontext) -> Answer {
        let top = self.stacks.get(&thread::current().id()).and_then(|stack| stack.last());
        // SAFETY: the real call's contract.
        unsafe {
            answer(context, as_pointer(top.map_or(0, |&device| self.contexts[device].handle)))
        }
    }

    pub fn cuCtxPushCurrent_v2(&mut self, context: CUcontext) -> Answer {
        let device = self.context(context)?;
        self.stacks.entry(thread::current().id()).or_default().push(device);
        Ok(())
    }

    pub unsafe fn cuCtxPopCurrent_v2(&mut self, context: *mut CUcontext) -> Answer {
        let thread = thread::current().id();
        let mut stack = self.stacks.remove(&thread).unwrap_or_default();
        let device = stack.pop().ok_or(CUresult::CUDA_ERROR_INVALID_CONTEXT)?;
        if !stack.is_empty() {
            self.stacks.insert(thread, stack);
        }
        // SAFETY: the real call's contract, which allows null.
        unsafe { answer(context, as_pointer(self.contexts[device].handle)) }.or(Ok(()))
    }

    pub unsafe fn cuCtxGetDevice(&mut self, device: *mut CUdevice) -> Answer {
        // SAFETY: the real call's contract.
        unsafe { answer(device, self.current()? as CUdevice) }
    }

    pub fn cuCtxSynchronize(&mut self) -> Answer {
        let device = self.current()?;
        let mut goal = Clock::new();
        for stream in self.schedule.streams() {
            // A destroyed stream's work goes on, and its device is forgotten.
            if self.streams.get(&stream).is_none_or(|stream| stream.device == device) {
                merge(&mut goal, &self.schedule.clock(stream));
            }
        }
        self.waited_streams = self.pools.values().flat_map(Pool::freeing_streams).collect();
        self.blocks_until = Some(goal);
        Ok(())
    }

    pub fn cuCtxEnablePeerAccess(&mut self, peer: CUcontext, flags: c_uint) -> Answer {
        require(flags == 0)?;
        let (from, to) = (self.current()?, self.context(peer)?);
        if self.link(from as CUdevice, to as CUdevice)?.is_none() {
            Err(CUresult::CUDA_ERROR_PEER_ACCESS_UNSUPPORTED)
        } else if self.enabled_peers.insert((from, to)) {
            Ok(())
        } else {
            Err(CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
        }
    }
}
