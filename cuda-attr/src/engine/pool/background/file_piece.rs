//! Runs the pieces of a job between files and a pool in memory.
//!
//! Rows go straight to or from a pool in host memory. For any other pool, and for parts and conversions, they pass
//! through a *slot* of host memory, where they lie whole and in the order of the files.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::{mem, slice};

use super::cut::{Cut, Piece};
use super::job_copy::{JobCopy, PairErrors};
use super::memory_copy::{FailedCopy, wait_for};
use super::side::{Operand, PoolSide, is_in_place};
use crate::copy::exec::host_pointer;
use crate::copy::{Bases, Endpoint, Placement};
use crate::engine::files::{Files, HostFragment, PageBuffer};
use crate::engine::mover::MoverState;
#[cfg(feature = "convert")]
use crate::engine::packing::Packing;
use crate::engine::pool::disk::{BlockFault, BlockKey, FlushEpoch, PoolFiles, checksum};
use crate::engine::pool::grid::BlockGrid;
use crate::order::Fences;
use crate::scratch::make_room;
use crate::{Error, Result, Side, Stream};

/// The side of a job that is in files.
pub(super) struct FileSide {
    pub files: Arc<PoolFiles>,
    pub side: Side,
    pub cut: Cut,
}

#[derive(Default)]
pub(super) struct FileProgress {
    /// The bytes of each row that go to or from the files.
    runs: Vec<Range<usize>>,
    /// Set once a pair's record has been read from the index.
    has_record: Vec<OnceLock<()>>,
    /// The checksum of each layer of each pair: first as it is stored, and then as it was written. Files with no index
    /// have none.
    checksums: Vec<AtomicU64>,
    epoch: FlushEpoch,
}

/// One block in one layer, and the host memory that it goes to or from.
#[derive(Clone, Copy)]
struct Row {
    pair: usize,
    layer: usize,
    address: u64,
}

impl FileSide {
    pub fn begin(&self, job: &JobCopy) -> Result<FileProgress> {
        let pool = &job.sides[self.side as usize];
        let mut progress =
            FileProgress { epoch: self.files.flush_epoch(), ..FileProgress::default() };
        if self.files.index.is_none() {
            progress.runs = pool.runs()?;
            return Ok(progress);
        }
        // A checksum covers a whole row, so even a part takes all of it.
        progress.runs.push(0..pool.row_bytes());
        let rows = job.pairs.len().saturating_mul(pool.layers.len());
        make_room(&mut progress.checksums, rows)?;
        progress.checksums.resize_with(rows, AtomicU64::default);
        progress.has_record.resize_with(job.pairs.len(), OnceLock::new);
        Ok(progress)
    }

    pub fn row_mover<'a>(
        &'a self,
        job: &'a JobCopy,
        errors: &'a PairErrors,
        progress: &'a FileProgress,
    ) -> RowMover<'a> {
        let (disk, memory) =
            (&job.sides[self.side as usize], &job.sides[self.side.other() as usize]);
        RowMover { job, errors, progress, files: &self.files, side: self.side, disk, memory }
    }
}

/// Moves the rows of one job.
pub(super) struct RowMover<'a> {
    job: &'a JobCopy,
    errors: &'a PairErrors,
    progress: &'a FileProgress,
    files: &'a PoolFiles,
    /// The side that is in the files.
    side: Side,
    disk: &'a PoolSide,
    memory: &'a PoolSide,
}

