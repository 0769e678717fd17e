//! What a transfer may cost the model, and how fast it must still be.

use crate::bench::Row;
use crate::peers::LAYER_PEERS;

/// Turns differ by about this much, so a peer must be ahead by more.
const NOISE: f64 = 1.02;

/// The model's time to its time alone, and the copy's rate to that of a contiguous copy.
#[derive(Clone, Copy)]
struct Cost {
    slowdown: f64,
    rate: f64,
}

fn floor(case: &str, contender: &str) -> Option<Cost> {
    let (slowdown, rate) = match contender {
        "mover" | "plan" if case.contains("whole") => (1.10, 0.85),
        "mover" if case.contains("transposed") => (1.15, 0.75),
        "mover" | "plan" | "indexed" | "graph" => (1.20, 0.6),
        _ => return None,
    };
    Some(Cost { slowdown, rate })
}

/// A line for each case beside the model, and one for each floor that it misses or peer that beats it.
pub fn verdicts(rows: &[Row]) -> String {
    let time = |case: String, contender| {
        rows.iter()
            .find(|row| row.case == case && row.contender == contender)
            .map(|row| row.median_us)
    };
    let mut text = String::new();
    for steps in rows.chunk_by(|a, b| a.case == b.case) {
        let Some(case) = steps[0].case.strip_suffix("-step") else { continue };
        let (step, copy) =
            (|name| time(format!("{case}-step"), name), |name| time(format!("{case}-copy"), name));
        let cost = |name| {
            Some(Cost {
                slowdown: step(name)? / step("alone")?,
                rate: copy("contiguous")? / copy(name)?,
            })
        };
        let costs = Vec::from_iter(
            steps.iter().filter_map(|row| Some((row.contender, cost(row.contender)?))),
        );
        let cells = costs
            .iter()
            .map(|(name, cost)| format!(" {name} {:.2}x {:.2}", cost.slowdown, cost.rate));
        text += &format!("       {case}:{}\n", Vec::from_iter(cells).join(","));
        for &(name, ours) in &costs {
            let Some(Cost { slowdown, rate }) = floor(case, name) else { continue };
            if ours.slowdown > slowdown || ours.rate < rate {
                text += &format!(
                    "MISSED {case}: {name} must cost at most {slowdown}x, at a rate of {rate} or more\n"
                );
            }
            // The peers take their indices from the host, outside any graph.
            let is_rival =
                |peer| name == "mover" && (peer == "batch" || LAYER_PEERS.contains(&peer));
            let is_better = |theirs: Cost| {
                theirs.slowdown * NOISE < ours.slowdown && theirs.rate > ours.rate * NOISE
            };
            for (peer, _) in
                costs.iter().filter(|&&(peer, theirs)| is_rival(peer) && is_better(theirs))
            {
                text += &format!("MISSED {case}: {peer} is both gentler and faster\n");
            }
        }
    }
    text
}
