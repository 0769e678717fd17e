//! The ratios that the project holds itself to.

use crate::bench::Row;
use crate::peers::PEERS;
use crate::weights::LOADERS;

const BEST_PEER: &str = "the faster of dynamo and sglang";
const BEST_LOADER: &str = "the fastest other loader";
const SLOWER_LIMIT: &str = "the slower of contiguous and threads";
const LONGER_PART: &str = "the longer of restore and compute";

/// In this case, this contender takes at most this many times as long as that one.
const TARGETS: &[(&str, &str, f64, &str)] = &[
    ("h2d-single-256", "safe", 1.25, "raw"),
    ("d2d-single-256", "safe", 1.25, "raw"),
    ("h2d-single-256", "safe", 1.0, "cudarc"),
    ("d2d-single-256", "safe", 1.0, "cudarc"),
    ("h2d-4096x4096", "safe", 1.03, "raw"),
    ("long-batch-16k", "safe", 1.0 / 3.0, "raw"),
    ("h2d-box", "safe", 1.05, "raw"),
    ("h2d-adjacent", "safe", 1.2, "contiguous"),
    ("check-batch", "1000000", 15.0, "100000"),
    ("h2d-4096x4096", "mover", 1.15, "contiguous"),
    ("d2h-4096x4096", "mover", 1.15, "contiguous"),
    ("h2d-4096x16384", "mover", 1.08, "contiguous"),
    ("h2d-4096x65536", "mover", 1.08, "contiguous"),
    ("h2d-4096x256", "mover", 2.5, "contiguous"),
    ("d2d-4096x4096", "mover", 2.7, "contiguous"),
    ("d2d-4096x65536", "mover", 1.2, "contiguous"),
    ("h2d-pageable-1g", "mover", 1.15, SLOWER_LIMIT),
    ("d2h-pageable-1g", "mover", 1.35, "contiguous"),
    ("h2d-pageable-4096x65536", "mover", 2.0, "contiguous"),
    ("h2d-layers-80x16x16384", "pool", 1.15, "contiguous"),
    ("h2d-layers-80x1024x4096", "pool", 1.12, "contiguous"),
    ("cow-layers-160x8x16384", "pool", 1.3, "contiguous"),
    ("h2d-4096x4096", "mover", 1.02, BEST_PEER),
    ("h2d-4096x16384", "mover", 1.02, BEST_PEER),
    ("d2h-4096x4096", "mover", 1.02, BEST_PEER),
    ("d2d-4096x65536", "mover", 1.02, BEST_PEER),
    ("h2d-4096x256", "mover", 1.05, BEST_PEER),
    ("d2d-4096x4096", "mover", 1.05, BEST_PEER),
    ("d2d-4096x4096", "plan", 1.1, "contiguous"),
    ("d2d-4096x65536", "plan", 1.1, "contiguous"),
    ("h2d-4096x256", "plan", 1.15, "contiguous"),
    ("transpose-f32-2048", "mover", 1.1, "contiguous"),
    ("transpose-f32-8192", "mover", 1.2, "contiguous"),
    ("transpose-f16-8192", "mover", 1.25, "contiguous"),
    ("swap-heads-f16", "mover", 1.15, "contiguous"),
    ("five-axes-f32", "mover", 1.3, "contiguous"),
    ("nhwc-to-nchw-u8", "mover", 1.3, "contiguous"),
    ("transpose-u8-odd", "mover", 1.5, "contiguous"),
    ("every-other-f32", "mover", 1.6, "contiguous"),
    ("h2d-transpose-f32-2048", "mover", 1.2, "contiguous"),
    ("d2h-transpose-f32-2048", "mover", 1.2, "contiguous"),
    ("h2d-vec-4194304", "mover", 2.5, "contiguous"),
    ("h2d-vec-16777216", "mover", 1.6, "contiguous"),
    ("h2d-vec-134217728", "mover", 1.15, SLOWER_LIMIT),
    ("d2h-vec-4194304", "mover", 2.5, "contiguous"),
    ("d2h-vec-16777216", "mover", 1.6, "contiguous"),
    ("d2h-vec-134217728", "mover", 1.3, "contiguous"),
    ("file-weights", "mover", 1.7, "contiguous"),
    ("file-weights", "mover", 1.0, BEST_LOADER),
    ("file-weights-cold", "mover", 1.05, BEST_LOADER),
    ("weights-bf16", "converted", 1.1, "plain"),
    ("file-pool-256m", "pool", 1.15, "batch"),
    ("file-pinned-256m", "mover", 1.15, "threads"),
    ("file-direct", "mover", 1.1, "raw"),
    ("disk-direct-restore", "host", 1.1, "raw"),
    ("disk-direct-restore", "gpu", 1.1, "raw"),
    ("disk-direct-spill", "host", 1.1, "raw"),
    ("disk-direct-spill", "gpu", 1.1, "raw"),
    ("disk-cached-to-host", "checked", 1.3, "unchecked"),
    ("disk-cached-to-gpu", "checked", 1.3, "unchecked"),
    ("disk-order-direct-to-host", "layer-major", 1.5, "block-major"),
    ("disk-order-direct-to-gpu", "layer-major", 1.5, "block-major"),
    ("disk-order-direct-spill", "layer-major", 1.5, "block-major"),
    ("disk-order-cached-to-host", "layer-major", 1.5, "block-major"),
    ("disk-order-cached-to-gpu", "layer-major", 1.5, "block-major"),
    ("disk-order-cached-spill", "layer-major", 1.5, "block-major"),
    ("disk-behind-restores", "block", 0.1, "others"),
    ("disk-behind-spills", "block", 0.1, "others"),
    ("disk-open", "1000000", 10.0, "100000"),
    ("lend-transpose", "safe", 1.15, "raw"),
    ("launch-3-buffers", "safe", 1.3, "cudarc"),
    ("h2d-10-slices", "safe", 1.3, "packed"),
    ("await-10ms-cpu", "future", 0.25, "elapsed"),
    ("await-1ms", "future", 1.15, "blocking"),
    ("await-10ms", "future", 1.02, "blocking"),
    ("pool-size", "1000000", 1.2, "1000"),
    ("layerwise-restore", "both", 1.2, LONGER_PART),
    ("pool-threads-16", "shared", 1.0 / 0.6, "separate"),
    ("pool-threads-1000", "shared", 1.0 / 0.6, "separate"),
    ("pool-prefixes", "varied", 2.0, "same"),
    ("alloc-device-1m", "pool", 2.0, "raw"),
    ("alloc-pinned-1m", "pool", 2.0, "raw"),
    ("pin-16g", "safe", 0.2, "raw"),
    ("odd-h2d-1024x65538", "mover", 1.0, "batch"),
    ("mixed-layouts-d2d", "mover", 1.25, "parts"),
    ("mixed-layouts-h2d", "mover", 1.25, "parts"),
    ("mixed-layouts-d2h", "mover", 1.25, "parts"),
    ("mixed-list-d2d", "mover", 1.25, "parts"),
    ("mixed-list-h2d", "mover", 1.25, "parts"),
    ("mixed-list-d2h", "mover", 1.25, "parts"),
    ("mixed-pool-part", "mover", 1.5, "layout"),
    ("busy-waves-copy", "mover", 0.15, "batch"),
];

