//! Where one host registration may end and the next begin. None of the driver's copies may cross that.

/// A registration may end at any multiple of a power of two. The lesser of two values is safe for both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RegistrationBounds {
    log2_spacing: u8,
}

impl RegistrationBounds {
    pub const NONE: Self = Self { log2_spacing: u8::MAX };

    #[cfg(any(target_os = "linux", test))]
    pub fn every(bytes: usize) -> Self {
        Self { log2_spacing: bytes.ilog2() as u8 }
    }

    /// The bytes from this address to the next place where a registration may end.
    pub fn room_at(self, address: u64) -> usize {
        let spacing = 1_u64.checked_shl(self.log2_spacing.into());
        spacing.map_or(usize::MAX, |spacing| (spacing - address % spacing) as usize)
    }
}
