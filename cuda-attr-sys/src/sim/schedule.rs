//! Queued work: what orders it, when it runs, and whether it races.
//!
//! Each piece of work carries a vector clock of the work that is ordered before it. Work is
//! *retired* once the host has learnt that it finished; until then, it races with any conflicting
//! work whose clock does not cover it, whether or not it has really run.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::kernel::Condition;
use super::{Problem, Timing};
use crate::CUresult;

/// How often a condition that holds work up is looked at.
const RECHECK: Duration = Duration::from_micros(200);

/// For each stream, how many of its pieces of work are covered.
pub(super) type Clock = BTreeMap<usize, u64>;

/// Ranges of untagged addresses.
#[derive(Clone, Debug, Default)]
pub(super) struct Ranges(pub Vec<Range<u64>>);

impl Ranges {
    fn sort(&mut self) {
        self.0.sort_unstable_by_key(|range| range.start);
    }

    /// Both sides must be sorted.
    fn meet(&self, other: &Self) -> bool {
        let (mut left, mut right) = (&self.0[..], &other.0[..]);
        while let ([a, left_rest @ ..], [b, right_rest @ ..]) = (left, right) {
            if a.end <= b.start {
                left = left_rest;
            } else if b.end <= a.start {
                right = right_rest;
            } else {
                return true;
            }
        }
        false
    }

    fn meet_themselves(&self) -> bool {
        self.0.windows(2).any(|pair| pair[1].start < pair[0].end)
    }
}

#[derive(Clone, Default)]
pub(super) struct Work {
    pub call: &'static str,
    pub reads: Ranges,
    /// Reads that the driver may make ahead of the stream.
    pub early_reads: Ranges,
    pub writes: Ranges,
    /// Whether the driver makes the writes ahead of the stream too.
    pub writes_early: bool,
    /// Whether the driver copies pageable memory on a thread of its own, which no fault stops.
    pub outlives_a_fault: bool,
    /// Whether the work is a set of copies, among which there is no order.
    pub is_copy: bool,
    pub not_before: Option<Instant>,
    pub until: Option<Condition>,
    /// Whether it is a kernel that takes every multiprocessor.
    pub fills_device: bool,
    pub needs_multiprocessor: bool,
    pub body: Option<Arc<dyn Fn() + Send + Sync>>,
}

impl Work {
    /// When to look again, if the work is still held up.
    fn held_until(&self) -> Option<Instant> {
        let is_closed = self.until.as_ref().is_some_and(|is_open| !is_open());
        let time = self.not_before.filter(|&time| time > Instant::now());
        time.or_else(|| is_closed.then(|| Instant::now() + RECHECK))
    }

    fn reads_from(&self, writes: &Ranges) -> bool {
        self.reads.meet(writes) || self.early_reads.meet(writes)
    }

    fn touches(&self, ranges: &Ranges) -> bool {
        self.reads_from(ranges) || self.writes.meet(ranges)
    }
}

#[derive(Default)]
struct Queue {
    /// Unretired work, each with the clock that it waits for.
    pending: VecDeque<(Work, Clock)>,
    retired: u64,
    run: u64,
    /// Everything that is ordered before the next piece of work.
    clock: Clock,
}

impl Queue {
    fn next_to_run(&self) -> Option<&(Work, Clock)> {
        self.pending.get((self.run - self.retired) as usize)
    }
}

pub(super) struct Schedule {
    queues: BTreeMap<usize, Queue>,
    timing: Timing,
    pub random: fastrand::Rng,
    /// The context fault that ended all work.
    pub ended_by: Option<CUresult>,
    /// Spares most programs the search for a kernel that fills the device.
    is_ever_full: bool,
}

impl Schedule {
    pub fn new(timing: Timing) -> Self {
        let seed = if let Timing::Shuffled(seed) = timing { seed } else { 0 };
        let random = fastrand::Rng::with_seed(seed);
        Self { queues: BTreeMap::new(), timing, random, ended_by: None, is_ever_full: false }
    }

    /// Covers all that has been enqueued on `stream`, and all that it waits for.
    pub fn clock(&self, stream: usize) -> Clock {
        let mut clock =
            self.queues.get(&stream).map(|queue| queue.clock.clone()).unwrap_or_default();
        clock.retain(|stream, count| {
            self.queues.get(stream).is_some_and(|queue| queue.retired < *count)
        });
        clock
    }

    pub fn order_after(&mut self, stream: usize, other: &Clock) {
        merge(&mut self.queues.entry(stream).or_default().clock, other);
    }

    /// Returns the race that the work is part of, if there is one.
    pub fn enqueue(&mut self, stream: usize, mut work: Work) -> Option<Problem> {
        self.is_ever_full |=
            work.fills_device && (work.until.is_some() || work.not_before > Some(Instant::now()));
        work.reads.sort();
        work.early_reads.sort();
        work.writes.sort();
        let after = self.clock(stream);
        let race = self.find_race(&work, &after);
        let queue = self.queues.entry(stream).or_default();
        queue.clock.clone_from(&after);
        queue.pending.push_back((work, after));
        queue.clock.insert(stream, queue.retired + queue.pending.len() as u64);
        race
    }

