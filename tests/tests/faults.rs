//! Fails each driver call of each scenario in turn, once and for good.

use std::num::NonZeroUsize;
use std::ops::ControlFlow::Continue;
use std::process::Command;
use std::time::Duration;

use cuda_attr::cudarc_0_19::{lend, lend_mut, scope_without_waiting, with_view_mut, with_views};
use cuda_attr::raw::Direction;
use cuda_attr::sim::{AtomicMasks, Config, Fault};
use cuda_attr::sys::CUresult;
use cuda_attr::*;
use cuda_attr_tests::graph::Graph;
use cuda_attr_tests::{on_system_driver, pattern, with_kernels};
use cudarc::driver::CudaContext;

type Scenario = fn(&Device) -> Result<()>;

const ANY: CopyAttributes = CopyAttributes::new().src_access_order(AccessOrder::Any);
const DURING: CopyAttributes = CopyAttributes::new().src_access_order(AccessOrder::DuringApiCall);
const PAIRS: [(usize, usize); 4] = [(0, 3), (1, 2), (2, 1), (3, 0)];

/// A call that fails to release something leaks it, since trying again could release it twice.
const RELEASES: [&str; 9] = [
    "cuMemPoolDestroy",
    "cuMemFree",
    "cuMemHostUnregister",
    "cuArrayDestroy",
    "cuEventDestroy",
    "cuStreamDestroy",
    "cuModuleUnload",
    "cuDevicePrimaryCtxRelease",
    "cuMemFreeHost",
];

fn stream(device: &Device) -> Result<Stream> {
    Ok(device.new_stream()?.with_policy(Policy::Compatible))
}

/// Every error that the scenario returned or left behind, and the driver that it ran on.
fn attempt(config: &Config, scenario: Scenario, fault: Option<Fault>) -> (Vec<Error>, Driver) {
    let driver = Driver::simulated(config.clone()).unwrap();
    driver.simulator().unwrap().set_fault(fault);
    let returned = driver.device(0).and_then(|device| scenario(&device)).err();
    (returned.into_iter().chain(driver.take_drop_errors()).collect(), driver)
}

fn fail_every_call(scenario: Scenario) {
    for (major, minor) in [(12, 0), (13, 2)] {
        let config =
            with_kernels(Config::new(major, minor).devices(2).peer_link(0, 1, AtomicMasks::FULL));
        let (errors, driver) = attempt(&config, scenario, None);
        assert_eq!(errors, []);
        // The version is asked for before the fault is armed, and naming an error never fails.
        let simulator = driver.simulator().unwrap();
        let calls = simulator.calls("") - 1 - simulator.calls("cuGetErrorName");
        assert!(calls > 20);

        let (once, for_good) = (
            Fault::new(CUresult::CUDA_ERROR_UNKNOWN),
            Fault::new(CUresult::CUDA_ERROR_ILLEGAL_ADDRESS),
        );
        for call in 0..calls {
            for (fault, lasts) in [
                (once.clone(), false),
                (once.clone().after_enqueuing(), false),
                (for_good.clone(), true),
            ] {
                let fault = fault.after(call);
                let (errors, driver) = attempt(&config, scenario, Some(fault.clone()));
                let simulator = driver.simulator().unwrap();
                assert!(
                    !errors.is_empty() && errors.iter().all(|error| error.code().is_some()),
                    "{fault:?}: {errors:?}"
                );
                assert_eq!(simulator.problems(), [], "{fault:?}: {errors:?}");
                let could_not_release =
                    RELEASES.iter().any(|release| errors[0].to_string().starts_with(release));
                if !lasts && !could_not_release {
                    assert_eq!(simulator.live_resources(), [""; 0], "{fault:?}: {errors:?}");
                }
            }
        }
    }
}

#[test]
fn conversions_by_the_kernel_the_ring_and_the_host() {
    fail_every_call(|device| {
        let (stream, config) = (stream(device)?, MoverConfig::new().threads(0));
        let mover = Mover::new(device, config.ring_bytes(16 << 10).ring_min_run_bytes(4096))?;
        mover.kernel_error().cloned().map_or(Ok(()), Err)?;
        let (queue, mut pixels) = (mover.on(&stream)?, device.alloc_pinned::<u8>(10_000)?);
        let (mut wide, mut narrow) =
            (device.alloc::<f32>(10_000)?, device.alloc::<half::f16>(10_000)?);
        pixels.as_mut_slice()?.fill(3);
        pixels.converted()?.copy_to(&mut wide, &queue)?;
        wide.converted()?.copy_to(&mut narrow, &queue)?;
        device.wrap_slice(&[7_u8; 2])?.converted()?.copy_to(&mut narrow.view_mut(..2)?, &queue)?;
        assert_eq!(narrow.converted::<f32>()?.view(1..3)?.to_vec(&queue)?, [7.0, 3.0]);
        Ok(())
    });
}

