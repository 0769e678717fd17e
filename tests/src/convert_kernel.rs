//! The converting kernels on the simulator: their own source, confined to what their job names.

use cuda_attr::sim::{KernelRun, Launch};
use half::f16;

use crate::convert_abi::{ConvertJob, NUMBER_F32, NUMBER_F64, NUMBER_U8};
use crate::mover_kernel::{Size, Touched};

type Run = unsafe extern "C" fn(&ConvertJob, &Size, *const [u64; 3], usize);

unsafe extern "C" {
    fn run_convert_rows(job: &ConvertJob, size: &Size, ranges: *const [u64; 3], count: usize);
    fn run_convert_tiles(job: &ConvertJob, size: &Size, ranges: *const [u64; 3], count: usize);
}

#[unsafe(no_mangle)]
extern "C" fn from_f16(bits: u16) -> f32 {
    f16::from_bits(bits).to_f32()
}

#[unsafe(no_mangle)]
extern "C" fn to_f16(value: f32) -> u16 {
    f16::from_f32(value).to_bits()
}

/// Each side of each entry is confined to its rows.
fn convert(launch: &Launch, run: Run) -> KernelRun {
    // SAFETY: the mover passes one `ConvertJob`.
    let (job, size) =
        (unsafe { launch.argument::<ConvertJob>(0) }, [launch.grid[0], launch.block[0]]);
    let mut touched = Touched::default();
    for (side, ranges) in touched.0.iter_mut().enumerate() {
        let mut offsets = vec![0_u64];
        for axis in &job.axes[..job.axis_count as usize] {
            let along = |offset: u64| {
                (0..axis.len)
                    .map(move |step| offset.wrapping_add(step.wrapping_mul(axis.strides[side])))
            };
            offsets = offsets.into_iter().flat_map(along).collect();
        }
        let number_bytes = match job.types[side] {
            NUMBER_U8 => 1,
            NUMBER_F32 => 4,
            NUMBER_F64 => 8,
            _ => 2,
        };
        for entry in &job.entries[..job.entry_count as usize] {
            ranges.extend(offsets.iter().map(|&offset| {
                (entry.first[side].wrapping_add(offset), entry.row_len * number_bytes)
            }));
        }
    }
    // SAFETY: the kernel is confined to ranges that the simulator keeps alive.
    touched.run(move |ranges| unsafe { run(&job, &size, ranges.as_ptr(), ranges.len()) })
}

pub fn rows(launch: &Launch) -> KernelRun {
    convert(launch, run_convert_rows)
}

pub fn tiles(launch: &Launch) -> KernelRun {
    convert(launch, run_convert_tiles)
}
