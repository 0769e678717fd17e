//! Embeds the copy kernels, and launches one with a given job.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ptr;

use super::abi::{GatherJob, Job, ManyAxesJob, PatchJob, StridedJob};
use super::job::Grid;
use super::lazy_module::LazyModule;
use crate::copy::check::{Axis, MAX_AXES, positions};
use crate::copy::{Piece, Span};
use crate::driver::{Handle, call};
use crate::engine::mover::route::{CopyKernel, CopyLaunch, LaunchWidth};
use crate::order::ActiveStream;
use crate::sys::{
    CUdevice_attribute, CUfunc_st, CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig,
};
use crate::{Device, Result};

static PTX: &CStr = as_c_string(concat!(include_str!("kernel.ptx"), "\0"));
static STRIDED_PTX: &CStr = as_c_string(concat!(include_str!("strided/kernel.ptx"), "\0"));

pub(super) const NAMES: [&CStr; 3] =
    [c"cuda_attr_move", c"cuda_attr_move_thin", c"cuda_attr_move_small"];
/// In the order of the strided `StridedKernel`, and then the three for special layouts.
pub(super) const STRIDED_NAMES: [&CStr; 5] = [
    c"cuda_attr_strided_rows",
    c"cuda_attr_strided_tiles",
    c"cuda_attr_strided_patches",
    c"cuda_attr_strided_gather",
    c"cuda_attr_strided_many_axes",
];

pub(crate) const fn as_c_string(text: &str) -> &CStr {
    match CStr::from_bytes_with_nul(text.as_bytes()) {
        Ok(text) => text,
        Err(_) => panic!("PTX is text"),
    }
}

fn attribute(id: CUlaunchAttributeID, fields: &[i32]) -> CUlaunchAttribute {
    let mut value = [0; 16];
    value[..fields.len()].copy_from_slice(fields);
    CUlaunchAttribute { id, value: bytemuck::cast(value) }
}

/// The kernels, which are valid while their device lives.
pub(crate) struct Kernels {
    pub copying: LazyModule,
    pub strided: LazyModule,
    pub priority: i32,
    has_clusters: bool,
}