#[test]
fn loading_the_converting_kernels() {
    fail_every_call(|device| {
        let mover = Mover::new(device, MoverConfig::new().threads(0))?;
        mover.kernel_error().cloned().map_or(Ok(()), Err)?;
        let stream = stream(device)?;
        let (mut narrow, mut wide) = (device.alloc::<u8>(2)?, device.alloc::<f32>(2)?);
        narrow.copy_from_slice(&[3, 7], &stream)?;
        narrow.converted()?.copy_to(&mut wide, &mover.on(&stream)?)?;
        assert_eq!(wide.to_vec(&stream)?, [3.0, 7.0]);
        Ok(())
    });
}

#[test]
fn loading_a_checkpoint() {
    fail_every_call(|device| {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../cuda-attr/tests/data/model");
        let (stream, checkpoint) = (stream(device)?, weights::Checkpoint::open(folder)?);
        let mover = Mover::new(device, MoverConfig::new().threads(0))?;
        let [weight, bias] = ["weight", "bias"].map(|name| checkpoint.tensor(name).unwrap());
        let (wanted, queue) =
            ([weight.clone(), bias.converted(NumberType::F32)?], mover.on(&stream)?);
        let loaded = weights::load(&wanted, &queue)?.collect::<Result<Vec<_>>>()?;
        assert_eq!(loaded[1].1.view(..)?.cast::<f32>()?.to_vec(&stream)?, [0.5, -1.0]);
        mover.kernel_error().cloned().map_or(Ok(()), Err)
    });
}

#[test]
fn a_batch_of_whole_buffers_and_a_tensor_through_dlpack() {
    use cuda_attr::dlpack::{Consumer, Tensor};

    fail_every_call(|device| {
        let (ours, theirs) = (stream(device)?, stream(device)?);
        let (source, mut gpu) = (device.register(vec![7_u8; 64])?, device.alloc(64)?);
        copy_batch([(&source, &mut gpu)], &ours, AccessOrder::Any)?;
        let exported =
            Tensor::new(gpu, Layout::contiguous(&[64])?)?.export(&Consumer::from(&theirs))?;
        // SAFETY: the tensor is exported for `theirs`.
        let imported = unsafe { Tensor::<u8>::import(exported, &theirs) }?;
        assert_eq!(imported.view().to_vec(&ours)?, [7; 64]);
        device.compute_capability().map(drop)
    });
}

#[test]
fn buffers_on_several_streams() {
    fail_every_call(|device| {
        let (first, second) = (stream(device)?, stream(device)?);
        let (mut host, mut gpu) = (device.alloc_pinned::<u8>(64)?, device.alloc::<u8>(64)?);
        let (mut managed, mut registered) =
            (device.alloc_managed::<u8>(64)?, device.register(vec![0_u8; 64])?);
        host.as_mut_slice()?.fill(1);
        host.copy_to_with(&mut gpu, &first, ANY)?;
        gpu.copy_to_with(&mut managed, &first, ANY)?;
        gpu.copy_to(&mut registered, &second)?;
        gpu.copy_from_slice(&[2; 64], &second)?;
        second.prefetch(&[(managed.as_bytes(), Location::Host)])?;
        assert_eq!((managed.as_slice()?, gpu.to_vec(&first)?), (&[1; 64][..], vec![2; 64]));
        assert_eq!(registered.into_vec()?, [1; 64]);
        host.copy_to(&mut gpu, &second).map(drop)
    });
}

#[test]
fn batches_boxes_and_arrays() {
    fail_every_call(|device| {
        let stream = stream(device)?.with_batch_limit(NonZeroUsize::new(2).unwrap());
        let (host, mut gpu, mut array) =
            (device.alloc_pinned::<u8>(64)?, device.alloc(64)?, device.alloc_array(&[2, 4, 4])?);
        let (cube, mut batch) = (Layout::contiguous(&[2, 4, 4])?, Batch::new());
        host.copy_blocks_to(&mut gpu, 16, &PAIRS, &stream, ANY)?;
        PAIRS.iter().try_for_each(|&(from, to)| batch.push((0, from), (0, to), 1, ANY))?;
        batch.submit(&[host.as_bytes()], &mut [gpu.as_bytes_mut()], &stream)?;
        host.copy_strided_to(&mut gpu, cube, cube.permute(&[0, 2, 1])?, &stream, ANY)?;
        array.copy_from(&gpu, cube, &[0; 3], &stream, ANY).map(drop)
    });
}

