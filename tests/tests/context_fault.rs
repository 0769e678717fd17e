//! A context fault. It poisons a real process, so it has a test binary of its own.

use std::thread;
use std::time::Duration;

use cuda_attr::sim::{Config, Fault};
use cuda_attr::sys::CUresult;
use cuda_attr::{CopyAttributes, Result};
use cuda_attr_tests::{Rig, on_gpu};
use futures_lite::future::{block_on, poll_once};

const STALL: Duration = Duration::from_millis(600);

#[test]
fn a_fault_wakes_the_waiter_ends_the_scope_and_fails_the_drops() -> Result<()> {
    let rig = if on_gpu() { Rig::gpu() } else { Rig::simulated(Config::default()) };
    let (stream, gpu) = (rig.stream()?, rig.device.alloc::<u8>(1 << 20)?);
    let (mut host, mut slice) = (rig.device.alloc_pinned(1 << 20)?, vec![1; 1 << 20]);
    let is_fault = |result: Result<()>| {
        result.is_err_and(|error| error.code().is_some_and(CUresult::is_context_fault))
    };

    rig.kernels.stall(&stream, STALL);
    if on_gpu() {
        // SAFETY: the kernel takes no arguments.
        unsafe { rig.kernels.launch(c"fault", [1, 1], stream.as_raw(), &mut []) };
    }
    gpu.copy_to(&mut host, &stream)?;
    let mut completion = stream.record_event()?.into_future();
    assert!(block_on(poll_once(&mut completion)).is_none());

    let scope = thread::scope(|threads| {
        if let Some(simulator) = rig.driver.simulator() {
            threads.spawn(|| {
                thread::sleep(STALL / 6);
                simulator.set_fault(Some(Fault::new(CUresult::CUDA_ERROR_LAUNCH_FAILED)));
                assert!(is_fault(stream.synchronize()));
            });
        }
        stream.scope(|scope| {
            gpu.copy_to_with(&mut scope.lend_mut(&mut slice)?, &stream, CopyAttributes::new())
        })
    });
    // An attributed download would still be written, some time after its wait has failed.
    std::hint::black_box(&mut slice).fill(2);
    assert!(
        is_fault(scope.map(drop))
            && is_fault(block_on(completion))
            && is_fault(host.as_slice().map(drop))
    );
    thread::sleep(STALL / 2);
    assert!(std::hint::black_box(&slice).iter().all(|&byte| byte == 2));
    assert!(rig.driver.simulator().is_none_or(|simulator| simulator.problems().is_empty()));

    rig.driver.take_drop_errors();
    drop(gpu);
    assert!(is_fault(Err(rig.driver.take_drop_errors().remove(0))));
    Ok(())
}
