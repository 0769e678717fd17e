//! A model that runs on another thread, and what a transfer without a pause costs it.

use std::time::{Duration, Instant};
use std::{env, thread};

use libloading::Library;

use crate::Result;
use crate::bench::Bench;

pub const PHASES: [&str; 2] = ["decode", "prefill"];
const ROUNDS: usize = 3;
/// A turn lasts for this long, and this many steps, after one step that is not counted.
const TURN: (Duration, usize) = (Duration::from_millis(40), 3);

/// Beside some peers a step takes thirty times as long, and one is enough to see that.
const LONGEST_TURN: Duration = Duration::from_millis(120);

/// Enqueues one transfer by this contender.
pub type Enqueue<'a> = dyn FnMut(&str) -> Result + 'a;

pub struct Model(unsafe extern "C" fn(u32) -> f64);

impl Model {
    pub fn load() -> Result<Option<Self>> {
        let Some(path) = env::var_os("CUDA_ATTR_MODEL") else {
            eprintln!("the model is absent: `run.sh bench` builds it where there is nvcc");
            return Ok(None);
        };
        // SAFETY: this is `tests/peers/model.cu`, with this signature, and it is never unloaded.
        Ok(Some(Self(unsafe { *Box::leak(Box::new(Library::new(path)?)).get("model_step")? })))
    }

    /// The median step of one turn, unless the model failed.
    fn turn(&self, phase: usize) -> Option<Duration> {
        // SAFETY: there is such a phase.
        let step = || Duration::try_from_secs_f64(unsafe { self.0(phase as u32) }).ok();
        let (mut times, start) = (Vec::new(), step().map(|_| Instant::now())?);
        while start.elapsed() < if times.len() < TURN.1 { LONGEST_TURN } else { TURN.0 } {
            times.push(step()?);
        }
        times.sort();
        Some(times[times.len() / 2])
    }

    /// Records the model's step beside each contender and alone as `NAME-step`, and the time of one transfer as
    /// `NAME-copy`. Contenders take turns in a fresh order each round, since the GPU's clock drifts.
    pub fn race(
        &self,
        bench: &Bench,
        name: &str,
        contenders: &[&'static str],
        enqueue: &mut Enqueue<'_>,
    ) -> Result {
        for (phase, label) in PHASES.into_iter().enumerate() {
            let all = [&["alone"], contenders].concat();
            let (mut order, mut random) =
                (Vec::from_iter(0..all.len()), fastrand::Rng::with_seed(2));
            let (mut steps, mut copies) =
                (vec![Vec::new(); all.len()], vec![Vec::new(); all.len()]);
            self.turn(phase);
            for _ in 0..ROUNDS {
                random.shuffle(&mut order);
                for &index in &order {
                    let step = thread::scope(|scope| {
                        let model = scope.spawn(|| self.turn(phase));
                        if index > 0 {
                            copies[index].push(without_pause(
                                bench,
                                || enqueue(all[index]),
                                || model.is_finished(),
                            )?);
                        }
                        Result::Ok(model.join().expect("a turn does not panic"))
                    })?;
                    steps[index].push(step.ok_or("the model failed")?);
                }
            }
            for (what, times) in [("step", steps), ("copy", copies)] {
                let case = format!("{name}-{label}-{what}");
                all.iter()
                    .zip(times)
                    .for_each(|(contender, times)| bench.record(&case, contender, times));
            }
        }
        Ok(())
    }
}

/// Keeps two transfers in flight until it `is_over`, and returns the mean time of those that ended before.
fn without_pause(
    bench: &Bench,
    mut enqueue: impl FnMut() -> Result,
    is_over: impl Fn() -> bool,
) -> Result<Duration> {
    let (start, mut last, mut ended) = (Instant::now(), None, 0);
    while ended == 0 || !is_over() {
        enqueue()?;
        if let Some(earlier) = last.replace(bench.stream.record_event()?) {
            // A blocking wait could sleep for longer than a small transfer takes.
            while !earlier.is_complete()? {}
            ended += 1;
        }
    }
    let mean = start.elapsed() / ended;
    bench.stream.synchronize()?;
    Ok(mean)
}