/// In every case outside the sweeps that has both, the first contender is no slower than the second.
const NO_SLOWER: [(&str, &str); 2] = [("mover", "pytorch"), ("graph", "compiled")];

/// These cases are incomplete without PyTorch's times.
const NEED_PYTORCH: &[&str] = &[
    "transpose-f32-2048",
    "transpose-f32-8192",
    "transpose-f16-8192",
    "swap-heads-f16",
    "five-axes-f32",
    "nhwc-to-nchw-u8",
    "every-other-f32",
    "h2d-transpose-f32-2048",
    "d2h-transpose-f32-2048",
    "convert-f32-bf16",
    "convert-transpose-f32-f16",
    "convert-nhwc-u8-f16",
    "convert-h2d-f32-bf16",
];

/// In each cell of a sweep, the mover takes at most 1.1 times as long as the best of these contenders,
/// plus so many µs. A sweep's cells have its text in their names.
const SWEEPS: [(&str, &[&str], f64); 3] = [
    ("-layout-", &["pytorch", "stream", "stream-part"], 0.0),
    ("-vec-", &["safe", "cudarc"], 2.0),
    ("x", &["loop", "batch"], 2.0),
];

/// A line for each target whose case has run, and for each cell of a sweep that misses its own.
pub fn verdicts(rows: &[Row]) -> String {
    let time = |case: &str, contender: &str| {
        // A comparison with only some of its rivals would flatter us.
        let pick = |names: &[&str], pick: fn(f64, f64) -> f64| {
            let row =
                |name: &&str| rows.iter().find(|row| row.case == case && row.contender == *name);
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
    };
    let mut text = String::new();
    let no_slower = rows.iter().filter(|row| !row.case.starts_with("sweep")).filter_map(|row| {
        let (ours, theirs) = NO_SLOWER.into_iter().find(|&(ours, _)| ours == row.contender)?;
        let applies = NEED_PYTORCH.contains(&&*row.case) || time(&row.case, theirs).is_some();
        applies.then_some((&*row.case, ours, 1.0, theirs))
    });
    for (case, ours, limit, theirs) in TARGETS.iter().copied().chain(no_slower) {
        match (time(case, ours), time(case, theirs)) {
            (Some(taken), Some(theirs_took)) => {
                let ratio = taken / theirs_took;
                let verdict = if ratio <= limit { "met" } else { "MISSED" };
                text += &format!(
                    "{verdict:<7}{case}: {ours} is {ratio:.3}x {theirs} (at most {limit:.2})\n"
                );
            }
            (Some(_), None) => text += &format!("ABSENT {case}: there is no time for {theirs}\n"),
            (None, _) => {}
        }
    }
    for (sweep, rivals, slack) in SWEEPS {
        let is_cell = |row: &&Row| {
            row.case.starts_with("sweep") && row.case.contains(sweep) && row.contender == "mover"
        };
        let (mut ratios, mut met) = (Vec::new(), 0);
        for Row { case, median_us, .. } in rows.iter().filter(is_cell) {
            let best =
                rivals.iter().filter_map(|rival| time(case, rival)).fold(f64::INFINITY, f64::min);
            ratios.push(median_us / best);
            match *median_us <= 1.1 * best + slack {
                true => met += 1,
                false => {
                    text +=
                        &format!("MISSED {case}: mover takes {median_us} µs, and a rival {best}\n")
                }
            }
        }
        ratios.sort_by(f64::total_cmp);
        if let (cells, Some(worst)) = (ratios.len(), ratios.last()) {
            text += &format!(
                "{met} of {cells} cells are within 1.1x the best of {rivals:?}, plus {slack} µs; \
                 the median is {:.2}x, and the worst {worst:.2}x\n",
                ratios[cells / 2]
            );
        }
    }
    text
}
