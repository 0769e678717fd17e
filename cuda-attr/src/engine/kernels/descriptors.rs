//! Writing a kernel's descriptors past the CPU's cache, from which the GPU would have to fetch them. On
//! processors other than x86, they are ordinary writes.

#![allow(unsafe_code)]

#[cfg(not(target_arch = "x86_64"))]
pub(super) use ordinary::{write_pairs, write_words};
#[cfg(target_arch = "x86_64")]
pub(super) use x86::{write_pairs, write_words};

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{_mm_set_epi32, _mm_sfence, _mm_stream_si64, _mm_stream_si128};

    /// # Safety
    ///
    /// `to` must be aligned, and have room for every word.
    pub unsafe fn write_words(to: *mut u64, words: impl Iterator<Item = u64>) {
        // SAFETY: the caller has provided aligned room for every word. The fence comes before any other use of the
        // memory.
        unsafe {
            words.enumerate().for_each(|(i, word)| _mm_stream_si64(to.add(i).cast(), word as i64));
            _mm_sfence();
        }
    }

    /// Writes the low 32 bits of each index.
    ///
    /// # Safety
    ///
    /// `to` must be aligned to 16, and have room for every pair.
    pub unsafe fn write_pairs(to: *mut [u32; 2], pairs: &[(usize, usize)]) {
        let (twos, last) = pairs.as_chunks::<2>();
        // SAFETY: the caller has provided room for every pair, aligned to 16. The fence comes before any other use of
        // the memory.
        unsafe {
            for (index, &[a, b]) in twos.iter().enumerate() {
                let word = _mm_set_epi32(b.1 as i32, b.0 as i32, a.1 as i32, a.0 as i32);
                _mm_stream_si128(to.add(2 * index).cast(), word);
            }
            last.iter()
                .for_each(|pair| to.add(pairs.len() - 1).write([pair.0 as u32, pair.1 as u32]));
            _mm_sfence();
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod ordinary {
    /// # Safety
    ///
    /// `to` must be aligned, and have room for every pair.
    pub unsafe fn write_pairs(to: *mut [u32; 2], pairs: &[(usize, usize)]) {
        let pairs = pairs.iter().map(|&(from, to)| [from as u32, to as u32]);
        // SAFETY: the caller has provided aligned room for every pair.
        pairs.enumerate().for_each(|(i, pair)| unsafe { to.add(i).write(pair) });
    }

    /// # Safety
    ///
    /// `to` must be aligned, and have room for every word.
    pub unsafe fn write_words(to: *mut u64, words: impl Iterator<Item = u64>) {
        // SAFETY: the caller has provided aligned room for every word.
        words.enumerate().for_each(|(i, word)| unsafe { to.add(i).write(word) });
    }
}
