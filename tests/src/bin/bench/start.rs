//! How long a process's first `Mover::new` takes, with and without the driver's cache of compiled code.

use std::env;
use std::process::Command;
use std::time::{Duration, Instant};

use cuda_attr::{Driver, Mover, MoverConfig};

use crate::Result;
use crate::bench::Bench;

pub fn run(bench: &Bench) -> Result {
    if !bench.wants("mover-start") {
        return Ok(());
    }
    let cache = tempfile::tempdir()?;
    for contender in ["cold", "warm"] {
        let output = Command::new(env::current_exe()?)
            .arg("--time-start")
            .env("CUDA_CACHE_PATH", cache.path())
            .output()?;
        let seconds = str::from_utf8(&output.stdout)?.trim().parse()?;
        bench.record("mover-start", contender, vec![Duration::from_secs_f64(seconds)]);
    }
    Ok(())
}

/// Runs in a process of its own, and prints the seconds.
pub fn time_in_this_process() -> Result {
    let device = Driver::load()?.device(0)?;
    let start = Instant::now();
    let mover = Mover::new(&device, MoverConfig::new())?;
    mover.kernel_error().cloned().map_or(Ok(()), Err)?;
    println!("{}", start.elapsed().as_secs_f64());
    Ok(())
}