impl RowMover<'_> {
    /// # Safety
    ///
    /// The job's pools must be alive, and nothing else may use the piece's rows until the job has ended.
    pub unsafe fn run(&self, piece: Piece) {
        piece.pairs.clone().for_each(|pair| self.load_record(pair));
        if !piece.pairs.clone().any(|pair| self.errors.is_good(pair)) {
            return;
        }
        #[cfg(feature = "convert")]
        if let Some(packing) = &self.memory.packing {
            // SAFETY: the caller has given the piece's rows to this thread.
            let result = unsafe { self.run_packed(&piece, packing) };
            return piece.pairs.for_each(|pair| self.errors.note(pair, result.clone()));
        }
        // SAFETY: the caller has given the piece's rows to this thread.
        let result = unsafe {
            match is_in_place(&self.job.sides) {
                true => return self.run_in_place(&piece),
                false => self.run_staged(&piece),
            }
        };
        let result = result.map_err(|failed| self.job.keep_unfinished(failed));
        piece.pairs.for_each(|pair| self.errors.note(pair, result.clone()));
    }

    fn mover(&self) -> &MoverState {
        self.job.copier.mover.as_ref().expect("files need a mover")
    }

    fn block_in_files(&self, pair: usize) -> usize {
        self.job.pairs[pair].blocks[self.side as usize]
    }

    fn block_in_memory(&self, pair: usize) -> usize {
        self.job.pairs[pair].blocks[self.side.other() as usize]
    }

    fn key(&self, pair: usize) -> Option<BlockKey> {
        self.disk.keys.as_ref().map(|keys| keys[&self.block_in_files(pair)])
    }

    fn checksums(&self, pair: usize) -> &[AtomicU64] {
        let layers = self.disk.layers.len();
        &self.progress.checksums[pair * layers..][..layers]
    }

    /// Fails a pair if the files gave an error for it, and names its block.
    fn note(&self, pair: usize, result: Result<()>) {
        let block = self.block_in_files(pair);
        self.errors
            .note(pair, result.map_err(|cause| Error::FileBlock { block, cause: Box::new(cause) }));
    }

    /// Whether the rows are read from the files. To write part of a row that has a checksum, we need the rest of it.
    fn reads_rows(&self) -> bool {
        self.side == Side::Source || self.files.index.is_some() && self.disk.part.is_some()
    }

    fn load_record(&self, pair: usize) {
        let Some(index) = self.files.index.as_ref().filter(|_| self.errors.is_good(pair)) else {
            return;
        };
        let (file, block) = (self.files.open(0), self.block_in_files(pair));
        self.progress.has_record[pair].get_or_init(|| {
            if !self.reads_rows() {
                // The pieces run side by side, so reading the index here spares the job's end from doing it.
                return self.note(pair, index.load(&file, block));
            }
            let stored =
                index.checksums(&file, block, &self.disk.layers, self.key(pair)).map(|stored| {
                    for (checksum, stored) in self.checksums(pair).iter().zip(stored) {
                        checksum.store(stored, Ordering::Relaxed);
                    }
                });
            self.note(pair, stored);
        });
    }

    /// # Safety
    ///
    /// Nothing else may use the piece's rows, which must be in host memory.
    unsafe fn run_in_place(&self, piece: &Piece) {
        let row = |(pair, layer)| Row {
            pair,
            layer,
            address: self.memory.row_start(self.block_in_memory(pair), layer),
        };
        let rows = Vec::from_iter(piece.rows().map(row));
        // SAFETY: the caller has reserved the rows.
        unsafe { if self.side == Side::Source { self.read(&rows) } else { self.write(&rows) } }
    }

    /// The files hold plain values, so this thread packs or unpacks them.
    ///
    /// # Safety
    ///
    /// Nothing else may use the piece's rows, and `packing` must be that of the pool in memory.
    #[cfg(feature = "convert")]
    unsafe fn run_packed(&self, piece: &Piece, packing: &Packing) -> Result<()> {
        let mut slot =
            PageBuffer::zeroed(piece.pairs.len() * piece.layers.len() * self.disk.row_bytes())?;
        let rows = self.rows_in_slot(piece, slot.as_mut_ptr().expose_provenance() as u64);
        // SAFETY: the slot is ours and aligned, and the caller has reserved the pool's rows.
        unsafe {
            if self.side == Side::Source {
                self.read(&rows);
            }
            for row in rows.iter().filter(|row| self.errors.is_good(row.pair)) {
                let (block, layer) =
                    (self.block_in_memory(row.pair), self.memory.layers.start + row.layer);
                let values =
                    slice::from_raw_parts_mut(host_pointer(row.address).cast(), packing.row_values);
                match self.side {
                    Side::Source => packing.write_row(block, layer, values),
                    Side::Destination => packing.read_row(block, layer, values),
                }
            }
            if self.side == Side::Destination {
                self.write(&rows);
            }
        }
        Ok(())
    }

    fn rows_in_slot(&self, piece: &Piece, slot: u64) -> Vec<Row> {
        let addresses = (slot..).step_by(self.disk.row_bytes());
        piece
            .rows()
            .zip(addresses)
            .map(|((pair, layer), address)| Row { pair, layer, address })
            .collect()
    }

    /// # Safety
    ///
    /// Nothing else may use the piece's rows.
    unsafe fn run_staged(&self, piece: &Piece) -> Result<(), FailedCopy> {
        let mover = self.mover();
        let stream = mover.disk_threads.link_stream(&self.job.copier.device, self.side)?;
        let bytes = piece.pairs.len() * piece.layers.len() * self.disk.row_bytes();
        // A mover converts pageable memory on whichever side of the link sends fewer bytes, and with no kernel too.
        let converts = self.job.sides.iter().any(|side| side.encoding.is_some());
        if !converts
            && bytes <= mover.staging.slot_bytes
            && let Some(mut lease) = mover.staging.lease(&stream.enter()?, bytes)?
        {
            // SAFETY: the lease is ours, and the pool keeps it from other uses until any unfinished work has ended.
            let result =
                unsafe { self.run_through(piece, lease.address(), Placement::Pinned, stream) };
            let running = result.as_ref().unwrap_or_else(|failed| &failed.unfinished);
            running.iter().for_each(|fence| lease.hold_until(fence));
            // This thread goes on to read the next piece while the GPU takes this one.
            return result.map(|running| self.job.end_after(running));
        }
        let mut heap = PageBuffer::zeroed(bytes)?;
        let slot = heap.as_mut_ptr().expose_provenance() as u64;
        // A copy of pageable memory keeps its thread busy, so it gets a stream of its own.
        let result = self.job.copier.with_stream(|stream| {
            // SAFETY: the buffer is ours, and is leaked if any work on it is unfinished.
            wait_for(unsafe { self.run_through(piece, slot, Placement::Pageable, stream) }?)
        });
        if result.as_ref().is_err_and(|failed| failed.unfinished.iter().len() > 0) {
            mem::forget(heap);
        }
        result
    }

    /// Returns the work that is still reading the slot.
    ///
    /// # Safety
    ///
    /// Until that work has ended, nothing else may use the piece's rows, or the slot, which must have room for them.
    unsafe fn run_through(
        &self,
        piece: &Piece,
        slot: u64,
        placement: Placement,
        stream: &Stream,
    ) -> Result<Fences, FailedCopy> {
        let in_slot = |rows: usize| slot + (rows * self.disk.row_bytes()) as u64;
        let rows = self.rows_in_slot(piece, slot);
        if self.reads_rows() {
            // SAFETY: the rows lie in the slot, which the caller has reserved.
            unsafe { self.read(&rows) };
        }

        let [layer_stride, block_stride] = piece.strides();
        let addresses =
            Vec::from_iter((0..piece.layers.len()).map(|layer| in_slot(layer * layer_stride)));
        let PoolSide { encoding, element_bytes, grid: BlockGrid { len, .. }, .. } = *self.disk;
        let endpoint = Endpoint {
            is_on_host: true,
            encoding,
            ..Endpoint::new(placement, Bases::Layers(&addresses))
        };
        let grid = BlockGrid {
            count: piece.pairs.len(),
            len,
            stride: block_stride * len,
            layers: piece.layers.len(),
            layer_stride: (piece.layers.len() > 1).then_some(layer_stride * len),
            part: self.disk.part.as_deref(),
        };
        let operands = self.side.pair(
            Operand {
                endpoint,
                grid,
                element_bytes,
                #[cfg(feature = "convert")]
                packing: None,
            },
            self.memory.operand(piece.layers.clone()),
        );
        let good = piece.pairs.clone().filter(|&pair| self.errors.is_good(pair));
        let pairs = Vec::from_iter(good.map(|pair| {
            self.side.pair(pair - piece.pairs.start, self.block_in_memory(pair)).into()
        }));
        let running = {
            let _alone = (placement == Placement::Pinned)
                .then(|| self.mover().disk_threads.lock_link_stream(self.side));
            // SAFETY: the caller has reserved the slot and the pool's rows.
            unsafe { self.job.copier.enqueue(operands, &pairs, stream) }?
        };
        if self.side == Side::Source {
            return Ok(running);
        }

        wait_for(running)?;
        // SAFETY: the rows lie in the slot, and the copy has filled those of the pairs that are still good.
        unsafe { self.write(&rows) };
        Ok(Fences::default())
    }

    /// Reads the rows of the good pairs, and checks them.
    ///
    /// # Safety
    ///
    /// Nothing else may use the rows' memory.
    unsafe fn read(&self, rows: &[Row]) {
        // SAFETY: the caller has reserved the rows.
        unsafe { self.transfer(Side::Source, rows) };
        for row in self.rows_with_checksums(rows) {
            // SAFETY: the caller has reserved the row, which has just been filled.
            if unsafe { self.checksum_of(row) }
                != self.checksums(row.pair)[row.layer].load(Ordering::Relaxed)
            {
                self.note(
                    row.pair,
                    Err(BlockFault::Damaged { layer: self.disk.layers.start + row.layer }.into()),
                );
            }
        }
    }

    /// Writes the rows of the good pairs, and keeps their checksums.
    ///
    /// # Safety
    ///
    /// Nothing may write the rows' memory.
    unsafe fn write(&self, rows: &[Row]) {
        for row in self.rows_with_checksums(rows) {
            // SAFETY: the caller has reserved the row.
            self.checksums(row.pair)[row.layer]
                .store(unsafe { self.checksum_of(row) }, Ordering::Relaxed);
        }
        // SAFETY: the caller has reserved the rows.
        unsafe { self.transfer(Side::Destination, rows) };
    }

    fn rows_with_checksums<'r>(&self, rows: &'r [Row]) -> impl Iterator<Item = &'r Row> {
        rows.iter().filter(|row| self.files.index.is_some() && self.errors.is_good(row.pair))
    }

    /// # Safety
    ///
    /// The row must be initialised, and nothing may write it.
    unsafe fn checksum_of(&self, row: &Row) -> u64 {
        // SAFETY: the caller promises that the row can be read.
        checksum(unsafe { slice::from_raw_parts(host_pointer(row.address), self.disk.row_bytes()) })
    }

    /// Reads the files if they are this `side`'s source, and otherwise writes them.
    ///
    /// # Safety
    ///
    /// As for [`Files::transfer`], of the rows' memory.
    unsafe fn transfer(&self, side: Side, rows: &[Row]) {
        let mut rows =
            Vec::from_iter(rows.iter().copied().filter(|row| self.errors.is_good(row.pair)));
        let file_of = |row: &Row| self.files.file_of(self.disk.layers.start + row.layer);
        let (Some(first), Some(last)) =
            (rows.iter().map(file_of).min(), rows.iter().map(file_of).max())
        else {
            return;
        };
        let open = Vec::from_iter((first..=last).map(|file| self.files.open(file)));
        let files = Files { side, files: &Vec::from_iter(&open) };
        let fragments = |row: &Row| {
            let start = self.disk.row_start(self.block_in_files(row.pair), row.layer);
            let (entry, buffer, address) =
                (self.job.pairs[row.pair].entry, file_of(row) - first, row.address);
            self.progress.runs.iter().map(move |run| HostFragment {
                entry,
                buffer,
                start: start + run.start as u64,
                host: host_pointer(address + run.start as u64),
                bytes: run.len(),
                offset: 0,
            })
        };
        // SAFETY: the fragments lie in the rows, which the caller has reserved.
        let attempt = |rows: &[Row]| unsafe { files.transfer(rows.iter().flat_map(fragments)) };
        if attempt(&rows).is_err() {
            // One call of the system may have covered several blocks, so each gets a try of its own.
            rows.sort_by_key(|row| row.pair);
            for rows in rows.chunk_by(|row, next| row.pair == next.pair) {
                self.note(rows[0].pair, attempt(rows).map_err(|failure| failure.error));
            }
        }
    }

    /// Enters what a job has written in the index, and in the list of what the next flush covers.
    pub fn commit(&self) {
        if self.side == Side::Source {
            return;
        }
        let all = 0..self.job.pairs.len();
        let good = || all.clone().filter(|&pair| self.errors.is_good(pair));
        let layers = &self.disk.layers;
        let mut result = Ok(());
        if let Some(index) = &self.files.index {
            let file = self.files.open(0);
            for pair in good() {
                let checksums =
                    self.checksums(pair).iter().map(|checksum| checksum.load(Ordering::Relaxed));
                self.note(
                    pair,
                    index.record(
                        &file,
                        self.block_in_files(pair),
                        layers,
                        checksums,
                        self.key(pair),
                    ),
                );
            }
            result = index.write_back(&file);
        }
        let written = good().map(|pair| self.block_in_files(pair));
        let result =
            result.and_then(|()| self.files.note_written(written, layers, self.progress.epoch));
        all.clone().for_each(|pair| self.note(pair, result.clone()));

        let failed = all.filter(|&pair| !self.errors.is_good(pair));
        self.files.forget(failed.map(|pair| (self.block_in_files(pair), layers.clone())));
    }
}
