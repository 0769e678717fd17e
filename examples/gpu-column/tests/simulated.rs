//! The simulator stands in for machines that we do not have, and reports any race or leak.

use cuda_attr::sim::{AtomicMasks, Config, Fault};
use cuda_attr::sys::CUresult;
use cuda_attr::{Driver, Result};
use gpu_column::{Column, Reduction, simulated};

fn driver(config: Config) -> Result<Driver> {
    Driver::simulated(simulated::with_stand_ins(config))
}

fn sum_across_streams(driver: &Driver, values: &[u64]) -> Result<(u64, Reduction)> {
    let device = driver.device(0)?;
    let mut column = Column::zeroed(&device, values.len())?;
    column.write(values, &device.new_stream()?)?;
    Ok((column.sum(&device.new_stream()?)?, column.reduction()))
}

#[test]
fn each_machine_gets_its_reduction_and_the_same_sum() -> Result<()> {
    let machines = [
        (Config::new(13, 2), Reduction::OnDevice),
        (Config::new(13, 2).host_atomics(AtomicMasks::FULL), Reduction::OnHost),
        (Config::new(12, 4).host_atomics(AtomicMasks::FULL), Reduction::OnDevice),
    ];
    for (config, reduction) in machines {
        let driver = driver(config)?;
        assert_eq!(sum_across_streams(&driver, &[1, 20, 300])?, (321, reduction));
        assert_eq!(sum_across_streams(&driver, &[])?, (0, reduction));

        let simulator = driver.simulator().unwrap();
        assert_eq!(simulator.problems(), []);
        assert_eq!(simulator.live_resources(), [""; 0]);
    }
    Ok(())
}

#[test]
fn a_failed_launch_is_an_error() -> Result<()> {
    let driver = driver(Config::default())?;
    let code = CUresult::CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    driver.simulator().unwrap().set_fault(Some(Fault::new(code).on("cuLaunchKernel")));
    assert_eq!(sum_across_streams(&driver, &[1]).unwrap_err().code(), Some(code));
    Ok(())
}
