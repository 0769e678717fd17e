//! Writes that bypass the CPU's cache, for memory that it will not read soon. They need not fetch
//! the lines that they replace. On processors other than x86, they are ordinary writes.

#![allow(unsafe_code)]

#[cfg(not(target_arch = "x86_64"))]
pub(super) use std::ptr::copy_nonoverlapping as copy;

#[cfg(target_arch = "x86_64")]
pub(super) use x86::copy;

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{
        _MM_HINT_T1, _mm_loadu_si128, _mm_prefetch, _mm_sfence, _mm_stream_si128,
    };

    const LINE: usize = 64;
    const PAGE: usize = 4096;
    /// Four pages are copied side by side, which keeps more reads in flight and is a fifth faster.
    const RUN: usize = 4 * PAGE;

    /// # Safety
    ///
    /// As for [`std::ptr::copy_nonoverlapping`].
    pub unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize) {
        let head = (to.addr().wrapping_neg() % LINE).min(bytes);
        let tail = bytes - (bytes - head) % LINE;
        let runs_end = tail - (tail - head) % RUN;
        // SAFETY: the parts make up the caller's range, and the middle ones are whole lines of the
        // destination. A prefetch may name any address. The fence comes before any other use.
        unsafe {
            let copy_line = |line: usize| {
                // The processor's own prefetching stops at the end of a page.
                _mm_prefetch(from.wrapping_add(line + RUN).cast(), _MM_HINT_T1);
                for at in [line, line + 16, line + 32, line + 48] {
                    _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
                }
            };
            from.copy_to_nonoverlapping(to, head);
            for run in (head..runs_end).step_by(RUN) {
                for line in (run..run + PAGE).step_by(LINE) {
                    (0..RUN / PAGE).for_each(|page| copy_line(line + page * PAGE));
                }
            }
            (runs_end..tail).step_by(LINE).for_each(copy_line);
            _mm_sfence();
            from.add(tail).copy_to_nonoverlapping(to.add(tail), bytes - tail);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_copy_of_any_length_and_alignment_writes_its_range_alone() {
        let source = Vec::from_iter((0..50_000).map(|index| (index % 251 + 1) as u8));
        for bytes in [0, 1, 63, 64, 4097, 16_383, 16_384, 16_500, 49_000] {
            for start in [0, 1, 17, 63] {
                let mut target = vec![0; 50_000];
                // SAFETY: both ranges lie in their vectors.
                unsafe {
                    super::copy(source.as_ptr().add(3), target.as_mut_ptr().add(start), bytes)
                };
                assert!(target[start..start + bytes] == source[3..3 + bytes]);
                assert_eq!(target.iter().filter(|byte| **byte != 0).count(), bytes);
            }
        }
    }
}
