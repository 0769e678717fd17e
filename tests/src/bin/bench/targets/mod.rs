//! The figures that the project holds itself to, in two lists.
//!
//! A *guard* holds in every sound run, so one that fails shows a regression and fails the benchmark. A *goal* is what we
//! aim for. Some goals are missed on every host and some on a few, so the benchmark only reports how far off each is.

mod goals;
mod guards;
mod rivals;

use std::fmt::Write;

use crate::bench::Row;
use crate::peers::PEERS;
use crate::weights::LOADERS;

const BEST_PEER: &str = "the faster of dynamo and sglang";
const BEST_LOADER: &str = "the fastest other loader";
const SLOWER_LIMIT: &str = "the slower of contiguous and threads";
const LONGER_PART: &str = "the longer of restore and compute";

/// The cases that it applies to, in which `*` stands for any text; our contender; and its limit.
type Target = (&'static str, &'static str, Limit);

#[derive(Clone, Copy)]
enum Limit {
    /// At most this many times the time of that contender.
    Times(f64, &'static str),
    /// At least this share of the rate of `contiguous`.
    Rate(f64),
    /// A 99th percentile of at most this many µs.
    P99(f64),
}

struct Times<'a>(&'a [Row]);

impl Times<'_> {
    /// A comparison with only some of its rivals would flatter us, so a group has a time only if all its members do.
    fn of(&self, case: &str, contender: &str) -> Option<f64> {
        let pick = |names: &[&str], pick: fn(f64, f64) -> f64| {
            let row =
                |name: &&str| self.0.iter().find(|row| row.case == case && row.contender == *name);
            let times = names.iter().map(|name| row(name).map(|row| row.median_us));
            times.collect::<Option<Vec<_>>>()?.into_iter().reduce(pick)
        };
        match contender {
            BEST_PEER => pick(&PEERS.map(|(name, _)| name), f64::min),
            BEST_LOADER => pick(&LOADERS, f64::min),
            SLOWER_LIMIT => pick(&["contiguous", "threads"], f64::max),
            LONGER_PART => pick(&["restore", "compute"], f64::max),
            _ => pick(&[contender], f64::min),
        }
    }

    /// Judges each row that a target applies to, unless its rival has not run.
    fn judge(&self, &(pattern, ours, limit): &Target) -> impl Iterator<Item = Verdict> {
        let rows =
            self.0.iter().filter(move |row| row.contender == ours && matches(pattern, &row.case));
        rows.filter_map(move |Row { case, median_us, p99_us, .. }| {
            let (distance, figure) = match limit {
                Limit::Times(most, theirs) => {
                    let ratio = median_us / self.of(case, theirs)?;
                    (ratio / most, format!("takes {ratio:.3}x {theirs} (at most {most:.2})"))
                }
                Limit::Rate(least) => {
                    let rate = self.of(case, "contiguous")? / median_us;
                    (
                        least / rate,
                        format!("has {rate:.3} of the rate of contiguous (at least {least:.2})"),
                    )
                }
                Limit::P99(most) => (
                    p99_us / most,
                    format!("has a 99th percentile of {p99_us} µs (at most {most})"),
                ),
            };
            Some(Verdict { distance, text: format!("{case}: {ours} {figure}") })
        })
    }
}

struct Verdict {
    /// The measured figure over its limit, so that above 1 is a miss.
    distance: f64,
    text: String,
}

/// Only a pattern that names the sweeps takes in their cells.
fn matches(pattern: &str, case: &str) -> bool {
    fn glob(pattern: &str, text: &str) -> bool {
        let Some((head, tail)) = pattern.split_once('*') else { return pattern == text };
        text.strip_prefix(head)
            .is_some_and(|rest| (0..=rest.len()).any(|skipped| glob(tail, &rest[skipped..])))
    }
    pattern.starts_with("sweep") == case.starts_with("sweep") && glob(pattern, case)
}

/// Returns a report of the misses, the furthest first, and whether every guard held.
pub fn report(rows: &[Row]) -> (String, bool) {
    let times = Times(rows);
    let judge =
        |targets: &[Target]| Vec::from_iter(targets.iter().flat_map(|target| times.judge(target)));
    let guards = judge(guards::GUARDS);
    let mut goals = judge(goals::GOALS);
    goals.extend(rivals::beside_the_model(&times).chain(rivals::in_the_sweeps(&times)));

    let guards_hold = guards.iter().all(|guard| guard.distance <= 1.0);
    let mut text = String::new();
    for (kind, mut verdicts) in [("goal", goals), ("guard", guards)] {
        verdicts.sort_by(|a, b| b.distance.total_cmp(&a.distance));
        let missed = verdicts.partition_point(|verdict| verdict.distance > 1.0);
        for verdict in &verdicts[..missed] {
            _ = writeln!(
                text,
                "{kind} missed by {:.0}%: {}",
                100.0 * (verdict.distance - 1.0),
                verdict.text
            );
        }
        _ = writeln!(text, "{} of {} {kind}s are met", verdicts.len() - missed, verdicts.len());
    }
    (text, guards_hold)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(case: &str, contender: &'static str, median_us: f64, p99_us: f64) -> Row {
        Row { case: case.to_owned(), contender, median_us, spread_us: [median_us; 2], p99_us }
    }

    #[test]
    fn a_missed_goal_is_reported_and_only_a_missed_guard_fails() {
        let beside =
            |p99_us| report(&[row("step-beside-1g-evict-small-step", "blocks", 100.0, p99_us)]);
        assert!(beside(399.0).1 && !beside(399.0).0.contains("missed"));
        assert!(beside(440.0).1 && beside(440.0).0.contains("goal missed by 10%"));
        assert!(!beside(20_000.0).1);
    }
}
