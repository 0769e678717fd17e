//! The goals that compare the mover with whichever rival is best in a case.

use super::{Times, Verdict};
use crate::bench::Row;
use crate::peers::LAYER_PEERS;

/// Turns beside the model differ by about this much, so a peer must be ahead by more.
const NOISE: f64 = 1.02;

/// In each cell of a sweep, the mover takes at most 1.1 times as long as the best of these contenders, plus so many µs.
/// A sweep's cells have its text in their names.
const SWEEPS: [(&str, &[&str], f64); 3] = [
    ("-layout-", &["pytorch", "stream", "stream-part"], 0.0),
    ("-vec-", &["safe", "cudarc"], 2.0),
    ("x", &["loop", "batch"], 2.0),
];

/// No peer is both gentler to the model and faster than the mover.
pub(super) fn beside_the_model<'a>(times: &'a Times<'a>) -> impl Iterator<Item = Verdict> + 'a {
    let is_peer = |row: &&Row| row.contender == "batch" || LAYER_PEERS.contains(&row.contender);
    times.0.iter().filter(is_peer).filter_map(|Row { case, contender: peer, .. }| {
        let name = case.strip_suffix("-step")?;
        let lead = |case: &str| Some(times.of(case, "mover")? / times.of(case, peer)?);
        let (step, copy) = (lead(case)?, lead(&format!("{name}-copy"))?);
        let text =
            format!("{name}: {peer} is both {step:.2}x gentler and {copy:.2}x faster than mover");
        Some(Verdict { distance: step.min(copy) / NOISE, text })
    })
}

pub(super) fn in_the_sweeps<'a>(times: &'a Times<'a>) -> impl Iterator<Item = Verdict> + 'a {
    let cells =
        times.0.iter().filter(|row| row.case.starts_with("sweep") && row.contender == "mover");
    cells.filter_map(|Row { case, median_us, .. }| {
        let (_, rivals, slack) = SWEEPS.into_iter().find(|(text, ..)| case.contains(text))?;
        let best = rivals.iter().filter_map(|rival| times.of(case, rival)).reduce(f64::min)?;
        let text = format!("{case}: mover takes {median_us} µs, and a rival {best}");
        Some(Verdict { distance: median_us / (1.1 * best + slack), text })
    })
}
