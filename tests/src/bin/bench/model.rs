//! A model that runs on another thread, and what a transfer without a pause costs its whole step.

use std::time::{Duration, Instant};
use std::{env, thread};

use libloading::Library;

use crate::Result;
use crate::bench::Bench;

/// A kind of step. Each one uploads 256 KiB, computes, and reads 256 KiB back.
#[derive(Clone, Copy)]
pub struct Phase {
    label: &'static str,
    tokens: i32,
    /// How many SMs cuBLAS leaves out of its plans.
    free_sms: i32,
}

/// A step that has only its two small copies.
pub const SMALL_COPIES: Phase = Phase { label: "small", tokens: 0, free_sms: 0 };
pub const DECODE: Phase = Phase { label: "decode", tokens: 64, free_sms: 0 };
pub const PREFILL: Phase = Phase { label: "prefill", tokens: 2048, free_sms: 0 };
pub const LONG_PREFILL: Phase = Phase { label: "prefill8k", tokens: 8192, free_sms: 0 };
pub const SPARING_PREFILL: Phase = Phase { label: "sparing", free_sms: 4, ..PREFILL };
pub const SPARING_LONG_PREFILL: Phase = Phase { label: "sparing8k", free_sms: 4, ..LONG_PREFILL };

const ROUNDS: usize = 3;
/// A turn lasts for this long, and for at least two steps.
const TURN: Duration = Duration::from_millis(50);
/// A contender can starve the model for ever, so it stops this long after the model alone would have ended its turn.
const PATIENCE: Duration = Duration::from_millis(60);
/// Steps that only copy come this far apart, as they would in a server.
const BETWEEN_SMALL_COPIES: Duration = Duration::from_micros(300);

/// Enqueues one transfer by this contender.
pub type Enqueue<'a> = dyn FnMut(&str) -> Result + 'a;

pub struct Model(unsafe extern "C" fn(i32, i32) -> f64);

impl Model {
    pub fn load() -> Result<Option<Self>> {
        let Some(path) = env::var_os("CUDA_ATTR_MODEL") else {
            eprintln!("the model is absent: `run.sh bench` builds it where there is nvcc");
            return Ok(None);
        };
        // SAFETY: this is `tests/peers/model.cu`, with this signature, and it is never unloaded.
        Ok(Some(Self(unsafe { *Box::leak(Box::new(Library::new(path)?)).get("model_step")? })))
    }

    /// The time of each step of one turn, unless the model failed. It ends early at the deadline.
    fn turn(&self, phase: Phase, deadline: Instant) -> Option<Vec<Duration>> {
        let (mut times, start) = (Vec::new(), Instant::now());
        while times.is_empty()
            || (times.len() < 2 || start.elapsed() < TURN) && Instant::now() < deadline
        {
            // SAFETY: the model has room for the tokens of every phase.
            times.push(
                Duration::try_from_secs_f64(unsafe { self.0(phase.tokens, phase.free_sms) })
                    .ok()?,
            );
            if phase.tokens == 0 {
                thread::sleep(BETWEEN_SMALL_COPIES);
            }
        }
        Some(times)
    }

    /// Records the model's steps beside each contender and alone as `NAME-PHASE-step`, and the time of one transfer as
    /// `NAME-PHASE-copy`. The contender `contiguous` is timed with no model beside it, since it starves the model.
    /// Contenders take turns in a fresh order each round, because the GPU's clock drifts.
    pub fn race(
        &self,
        bench: &Bench,
        name: &str,
        phase: Phase,
        contenders: &[&'static str],
        enqueue: &mut Enqueue<'_>,
    ) -> Result {
        let all = [&["alone", "contiguous"], contenders].concat();
        let (mut order, mut random) = (Vec::from_iter(0..all.len()), fastrand::Rng::with_seed(2));
        let (mut steps, mut copies) = (vec![Vec::new(); all.len()], vec![Vec::new(); all.len()]);
        let warm_step = self.turn(phase, Instant::now()).ok_or("the model failed")?[0];
        let longest = TURN.max(3 * warm_step) + PATIENCE;
        for _ in 0..ROUNDS {
            random.shuffle(&mut order);
            for &index in &order {
                let start = Instant::now();
                let turn = || self.turn(phase, start + longest).ok_or("the model failed");
                let mut copy = || enqueue(all[index]);
                match all[index] {
                    "alone" => steps[index].extend(turn()?),
                    "contiguous" => copies[index]
                        .push(without_pause(bench, copy, || start.elapsed() > TURN / 2)?),
                    _ => thread::scope(|scope| {
                        copy()?;
                        let model = scope.spawn(turn);
                        let is_over = || model.is_finished() || start.elapsed() > longest;
                        copies[index].push(without_pause(bench, copy, is_over)?);
                        steps[index].extend(model.join().expect("a turn does not panic")?);
                        Result::Ok(())
                    })?,
                }
            }
        }
        for (what, times) in [("step", steps), ("copy", copies)] {
            let case = format!("{name}-{}-{what}", phase.label);
            all.iter()
                .zip(times)
                .for_each(|(contender, times)| bench.record(&case, contender, times));
        }
        Ok(())
    }
}

/// Keeps two transfers in flight until it `is_over`, and returns the mean time from the end of one to the end of the next.
fn without_pause(
    bench: &Bench,
    mut enqueue: impl FnMut() -> Result,
    is_over: impl Fn() -> bool,
) -> Result<Duration> {
    let (mut last, mut ends) = (None, Vec::new());
    while ends.len() < 2 || !is_over() {
        enqueue()?;
        if let Some(earlier) = last.replace(bench.stream.record_event()?) {
            // A blocking wait could sleep for longer than a small transfer takes.
            while !earlier.is_complete()? {}
            ends.push(Instant::now());
        }
    }
    bench.stream.synchronize()?;
    Ok((ends[ends.len() - 1] - ends[0]) / (ends.len() - 1) as u32)
}