#[test]
fn scopes_and_short_lived_sources() {
    fail_every_call(|device| {
        let (stream, mut gpu, other) =
            (stream(device)?, device.alloc::<u8>(70_000)?, stream(device)?);
        let (input, mut output) = (vec![1; 70_000], vec![0; 70_000]);
        let scope = stream.scope(|scope| {
            scope.lend(&input)?.copy_to_with(&mut gpu, &stream, DURING)?;
            gpu.copy_to_with(&mut scope.lend_mut(&mut output)?, &other, ANY)
        });
        // Registering and releasing a range makes the simulator look for work that still uses it.
        let raw = scope.and_then(|_| {
            // SAFETY: the source is short-lived, and the call waits for the copy.
            unsafe {
                raw::copy(
                    input.as_ptr() as u64,
                    gpu.address(),
                    70_000,
                    Direction::UNKNOWN,
                    &stream,
                    DURING,
                )
            }
        });
        let checked =
            [input, output].into_iter().try_for_each(|vec| device.register(vec).map(drop));
        raw.map(drop).and(checked.map_err(Error::from))
    });
}

#[test]
fn the_mover() {
    fail_every_call(|device| {
        let config = MoverConfig::new()
            .threads(0)
            .pinned_bytes(64 << 10)
            .kernel_min_entries(2)
            .staging_min_bytes(1);
        let (mover, stream, bytes) =
            (Mover::new(device, config)?, stream(device)?, vec![1; 20_000]);
        mover.kernel_error().cloned().map_or(Ok(()), Err)?;
        let (queue, mut first, mut second) =
            (mover.on(&stream)?, device.alloc::<u8>(20_000)?, device.alloc(20_000)?);
        stream.scope(|scope| {
            scope.lend(&bytes)?.copy_blocks_to(&mut first, 5000, &PAIRS, &queue, ANY)
        })?;
        first.copy_blocks_to(&mut second, 5000, &PAIRS, &queue, ANY)?;
        assert_eq!(second.to_vec(&queue)?, bytes);
        second.copy_blocks_to(&mut first, 5000, &PAIRS, &queue, ANY).map(drop)
    });
}

#[test]
fn the_ring_and_mixed_batches() {
    fail_every_call(|device| {
        let config = MoverConfig::new().threads(0).ring_bytes(16 << 10).ring_min_run_bytes(64);
        let (mover, stream) = (Mover::new(device, config)?, stream(device)?);
        mover.kernel_error().cloned().map_or(Ok(()), Err)?;
        let (mut host, mut gpu) = (device.alloc_pinned::<u8>(20_000)?, device.alloc::<u8>(20_000)?);
        let (queue, rows) = (mover.on(&stream)?, Layout::contiguous(&[100, 100])?);
        let pairs = Vec::from_iter((0..20).map(|block| (block, 19 - block)));
        assert_eq!(
            host.copy_blocks_to(&mut gpu, 1000, &pairs, &queue, ANY)?.method(),
            Method::Ring
        );
        let (transpose, small) = ((rows.permute(&[1, 0])?, rows), Layout::new(&[8], &[2], 10_000)?);
        assert_eq!(
            gpu.copy_strided_to(&mut host, transpose.0, rows, &queue, ANY)?.method(),
            Method::Ring
        );
        gpu.copy_strided_batch_to(&mut host, &[transpose, (small, small)], &queue, ANY).map(drop)
    });
}

#[test]
fn a_staged_upload_that_is_converted_in_the_ring() {
    fail_every_call(|device| {
        let config = MoverConfig::new()
            .threads(0)
            .pinned_bytes(64 << 10)
            .ring_bytes(64 << 10)
            .ring_min_run_bytes(64);
        let (mover, stream) = (Mover::new(device, config)?, stream(device)?);
        mover.kernel_error().cloned().map_or(Ok(()), Err)?;
        let mut gpu = device.alloc::<f32>(100)?;
        device.wrap_slice(&[7_u8; 100])?.converted()?.copy_to(&mut gpu, &mover.on(&stream)?)?;
        assert_eq!(gpu.to_vec(&stream)?, [7.0; 100]);
        Ok(())
    });
}

#[test]
fn a_gentle_download() {
    fail_every_call(|device| {
        let mover = Mover::new(
            device,
            MoverConfig::new().threads(0).link_turn_bytes(512).gentle_downloads(true),
        )?;
        mover.kernel_error().cloned().map_or(Ok(()), Err)?;
        let (gpu, mut host) = (device.alloc::<u8>(1024)?, device.alloc_pinned(1024)?);
        gpu.copy_to(&mut host, &mover.on(&stream(device)?)?).map(drop)
    });
}

#[test]
fn turns_that_are_timed() {
    fail_every_call(|device| {
        let mover = Mover::new(device, MoverConfig::new().threads(0).max_thread_blocks(0))?;
        let stream = stream(device)?;
        let (host, mut gpu) = (device.alloc_pinned::<u8>(7 << 20)?, device.alloc(7 << 20)?);
        for _ in 0..2 {
            host.copy_to(&mut gpu, &mover.on(&stream)?)?;
            stream.synchronize()?;
        }
        Ok(())
    });
}

