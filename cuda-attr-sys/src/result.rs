//! What can be asked of the driver's result codes.

use core::ffi::CStr;
use core::fmt;

use crate::CUresult;
use crate::generated::names::RESULTS;

impl CUresult {
    /// The code's name in `cuda.h`, or `None` for a code that is newer than CUDA 13.2. This needs no driver.
    ///
    /// ```
    /// use cuda_attr_sys::CUresult;
    ///
    /// assert_eq!(CUresult(218).name(), Some("CUDA_ERROR_INVALID_PTX"));
    /// assert_eq!(CUresult(123_456).name(), None);
    /// ```
    pub fn name(self) -> Option<&'static str> {
        self.c_name()?.to_str().ok()
    }

    pub(crate) fn c_name(self) -> Option<&'static CStr> {
        RESULTS.iter().find(|(code, _)| *code == self).map(|(_, name)| *name)
    }

    /// Whether this result means that the context is dead: its work has ended, and every later
    /// call in it fails. `CUDA_ERROR_EXTERNAL_DEVICE` does not, since one call alone can fail with it.
    pub const fn is_context_fault(self) -> bool {
        matches!(
            self,
            Self::CUDA_ERROR_DEINITIALIZED
                | Self::CUDA_ERROR_ECC_UNCORRECTABLE
                | Self::CUDA_ERROR_NVLINK_UNCORRECTABLE
                | Self::CUDA_ERROR_CONTAINED
                | Self::CUDA_ERROR_ILLEGAL_ADDRESS
                | Self::CUDA_ERROR_LAUNCH_TIMEOUT
                | Self::CUDA_ERROR_CONTEXT_IS_DESTROYED
                | Self::CUDA_ERROR_ASSERT
                | Self::CUDA_ERROR_HARDWARE_STACK_ERROR
                | Self::CUDA_ERROR_ILLEGAL_INSTRUCTION
                | Self::CUDA_ERROR_MISALIGNED_ADDRESS
                | Self::CUDA_ERROR_INVALID_ADDRESS_SPACE
                | Self::CUDA_ERROR_INVALID_PC
                | Self::CUDA_ERROR_LAUNCH_FAILED
                | Self::CUDA_ERROR_TENSOR_MEMORY_LEAK
                | Self::CUDA_ERROR_MPS_CLIENT_TERMINATED
        )
    }
}

impl fmt::Debug for CUresult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => f.write_str(name),
            None => write!(f, "CUresult({})", self.0),
        }
    }
}
