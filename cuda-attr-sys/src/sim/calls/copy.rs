//! Linear copies and fills.

use std::ffi::c_uchar;
use std::sync::Arc;

use super::transfer::{Row, Transfer};
use super::{array, expand_runs};
use crate::sim::host_pointer;
use crate::sim::memory::{Kind, untagged};
use crate::sim::schedule::Work;
use crate::sim::state::{Answer, State, answer, require};
use crate::*;

impl State {
    fn linear(&mut self, row: Row, attributes: Option<CUmemcpyAttributes>) -> Answer<Transfer> {
        require(row.bytes > 0)?;
        let (from, to) = (self.classify(row.src, row.bytes)?, self.classify(row.dst, row.bytes)?);
        Ok(Transfer { rows: vec![row], from, to, attributes })
    }

    pub fn cuMemsetD8Async(
        &mut self,
        dst: CUdeviceptr,
        value: c_uchar,
        bytes: usize,
        stream: CUstream,
    ) -> Answer {
        self.current()?;
        let stream = self.stream(stream)?;
        require(self.classify(dst, bytes)? != Kind::Pageable)?;
        // SAFETY: the range is ours, and is never really freed under queued work.
        let fill = move || unsafe { host_pointer(dst).write_bytes(value, bytes) };
        // A fill of 64 bytes was seen to pass a full GPU, and one of 1 MiB to wait for it.
        let mut work = Work {
            needs_multiprocessor: bytes > 64,
            body: Some(Arc::new(fill)),
            ..Work::default()
        };
        work.writes.0.push(untagged(dst)..untagged(dst) + bytes as u64);
        self.enqueue(stream, work);
        Ok(())
    }

    pub unsafe fn cuMemcpyAsync(
        &mut self,
        dst: CUdeviceptr,
        src: CUdeviceptr,
        bytes: usize,
        stream: CUstream,
    ) -> Answer {
        self.current()?;
        let stream = self.stream(stream)?;
        if bytes == 0 {
            return Ok(());
        }
        let transfer = self.linear(Row { src, dst, bytes }, None)?;
        // SAFETY: the real call's contract.
        unsafe { self.transfer(stream, &[transfer]) }
    }

    pub unsafe fn cuMemcpyWithAttributesAsync(
        &mut self,
        mut dst: CUdeviceptr,
        mut src: CUdeviceptr,
        mut bytes: usize,
        attributes: *mut CUmemcpyAttributes,
        stream: CUstream,
    ) -> Answer {
        // SAFETY: the real call's contract.
        unsafe {
            self.cuMemcpyBatchAsync_v2(
                &mut dst, &mut src, &mut bytes, 1, attributes, &mut 0, 1, stream,
            )
        }
    }

    pub unsafe fn cuMemcpyBatchAsync(
        &mut self,
        dsts: *mut CUdeviceptr,
        srcs: *mut CUdeviceptr,
        sizes: *mut usize,
        count: usize,
        attributes: *mut CUmemcpyAttributes,
        starts: *mut usize,
        runs: usize,
        failed: *mut usize,
        stream: CUstream,
    ) -> Answer {
        // SAFETY: the real call's contract.
        unsafe {
            answer(failed, usize::MAX)?;
            self.cuMemcpyBatchAsync_v2(dsts, srcs, sizes, count, attributes, starts, runs, stream)
        }
    }

    pub unsafe fn cuMemcpyBatchAsync_v2(
        &mut self,
        dsts: *mut CUdeviceptr,
        srcs: *mut CUdeviceptr,
        sizes: *mut usize,
        count: usize,
        attributes: *mut CUmemcpyAttributes,
        starts: *mut usize,
        runs: usize,
        stream: CUstream,
    ) -> Answer {
        let stream = self.batch_stream(stream)?;
        // SAFETY: the real call's contract.
        unsafe {
            let (dsts, srcs, sizes) =
                (array(dsts, count)?, array(srcs, count)?, array(sizes, count)?);
            let attributes = expand_runs(array(attributes, runs)?, array(starts, runs)?, count)?;
            let row = |i: usize| Row { src: srcs[i], dst: dsts[i], bytes: sizes[i] };
            attributes.iter().try_for_each(|&given| self.check_attributes(given))?;
            // Bad attributes stop the whole batch, but the entries before a bad range still run.
            let mut transfers = Vec::new();
            let all = (0..count).try_for_each(|i| {
                self.linear(row(i), Some(attributes[i])).map(|transfer| transfers.push(transfer))
            });
            self.transfer(stream, &transfers).and(all)
        }
    }
}
