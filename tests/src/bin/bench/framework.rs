//! Inside a framework that owns the tensors: loans, launches, a step's uploads, and futures.

use std::time::{Duration, Instant};

use cuda_attr::cudarc_0_19::{lend, lend_mut, scope_without_waiting, with_views};
use cuda_attr::{Batch, BlockPool, CopyAttributes, DeviceBuffer, Geometry, Layout, Stream};
use cuda_attr_tests::kernels::{Kernels, PTX};
use cudarc::driver::{CudaFunction, DevicePtr, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

use crate::Result;
use crate::bench::Bench;

const NONE: CopyAttributes = CopyAttributes::new();

pub fn run(bench: &Bench) -> Result {
    type Case = fn(&Bench, &str) -> Result;
    let cases: [(&str, Case); 6] = [
        ("lend-transpose", lend_transpose),
        ("launch-3-buffers", launch),
        ("h2d-10-slices", slices),
        ("await-1ms", |bench, name| awaiting(bench, name, Duration::from_millis(1))),
        ("await-10ms-cpu", awaiting_cpu),
        ("await-10ms", |bench, name| awaiting(bench, name, Duration::from_millis(10))),
    ];
    cases
        .into_iter()
        .filter(|(name, _)| bench.wants(name))
        .try_for_each(|(name, case)| case(bench, name))
}

fn kernel(bench: &Bench, name: &str) -> Result<CudaFunction> {
    let module = bench.cudarc.context().load_module(Ptx::from_src(PTX.trim_end_matches('\0')))?;
    Ok(module.load_function(name)?)
}

/// 100 times a kernel of cudarc's, and then our transpose of its slice.
fn lend_transpose(bench: &Bench, name: &str) -> Result {
    const SIDE: usize = 2048;
    let (theirs, add_one, count) = (&bench.cudarc, kernel(bench, "add_one")?, (SIDE * SIDE) as u64);
    let (stream, rows) = (Stream::try_from(theirs)?, Layout::contiguous(&[SIDE, SIDE])?);
    let (queue, columns) = (bench.mover.on(&stream)?, rows.permute(&[1, 0])?);
    let mut input =
        theirs.clone_htod(&Vec::from_iter((0..SIDE * SIDE).map(|index| index as f32)))?;
    let mut output = theirs.alloc_zeros::<f32>(SIDE * SIDE)?;
    // SAFETY: the slices outlive these, and all work on them is on one stream.
    let [raw_input, mut raw_output] = [&input, &output].map(|slice| unsafe {
        DeviceBuffer::<f32>::borrow_raw(&bench.device, slice.device_ptr(theirs).0, SIDE * SIDE)
            .expect("a slice is device memory")
    });
    let mut time = |contender: &str| {
        let start = Instant::now();
        for _ in 0..100 {
            // SAFETY: the kernel takes this many words.
            unsafe {
                theirs
                    .launch_builder(&add_one)
                    .arg(&mut input)
                    .arg(&count)
                    .launch(LaunchConfig::for_num_elems(1 << 20))
            }?;
            match contender {
                "raw" => raw_input.copy_strided_to(&mut raw_output, columns, rows, &queue, NONE),
                _ => scope_without_waiting(&stream, |scope| {
                    let mut to = lend_mut(&scope, output.as_view_mut())?;
                    lend(&scope, input.as_view())?
                        .copy_strided_to(&mut to, columns, rows, &queue, NONE)
                }),
            }?;
        }
        theirs.synchronize()?;
        let elapsed = start.elapsed();
        let (from, to) = (
            raw_input.view(1..2)?.to_vec(&stream)?,
            raw_output.view(SIDE..SIDE + 1)?.to_vec(&stream)?,
        );
        if from == to { Ok(elapsed) } else { Err("a lent slice was not transposed".into()) }
    };
    time("safe")?;
    bench.race(name, &["raw", "safe"], time)
}

/// 200 launches of a kernel with three small arguments, until they are enqueued.
fn launch(bench: &Bench, name: &str) -> Result {
    let (theirs, add, config) =
        (&bench.cudarc, kernel(bench, "add")?, LaunchConfig::for_num_elems(1024));
    let (stream, new_slice) = (Stream::try_from(theirs)?, || theirs.clone_htod(&[3_u32; 1024]));
    let (mut slices, mut ours) = ([new_slice()?, new_slice()?, new_slice()?], Vec::new());
    for _ in 0..3 {
        ours.push(DeviceBuffer::try_from(new_slice()?).map_err(|refused| refused.error)?);
    }
    bench.race(name, &["cudarc", "safe"], |contender| {
        let (start, [a, b, sum], [our_a, our_b, our_sum]) =
            (Instant::now(), &mut slices, &mut ours[..])
        else {
            unreachable!()
        };
        for _ in 0..200 {
            // SAFETY: the kernel takes a word of each argument for each thread.
            unsafe {
                match contender {
                    "cudarc" => theirs
                        .launch_builder(&add)
                        .arg(&*a)
                        .arg(&*b)
                        .arg(&mut *sum)
                        .launch(config)?,
                    _ => with_views(&stream, |views| {
                        let (a, b, mut sum) =
                            (views.read(our_a)?, views.read(our_b)?, views.write(our_sum)?);
                        Ok(theirs.launch_builder(&add).arg(&a).arg(&b).arg(&mut sum).launch(config))
                    })??,
                };
            }
        }
        let elapsed = start.elapsed();
        theirs.synchronize()?;
        Ok(elapsed)
    })?;
    let is_right =
        ours[2].to_vec(&stream)? == [6; 1024] && theirs.clone_dtoh(&slices[2])? == [6; 1024];
    if is_right { Ok(()) } else { Err("a launch gave the wrong sums".into()) }
}

/// Ten slices of 256 B to 2.5 KiB, each to a buffer of its own. `packed` joins them, and has one buffer.
fn slices(bench: &Bench, name: &str) -> Result {
    let (device, stream, queue) = (&bench.device, &bench.stream, bench.mover.on(&bench.stream)?);
    let slices: [&[u8]; 10] =
        std::array::from_fn(|index| &bench.heap_in[index << 12..][..256 * (index + 1)]);
    let mut buffers = slices
        .iter()
        .map(|slice| device.alloc(slice.len()))
        .collect::<cuda_attr::Result<Vec<_>>>()?;
    let (mut joined, mut one, mut batch) =
        (Vec::new(), device.alloc(slices.concat().len())?, Batch::new());
    let mut time = |contender: &str, buffers: &mut [DeviceBuffer<u8>]| {
        bench.until_done(|| {
            if contender == "packed" {
                joined.clear();
                slices.iter().for_each(|slice| joined.extend_from_slice(slice));
                return Ok(one.copy_from_slice(&joined, stream).map(drop)?);
            }
            if contender == "loop" {
                return Ok(buffers.iter_mut().zip(slices).try_for_each(|(buffer, slice)| {
                    buffer.copy_from_slice(slice, stream).map(drop)
                })?);
            }
            batch.clear();
            slices.iter().enumerate().try_for_each(|(index, slice)| {
                batch.push((index, 0), (index, 0), slice.len(), NONE)
            })?;
            let sources = slices.map(|slice| device.wrap_slice(slice).expect("bytes are elements"));
            let queue: &dyn cuda_attr::Queue = if contender == "safe" { &queue } else { stream };
            Ok(batch.submit(&sources, buffers, &queue).map(drop)?)
        })
    };
    for contender in ["safe", "stream"] {
        buffers.iter_mut().try_for_each(|buffer| buffer.fill(0, stream))?;
        time(contender, &mut buffers)?;
        if !buffers
            .iter()
            .zip(slices)
            .all(|(buffer, slice)| buffer.to_vec(stream).is_ok_and(|found| found == slice))
        {
            return Err("a slice arrived with the wrong bytes".into());
        }
    }
    bench.race(name, &["packed", "safe", "stream", "loop"], |contender| {
        time(contender, &mut buffers)
    })
}

/// A small transfer behind a kernel that takes this long, until a task has seen it end.
fn awaiting(bench: &Bench, name: &str, duration: Duration) -> Result {
    let (runtime, kernels) =
        (tokio::runtime::Builder::new_current_thread().build()?, Kernels::load(&bench.device));
    let pool =
        BlockPool::new(vec![bench.device.alloc::<u8>(512)?], Geometry::layer_major(1, 2, 256))?;
    bench.race(name, &["blocking", "future"], |contender| {
        runtime.block_on(async {
            let start = Instant::now();
            kernels.stall(&bench.stream, duration);
            let transfer = pool.copy_to(&pool, &[(0, 1)], &bench.stream, NONE)?;
            match contender {
                "future" => transfer.await?,
                _ => tokio::task::spawn_blocking(move || transfer.wait()).await??,
            }
            Ok(start.elapsed())
        })
    })
}

/// The processor time that the whole process spends on awaiting a transfer, beside the time that passes.
fn awaiting_cpu(bench: &Bench, name: &str) -> Result {
    let (runtime, kernels) =
        (tokio::runtime::Builder::new_current_thread().build()?, Kernels::load(&bench.device));
    let pool =
        BlockPool::new(vec![bench.device.alloc::<u8>(512)?], Geometry::layer_major(1, 2, 256))?;
    bench.race(name, &["elapsed", "future"], |contender| {
        let clock = if contender == "future" {
            libc::CLOCK_PROCESS_CPUTIME_ID
        } else {
            libc::CLOCK_MONOTONIC
        };
        let now = || {
            let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
            // SAFETY: `time` is writable.
            unsafe { libc::clock_gettime(clock, &mut time) };
            Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
        };
        let start = now();
        kernels.stall(&bench.stream, Duration::from_millis(10));
        runtime.block_on(pool.copy_to(&pool, &[(0, 1)], &bench.stream, NONE)?.into_future())?;
        Ok(now() - start)
    })
}
