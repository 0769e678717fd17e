//! Keeps the entries of a copy in device memory, where the copy kernel reads them.

use bytemuck::Pod;

use super::abi::{COUNTS_FAULTS, Job, REPORTS_FAULTS};
use super::job::{JobBases, as_pairs, pack_pair, tiles};
use crate::copy::ResolvedCopy;
use crate::copy::check::{check_limit, positions};
use crate::copy::route::CopySize;
use crate::engine::mover::route::{CopyLaunch, MoverLimits};
use crate::kinds::SOURCE;
use crate::order::Tracked;
use crate::scratch::make_room;
use crate::storage::OnDevice;
use crate::{Buffer, MemoryKind};
use crate::{Device, DeviceBuffer, Result, Side};

/// Entries in device memory: a plan's, or the user's.
#[derive(Clone, Copy)]
pub(crate) struct Table {
    pub address: u64,
    pub len: u32,
    pub entries: Entries,
    /// The size of all the entries together.
    pub size: CopySize,
}

#[derive(Clone, Copy)]
pub(crate) enum Entries {
    Pairs,
    /// The host has not seen these. `count_at` is 0 if there is no count.
    UserPairs {
        count_at: u64,
        faults: Faults,
        /// The size of an index, if the entries are one side's alone, and that side.
        list: Option<(u16, Side)>,
    },
    /// `alignment_bits` is the bitwise or of their offsets and sizes.
    Spans {
        tile_bytes: usize,
        alignment_bits: u64,
    },
}

/// Where the kernel notes a user's pair that is out of range.
#[derive(Clone, Copy)]
pub(crate) enum Faults {
    /// The address of the user's counter.
    CountedAt(u64),
    /// The address of an [`IndexReport`](super::index_report::IndexReport).
    ReportedAt(u64),
}

impl Table {
    pub fn is_unchecked(&self) -> bool {
        matches!(self.entries, Entries::UserPairs { .. })
    }

    /// What the entries count from.
    pub fn bases<'a>(&self, copy: &ResolvedCopy<'a>) -> JobBases<'a> {
        match as_pairs(&copy.validated.shape) {
            Some(blocks) => JobBases::of_blocks(blocks, copy),
            None => JobBases { addresses: copy.addresses, offsets: [0; 2] },
        }
    }

    /// Points a new job at this table, and returns whether these bases fit in the job.
    pub fn fill(&self, job: &mut Job, copy: &ResolvedCopy<'_>, bases: JobBases<'_>) -> bool {
        (job.entries_at, job.entries) = (self.address, self.len);
        if let Some(blocks) = as_pairs(&copy.validated.shape) {
            job.set_blocks(blocks, bases.addresses[SOURCE].len());
        }
        match self.entries {
            Entries::Pairs => {}
            Entries::UserPairs { count_at, faults, list } => {
                if let Some((index_bytes, side)) = list {
                    (job.index_bytes, job.scatters) =
                        (index_bytes, (side == Side::Destination).into());
                }
                job.count_at = count_at;
                (job.rejected_at, job.is_unchecked) = match faults {
                    Faults::CountedAt(address) => (address, COUNTS_FAULTS as u16),
                    Faults::ReportedAt(address) => (address, REPORTS_FAULTS as u16),
                };
            }
            Entries::Spans { alignment_bits, .. } => job.note_alignment(alignment_bits),
        }
        job.set_bases(bases)
    }
}

/// A table that a plan or a graph owns, with its memory.
pub(crate) struct UploadedTable {
    pub memory: DeviceBuffer<u64>,
    pub table: Table,
}

impl UploadedTable {
    /// Puts the entries of a copy on the device, if the kernel can take them.
    pub fn new(
        copy: &ResolvedCopy<'_>,
        size: CopySize,
        device: &Device,
        limits: &MoverLimits,
    ) -> Result<Option<Self>> {
        let Some(width) = limits.width(copy.placement()) else { return Ok(None) };
        let mut words = Vec::new();
        let (len, entries) = if let Some(blocks) = as_pairs(&copy.validated.shape) {
            make_room(&mut words, blocks.pairs.len())?;
            words.extend(blocks.pairs.iter().map(pack_pair));
            (words.len(), Entries::Pairs)
        } else {
            let CopyLaunch { tile_bytes, tiles: most, .. } = CopyLaunch::general(size, width);
            if check_limit("spans", most).is_err()
                || copy.addresses.iter().any(|all| all.len() > 1 << u16::BITS)
            {
                return Ok(None);
            }
            make_room(&mut words, 3 * most)?;
            // With no addresses, spans are offsets in their buffers.
            let (offsets, mut alignment_bits) = (ResolvedCopy { addresses: [&[]; 2], ..*copy }, 0);
            for piece in offsets.pieces() {
                let [from, to] = piece.buffers.map(|index| index as u64);
                let rows = (0..positions(piece.axes)).map(|row| (piece.entry, piece.row(row)));
                for (_, tile) in tiles(rows, tile_bytes) {
                    // This is a `JobSpan`, on a machine that is little-endian like the GPU.
                    words.extend([tile.src, tile.dst, tile.bytes as u64 | from << 32 | to << 48]);
                    alignment_bits |= tile.src | tile.dst | tile.bytes as u64;
                }
            }
            (words.len() / 3, Entries::Spans { tile_bytes, alignment_bits })
        };
        let memory = device.upload(&words)?;
        let table = Table { address: memory.address_of(0), len: len as u32, entries, size };
        Ok(Some(Self { memory, table }))
    }
}

impl Device {
    /// Allocates a device buffer with these contents, and waits for the upload. It uses a stream of its own and no
    /// zeroing, since either could otherwise be queued behind someone else's kernel.
    pub(crate) fn upload<T: Pod>(&self, contents: &[T]) -> Result<DeviceBuffer<T>> {
        let (address, allocation) = self.alloc_uninit::<T>(contents.len(), MemoryKind::Device)?;
        let mut buffer = Buffer::new(address, contents.len(), OnDevice(allocation));
        buffer.copy_from_slice(contents, &self.new_stream()?)?;
        buffer.tracker().wait_for_writer().map(|()| buffer)
    }
}