#[test]
fn copies_in_turns_on_two_streams() {
    fail_every_call(|device| {
        let mover = Mover::new(device, MoverConfig::new().threads(0).link_turn_bytes(512))?;
        mover.kernel_error().cloned().map_or(Ok(()), Err)?;
        let (first, second) = (stream(device)?, stream(device)?);
        let mut host = device.alloc_pinned::<u8>(1024)?;
        let (mut gpu, mut other) = (device.alloc::<u8>(1024)?, device.alloc::<u8>(1024)?);
        host.copy_to(&mut gpu, &mover.on(&first)?)?;
        host.copy_to(&mut other, &mover.on(&second)?)?;
        let rows = Layout::new(&[3, 300], &[320, 1], 0)?;
        gpu.copy_strided_to(&mut host, rows, rows, &mover.on(&second)?, ANY)?;
        let packed = Layout::contiguous(&[2; 10])?;
        let turned = packed.permute(&Vec::from_iter((0..10).rev()))?;
        gpu.copy_strided_to(&mut other, turned, packed, &mover.on(&first)?, ANY).map(drop)
    });
}

#[test]
fn a_packed_pool_through_the_ring_and_by_kernel() {
    fail_every_call(|device| {
        let config = MoverConfig::new().threads(0).ring_bytes(16 << 10).ring_min_run_bytes(2000);
        let (mover, stream) = (Mover::new(device, config)?, stream(device)?);
        mover.kernel_error().cloned().map_or(Ok(()), Err)?;
        let mut cache = device.alloc::<half::bf16>(2 * 2 * 1024)?;
        cache.fill(half::bf16::E, &stream)?;
        let gpu = BlockPool::new(vec![cache], Geometry::layer_major(2, 2, 1024))?;
        let (host, queue) = (BlockPool::packed(device, 2, 2, 1024)?, mover.on(&stream)?);
        assert_eq!(
            gpu.copy_to(&host, &[(0, 1), (1, 0)], &queue, ANY)?.route().method(),
            Method::Ring
        );
        assert_eq!(
            host.layers(1..)?.copy_to(&gpu.layers(..1)?, &[(0, 0)], &queue, ANY)?.route().method(),
            Method::Kernel
        );
        assert_eq!(host.read_block(1)?.layer(1)?, [half::bf16::E; 1024]);
        Ok(())
    });
}

#[test]
fn layouts_and_files() {
    fail_every_call(|device| {
        let config = MoverConfig::new().threads(0).pinned_bytes(64 << 10);
        let (mover, stream, bytes) =
            (Mover::new(device, config)?, stream(device)?, pattern(1, 10_000));
        mover.kernel_error().cloned().map_or(Ok(()), Err)?;
        let (queue, rows) = (mover.on(&stream)?, Layout::contiguous(&[100, 100])?);
        let (mut first, mut second) = ([device.alloc::<u8>(10_000)?], [device.alloc(10_000)?]);
        let (columns, file, mut batch) =
            (rows.permute(&[1, 0])?, tempfile::tempfile().unwrap(), FileBatch::new());
        stream.scope(|scope| {
            scope.lend(&bytes)?.copy_strided_to(&mut first[0], columns, rows, &queue, ANY)
        })?;
        batch.push((0, 0), (0, 0), 10_000)?;
        batch.write(&[&file], &first, &queue, |_| Continue(()))?;
        batch.read(&[&file], &mut second, &queue, |_| Continue(()))?;
        second[0].copy_strided_to(&mut first[0], columns, rows, &queue, ANY)?;
        assert_eq!(first[0].to_vec(&stream)?, bytes);
        let (pixels, planes) =
            (Layout::new(&[3, 1600], &[1, 3], 0)?, Layout::contiguous(&[3, 1600])?);
        first[0].copy_strided_to(&mut second[0], pixels, planes, &queue, ANY)?;
        let (sparse, packed) =
            (Layout::new(&[800, 4], &[12, 1], 0)?, Layout::contiguous(&[800, 4])?);
        first[0].copy_strided_to(&mut second[0], sparse, packed, &queue, ANY)?;
        second[0].copy_strided_to(&mut first[0], columns, rows, &queue, ANY).map(drop)
    });
}

#[test]
fn pools_and_deferred_releases() {
    fail_every_call(|device| {
        let (first, second) = (stream(device)?, stream(device)?);
        let (gpu, host) = (device.new_device_pool(2048)?, device.new_pinned_pool(1024)?);
        for (len, stream, other) in
            [(600, &first, &second), (600, &second, &first), (9, &first, &second)]
        {
            let uploaded = gpu.alloc_from_slice(&vec![7_u8; len], stream)?;
            let (_zeros, downloaded) =
                (gpu.alloc::<u8>(len, other)?, host.alloc_from(&uploaded, other)?);
            assert_eq!(downloaded.as_slice()?, vec![7; len]);
            drop((
                device.alloc_managed::<u8>(len)?,
                device.alloc_array::<u8>(&[4])?,
                device.alloc::<u8>(1)?,
            ));
        }
        gpu.trim().and(host.stats())?;
        drop((gpu.alloc::<u8>(1, &first)?, device.alloc_pinned_large::<u8>(1, None)?));
        device.trim();
        Ok(())
    });
}

