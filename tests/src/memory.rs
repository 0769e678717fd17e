//! A buffer of any kind.

use cuda_attr::{
    Device, DeviceBuffer, ManagedBuffer, PinnedBuffer, RegisteredBuffer, Result, Stream, View,
    ViewMut,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Device,
    Pinned,
    Managed,
    Registered,
}

#[derive(Debug)]
pub enum Memory {
    Device(DeviceBuffer<u8>),
    Pinned(PinnedBuffer<u8>),
    Managed(ManagedBuffer<u8>),
    Registered(RegisteredBuffer<u8>),
}

macro_rules! on_host {
    ($memory:expr, $it:ident => $body:expr, else $other:pat => $otherwise:expr) => {
        match $memory {
            Memory::Pinned($it) => $body,
            Memory::Managed($it) => $body,
            Memory::Registered($it) => $body,
            Memory::Device($other) => $otherwise,
        }
    };
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::Device, Self::Pinned, Self::Managed, Self::Registered];

    pub fn zeroed(self, device: &Device, len: usize) -> Result<Memory> {
        Ok(match self {
            Self::Device => Memory::Device(device.alloc(len)?),
            Self::Pinned => Memory::Pinned(device.alloc_pinned(len)?),
            Self::Managed => Memory::Managed(device.alloc_managed(len)?),
            Self::Registered => Memory::Registered(device.register(vec![0; len])?),
        })
    }

    pub fn filled(self, stream: &Stream, bytes: &[u8]) -> Result<Memory> {
        let mut memory = self.zeroed(stream.device(), bytes.len())?;
        memory.write(0, bytes, stream)?;
        Ok(memory)
    }
}

impl Memory {
    pub fn view(&self) -> View<'_, u8> {
        on_host!(self, it => it.as_bytes(), else it => it.as_bytes())
    }

    pub fn view_mut(&mut self) -> ViewMut<'_, u8> {
        on_host!(self, it => it.as_bytes_mut(), else it => it.as_bytes_mut())
    }

    pub fn split_off(&mut self, at: usize) -> Result<Self> {
        Ok(match self {
            Self::Device(it) => Self::Device(it.split_off(at)?),
            Self::Pinned(it) => Self::Pinned(it.split_off(at)?),
            Self::Managed(it) => Self::Managed(it.split_off(at)?),
            Self::Registered(it) => Self::Registered(it.split_off(at)?),
        })
    }

    /// By host access where there is any.
    pub fn read(&self, stream: &Stream) -> Result<Vec<u8>> {
        on_host!(self, it => Ok(it.as_slice()?.to_vec()), else it => it.to_vec(stream))
    }

    /// By host access where there is any.
    pub fn write(&mut self, start: usize, bytes: &[u8], stream: &Stream) -> Result<()> {
        let range = start..start + bytes.len();
        on_host!(self, it => it.as_mut_slice()?[range].copy_from_slice(bytes),
            else it => _ = it.view_mut(range)?.copy_from_slice(bytes, stream)?);
        Ok(())
    }
}
