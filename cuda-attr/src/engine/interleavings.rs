//! The locking of the ledger and the fences, under many schedules of shuttle's.
//!
//! The simulator reports any work that these leave unordered, and shuttle any deadlock.

use std::sync::Arc;

use crate::sim::Config;
use crate::sync::thread;
use crate::{BlockPool, CopyAttributes, Device, Driver, Error, Geometry, Result};

const SCHEDULES: usize = 300;

fn check(case: fn(&Device) -> Result<()>) {
    let run = move || {
        let driver = Driver::simulated(Config::default()).unwrap();
        let device = driver.device(0).unwrap();
        // Shuttle's threads share one real thread, and so its current context.
        let _entered = device.context().enter().unwrap();
        case(&device).unwrap();
        assert_eq!(driver.simulator().unwrap().problems(), []);
        assert_eq!(driver.take_drop_errors(), []);
    };
    let mut config = shuttle::Config::new();
    config.stack_size = 1 << 20;
    shuttle::Runner::new(shuttle::scheduler::RandomScheduler::new_from_seed(1, SCHEDULES), config)
        .run(run);
}

/// Runs `body` on this many threads, each with its index.
fn at_once(count: usize, body: impl Fn(usize) -> Result<()> + Send + Sync + 'static) -> Result<()> {
    let body = Arc::new(body);
    let spawn = |index| {
        let body = Arc::clone(&body);
        thread::spawn(move || body(index))
    };
    Vec::from_iter((0..count).map(spawn)).into_iter().try_for_each(|thread| thread.join().unwrap())
}

#[test]
fn copies_and_guards_that_share_blocks_take_turns() {
    check(|device| {
        let pool =
            BlockPool::new(vec![device.alloc_pinned::<u8>(3)?], Geometry::layer_major(1, 3, 1))?;
        let device = device.clone();
        at_once(4, move |index| {
            let used = match index {
                3 => pool
                    .write_block(0)
                    .and_then(|mut guard| guard.layer_mut(0).map(|bytes| bytes.fill(1))),
                _ => pool
                    .copy_to(
                        &pool,
                        &[(index, (index + 1) % 3)],
                        &device.new_stream()?,
                        CopyAttributes::new(),
                    )
                    .map(drop),
            };
            used.or_else(|error| {
                if matches!(error, Error::BlockInUse { .. }) { Ok(()) } else { Err(error) }
            })
        })
    });
}

#[test]
fn copies_in_opposite_directions_between_two_pools_do_not_deadlock() {
    check(|device| {
        let new_pool = || {
            Ok::<_, Error>(BlockPool::new(
                vec![device.alloc::<u8>(2)?],
                Geometry::layer_major(1, 2, 1),
            )?)
        };
        let (pools, device) = ([new_pool()?, new_pool()?], device.clone());
        at_once(2, move |index| {
            pools[index]
                .copy_to(
                    &pools[1 - index],
                    &[(0, 0), (1, 1)],
                    &device.new_stream()?,
                    CopyAttributes::new(),
                )
                .map(drop)
        })
    });
}

#[test]
fn a_write_comes_after_the_reads_of_every_thread() {
    check(|device| {
        let (streams, source) =
            ([device.new_stream()?, device.new_stream()?], Arc::new(device.alloc::<u8>(1)?));
        let shared = Arc::clone(&source);
        at_once(3, move |index| {
            shared.copy_to(&mut shared.device().alloc(1)?, &streams[index % 2]).map(drop)
        })?;
        Arc::into_inner(source).expect("the threads have ended").fill(1, &device.new_stream()?)
    });
}

#[test]
fn calls_on_overlapping_ranges_of_layers_are_ordered_in_the_backlog_too() {
    check(|device| {
        let pool = BlockPool::new(vec![device.alloc::<u8>(6)?], Geometry::layer_major(3, 2, 1))?;
        let device = device.clone();
        at_once(3, move |index| {
            let streams = [device.new_stream()?, device.new_stream()?];
            for (step, layers) in
                [index..index + 1, 0..3, index / 2..index / 2 + 2].into_iter().enumerate()
            {
                let (layers, from) = (pool.layers(layers)?, (index + step) % 2);
                layers.copy_to(
                    &layers,
                    &[(from, 1 - from)],
                    &streams[step % 2],
                    CopyAttributes::new(),
                )?;
            }
            Ok(())
        })
    });
}