#[test]
fn block_pools() {
    fail_every_call(|device| {
        let (first, second, geometry) =
            (stream(device)?, stream(device)?, Geometry::layer_major(2, 4, 8));
        let gpu = BlockPool::new(vec![device.alloc::<u8>(64)?], geometry)?;
        let host = BlockPool::new(vec![device.alloc_pinned::<u8>(64)?], geometry)?;
        host.write_block(0)?.layer_mut(1)?.fill(1);
        // After a failure the program goes on, so that what the failed call displaced still counts.
        let up = host.copy_to(&gpu, &PAIRS, &first, ANY);
        let within = gpu.copy_to(&gpu, &[(0, 1), (3, 2)], &second, ANY);
        let own = gpu.enqueue(&first, &[0], &[1], drop);
        let down = gpu.copy_to(&host, &PAIRS, &second, ANY);
        let read = host.write_block(1).and_then(|guard| Ok(guard.layer(1)?[0]));
        up.and(within).and(own).and(down)?.wait()?;
        assert_eq!(read?, 1);
        host.try_read_block(2)?;
        host.copy_to(&gpu, &PAIRS, &first, ANY).map(drop)
    });
}

#[test]
fn layers_of_block_pools_with_a_backlog() {
    fail_every_call(|device| {
        let (streams, geometry) =
            ([stream(device)?, stream(device)?], Geometry::layer_major(2, 4, 1));
        let pool = BlockPool::new(vec![device.alloc::<u8>(8)?], geometry)?;
        let copy = |step: usize| {
            let layers = pool.layers([0..1, 1..2, 0..2][step % 3].clone())?;
            let transfer = layers.copy_to(&layers, &[PAIRS[step % 4]], &streams[step % 2], ANY)?;
            streams[0].wait_transfer(&transfer)
        };
        // After a failure the program goes on, so that the work before the failed call still counts.
        Vec::from_iter((0..27).map(copy)).into_iter().collect()
    });
}

/// Threads poll, so the calls differ from run to run. A restore must give the right bytes or an error.
#[test]
fn pools_in_files() {
    let attempt = |fault: Option<Fault>| {
        let driver = Driver::simulated(with_kernels(Config::default())).unwrap();
        let (simulator, is_faulty) = (driver.simulator().unwrap(), fault.is_some());
        let scenario = |device: Device| {
            let (geometry, file) =
                (Geometry::layer_major(1, 4, 5000), tempfile::tempfile().unwrap());
            file.set_len(20_000).unwrap();
            let (mover, stream) = (
                Mover::new(&device, MoverConfig::new().threads(1).pinned_bytes(64 << 10))?,
                stream(&device)?,
            );
            let (disk, gpu) = (
                BlockPool::in_files(&device, vec![file], geometry)?,
                BlockPool::new(vec![device.alloc(20_000)?], geometry)?,
            );
            let (host, queue) = (
                BlockPool::new(vec![device.register(pattern(1, 20_000))?], geometry)?,
                mover.on(&stream)?,
            );
            simulator.set_fault(fault);
            host.copy_to(&disk, &PAIRS, &queue, ANY)?;
            disk.copy_to(&gpu, &PAIRS, &queue, ANY)?;
            gpu.copy_to(&disk, &[(0, 0)], &queue, ANY)?;
            disk.copy_to(&host, &[(0, 2)], &queue, ANY)?;
            host.copy_to(&gpu, &[(2, 3)], &stream, ANY)?;
            gpu.copy_to(&host, &[(3, 1)], &queue, ANY)?;
            Ok::<_, Error>(host.read_block(1)?.layer(0)? == pattern(1, 5000))
        };
        let outcome = driver.device(0).and_then(scenario);
        assert!(outcome.clone().unwrap_or(is_faulty), "{outcome:?}");
        assert_eq!(simulator.problems(), [], "{outcome:?}");
        simulator.calls("")
    };
    let (once, for_good) = (
        Fault::new(CUresult::CUDA_ERROR_UNKNOWN),
        Fault::new(CUresult::CUDA_ERROR_ILLEGAL_ADDRESS),
    );
    for call in 0..attempt(None).min(1000) {
        for fault in [once.clone(), once.clone().after_enqueuing(), for_good.clone()] {
            attempt(Some(fault.after(call)));
        }
    }
}

