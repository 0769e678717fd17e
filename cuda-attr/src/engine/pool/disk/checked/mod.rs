//! Format 2 of a pool's files, which has a header, an index and checksums. `docs/reference/file-formats.md` specifies
//! it.

mod header;
mod index;
mod lock;
mod open;
mod pages;

pub(super) use header::Description;
pub(crate) use index::Index;
pub(super) use lock::Lock;
pub(super) use open::{Room, open_checked};

/// The checksum of some bytes. It is never 0, which the index keeps for a layer that has not been written.
pub(crate) fn checksum(bytes: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot(bytes).max(1)
}

/// The format's numbers are all words of this many bytes, least significant first.
const WORD: usize = size_of::<u64>();

fn word(bytes: &[u8], index: usize) -> u64 {
    u64::from_le_bytes(bytes.as_chunks().0[index])
}

fn set_word(bytes: &mut [u8], index: usize, value: u64) {
    bytes.as_chunks_mut().0[index] = value.to_le_bytes();
}