impl Kernels {
    pub fn new(device: &Device, priority: i32) -> Result<Self> {
        let driver = device.driver();
        let (_entered, mut least, mut greatest) = (device.context().enter()?, 0, 0);
        // SAFETY: both outputs are writable.
        unsafe { call!(driver, cuCtxGetStreamPriorityRange(&mut least, &mut greatest)) }?;
        Ok(Self {
            copying: LazyModule::new(PTX, &NAMES),
            strided: LazyModule::new(STRIDED_PTX, &STRIDED_NAMES),
            priority: priority.max(greatest).min(least),
            has_clusters: device
                .attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)?
                != 0,
        })
    }

    /// # Safety
    ///
    /// The job must be safe to run when the stream reaches it.
    pub unsafe fn launch(
        &self,
        stream: &ActiveStream<'_>,
        how: &CopyLaunch,
        job: &Job,
    ) -> Result<()> {
        let ([general, thin, small], most) = (self.copying.functions(), how.width.thread_blocks)
        else {
            unreachable!()
        };
        // SAFETY: each kernel gets its own kind of job, and the caller vouches for that.
        unsafe {
            match how.kernel {
                CopyKernel::SmallBlocks => self.launch_with(
                    stream,
                    small,
                    Grid::of_tiles(most, how.width),
                    &job.as_small_blocks(),
                ),
                _ => self.launch_with(
                    stream,
                    if job.is_thin() { thin } else { general },
                    job.grid(most),
                    job,
                ),
            }
        }
    }

    /// Copies a piece once for each of its `origins`, which are an address in pinned memory and a count. Each origin is
    /// a pair of offsets, which are multiples of a word. With no origins, the address is 0 and the count is 1.
    ///
    /// # Safety
    ///
    /// The origins and each copy of the piece must be safe to use when the stream reaches them.
    pub unsafe fn launch_repeated(
        &self,
        stream: &ActiveStream<'_>,
        piece: &Piece<'_>,
        (origins_at, count): (u64, usize),
        width: LaunchWidth,
    ) -> Result<()> {
        let functions = self.strided.functions();
        let [.., patches, gather, _] = functions else { unreachable!() };
        // The special kernels' accesses are too short for the link, and they do not pace a download.
        let within_device = width.host.is_none().then_some(piece);
        // SAFETY: each kernel gets its own kind of job, which is of this piece, and the caller vouches for that.
        unsafe {
            if let Some(job) = within_device.and_then(|piece| PatchJob::new(piece, count)) {
                let grid = Grid::of_tiles(job.tiles, width);
                self.launch_with(stream, patches, grid, &PatchJob { origins_at, ..job })
            } else if let Some(job) =
                within_device.filter(|_| origins_at == 0).and_then(GatherJob::new)
                && job.thread_blocks() <= width.thread_blocks
            {
                self.launch_with(stream, gather, Grid::of_tiles(job.thread_blocks(), width), &job)
            } else {
                let (kind, job) = StridedJob::new(piece, count, width);
                let grid = Grid::of_tiles(job.tiles, width);
                self.launch_with(
                    stream,
                    &functions[kind as usize],
                    grid,
                    &StridedJob { origins_at, ..job },
                )
            }
        }
    }

    /// Copies a piece with any number of axes, and counts each launch in `launches`.
    ///
    /// # Safety
    ///
    /// The piece must be safe to copy when the stream reaches it.
    unsafe fn launch_piece(
        &self,
        stream: &ActiveStream<'_>,
        piece: &Piece<'_>,
        width: LaunchWidth,
        launches: &mut usize,
    ) -> Result<()> {
        let (axes, outer) = piece.axes.split_at(piece.axes.len().min(MAX_AXES));
        if !outer.is_empty()
            && let Some(job) = ManyAxesJob::new(piece, width.host)
        {
            let [.., many_axes] = self.strided.functions() else { unreachable!() };
            // SAFETY: the kernel gets its own kind of job, which is of this piece, and the caller vouches for that.
            unsafe {
                self.launch_with(stream, many_axes, Grid::of_tiles(job.tiles(), width), &job)
            }?;
            *launches += 1;
            return Ok(());
        }
        for position in 0..positions(outer) {
            let starts = Axis::locate(outer, piece.first_row.starts(), position);
            let inner =
                Piece { first_row: Span::new(starts, piece.first_row.bytes), axes, ..*piece };
            // SAFETY: `inner` is a part of the caller's piece.
            unsafe { self.launch_repeated(stream, &inner, (0, 1), width) }?;
            *launches += 1;
        }
        Ok(())
    }

    /// Launches a strided kernel for each piece, of this many entries, and returns how many there were.
    ///
    /// # Safety
    ///
    /// The pieces must be safe to copy when the stream reaches them.
    pub unsafe fn launch_strided<'p>(
        &self,
        stream: &ActiveStream<'_>,
        pieces: impl Iterator<Item = Piece<'p>>,
        width: LaunchWidth,
        entries: usize,
    ) -> Result<usize> {
        let mut launches = 0;
        for piece in pieces {
            // SAFETY: the caller promises that each piece is safe to copy.
            unsafe { self.launch_piece(stream, &piece, width, &mut launches) }
                .map_err(|error| error.after(launches > 0, piece.entry, entries))?;
        }
        Ok(launches)
    }

    /// # Safety
    ///
    /// The function must take this one job, which must be safe to run when the stream reaches it.
    pub unsafe fn launch_with<T>(
        &self,
        stream: &ActiveStream<'_>,
        function: &Handle<CUfunc_st>,
        Grid { blocks, threads, is_paired }: Grid,
        job: &T,
    ) -> Result<()> {
        let (driver, function) = (stream.driver(), function.0);
        let mut parameters = [ptr::from_ref(job).cast_mut().cast()];
        let (parameters, extra) = (parameters.as_mut_ptr(), ptr::null_mut());
        let mut attributes = [
            attribute(CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PRIORITY, &[self.priority]),
            attribute(CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &[2, 1, 1]),
        ];
        let config = CUlaunchConfig {
            gridDimX: blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            hStream: stream.raw(),
            attrs: attributes.as_mut_ptr(),
            numAttrs: 1 + u32::from(is_paired && self.has_clusters),
        };
        // SAFETY: the kernel takes that one job, which the driver copies, and the caller vouches for it.
        unsafe { call!(driver, cuLaunchKernelEx(&config, function, parameters, extra)) }
    }
}
