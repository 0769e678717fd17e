//! The simulator notices the misuse that the other tests trust it to notice.

use std::ptr;

use cuda_attr::raw::{self, Direction};
use cuda_attr::sim::{Config, Fault, Problem, Timing};
use cuda_attr::sys::CUresult;
use cuda_attr::{AccessOrder, CopyAttributes, Device, Driver, Policy, Result, Stream};
use cuda_attr_tests::cu;
use cuda_attr_tests::graph::Graph;

const NONE: CopyAttributes = CopyAttributes::new();

/// Gives `misuse` two streams and three idle buffers of 8 bytes, and returns what was noticed.
fn problems(
    timing: Timing,
    misuse: impl Fn(&Device, &[Stream; 2], [u64; 3]) -> Result<()>,
) -> Result<Vec<Problem>> {
    let device = Driver::simulated(Config::default().timing(timing))?.device(0)?;
    let buffers = [device.alloc::<u8>(8)?, device.alloc(8)?, device.alloc(8)?];
    device.synchronize()?;
    misuse(
        &device,
        &[device.new_stream()?, device.new_stream()?],
        buffers.each_ref().map(|buffer| buffer.address()),
    )?;
    device.synchronize()?;
    Ok(device.driver().simulator().unwrap().problems())
}

fn copy(src: u64, dst: u64, stream: &Stream, attributes: CopyAttributes) -> Result<()> {
    // SAFETY: the simulator keeps its own memory alive under queued work.
    unsafe { raw::copy(src, dst, 8, Direction::UNKNOWN, stream, attributes) }.map(drop)
}

#[test]
fn unordered_accesses_are_races_however_early_they_ran() -> Result<()> {
    for timing in [Timing::Late, Timing::Early, Timing::Shuffled(1)] {
        // After a copy from 0 to 1: read after write, write after read, write after write, two reads.
        for ((from, to), races) in [((1, 2), true), ((2, 0), true), ((2, 1), true), ((0, 2), false)]
        {
            for ordered in [false, true] {
                let found = problems(timing, |_, [first, second], at| {
                    copy(at[0], at[1], first, NONE)?;
                    if ordered {
                        second.wait_event(&first.record_event()?)?;
                    }
                    copy(at[from], at[to], second, NONE)
                })?;
                assert_eq!(matches!(found[..], [Problem::Race(_)]), races && !ordered, "{found:?}");
            }
        }
        let early = NONE.src_access_order(AccessOrder::Any);
        let found = problems(timing, |_, [stream, _], at| {
            copy(at[0], at[1], stream, NONE).and(copy(at[1], at[2], stream, early))
        })?;
        assert!(matches!(found[..], [Problem::Race(_)]));
    }
    Ok(())
}

#[test]
fn frees_under_work_stale_handles_and_leaks_are_reported() -> Result<()> {
    let found = problems(Timing::Early, |device, [stream, _], at| {
        let doomed = device.alloc::<u8>(8)?;
        let (address, handle) = (doomed.address(), device.new_stream()?.as_raw());
        device.synchronize()?;
        copy(address, at[0], stream, NONE)?;
        drop(doomed);
        assert!(copy(address, at[1], stream, NONE).is_err());
        // SAFETY: the simulator checks its handles.
        let code = unsafe { cu!(device.driver(), cuStreamGetCtx(handle, &mut ptr::null_mut())) };
        assert_ne!(code, CUresult::CUDA_SUCCESS);
        Ok(())
    })?;
    assert!(
        matches!(
            found[..],
            [Problem::UseAfterFree(_), Problem::UseAfterFree(_), .., Problem::Invalid(_)]
        ),
        "{found:?}"
    );

    let driver = Driver::simulated(Config::default())?;
    std::mem::forget(driver.device(0)?.alloc_pinned::<u8>(5)?);
    assert_eq!(
        driver.simulator().unwrap().live_resources(),
        ["5 bytes (Pinned)", "context reference", "stream"]
    );
    Ok(())
}

#[test]
fn a_context_fault_lasts_even_if_that_was_not_asked_for() -> Result<()> {
    let device = Driver::simulated(Config::default())?.device(0)?;
    let code = CUresult::CUDA_ERROR_ILLEGAL_ADDRESS;
    device.driver().simulator().unwrap().set_fault(Some(Fault::new(code)));
    for _ in 0..3 {
        assert_eq!(device.synchronize().unwrap_err().code(), Some(code));
    }
    Ok(())
}

#[test]
#[should_panic = "a fault cannot be a success"]
fn a_call_cannot_be_made_to_succeed_without_running() {
    let _ = Fault::new(CUresult::CUDA_SUCCESS);
}

