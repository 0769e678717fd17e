//! Converts numbers on the host while a staging slot is filled or emptied.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::slice;

use super::rescaled::Rescaled;
use crate::copy::exec::host_pointer;
use crate::engine::files::{FileFailure, Files, HostFragment};
use crate::{Result, Side};

impl Rescaled {
    /// Converts these parts of the staged side, which is the rescaled one.
    ///
    /// # Safety
    ///
    /// As for [`Chunk::copy_on_host`](crate::engine::staging::Chunk::copy_on_host).
    pub(crate) unsafe fn convert_parts(
        &self,
        files: Option<Files<'_>>,
        parts: impl Iterator<Item = HostFragment> + Clone,
    ) -> Result<(), FileFailure> {
        let Some(files) = files else {
            // SAFETY: the caller has reserved each fragment and its range of the staged side, which `real_address`
            // finds.
            parts.for_each(|part| unsafe {
                self.convert(part, host_pointer(self.real_address(part.start)))
            });
            return Ok(());
        };
        thread_local!(static KEPT: Cell<Vec<u8>> = Cell::default());
        let mut stored = KEPT.try_with(Cell::take).unwrap_or_default();
        let bytes = parts.clone().map(|part| self.stored_bytes(part)).sum();
        stored.resize(stored.len().max(bytes), 0);
        // Each part has the next range of the vector, for its bytes as the file has them.
        let pairs = parts.scan(stored.as_mut_ptr(), |next, part| {
            let (start, bytes, host) =
                (self.real_address(part.start), self.stored_bytes(part), *next);
            *next = host.wrapping_add(bytes);
            Some((part, HostFragment { start, bytes, host, ..part }))
        });
        let convert_before = |end: usize| {
            let whole = pairs.clone().take_while(|(part, _)| part.offset < end);
            // SAFETY: the vector has room for every part, and the caller vouches for the rest.
            whole.for_each(|(part, in_file)| unsafe { self.convert(part, in_file.host) });
        };
        if self.side == Side::Destination {
            convert_before(usize::MAX);
        }
        // SAFETY: nothing else uses the vector.
        let result = unsafe { files.transfer(pairs.clone().map(|(_, in_file)| in_file)) };
        if self.side == Side::Source {
            convert_before(result.as_ref().err().map_or(usize::MAX, |failure| failure.offset));
        }
        // This fails only while the thread is exiting.
        let _ = KEPT.try_with(|kept| kept.set(stored));
        result
    }

    fn stored_bytes(&self, part: HostFragment) -> usize {
        self.real_bytes(part.bytes as isize) as usize
    }

    /// # Safety
    ///
    /// The part's memory, and its numbers at `staged`, must be the caller's to read or write.
    unsafe fn convert(&self, part: HostFragment, staged: *mut u8) {
        let [(from, read), (to, written)] =
            self.side.pair((staged, self.stored_bytes(part)), (part.host, part.bytes));
        // SAFETY: the caller has reserved both ranges, and one lies in a slot while the other does not, so they do not
        // overlap.
        unsafe {
            self.conversion
                .apply(slice::from_raw_parts(from, read), slice::from_raw_parts_mut(to, written))
        }
    }
}