#[test]
fn owners_wrapped_slices_and_lists() {
    fail_every_call(|device| {
        let (mover, stream, bytes) =
            (Mover::new(device, MoverConfig::new().threads(0))?, stream(device)?, pattern(1, 64));
        mover.kernel_error().cloned().map_or(Ok(()), Err)?;
        let (host, mut gpu) = (
            device.register_read_only::<u8>(std::sync::Arc::new(bytes.clone()))?,
            device.alloc(64)?,
        );
        let (slice, rows) = (device.wrap_slice(&bytes)?, Layout::contiguous(&[8, 8])?);
        slice.copy_blocks_to(&mut gpu, 16, &PAIRS, &stream, ANY)?;
        slice.copy_strided_to(&mut gpu, rows, rows, &stream, ANY)?;
        host.copy_indexed_to(
            &mut gpu,
            16,
            DevicePairs::gather(&device.alloc::<i64>(2)?),
            &mover.on(&stream)?,
        )?;
        let pool = BlockPool::new(vec![gpu], Geometry::layer_major(1, 4, 16))?;
        pool.copy_to(&pool, &[(0, 3)], &stream, ANY)?;
        assert_eq!(pool.into_buffers()?[0].to_vec(&stream)?[48..], bytes[..16]);
        device.residence_of(host.address()).map(drop)
    });
}

#[test]
fn parts_and_fills() {
    fail_every_call(|device| {
        let (first, second) = (stream(device)?, stream(device)?);
        let mut pooled = device.new_device_pool(1024)?.alloc::<u16>(64, &first)?;
        let (mut gpu, mut host) = (device.alloc::<u16>(80_000)?, device.register(vec![0_u16; 64])?);
        let (mut rest, mut back) = (gpu.split_off(32)?, host.split_off(32)?);
        rest.fill(0x0102, &first)?;
        gpu.fill(0x0303, &second)?;
        gpu.copy_to(&mut pooled.split_off(32)?, &second)?;
        gpu.copy_to(&mut back, &first).map(drop)
    });
}

#[test]
fn plans_and_indices() {
    fail_every_call(|device| {
        let (mover, stream) = (
            Mover::new(device, MoverConfig::new().threads(0).kernel_min_entries(2))?,
            stream(device)?,
        );
        mover.kernel_error().cloned().map_or(Ok(()), Err)?;
        let queue = mover.on(&stream)?;
        let (host, mut gpu, pairs) =
            ([device.alloc_pinned::<u8>(64)?], [device.alloc(64)?], device.alloc(2)?);
        let plan = Plan::blocks(&host[0], &gpu[0], 16, &PAIRS, &queue, ANY)?;
        plan.submit(&host, &mut gpu, &queue)?;
        gpu[0].copy_indexed_within(16, DevicePairs::new(&pairs), &queue)?;
        Ok(())
    });
}

/// The capture's own calls are not ours, so only the calls inside it are failed.
#[test]
fn entering_a_graph() {
    for call in 0.. {
        let driver = Driver::simulated(with_kernels(Config::default())).unwrap();
        let simulator = driver.simulator().unwrap();
        let scenario = |device: Device| {
            let (mover, stream) =
                (Mover::new(&device, MoverConfig::new().threads(0))?, stream(&device)?);
            let (mut gpu, pairs) = (device.alloc::<u8>(64)?, device.alloc(2)?);
            // A failed wait for the zeroing would become a wait for the context, which ruins a capture.
            _ = (gpu.address(), pairs.address());
            // SAFETY: the graph is never launched.
            let queue = unsafe { mover.on(&stream)?.capturable() };
            let captured = Graph::capture(&stream, || {
                simulator.set_fault(Some(Fault::new(CUresult::CUDA_ERROR_UNKNOWN).after(call)));
                let result = gpu.copy_indexed_within(16, DevicePairs::new(&pairs), &queue);
                simulator.set_fault(None);
                result.map(drop)
            });
            captured.map(drop).and(device.synchronize())
        };
        let failed =
            driver.device(0).and_then(scenario).is_err() | !driver.take_drop_errors().is_empty();
        assert_eq!(
            (simulator.problems(), simulator.live_resources()),
            (vec![], vec![]),
            "call {call}"
        );
        if !failed {
            return assert!(call > 4);
        }
    }
}