    fn find_race(&self, work: &Work, after: &Clock) -> Option<Problem> {
        let race = |what: &str| Some(Problem::Race(format!("{} {what}", work.call)));
        if work.writes.meet_themselves() || work.is_copy && work.reads_from(&work.writes) {
            return race("overlaps itself");
        }
        for (stream, queue) in &self.queues {
            let ordered = after.get(stream).filter(|_| !work.writes_early);
            let ordered = ordered.map_or(0, |count| count - queue.retired) as usize;
            for (other, _) in queue.pending.range(ordered..) {
                if work.touches(&other.writes) || other.reads_from(&work.writes) {
                    return race(&format!("is not ordered after {}", other.call));
                }
            }
            if !work.early_reads.0.is_empty()
                && let Some((other, _)) =
                    queue.pending.iter().find(|(other, _)| other.writes.meet(&work.early_reads))
            {
                return race(&format!("may read its source before {} has written it", other.call));
            }
        }
        None
    }

    /// The call behind some unretired work that touches `range`, and that `ordered` does not cover.
    pub fn user_of(&self, range: Range<u64>, ordered: &Clock) -> Option<&'static str> {
        let range = Ranges(vec![range]);
        let mut pending = self.queues.iter().flat_map(|(stream, queue)| {
            queue
                .pending
                .range(ordered.get(stream).map_or(0, |count| count - queue.retired) as usize..)
        });
        pending.find(|(work, _)| work.touches(&range)).map(|(work, _)| work.call)
    }

    /// When to look again, if some kernel that `counts` is still held up.
    pub fn held_until(&self, counts: impl Fn(&Work, &Clock) -> bool) -> Option<Instant> {
        let waiting = self
            .queues
            .values()
            .flat_map(|queue| queue.pending.range((queue.run - queue.retired) as usize..));
        waiting
            .filter(|(work, after)| counts(work, after))
            .filter_map(|pending| pending.0.held_until())
            .min()
    }

    /// Runs what the timing asks for between two calls.
    pub fn tick(&mut self) {
        let steps = match self.timing {
            Timing::Late => return,
            Timing::Early => usize::MAX,
            Timing::Shuffled(_) => self.random.usize(..8).saturating_sub(5),
        };
        let everything = self.queues.keys().map(|&stream| (stream, u64::MAX)).collect();
        for _ in 0..steps {
            if self.run_one(&everything) != Ok(true) {
                break;
            }
        }
    }

    /// Runs and retires all that `goal` covers, or says when to try again.
    pub fn finish(&mut self, goal: &Clock) -> Result<(), Instant> {
        while self.run_one(goal)? {}
        for (stream, &count) in goal {
            if let Some(queue) = self.queues.get_mut(stream).filter(|queue| queue.retired < count) {
                queue.pending.drain(..(count - queue.retired) as usize);
                queue.retired = count;
            }
        }
        Ok(())
    }

    pub fn has_run(&self, clock: &Clock) -> bool {
        clock
            .iter()
            .all(|(stream, &count)| self.queues.get(stream).is_none_or(|queue| queue.run >= count))
    }

    /// Runs one piece of the work that `goal` covers, and returns false if none is left.
    fn run_one(&mut self, goal: &Clock) -> Result<bool, Instant> {
        let mut ready = Vec::new();
        let mut resume: Option<Instant> = None;
        for (&stream, &count) in goal {
            let queue = self.queues.get(&stream).filter(|queue| queue.run < count);
            let Some((work, after)) = queue.and_then(Queue::next_to_run) else { continue };
            if !self.has_run(after) {
                continue;
            }
            let is_in_the_way =
                |other: &Work, after: &Clock| other.fills_device && self.has_run(after);
            let crowded_out =
                || self.held_until(is_in_the_way).filter(|_| work.needs_multiprocessor);
            match work.held_until().or_else(|| self.is_ever_full.then(crowded_out)?) {
                Some(time) => resume = Some(resume.map_or(time, |other| other.min(time))),
                None => ready.push(stream),
            }
        }
        let Some(stream) = self.random.choice(ready) else { return resume.map_or(Ok(false), Err) };
        let queue = self.queues.get_mut(&stream).expect("a ready stream has a queue");
        if let Some(body) = queue.next_to_run().and_then(|(work, _)| work.body.as_ref()) {
            body();
        }
        queue.run += 1;
        Ok(true)
    }

    /// Drops the record of each idle stream that is no longer `alive`.
    pub fn forget_idle(&mut self, alive: impl Fn(usize) -> bool) {
        self.queues.retain(|&stream, queue| !queue.pending.is_empty() || alive(stream));
    }

    pub fn streams(&self) -> impl Iterator<Item = usize> {
        self.queues.keys().copied()
    }

    pub fn end_all_work(&mut self, fault: CUresult) -> Option<Problem> {
        self.ended_by = Some(fault);
        let mut pending =
            std::mem::take(&mut self.queues).into_values().flat_map(|queue| queue.pending);
        let (work, _) = pending.find(|(work, _)| work.outlives_a_fault)?;
        let problem =
            format!("{} may touch pageable memory after the fault has been reported", work.call);
        Some(Problem::UseAfterFree(problem))
    }
}

pub(super) fn merge(clock: &mut Clock, other: &Clock) {
    for (&stream, &count) in other {
        let ours = clock.entry(stream).or_default();
        *ours = count.max(*ours);
    }
}
