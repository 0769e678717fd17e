//! Other people's contexts, streams, memory and graphs.

use std::{ptr, thread};

use cuda_attr::raw::Direction;
use cuda_attr::sys::{CUcontext, CUstreamCaptureMode};
use cuda_attr_tests::kernels::with_context;

use crate::prelude::*;

fn current(driver: &Driver) -> CUcontext {
    let mut context = ptr::null_mut();
    // SAFETY: `context` is writable.
    unsafe { ok!(driver, cuCtxGetCurrent(&mut context)) };
    context
}

fn exercise(device: &Device, check: impl Fn()) -> Result<()> {
    let stream = device.new_stream()?.with_policy(Policy::Compatible);
    let bytes = pattern(1, 1 << 20);
    #[cfg(feature = "engine")]
    let mover = Mover::new(device, MoverConfig::new().threads(1))?;
    #[cfg(feature = "engine")]
    let queue = mover.on(&stream)?;
    #[cfg(not(feature = "engine"))]
    let queue = &stream;
    let (mut first, mut second) = (device.alloc(bytes.len())?, device.alloc(bytes.len())?);
    check();
    first.copy_from_slice_with(&bytes, &stream, ANY)?;
    check();
    first.copy_blocks_to(&mut second, 4096, &reversed(256), &queue, NONE)?;
    stream.record_event()?.synchronize()?;
    assert!(first.copy_to(&mut second.view_mut(1..)?, &stream).is_err());
    check();
    assert!(second.to_vec(&queue)? == reverse_blocks(&bytes, 4096));
    #[cfg(feature = "engine")]
    drop(mover);
    drop((first, second, stream));
    check();
    Ok(())
}

/// Runs `case` with a context that is not device 0's primary one.
fn with_other_context(case: impl Fn(&Rig, CUcontext) -> Result<()>) {
    simulated(Config::default().devices(2), |rig, _| {
        let other = rig.driver.device(1)?;
        with_context(&other, || case(rig, other.as_raw()))
    });
    if on_gpu() {
        Rig::gpu().run(|rig| {
            // SAFETY: the context is made current, used only by `case`, and destroyed.
            unsafe {
                let context = cudarc::driver::result::ctx::create_v3(0, 0).unwrap();
                case(rig, context.cast())?;
                cudarc::driver::sys::cuCtxDestroy_v2(context).result().unwrap();
            }
            Ok(())
        });
    }
}

#[test]
fn the_current_context_is_left_as_it_was_found() {
    each_rig(|rig| exercise(&rig.device, || assert!(current(&rig.driver).is_null())));
    with_other_context(|rig, other| {
        exercise(&rig.device, || assert_eq!(current(&rig.driver), other))
    });
}

#[test]
fn a_borrowed_context_works_and_is_not_released() {
    with_other_context(|rig, other| {
        // SAFETY: the context outlives all that is made here.
        let device = unsafe { Device::borrow_raw(&rig.driver, other) }?;
        assert_eq!(
            (device.as_raw(), device.ordinal()),
            (other, usize::from(rig.driver.simulator().is_some()))
        );
        exercise(&device, || ())?;
        let stream = device.new_stream()?;
        assert_error!(
            // SAFETY: the stream outlives the call.
            unsafe { Stream::borrow_raw(&rig.device, stream.as_raw()) },
            Error::WrongContext { .. }
        );
        Ok(())
    });
}

#[test]
fn a_borrowed_stream_may_be_destroyed_under_its_work() {
    each_rig(|rig| {
        let (owner, bytes) = (rig.stream()?, pattern(2, 1 << 17));
        let (host, mut gpu) = (pinned(rig, &bytes)?, rig.device.alloc(bytes.len())?);
        rig.stall(&owner);
        // SAFETY: the owner outlives the borrow.
        host.copy_to(&mut gpu, &unsafe { Stream::borrow_raw(&rig.device, owner.as_raw()) }?)?;
        drop(owner);
        assert!(gpu.to_vec(&rig.stream()?)? == bytes);
        Ok(())
    });
}

#[cfg(feature = "engine")]
#[test]
fn the_per_thread_stream_is_another_stream_on_each_thread() {
    each_rig(|rig| {
        // SAFETY: a default stream lives as long as its context.
        let stream = unsafe { Stream::borrow_raw(&rig.device, sys::CU_STREAM_PER_THREAD) }?
            .with_policy(Policy::Compatible);
        let bytes = pattern(3, 1 << 20);
        let (host, mut gpu) = (pinned(rig, &bytes)?, rig.device.alloc(bytes.len())?);
        rig.stall(&stream);
        let route = host.copy_to_with(&mut gpu, &stream, NONE)?;
        assert_eq!(
            route.method(),
            Policy::Compatible.method(&rig.driver, Feature::CopyWithAttributes)?
        );
        let found = thread::scope(|scope| {
            scope.spawn(|| gpu.to_vec(&rig.movers()[1].on(&stream)?)).join().unwrap()
        })?;
        assert!(found == bytes);
        Ok(())
    });
}

