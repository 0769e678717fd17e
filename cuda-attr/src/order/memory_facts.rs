//! What is known about an allocation and never changes once a buffer exists.

use super::registration_bounds::RegistrationBounds;
use crate::MemoryKind;

#[derive(Clone, Copy)]
pub(crate) struct MemoryFacts {
    pub kind: MemoryKind,
    /// Whether other code may queue writes that the tracker does not see.
    pub foreign: bool,
    /// Whether the memory belongs to another context than the buffer's device, so that only the driver can copy it.
    pub in_other_context: bool,
    /// What to add to the GPU's address of host memory to get the host's address.
    pub host_offset: u64,
    pub bounds: RegistrationBounds,
    /// Whether the owner may unmap the memory as soon as the buffer is dropped, so that no graph may keep it.
    pub must_release_at_drop: bool,
    /// Whether the memory may be gone as soon as a call has returned.
    pub is_short_lived: bool,
}

impl MemoryFacts {
    /// Describes an allocation that this crate made, in one piece.
    pub fn new(kind: MemoryKind) -> Self {
        Self {
            kind,
            foreign: false,
            in_other_context: false,
            host_offset: 0,
            bounds: RegistrationBounds::NONE,
            must_release_at_drop: false,
            is_short_lived: false,
        }
    }

    /// Whether it is host memory that has the same address for the host and the GPU.
    pub fn is_on_host(&self) -> bool {
        matches!(self.kind, MemoryKind::Pinned | MemoryKind::Pageable) && self.host_offset == 0
    }

    /// Where the host finds the memory that the GPU has at `address`.
    pub fn host_pointer<T>(&self, address: u64) -> *mut T {
        std::ptr::with_exposed_provenance_mut(address.wrapping_add(self.host_offset) as usize)
    }
}
