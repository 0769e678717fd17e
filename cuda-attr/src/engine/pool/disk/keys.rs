//! The keys under which a pool in files keeps its blocks.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;

use super::storage::InFiles;
use crate::{BlockPool, Error, Result};

pub(crate) type BlockKeys = HashMap<usize, BlockKey>;

const HAS_NO_KEYS: Error = Error::FilePool { why: "from `in_raw_files` has no keys and no index" };

/// Up to 32 bytes that say what a block holds, such as the hash of its prefix of tokens. It prints in hexadecimal.
///
/// ```
/// # use cuda_attr::*;
/// assert_eq!(BlockKey::new(b"ab")?.to_string(), "6162");
/// assert_eq!(BlockKey::from(7_u64).as_bytes(), 7_u64.to_le_bytes());
/// assert!(BlockKey::new(&[0; 33]).is_err());
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockKey {
    bytes: [u8; Self::MAX_BYTES],
    len: u8,
}

impl BlockKey {
    /// The length of the longest key.
    pub const MAX_BYTES: usize = 32;

    /// Makes a key of these bytes. Keys of different lengths are different.
    ///
    /// # Errors
    ///
    /// [`Error::TooLarge`] for more than 32 bytes.
    pub fn new(key: &[u8]) -> Result<Self> {
        let mut bytes = [0; Self::MAX_BYTES];
        let too_long =
            Error::TooLarge { what: "bytes in a key", count: key.len(), limit: Self::MAX_BYTES };
        bytes.get_mut(..key.len()).ok_or(too_long)?.copy_from_slice(key);
        Ok(Self { bytes, len: key.len() as u8 })
    }

    /// The key's bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

impl From<[u8; Self::MAX_BYTES]> for BlockKey {
    fn from(bytes: [u8; Self::MAX_BYTES]) -> Self {
        Self { bytes, len: Self::MAX_BYTES as u8 }
    }
}

/// The key is the number's eight bytes, least significant first.
impl From<u64> for BlockKey {
    fn from(number: u64) -> Self {
        Self::new(&number.to_le_bytes()).expect("eight bytes fit")
    }
}

/// The key is the number's sixteen bytes, least significant first.
impl From<u128> for BlockKey {
    fn from(number: u128) -> Self {
        Self::new(&number.to_le_bytes()).expect("sixteen bytes fit")
    }
}

impl fmt::Display for BlockKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_bytes().iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for BlockKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BlockKey({self})")
    }
}

/// A block that a pool in files holds, as [`BlockPool::stored_blocks`] lists it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredBlock {
    /// The block's number in the pool.
    pub block: usize,
    /// The key that it was written with, if it had one.
    pub key: Option<BlockKey>,
}

impl<T: Pod> BlockPool<T, InFiles> {
    /// A handle of the same pool that has a key for each of these blocks, and can copy only these.
    ///
    /// A copy to the handle stores each block under its key. If the block had another key, its other layers count as
    /// unwritten from then on. A copy from the handle fails for any block that was not written with its key. A handle
    /// with no keys reads any block, and its writes remove a block's key.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let (stream, mover) = (device.new_stream()?, Mover::new(&device, MoverConfig::new())?);
    /// # let (queue, geometry) = (mover.on(&stream)?, Geometry::block_major(2, 4, 8));
    /// # let disk = BlockPool::in_files(&device, vec![tempfile::tempfile()?], geometry)?;
    /// # let host = BlockPool::new(vec![device.alloc_pinned::<u8>(64)?], geometry)?;
    /// let prefix_hash = BlockKey::from(0x5eed_u64);
    /// host.copy_to(&disk.keyed([(3, prefix_hash)])?, &[(0, 3)], &queue, CopyAttributes::new())?.wait()?;
    ///
    /// let stored = disk.stored_blocks()?;
    /// assert_eq!((stored[0].block, stored[0].key), (3, Some(prefix_hash)));
    /// let other_prefix = disk.keyed([(3, BlockKey::from(1_u64))])?;
    /// assert!(other_prefix.copy_to(&host, &[(3, 1)], &queue, CopyAttributes::new())?.wait().is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::NoSuchBlock`], or [`Error::FilePool`] for a pool in raw files or a block with two different keys.
    pub fn keyed(&self, keys: impl IntoIterator<Item = (usize, BlockKey)>) -> Result<Self> {
        self.files().index.as_ref().ok_or(HAS_NO_KEYS)?;
        let mut by_block = BlockKeys::new();
        for (block, key) in keys {
            self.check_block(block)?;
            if by_block.insert(block, key).is_some_and(|other| other != key) {
                return Err(Error::FilePool { why: "cannot give one block two keys" });
            }
        }
        let mut handle = self.clone();
        handle.keys = Some(Arc::new(by_block));
        Ok(handle)
    }

    /// Lists the blocks that have been written in all the pool's layers, with their keys, in the order of their
    /// numbers.
    ///
    /// A server calls this after a restart, to learn what its cache holds. The list covers the transfers that are
    /// complete, and this call does not wait for others. It reads only the index, so the restore of a listed block can
    /// still find it damaged.
    ///
    /// # Errors
    ///
    /// [`Error::File`], or [`Error::FilePool`] for a pool in raw files.
    pub fn stored_blocks(&self) -> Result<Vec<StoredBlock>> {
        let files = self.files();
        files.index.as_ref().ok_or(HAS_NO_KEYS)?.list(&files.open(0))
    }
}