/// cudarc keeps some errors to itself and panics on others, so this checks only that nothing races.
#[test]
fn slices_and_views_of_cudarc() {
    let attempt = |fault: Option<Fault>| {
        on_system_driver(Config::default(), |simulator| {
            let (simulator, theirs) =
                (simulator?, CudaContext::new(0).unwrap().new_stream().unwrap());
            let [mut lent, moved] =
                [1, 2].map(|seed| theirs.clone_htod(&pattern(seed, 8)).unwrap());
            let stream = Device::try_from(theirs.context()).unwrap().new_stream().unwrap();
            let (before, is_faulty) = (simulator.calls(""), fault.is_some());
            simulator.set_fault(fault);
            let scenario = || {
                DeviceBuffer::try_from(moved).map_err(Error::from).and_then(|mut buffer| {
                    stream.scope(|scope| {
                        buffer.copy_to(&mut lend_mut(&scope, lent.as_view_mut())?, &stream)
                    })?;
                    let _ = with_view_mut(&mut buffer, &theirs, |mut view| {
                        theirs.memset_zeros(&mut view)
                    })?;
                    stream.scope(|scope| {
                        lend(&scope, lent.as_view())?.copy_to(&mut buffer, &stream)
                    })?;
                    scope_without_waiting(&stream, |scope| {
                        buffer.copy_to(&mut lend_mut(&scope, lent.as_view_mut())?, &stream)
                    })?;
                    let home = Stream::try_from(&theirs)?;
                    let _ = with_views(&home, |views| {
                        Ok(theirs.memset_zeros(&mut views.write(&mut buffer)?))
                    })?;
                    scope_without_waiting(&stream, |scope| {
                        lend(&scope, lent.as_view())?.copy_to(&mut buffer, &stream)
                    })?;
                    let slice = cudarc::driver::CudaSlice::try_from(buffer)?;
                    stream.scope(|scope| lend(&scope, slice.as_view())?.to_vec(&stream))
                })
            };
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(scenario))
                .ok()
                .and_then(Result::ok);
            assert!(outcome.map_or(is_faulty, |found| found == pattern(2, 8)));
            simulator.set_fault(None);
            stream.device().driver().take_drop_errors();
            Some(simulator.calls("") - before)
        })
    };
    for call in 0..attempt(None).unwrap_or(0) {
        attempt(Some(Fault::new(CUresult::CUDA_ERROR_UNKNOWN).after(call)));
    }
}

#[test]
fn an_error_that_may_be_synchronous_does_not_end_a_scope_early() -> Result<()> {
    let driver = Driver::simulated(Config::default())?;
    let (simulator, device) = (driver.simulator().unwrap(), driver.device(0)?);
    let (stream, gpu, mut found) = (device.new_stream()?, device.alloc::<u8>(4)?, [1; 4]);
    let ended = stream.scope(|scope| {
        gpu.copy_to(&mut scope.lend_mut(&mut found)?, &stream)?;
        simulator.set_fault(Some(Fault::new(CUresult(911)).on("cuEventSynchronize")));
        Ok(())
    });
    assert_eq!((ended.unwrap_err().code(), found), (Some(CUresult(911)), [0; 4]));
    assert_eq!(simulator.calls("cuCtxSynchronize"), 1);
    Ok(())
}

#[test]
fn events_peers_and_queries() {
    fail_every_call(|device| {
        let (stream, peer) = (stream(device)?, device.driver().device(1)?);
        device.enable_peer_access(&peer)?;
        let (start, theirs, mut ours) =
            (stream.record_event()?, peer.alloc::<u8>(8)?, device.alloc(8)?);
        theirs.copy_to(&mut ours, &stream)?;
        stream.enqueue(&[ours.as_bytes()], &mut [], |_| ())?;
        let end = stream.record_event()?;
        peer.new_stream()?.wait_event(&end)?;
        end.wait_timeout(Duration::ZERO)?;
        end.duration_since(&start)?;
        device.driver().atomic_facts()?;
        // SAFETY: both handles outlive their borrows.
        unsafe {
            Stream::borrow_raw(
                &Device::borrow_raw(device.driver(), device.as_raw())?,
                stream.as_raw(),
            )
        }?
        .synchronize()
    });
}

#[test]
fn memory_whose_work_cannot_be_proved_finished_is_leaked_with_its_context() -> Result<()> {
    let driver = Driver::simulated(Config::default())?;
    let (simulator, device) = (driver.simulator().unwrap(), driver.device(0)?);
    let (host, mut gpu) = (device.register(vec![1_u8; 100])?, device.alloc(100)?);
    host.copy_to(&mut gpu, &device.new_stream()?)?;
    for buffer in [Box::new(host) as Box<dyn Send>, Box::new(gpu)] {
        simulator.set_fault(Some(
            Fault::new(CUresult::CUDA_ERROR_UNKNOWN).on("cuEventSynchronize").for_good(),
        ));
        drop(buffer);
        simulator.set_fault(None);
    }
    drop(device);
    assert_eq!(
        simulator.calls("cuMemFree")
            + simulator.calls("cuMemHostUnregister")
            + simulator.calls("cuDevicePrimaryCtxRelease"),
        0
    );
    assert!(
        driver
            .take_drop_errors()
            .iter()
            .any(|error| matches!(error, Error::Driver { call: "cuEventSynchronize", .. }))
    );
    assert_eq!(driver.take_drop_errors(), []);
    Ok(())
}

