//! What each way of moving a cache costs a decoding model, and how fast it is meanwhile.

use super::{Report, document, line, text};

const CASES: [(&str, &str); 4] = [
    ("restore-whole", "Restoring whole blocks"),
    ("evict-whole", "Evicting whole blocks"),
    ("restore-scattered", "Restoring scattered blocks"),
    ("evict-scattered", "Evicting scattered blocks"),
];
const CONTENDERS: [(&str, &str, &str); 5] = [
    ("mover", "the mover", "#0072b2"),
    ("batch", "a plain stream", "#e69f00"),
    ("sglang", "SGLang's kernel", "#999"),
    ("sglang-staged", "SGLang, staged", "#999"),
    ("dynamo", "Dynamo's kernel", "#999"),
];
const ROW: f64 = 17.0;
/// Where the bars of the model's added time and of the copy's rate begin.
const LEFT: [f64; 2] = [310.0, 650.0];
/// The length of a bar for 100%. A longer one is cut off there.
const FULL: f64 = 250.0;

fn bar(left: f64, y: f64, share: f64, colour: &str, sign: &str) -> String {
    let right = left + FULL * share.clamp(0.004, 1.0);
    line([(left, y), (right, y)], &format!(r#"stroke="{colour}" stroke-width="12""#))
        + &text(right + 6.0, y + 4.0, "start", &format!("{sign}{:.0}%", 100.0 * share.max(0.0)))
}

pub fn draw(report: &Report) -> String {
    let title = format!(
        "64 blocks of 80 layers of 16 KiB, beside a decoding model ({}, CUDA {})",
        report.gpu, report.driver
    );
    let mut svg = text(480.0, 22.0, "middle", &title)
        + &text(LEFT[0], 50.0, "start", "Time added to the model's step (less is better)")
        + &text(LEFT[1], 50.0, "start", "Rate, to a contiguous copy's (more is better)");
    let mut y = 70.0;
    for (case, title) in CASES {
        svg += &text(20.0, y + 4.0, "start", title);
        let time = |what, contender| {
            report.time(&format!("model-{case}-80x64x16384-decode-{what}"), contender)
        };
        for (contender, label, colour) in CONTENDERS {
            let ratio = |what, above, below| Some(time(what, above)? / time(what, below)?);
            let Some((slowdown, rate)) =
                ratio("step", contender, "alone").zip(ratio("copy", "contiguous", contender))
            else {
                continue;
            };
            svg += &text(LEFT[0] - 10.0, y + 4.0, "end", label);
            svg += &bar(LEFT[0], y, slowdown - 1.0, colour, "+");
            svg += &bar(LEFT[1], y, rate, colour, "");
            y += ROW;
        }
        y += ROW;
    }
    document(y as u32, &svg)
}
