//! The index, which has a record for each block: its key, and the checksum of each of its layers.
//!
//! A record lies in two tables. Its *entry* has the key, and is short, so that listing the blocks reads little. Its
//! *checksums* are bound to the entry by a checksum of their own. After a crash, any mixture of an old and a new entry,
//! checksums and rows fails one of those checks. So the writes need no order, and no flush between them.

use std::iter;
use std::ops::Range;

use super::pages::{PageCache, Pages};
use super::{WORD, checksum, set_word, word};
use crate::Result;
use crate::engine::files::{OpenFile, PAGE};
use crate::engine::pool::disk::{BlockFault, BlockKey, StoredBlock};

const ENTRY_BYTES: usize = 64;
// An entry starts with the bytes of its key. These are the indices of the words that follow.
const KEY_LEN: usize = 4;
const WRITTEN_LAYERS: usize = 5;
const CHECKSUM_OF_CHECKSUMS: usize = 6;
const ENTRY_CHECKSUM: usize = 7;
const NO_KEY: u64 = u64::MAX;

/// Listing takes the lock for this many entries at a time, so that transfers can go on.
const LISTED_AT_ONCE: usize = 16_384;

/// Where the two tables lie in the first file.
#[derive(Clone, Copy)]
pub(super) struct IndexLayout {
    entries_start: u64,
    checksums_start: u64,
    blocks: usize,
    layers: usize,
}

impl IndexLayout {
    pub fn new(start: u64, blocks: usize, layers: usize) -> Self {
        let checksums_start = start + (blocks * ENTRY_BYTES).next_multiple_of(PAGE) as u64;
        Self { entries_start: start, checksums_start, blocks, layers }
    }

    pub fn end(self) -> u64 {
        self.checksums(self.blocks).next_multiple_of(PAGE as u64)
    }

    fn entry(self, block: usize) -> u64 {
        self.entries_start + (block * ENTRY_BYTES) as u64
    }

    fn checksums(self, block: usize) -> u64 {
        self.checksums_start + (block * self.layers * WORD) as u64
    }
}

pub(crate) struct Index {
    layout: IndexLayout,
    pool_id: u64,
    pages: PageCache,
}

struct Record {
    key: Option<BlockKey>,
    /// A word for each layer, which is 0 unless the layer has been written.
    checksums: Vec<u8>,
}

/// Each method takes the pool's first file.
impl Index {
    pub(super) fn new(layout: IndexLayout, pool_id: u64, is_blank: bool) -> Self {
        Self { layout, pool_id, pages: PageCache::new(is_blank) }
    }

    /// Brings a block's record into memory.
    pub fn load(&self, file: &OpenFile<'_>, block: usize) -> Result<()> {
        self.pages.load(file, self.layout.entry(block)..self.layout.entry(block + 1))?;
        self.pages.load(file, self.layout.checksums(block)..self.layout.checksums(block + 1))
    }

    /// The checksums of these layers, which must all have been written, and with this key if there is one.
    pub fn checksums(
        &self,
        file: &OpenFile<'_>,
        block: usize,
        layers: &Range<usize>,
        key: Option<BlockKey>,
    ) -> Result<Vec<u64>> {
        self.load(file, block)?;
        let record = self.read(&self.pages.lock(), block).ok_or(BlockFault::DamagedRecord)?;
        if let Some(layer) = layers.clone().find(|&layer| word(&record.checksums, layer) == 0) {
            return Err(BlockFault::NotWritten { layer }.into());
        }
        match key {
            Some(wanted) if record.key != key => {
                Err(BlockFault::WrongKey { stored: record.key, wanted }.into())
            }
            _ => Ok(layers.clone().map(|layer| word(&record.checksums, layer)).collect()),
        }
    }

    /// Enters layers that have been written.
    pub fn record(
        &self,
        file: &OpenFile<'_>,
        block: usize,
        layers: &Range<usize>,
        checksums: impl Iterator<Item = u64>,
        key: Option<BlockKey>,
    ) -> Result<()> {
        self.update(file, block, |record| {
            // The other layers were not written with this key, so they must not be served under it.
            if key.is_some() && key != record.key {
                record.checksums.fill(0);
            }
            record.key = key;
            layers
                .clone()
                .zip(checksums)
                .for_each(|(layer, sum)| set_word(&mut record.checksums, layer, sum));
        })
    }

