//! What a graph keeps alive for its creator.

use std::ffi::c_void;
use std::ptr;

/// Its destructor runs inside some call, so one that calls the driver deadlocks.
pub(super) struct UserObject {
    pub data: usize,
    pub destroy: unsafe extern "C" fn(*mut c_void),
}

impl Drop for UserObject {
    fn drop(&mut self) {
        // SAFETY: the contract of `cuUserObjectCreate`.
        unsafe { (self.destroy)(ptr::with_exposed_provenance_mut(self.data)) }
    }
}