#[test]
fn a_faulted_context_stays_dead_whatever_is_armed_later() -> Result<()> {
    let device = Driver::simulated(Config::default())?.device(0)?;
    let (stream, gpu) = (device.new_stream()?, device.alloc::<u8>(8)?);
    let (simulator, code) =
        (device.driver().simulator().unwrap(), CUresult::CUDA_ERROR_ILLEGAL_ADDRESS);
    simulator.set_fault(Some(Fault::new(code)));
    assert!(stream.synchronize().is_err());
    for later in [None, Some(Fault::new(CUresult::CUDA_ERROR_UNKNOWN).after_enqueuing())] {
        simulator.set_fault(later);
        assert_eq!(gpu.to_vec(&stream).unwrap_err().code(), Some(code));
    }
    Ok(())
}

#[test]
fn a_link_error_is_a_context_fault_and_no_reason_to_abort() -> Result<()> {
    let device = Driver::simulated(Config::default())?.device(0)?;
    let (stream, gpu) = (device.new_stream()?, device.alloc::<u8>(8)?);
    let fault = Fault::new(CUresult(220)).on("cuEventSynchronize").for_good();
    device.driver().simulator().unwrap().set_fault(Some(fault));
    assert_eq!(gpu.to_vec(&stream).unwrap_err().code(), Some(CUresult(220)));
    Ok(())
}

#[test]
fn a_graph_that_outlives_its_memory_is_noticed() -> Result<()> {
    let found = problems(Timing::Late, |device, [stream, _], [source, ..]| {
        let (stream, gone) = (stream.clone().with_policy(Policy::Plain), device.alloc::<u8>(8)?);
        let address = gone.address();
        // SAFETY: this is the misuse, and the simulator keeps freed memory for a while.
        let copy = || unsafe { raw::copy(source, address, 8, Direction::UNKNOWN, &stream, NONE) };
        let graph = Graph::capture(&stream, || copy().map(drop))?;
        drop(gone);
        // SAFETY: as above.
        unsafe { graph.launch() };
        stream.synchronize()
    })?;
    assert!(matches!(found[..], [Problem::UseAfterFree(_)]), "{found:?}");
    Ok(())
}

#[test]
fn an_attribute_that_is_not_modelled_is_refused() -> Result<()> {
    let device = Driver::simulated(Config::default())?.device(0)?;
    let (warp_size, mut value) = (cuda_attr::sys::CUdevice_attribute(10), -1);
    // SAFETY: `value` is writable.
    let code = unsafe { cu!(device.driver(), cuDeviceGetAttribute(&mut value, warp_size, 0)) };
    assert_eq!((code, value), (CUresult::CUDA_ERROR_INVALID_VALUE, -1));
    Ok(())
}

#[test]
fn a_kernel_reaches_another_devices_memory_only_with_peer_access() -> Result<()> {
    let linked = Config::default().devices(2).peer_link(0, 1, cuda_attr::sim::AtomicMasks::FULL);
    for has_access in [false, true] {
        let driver = Driver::simulated(cuda_attr_tests::with_kernels(linked.clone()))?;
        let (ours, theirs) = (driver.device(0)?, driver.device(1)?);
        if has_access {
            ours.enable_peer_access(&theirs)?;
        }
        let (stream, mut counter) = (ours.new_stream()?, theirs.alloc::<u32>(1)?);
        let (mut address, mut count) = (counter.address(), 1_usize);
        let (mut module, mut kernel) = (ptr::null_mut(), ptr::null_mut());
        let mut arguments = [(&raw mut address).cast(), (&raw mut count).cast()];
        // SAFETY: these are the kernel's arguments, and it keeps to the buffer.
        let code = stream.enqueue(&[], &mut [counter.as_bytes_mut()], |raw| unsafe {
            cuda_attr_tests::ok!(driver, cuModuleLoadData(&mut module, c"".as_ptr().cast()));
            cuda_attr_tests::ok!(
                driver,
                cuModuleGetFunction(&mut kernel, module, c"add_one".as_ptr())
            );
            cu!(
                driver,
                cuLaunchKernel(
                    kernel,
                    1,
                    1,
                    1,
                    1,
                    1,
                    1,
                    0,
                    raw,
                    arguments.as_mut_ptr(),
                    ptr::null_mut()
                )
            )
        })?;
        assert_eq!(code == CUresult::CUDA_SUCCESS, has_access);
        assert_eq!(driver.simulator().unwrap().problems().is_empty(), has_access);
    }
    Ok(())
}