#[test]
fn a_scope_that_cannot_prove_its_work_finished_aborts() -> Result<()> {
    const NAME: &str = "a_scope_that_cannot_prove_its_work_finished_aborts";
    if std::env::var_os("CUDA_ATTR_CHILD").is_none() {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", NAME, "--nocapture"]).env("CUDA_ATTR_CHILD", "1");
        let child = command.output().unwrap();
        assert_eq!(std::os::unix::process::ExitStatusExt::signal(&child.status), Some(6));
        assert!(
            String::from_utf8_lossy(&child.stderr)
                .contains("the GPU may still be using borrowed memory")
        );

        // Failing to print the reason must not turn the abort into a panic.
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let child = command.stderr(writer).output().unwrap();
        assert_eq!(std::os::unix::process::ExitStatusExt::signal(&child.status), Some(6));
        return Ok(());
    }
    let device = Driver::simulated(Config::default())?.device(0)?;
    let (stream, mut gpu, slice) = (device.new_stream()?, device.alloc::<u8>(8)?, [0; 8]);
    stream.scope(|scope| {
        scope.lend(&slice)?.copy_to_with(&mut gpu, &stream, ANY)?;
        device
            .driver()
            .simulator()
            .unwrap()
            .set_fault(Some(Fault::new(CUresult::CUDA_ERROR_UNKNOWN).for_good()));
        Ok(())
    })
}

#[test]
fn a_vec_that_may_still_be_registered_is_not_given_back() -> Result<()> {
    let device = Driver::simulated(Config::default())?.device(0)?;
    let (simulator, vec) = (device.driver().simulator().unwrap(), vec![7_u8; 100]);
    let (pointer, fault) = (vec.as_ptr(), Fault::new(CUresult::CUDA_ERROR_UNKNOWN));
    simulator.set_fault(Some(fault.on("cuMemHostGetDevicePointer").for_good()));
    let Rejected { value, .. } = device.register(vec).unwrap_err();
    assert!(value == [7; 100] && value.as_ptr() != pointer);
    Ok(())
}

#[test]
fn waits_that_fail_for_good_are_errors_unless_the_gpu_was_given_lent_memory() -> Result<()> {
    type Case = fn(&mut DeviceBuffer<u8>, &Stream, &Mover) -> Result<()>;
    let cases: [Case; 5] = [
        |gpu, stream, _| gpu.to_vec(stream).map(drop),
        |gpu, stream, mover| gpu.to_vec(&mover.on(stream)?).map(drop),
        // These slices are staged, so the GPU never sees them.
        |gpu, stream, mover| {
            gpu.copy_to_slice(&mut vec![0; gpu.len()], &mover.on(stream)?).map(drop)
        },
        |gpu, stream, mover| {
            let slice = vec![0; gpu.len()];
            stream.scope(|scope| scope.lend(&slice)?.copy_to(gpu, &mover.on(stream)?).map(drop))
        },
        // The ring's helper stream cannot be joined.
        |gpu, stream, mover| {
            let (host, pairs) = (
                stream.device().alloc_pinned(gpu.len())?,
                Vec::from_iter((0..512).map(|at| (at, 511 - at))),
            );
            host.copy_blocks_to(gpu, 4096, &pairs, &mover.on(stream)?, CopyAttributes::new())?;
            stream.synchronize()
        },
    ];
    for (case, failing) in cases
        .iter()
        .flat_map(|case| ["cuEventSynchronize", "cuStreamWaitEvent"].map(|call| (case, call)))
    {
        for calls_before in 0..4 {
            let device = Driver::simulated(Config::default())?.device(0)?;
            let mover = Mover::new(&device, MoverConfig::new().ring_bytes(1 << 20))?;
            let (stream, mut gpu) = (device.new_stream()?, device.alloc::<u8>(2 << 20)?);
            let simulator = device.driver().simulator().unwrap().clone();
            simulator.set_fault(Some(
                Fault::new(CUresult::CUDA_ERROR_UNKNOWN).on(failing).after(calls_before).for_good(),
            ));
            let result = case(&mut gpu, &stream, &mover);
            let is_struck = device.name().is_err();
            // A fault that strikes only in a drop goes to the drop errors.
            let is_reported = result.is_err() || !device.driver().take_drop_errors().is_empty();
            assert_eq!(is_reported, is_struck, "{failing} after {calls_before}");
            drop((gpu, mover, stream, device));
            assert_eq!(simulator.problems(), []);
        }
    }
    Ok(())
}

#[test]
fn a_slice_that_had_no_pinned_memory_is_no_reason_to_abort() -> Result<()> {
    let device = Driver::simulated(Config::default().memory_bytes(1 << 20))?.device(0)?;
    let (stream, mut gpu) = (device.new_stream()?, device.alloc::<u8>(8)?);
    let fault = Fault::new(CUresult::CUDA_ERROR_UNKNOWN).on("cuEventSynchronize").for_good();
    device.driver().simulator().unwrap().set_fault(Some(fault));
    assert_eq!(
        gpu.copy_from_slice(&[1; 8], &stream).unwrap_err().code(),
        Some(CUresult::CUDA_ERROR_UNKNOWN)
    );
    Ok(())
}