#[test]
fn borrowed_memory_is_checked_tracked_and_never_freed() {
    each_rig(|rig| {
        let (device, stream, bytes) = (&rig.device, rig.stream()?, pattern(4, 4096));
        let (gpu, managed) = (on_device(rig, &bytes)?, device.alloc_managed::<u8>(4096)?);
        let mut registered = device.register(vec![0_u8; 4096])?;
        let host = registered.as_mut_slice()?.as_mut_ptr();
        device.synchronize()?;
        // SAFETY: the owners outlive the borrows, and are not used under them.
        unsafe {
            let source = DeviceBuffer::<u8>::borrow_raw(device, gpu.address(), 4096)?;
            let mut middle = ManagedBuffer::borrow_raw(device, managed.address(), 4096)?;
            rig.stall(&stream);
            assert!(source.copy_to_with(&mut middle, &stream, ANY)?.kept_stream_order());
            middle.copy_to(&mut PinnedBuffer::borrow_raw(device, host, 4096)?, &rig.stream()?)?;

            let borrow = |address, len| DeviceBuffer::<u32>::borrow_raw(device, address, len);
            assert!(borrow(0, 0)?.is_empty());
            assert_error!(borrow(0, 1), Error::BadAddress { .. });
            assert_error!(borrow(gpu.address() + 2, 1), Error::BadAddress { .. });
            assert_error!(borrow(u64::MAX - 3, 2), Error::BadAddress { .. });
            assert_error!(
                borrow(gpu.address() + 4, 1024),
                Error::InvalidRange { end: 1024, len: 1023, .. }
            );
            assert_error!(
                borrow(managed.address(), 1),
                Error::WrongMemoryKind { found: MemoryKind::Managed, .. }
            );
            assert_error!(
                PinnedBuffer::borrow_raw(device, bytes.as_ptr().cast_mut(), 1),
                Error::WrongMemoryKind { found: MemoryKind::Pageable, .. }
            );
        }
        assert!(registered.as_slice()? == bytes && gpu.to_vec(&stream)? == bytes);
        Ok(())
    });
}

#[cfg(feature = "engine")]
#[test]
fn a_copy_during_capture_is_in_the_graph_or_an_error() {
    each_rig(|rig| {
        let (strict, bytes) = (rig.device.new_stream()?, pattern(5, 5 * 4096));
        let stream = strict.clone().with_policy(Policy::Compatible);
        let (mut host, mut gpu) =
            (pinned(rig, &[0; 5 * 4096])?, rig.device.alloc::<u8>(bytes.len())?);
        let (src, dst, moved) = (host.address(), gpu.address(), rig.movers()[1].on(&stream)?);
        let (event, mut graph, mut executable) =
            (stream.record_event()?, ptr::null_mut(), ptr::null_mut());
        let up = Direction::new(MemoryKind::Pinned, MemoryKind::Device);
        let page = |index: isize| {
            Layout::new(&[64, 64], &[64, 1], 4096 * index as usize).map(|layout| (layout, layout))
        };
        rig.device.synchronize()?;
        // SAFETY: the buffers outlive the graph, and are not used while it runs.
        unsafe {
            ok!(
                rig.driver,
                cuStreamBeginCapture_v2(
                    stream.as_raw(),
                    CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL
                )
            );
            let refusals = [
                host.copy_to(&mut gpu, &stream).map(drop),
                host.copy_blocks_to(&mut gpu, 8, &[(0, 0)], &moved, NONE).map(drop),
                gpu.copy_from_slice(&bytes, &stream).map(drop),
                stream.enqueue(&[], &mut [], |_| unreachable!()),
                stream.synchronize(),
                rig.device.new_device_pool(512)?.alloc::<u8>(1, &stream).map(drop),
                stream.record_event().map(drop),
                stream.wait_event(&event),
                raw::copy(src, dst, 8, up, &strict, NONE).map(drop),
                raw::copy(src, dst, 8, up, &stream, DURING).map(drop),
                raw::copy_batch(&[src], &[dst], &[8], up, &stream, &[DURING]).map(drop),
            ];
            refusals
                .into_iter()
                .for_each(|refusal| assert_error!(refusal, Error::Capturing { .. }));
            let routes = [
                raw::copy(src, dst, 4096, up, &stream, ANY)?,
                raw::copy_batch(&[src + 4096], &[dst + 4096], &[4096], up, &stream, &[NONE])?,
                raw::copy_batch(&[src + 8192], &[dst + 8192], &[4096], up, &moved, &[NONE])?,
                raw::copy_strided(src, dst, 1, &[page(3)?, page(4)?], up, &stream, NONE)?,
            ];
            assert_eq!(routes.map(|route| route.method()), [Method::Plain; 4]);
            // Work elsewhere, with its allocations and waits, does not ruin the capture.
            assert_eq!(on_device(rig, &[7])?.to_vec(&rig.stream()?)?, [7]);
            ok!(rig.driver, cuStreamEndCapture(stream.as_raw(), &mut graph));

            with_context(&rig.device, || {
                ok!(rig.driver, cuGraphInstantiateWithFlags(&mut executable, graph, 0))
            });
            for bytes in [bytes, pattern(6, 5 * 4096)] {
                host.as_mut_slice()?.copy_from_slice(&bytes);
                ok!(rig.driver, cuGraphLaunch(executable, stream.as_raw()));
                assert!(gpu.to_vec(&stream)? == bytes);
            }
            ok!(rig.driver, cuGraphExecDestroy(executable));
            ok!(rig.driver, cuGraphDestroy(graph));
        }
        Ok(())
    });
}
