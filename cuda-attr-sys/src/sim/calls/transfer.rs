//! What every copy call shares: when its source is read, and whether it blocks.

use std::ptr;
use std::sync::Arc;

use crate::sim::memory::{Kind, untagged};
use crate::sim::schedule::Work;
use crate::sim::state::{Answer, INVALID_VALUE, State, require};
use crate::sim::{LoggedCopy, Timing, host_pointer};
use crate::{CUmemcpySrcAccessOrder as Order, *};

/// The largest pageable source that the driver stages during the call.
const STAGED_BYTES: usize = 65_536;

/// One contiguous run of bytes.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub src: u64,
    pub dst: u64,
    pub bytes: usize,
}

/// One entry of a copy call. Each side lies in one allocation.
pub(super) struct Transfer {
    pub rows: Vec<Row>,
    pub from: Kind,
    pub to: Kind,
    pub attributes: Option<CUmemcpyAttributes>,
}

#[derive(Clone, Copy, PartialEq)]
enum Read {
    InStreamOrder,
    /// In stream order, and the call waits for it.
    Blocking,
    DuringCall,
    /// At some moment between the call and the stream's turn.
    AnyTime,
}

impl State {
    fn read_of(&self, transfer: &Transfer, bytes: usize) -> Read {
        let Transfer { from, to, .. } = *transfer;
        let pageable_upload = from == Kind::Pageable && !to.is_host();
        match transfer.attributes.map(|attributes| attributes.srcAccessOrder) {
            None if pageable_upload && self.config.late_pageable_reads => Read::InStreamOrder,
            None if pageable_upload && bytes <= STAGED_BYTES => Read::DuringCall,
            None if pageable_upload || to == Kind::Pageable => Read::Blocking,
            None if from.is_host() && to.is_host() => Read::Blocking,
            Some(Order::CU_MEMCPY_SRC_ACCESS_ORDER_STREAM) if pageable_upload => Read::Blocking,
            Some(Order::CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL) => match from {
                // The real driver breaks its promise here.
                Kind::Pageable if pageable_upload && bytes > STAGED_BYTES => Read::AnyTime,
                Kind::Pageable => Read::DuringCall,
                _ => Read::Blocking,
            },
            Some(Order::CU_MEMCPY_SRC_ACCESS_ORDER_ANY) => Read::AnyTime,
            _ => Read::InStreamOrder,
        }
    }

    /// The stream of an attributed or batched call, which is choosier than a plain one.
    pub(super) fn batch_stream(&mut self, stream: CUstream) -> Answer<usize> {
        require(!stream.is_null() && stream != CU_STREAM_LEGACY)?;
        require(self.config.version >= 13020 || self.current().is_ok())?;
        self.running_stream(stream)
    }

    pub(super) fn check_location(&self, location: CUmemLocation) -> Answer {
        if location.type_ == CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE {
            self.device(location.id).map_err(|_| INVALID_VALUE)?;
        }
        require(location.type_.0 <= CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT.0)
    }

    pub(super) fn check_attributes(&self, attributes: CUmemcpyAttributes) -> Answer {
        require(
            (1..=Order::CU_MEMCPY_SRC_ACCESS_ORDER_ANY.0).contains(&attributes.srcAccessOrder.0),
        )?;
        require(attributes.flags <= CUmemcpyFlags::CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE.0)?;
        // The 3D calls do not look at the hints of memory that has no use for them.
        if self.call.contains("3D") {
            return Ok(());
        }
        self.check_location(attributes.srcLocHint)?;
        self.check_location(attributes.dstLocHint)
    }

    /// Enqueues all of the transfers, or none.
    ///
    /// # Safety
    ///
    /// Pageable memory in the rows must stay valid until the stream has run them.
    pub(super) unsafe fn transfer(&mut self, stream: usize, transfers: &[Transfer]) -> Answer {
        for attributes in transfers.iter().filter_map(|transfer| transfer.attributes) {
            self.check_attributes(attributes)?;
        }
        let capturing = self.captures.contains_key(&stream);
        let mut work = Work { is_copy: true, ..Work::default() };
        let mut moves = Vec::new();
        let mut blocks = false;
        for transfer in transfers {
            let bytes = transfer.rows.iter().map(|row| row.bytes).sum();
            if self.config.log_copies {
                let attributes = transfer.attributes;
                self.copy_log.push(LoggedCopy { call: self.call, bytes, attributes });
            }
            let read = if capturing { Read::InStreamOrder } else { self.read_of(transfer, bytes) };
            work.needs_multiprocessor |= !transfer.from.is_host() && !transfer.to.is_host();
            blocks |= read == Read::Blocking;
            let ahead = matches!(read, Read::DuringCall | Read::AnyTime);
            let attributed = transfer.attributes.is_some();
            let writes_now = attributed && read == Read::DuringCall && transfer.to.is_host();
            work.writes_early |= writes_now;
            work.outlives_a_fault |= attributed
                && matches!(read, Read::InStreamOrder | Read::AnyTime)
                && [transfer.from, transfer.to].contains(&Kind::Pageable);
            let reads_now = match self.config.timing {
                Timing::Late => read == Read::DuringCall,
                Timing::Early => ahead,
                Timing::Shuffled(_) => {
                    read == Read::DuringCall || ahead && self.schedule.random.bool()
                }
            };
            for &row in &transfer.rows {
                let range = |start| untagged(start)..untagged(start) + row.bytes as u64;
                work.writes.0.push(range(row.dst));
                if ahead { &mut work.early_reads } else { &mut work.reads }.0.push(range(row.src));
                if writes_now {
                    // SAFETY: `classify` found both ranges, or the caller vouches for them.
                    unsafe { ptr::copy(host_pointer(row.src), host_pointer(row.dst), row.bytes) };
                    continue;
                }
                let snapshot = reads_now.then(|| {
                    let source = ptr::slice_from_raw_parts(host_pointer(row.src), row.bytes);
                    // SAFETY: `classify` found the range, or the caller vouches for it.
                    unsafe { &*source }.to_vec()
                });
                moves.push((row, snapshot));
            }
        }
        self.schedule.random.shuffle(&mut moves);
        work.body = Some(Arc::new(move || {
            for (row, snapshot) in &moves {
                let source =
                    snapshot.as_ref().map_or(host_pointer(row.src).cast_const(), Vec::as_ptr);
                // SAFETY: our own memory is never really freed under queued work, and the caller
                // vouches for the rest.
                unsafe { ptr::copy(source, host_pointer(row.dst), row.bytes) }
            }
        }));
        self.enqueue(stream, work);
        if blocks {
            self.blocks_until = Some(self.schedule.clock(stream));
        }
        Ok(())
    }
}
