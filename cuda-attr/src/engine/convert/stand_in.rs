//! What the simulator runs in place of the converting kernels.

#![allow(unsafe_code)]

use std::slice;

use super::abi::ConvertJob;
use super::job::code_of;
use super::kernel::CONVERT_NAMES;
use super::number_type::Conversion;
use crate::NumberType::{Bf16, F16, F32, F64, U8};
use crate::copy::check::{Axes, Axis};
use crate::engine::kernels::running_on_rows;
use crate::sim::{Config, KernelRun, Launch, host_pointer};

pub(crate) fn with_converting_kernels(config: Config) -> Config {
    CONVERT_NAMES
        .iter()
        .fold(config, |config, name| config.kernel(&name.to_string_lossy(), convert))
}

fn convert(launch: &Launch) -> KernelRun {
    // SAFETY: the mover passes one `ConvertJob`.
    let job = unsafe { launch.argument::<ConvertJob>(0) };
    let named =
        |code| [U8, F16, Bf16, F32, F64].into_iter().find(|&number| code_of(number) == code);
    let [from, to] = job.types.map(|code| named(code).expect("the mover names a type"));
    let (conversion, axes) = (Conversion { from, to }, &job.axes[..job.axis_count as usize]);
    let axes = axes.iter().map(|raw| Axis {
        len: raw.len as usize,
        strides: raw.strides.map(|stride| stride as isize),
    });
    let entries = job.entries[..job.entry_count as usize].iter();
    let first_rows = entries
        .map(|entry| (entry.first, conversion.sizes().map(|size| size * entry.row_len as usize)));
    running_on_rows(
        first_rows.collect(),
        Axes::from_iter(axes),
        move |[from, to], [read, written]| {
            // SAFETY: the simulator keeps the rows alive, and no copy reads what it writes.
            unsafe {
                conversion.apply(
                    slice::from_raw_parts(host_pointer(from), read),
                    slice::from_raw_parts_mut(host_pointer(to), written),
                )
            }
        },
    )
}
