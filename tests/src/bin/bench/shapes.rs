//! A box, adjacent entries, and the cost of checking.

use std::slice;
use std::time::Instant;

use cuda_attr::sys::{
    CUDA_MEMCPY3D_BATCH_OP, CUextent3D, CUmemcpy3DOperand, CUmemcpy3DOperandType,
};
use cuda_attr::{Batch, CopyAttributes, Error, Feature, Layout};
use cuda_attr_tests::{ok, random};

use crate::Result;
use crate::bench::{Bench, Place};
use crate::single::in_stream_order;

const NONE: CopyAttributes = CopyAttributes::new();

pub fn run(bench: &mut Bench) -> Result {
    type Case = fn(&Bench, &str) -> Result;
    let cases: [(&str, Case); 3] =
        [("h2d-box", a_box), ("h2d-adjacent", adjacent), ("check-batch", checking)];
    cases
        .into_iter()
        .filter(|(name, _)| bench.wants(name))
        .try_for_each(|(name, case)| case(bench, name))
}

/// 64 layers of 64 rows of 1 KiB, out of a grid twice as large each way.
fn a_box(bench: &Bench, name: &str) -> Result {
    let (driver, to) = (bench.device.driver(), Layout::contiguous(&[64, 64, 1024])?);
    driver.require(Feature::Copy3dWithAttributes)?;
    let from = Layout::new(to.shape(), &[128 * 2048, 2048, 1], 0)?;
    let time = |contender: &str| {
        let gpu = &mut bench.outputs.borrow_mut().gpu;
        let operand = |address, pitch, rows| {
            let mut operand = CUmemcpy3DOperand {
                type_: CUmemcpy3DOperandType::CU_MEMCPY_OPERAND_TYPE_POINTER,
                ..Default::default()
            };
            (operand.op.ptr.ptr, operand.op.ptr.rowLength, operand.op.ptr.layerHeight) =
                (address, pitch, rows);
            operand
        };
        let mut operation = CUDA_MEMCPY3D_BATCH_OP {
            src: operand(bench.host_in.address(), 2048, 128),
            dst: operand(gpu.address(), 1024, 64),
            extent: CUextent3D { width: 1024, height: 64, depth: 64 },
            srcAccessOrder: in_stream_order().srcAccessOrder,
            flags: 0,
        };
        bench.until_done(|| {
            match contender {
                // SAFETY: the box lies in both pools, and the stream is waited for.
                "raw" => unsafe {
                    ok!(
                        driver,
                        cuMemcpy3DWithAttributesAsync(&mut operation, 0, bench.stream.as_raw())
                    )
                },
                _ => _ = bench.host_in.copy_strided_to(gpu, from, to, &bench.stream, NONE)?,
            }
            Ok(())
        })
    };
    let mut expected = vec![0; 4 << 20];
    random::copy_strided(&bench.heap_in, &mut expected, &from, &to);
    for contender in ["raw", "safe"] {
        bench.verify(
            (Place::Gpu, expected.len()),
            || time(contender).map(drop),
            |found| found == expected,
        )?;
    }
    bench.race(name, &["raw", "safe"], time)
}

/// The batch is filled inside the timing.
fn adjacent(bench: &Bench, name: &str) -> Result {
    const SIZE: usize = 4096;
    let case = crate::blocks::Case { direction: crate::blocks::H2D, count: SIZE, bytes: SIZE };
    let (pairs, mut batch) = (Vec::from_iter((0..SIZE).map(|index| (index, index))), Batch::new());
    let mut time = |contender: &str| match contender {
        "safe" => bench.until_done(|| {
            batch.clear();
            (0..SIZE).try_for_each(|index| {
                batch.push((0, index * SIZE), (0, index * SIZE), SIZE, NONE)
            })?;
            batch.submit(
                slice::from_ref(&bench.host_in),
                slice::from_mut(&mut bench.outputs.borrow_mut().gpu),
                &bench.stream,
            )?;
            Ok(())
        }),
        _ => case.time(bench, contender, &pairs),
    };
    let contenders = ["safe", "batch", "contiguous"];
    for contender in contenders {
        bench.verify(
            (Place::Gpu, SIZE * SIZE),
            || time(contender).map(drop),
            |found| found == &bench.heap_in[..SIZE * SIZE],
        )?;
    }
    bench.race(name, &contenders, time)
}

/// Two entries overlap at the highest address, so the whole check runs and nothing is enqueued.
fn checking(bench: &Bench, name: &str) -> Result {
    let fill = |count: usize| -> Result<Batch> {
        let case = crate::blocks::Case { direction: crate::blocks::H2D, count, bytes: 64 };
        let mut batch = Batch::new();
        for (from, to) in
            case.pairs(&mut fastrand::Rng::with_seed(4)).into_iter().chain([(0, count - 1)])
        {
            batch.push((0, from * 64), (0, to * 64), 64, NONE)?;
        }
        Ok(batch)
    };
    let (mut small, mut large) = (fill(100_000)?, fill(1_000_000)?);
    bench.race(name, &["100000", "1000000"], |contender| {
        let (batch, gpu) = (
            if contender == "100000" { &mut small } else { &mut large },
            &mut bench.outputs.borrow_mut().gpu,
        );
        let start = Instant::now();
        let result =
            batch.submit(slice::from_ref(&bench.host_in), slice::from_mut(gpu), &bench.stream);
        let elapsed = start.elapsed();
        assert!(matches!(result, Err(Error::Overlap { .. })));
        Ok(elapsed)
    })
}
