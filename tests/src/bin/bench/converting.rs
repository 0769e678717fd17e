//! Copies that convert numbers.

use std::time::Duration;

use cuda_attr::NumberType::{Bf16, F16, F32, U8};
use cuda_attr::{CopyAttributes, Error, Layout, Number, NumberType};
use cuda_attr_tests::numbers::{convert, first_difference};
use cuda_attr_tests::with_types;
use fastrand::Rng;
use serde_json::json;

use crate::Result;
use crate::bench::{Bench, Place};
use crate::layouts::{SAMPLES, position};

/// The destination is contiguous, and on the device.
struct Case {
    types: (NumberType, NumberType),
    from: Layout,
    is_upload: bool,
}

pub fn run(bench: &Bench) -> Result {
    let square = Layout::contiguous(&[8192, 8192])?;
    let planar = Layout::contiguous(&[64, 224, 224, 3])?.permute(&[0, 3, 1, 2])?;
    let cases = [
        ("convert-f32-bf16", (F32, Bf16), square, false),
        ("convert-transpose-f32-f16", (F32, F16), square.permute(&[1, 0])?, false),
        ("convert-nhwc-u8-f16", (U8, F16), planar, false),
        ("convert-h2d-f32-bf16", (F32, Bf16), square, true),
    ];
    for (name, types, from, is_upload) in cases.into_iter().filter(|case| bench.wants(case.0)) {
        Case { types, from, is_upload }.race(bench, name)?;
    }
    Ok(())
}

fn time<F: Number, T: Number>(bench: &Bench, case: &Case) -> Result<Duration> {
    let (queue, to) = (bench.mover.on(&bench.stream)?, Layout::contiguous(case.from.shape())?);
    let source = if case.is_upload { bench.host_in.as_bytes() } else { bench.gpu_in.as_bytes() };
    let (source, gpu) =
        (source.cast::<F>().map_err(Error::from)?, &mut bench.outputs.borrow_mut().gpu);
    let mut destination = gpu.as_bytes_mut().cast::<T>().map_err(Error::from)?;
    bench.until_done(|| {
        let source = source.converted()?;
        Ok(source
            .copy_strided_to(&mut destination, case.from, to, &queue, CopyAttributes::new())
            .map(drop)?)
    })
}

impl Case {
    fn race(&self, bench: &Bench, name: &str) -> Result {
        let ((from, to), count) = (self.types, self.from.shape().iter().product::<usize>());
        let (timed, mut random) =
            (|| with_types!(self.types, time(bench, self)), Rng::with_seed(6));
        bench.verify(
            (Place::Gpu, count * to.bytes()),
            || timed().map(drop),
            |found| {
                (0..SAMPLES).map(|_| random.usize(..count)).chain([0, count - 1]).all(|index| {
                    let stored = &bench.heap_in[position(&self.from, index) * from.bytes()..]
                        [..from.bytes()];
                    let found = &found[index * to.bytes()..][..to.bytes()];
                    first_difference(to, found, &convert(self.types, stored)).is_none()
                })
            },
        )?;
        bench.race(name, &["mover"], |_| timed())?;

        let describe = |layout: Layout| json!({"shape": layout.shape(), "strides": layout.strides(), "offset": 0});
        let request = json!({
            "types": ([from, to].map(|number| number.to_string())),
            "layouts": ([self.from, Layout::contiguous(self.from.shape())?].map(describe)),
            "on_host": [self.is_upload, false],
        });
        bench.record(name, "pytorch", bench.time_pytorch(&request)?);
        Ok(())
    }
}
