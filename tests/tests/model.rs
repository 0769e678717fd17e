//! Random programs. `CUDA_ATTR_PROGRAMS` sets how many, and `CUDA_ATTR_SEED` the first seed.

use std::{env, thread};

use cuda_attr::sim::{Config, Timing};
use cuda_attr_tests::{Rig, model, on_gpu};
#[cfg(feature = "engine")]
use cuda_attr_tests::{cudarc_model, on_system_driver, packed_model, pool_model};

/// A rig keeps what its programs forget, so it is replaced now and then.
const PROGRAMS_A_RIG: u64 = 25_000;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

/// The seed picks the driver, so that it is enough to reproduce a failure.
fn config(seed: u64) -> Config {
    let (major, minor) = [(12, 0), (12, 8), (13, 0), (13, 2)][seed as usize % 4];
    let timing = [Timing::Late, Timing::Early, Timing::Shuffled(seed)][seed as usize % 3];
    let awkward = seed % 12 >= 6;
    Config::new(major, minor)
        .devices(1 + seed as usize % 2)
        .timing(timing)
        .late_pageable_reads(awkward)
        .distinct_registered_addresses(awkward)
}

#[test]
fn random_programs_agree_with_a_sequential_reference() {
    run_all(model::run);
}

#[cfg(feature = "engine")]
#[test]
fn random_programs_over_shared_pools_agree_with_a_sequential_reference() {
    run_all(pool_model::run);
}

#[cfg(feature = "engine")]
#[test]
fn random_programs_over_packed_pools_agree_with_a_sequential_reference() {
    // These programs are longer than the others, so only some seeds run.
    run_all(|rig, seed| {
        if seed % 5 == 0 {
            packed_model::run(rig, seed)
        }
    });
}

#[cfg(feature = "engine")]
#[test]
fn random_programs_with_cudarc_agree_with_a_sequential_reference() {
    let first = setting("CUDA_ATTR_SEED", 0);
    // On a GPU this keeps the context open between programs.
    let _rig = on_gpu().then(Rig::gpu);
    for seed in first..first + setting("CUDA_ATTR_PROGRAMS", 1200) / 4 {
        let timing = [Timing::Late, Timing::Shuffled(seed)][seed as usize % 2];
        on_system_driver(Config::default().timing(timing), |_| cudarc_model::run(seed)).unwrap();
    }
}

fn run_all(run: fn(&Rig, u64)) {
    let first = setting("CUDA_ATTR_SEED", 0);
    let seeds = first..first + setting("CUDA_ATTR_PROGRAMS", 1200);
    // On a GPU all lanes would share one device, and a program's wait for it would get the others' deliberate errors.
    let (lanes, seeds) = (if on_gpu() { 1 } else { 12 }, &seeds);
    thread::scope(|scope| {
        for lane in 0..lanes {
            scope.spawn(move || {
                let seeds: Vec<_> = seeds.clone().filter(|seed| seed % lanes == lane).collect();
                for chunk in seeds.chunks(PROGRAMS_A_RIG as usize) {
                    let rig = match chunk[0] % 12 {
                        _ if on_gpu() => Rig::gpu(),
                        2 | 7 => Rig::as_users_simulate(config(chunk[0])),
                        _ => Rig::simulated(config(chunk[0])),
                    };
                    chunk.iter().for_each(|&seed| run(&rig, seed));
                }
            });
        }
    });
    println!("{} programs agreed", seeds.end - seeds.start);
}