    pub fn forget(&self, file: &OpenFile<'_>, block: usize, layers: &Range<usize>) -> Result<()> {
        self.update(file, block, |record| {
            record.checksums[layers.start * WORD..layers.end * WORD].fill(0)
        })
    }

    /// Gives the operating system all the changes so far.
    pub fn write_back(&self, file: &OpenFile<'_>) -> Result<()> {
        self.pages.write_back(file)
    }

    /// The blocks whose entries are valid, and say that every layer has been written.
    pub fn list(&self, file: &OpenFile<'_>) -> Result<Vec<StoredBlock>> {
        let (mut stored, mut bytes) = (Vec::new(), Vec::new());
        for first in (0..self.layout.blocks).step_by(LISTED_AT_ONCE) {
            let blocks = first..self.layout.blocks.min(first + LISTED_AT_ONCE);
            self.pages
                .load(file, self.layout.entry(blocks.start)..self.layout.entry(blocks.end))?;
            bytes.resize(blocks.len() * ENTRY_BYTES, 0);
            self.pages.lock().read(self.layout.entry(first), &mut bytes);

            let entries = iter::zip(blocks, bytes.as_chunks().0);
            let complete = entries
                .filter(|(_, entry)| word(*entry, WRITTEN_LAYERS) == self.layout.layers as u64);
            stored.extend(complete.filter_map(|(block, entry)| {
                Some(StoredBlock { block, key: self.key_of(block, entry)? })
            }));
        }
        Ok(stored)
    }

    /// A damaged record starts again as a blank one.
    fn update(
        &self,
        file: &OpenFile<'_>,
        block: usize,
        change: impl FnOnce(&mut Record),
    ) -> Result<()> {
        self.load(file, block)?;
        let mut pages = self.pages.lock();
        let mut record = self.read(&pages, block).unwrap_or_else(|| self.blank_record());
        change(&mut record);

        let mut entry = [0; ENTRY_BYTES];
        let key = record.key.as_ref().map(BlockKey::as_bytes);
        entry.iter_mut().zip(key.unwrap_or_default()).for_each(|(place, byte)| *place = *byte);
        let written =
            (0..self.layout.layers).filter(|&layer| word(&record.checksums, layer) != 0).count();
        set_word(&mut entry, KEY_LEN, key.map_or(NO_KEY, |key| key.len() as u64));
        set_word(&mut entry, WRITTEN_LAYERS, written as u64);
        set_word(&mut entry, CHECKSUM_OF_CHECKSUMS, checksum(&record.checksums));
        let sum = self.entry_checksum(block, &entry);
        set_word(&mut entry, ENTRY_CHECKSUM, sum);

        pages.write(self.layout.entry(block), &entry);
        pages.write(self.layout.checksums(block), &record.checksums);
        Ok(())
    }

    fn blank_record(&self) -> Record {
        Record { key: None, checksums: vec![0; self.layout.layers * WORD] }
    }

    /// Returns `None` for a damaged record.
    fn read(&self, pages: &Pages, block: usize) -> Option<Record> {
        let (mut entry, mut record) = ([0; ENTRY_BYTES], self.blank_record());
        pages.read(self.layout.entry(block), &mut entry);
        if entry == [0; ENTRY_BYTES] {
            return Some(record);
        }
        record.key = self.key_of(block, &entry)?;
        pages.read(self.layout.checksums(block), &mut record.checksums);
        (checksum(&record.checksums) == word(&entry, CHECKSUM_OF_CHECKSUMS)).then_some(record)
    }

    /// The key of an entry, which may have none. It returns `None` for a damaged entry.
    fn key_of(&self, block: usize, entry: &[u8; ENTRY_BYTES]) -> Option<Option<BlockKey>> {
        match word(entry, KEY_LEN) {
            _ if word(entry, ENTRY_CHECKSUM) != self.entry_checksum(block, entry) => None,
            NO_KEY => Some(None),
            len => BlockKey::new(entry.get(..len as usize)?).ok().map(Some),
        }
    }

    /// It covers the pool's id and the block's number, so that an entry is valid only in its own place.
    fn entry_checksum(&self, block: usize, entry: &[u8; ENTRY_BYTES]) -> u64 {
        let mut bytes = [0; ENTRY_BYTES + WORD];
        bytes[..ENTRY_BYTES].copy_from_slice(entry);
        set_word(&mut bytes, ENTRY_CHECKSUM, self.pool_id);
        set_word(&mut bytes, ENTRY_CHECKSUM + 1, block as u64);
        checksum(&bytes)
    }
}
