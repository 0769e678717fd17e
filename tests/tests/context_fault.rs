//! A context fault. It poisons a real process, so it has a test binary of its own.

use std::time::Duration;

use cuda_attr::sim::{Config, Fault};
use cuda_attr::sys::CUresult;
use cuda_attr::{CopyAttributes, Result};
use cuda_attr_tests::{Rig, on_gpu};
use futures_lite::future::{block_on, poll_once};

#[test]
fn a_fault_wakes_the_waiter_ends_the_scope_and_fails_the_drops() -> Result<()> {
    let rig = if on_gpu() { Rig::gpu() } else { Rig::simulated(Config::default()) };
    let (stream, gpu, mut slice) = (rig.stream()?, rig.device.alloc::<u8>(64)?, [1; 64]);
    let mut host = rig.device.alloc_pinned(64)?;
    let is_fault = |result: Result<()>| {
        result.is_err_and(|it| it.code().is_some_and(CUresult::is_context_fault))
    };

    let scope = stream.scope(|scope| {
        rig.kernels.stall(&stream, Duration::from_millis(500));
        if on_gpu() {
            // SAFETY: the kernel takes no arguments.
            unsafe { rig.kernels.launch(c"fault", [1, 1], stream.as_raw(), &mut []) };
        }
        gpu.copy_to(&mut host, &stream)?;
        gpu.copy_to_with(&mut scope.lend_mut(&mut slice)?, &stream, CopyAttributes::new())?;
        let mut completion = stream.record_event()?.into_future();
        assert!(block_on(poll_once(&mut completion)).is_none());
        if let Some(simulator) = rig.driver.simulator() {
            simulator.set_fault(Some(Fault::new(CUresult::CUDA_ERROR_LAUNCH_FAILED).for_good()));
            assert!(is_fault(stream.synchronize()));
        }
        assert!(is_fault(block_on(completion)));
        Ok(())
    });
    assert!(is_fault(scope) && is_fault(host.as_slice().map(drop)));
    assert_eq!(slice, [1; 64]);

    rig.driver.take_drop_errors();
    drop(gpu);
    assert!(is_fault(Err(rig.driver.take_drop_errors().remove(0))));
    Ok(())
}
