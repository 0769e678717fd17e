//! Throughput against block size, for each direction.

use super::{Report, document, line, text};

/// The sweep's row of cells that has every size.
const BLOCKS: usize = 256;
const SIZES: [&str; 9] = ["64 B", "", "1 KiB", "", "16 KiB", "", "256 KiB", "", "4 MiB"];
const DIRECTIONS: [(&str, &str); 3] =
    [("h2d", "pinned to device"), ("d2h", "device to pinned"), ("d2d", "device to device")];
const CONTENDERS: [(&str, &str, &str); 4] = [
    ("contiguous", "one contiguous copy", r##"stroke="#777" stroke-dasharray="5 3""##),
    ("loop", "a loop of copies", r##"stroke="#009e73""##),
    ("batch", "the driver's batch", r##"stroke="#e69f00""##),
    ("mover", "the mover", r##"stroke="#0072b2""##),
];
const PANEL: (f64, f64) = (240.0, 240.0);
/// The vertical axis, in powers of ten of GB/s.
const DECADES: (i32, i32) = (-2, 4);

fn panel(report: &Report, (direction, title): (&str, &str), left: f64) -> String {
    let x = |step: usize| left + PANEL.0 * step as f64 / (SIZES.len() - 1) as f64;
    let y = |decade: f64| {
        60.0 + PANEL.1 * (f64::from(DECADES.1) - decade) / f64::from(DECADES.1 - DECADES.0)
    };
    let mut svg = text(x(4), 50.0, "middle", title);
    for decade in DECADES.0..=DECADES.1 {
        let height = y(decade.into());
        svg += &line([(x(0), height), (x(8), height)], r##"stroke="#ddd" stroke-width="1""##);
        svg += &text(left - 6.0, height + 4.0, "end", &10_f64.powi(decade).to_string());
    }
    svg.extend(
        SIZES
            .iter()
            .enumerate()
            .step_by(2)
            .map(|(step, size)| text(x(step), 320.0, "middle", size)),
    );
    for (contender, _, style) in CONTENDERS {
        let point = |step: usize| {
            let bytes = 64_usize << (2 * step);
            let case = format!("sweep-{direction}-{BLOCKS}x{bytes}");
            let time = report.time(&case, contender)?;
            Some((x(step), y(((BLOCKS * bytes) as f64 / time / 1000.0).log10())))
        };
        svg += &line((0..SIZES.len()).filter_map(point), style);
    }
    svg
}

pub fn draw(report: &Report) -> String {
    let title = format!(
        "GB/s against block size, for {BLOCKS} shuffled blocks ({}, CUDA {})",
        report.gpu, report.driver
    );
    let mut svg = text(480.0, 22.0, "middle", &title);
    svg.extend(
        (0..)
            .zip(DIRECTIONS)
            .map(|(index, chart)| panel(report, chart, 60.0 + 310.0 * f64::from(index))),
    );
    for (index, (_, label, style)) in (0..).zip(CONTENDERS) {
        let left = 140.0 + 185.0 * f64::from(index);
        svg += &(line([(left, 346.0), (left + 26.0, 346.0)], style)
            + &text(left + 32.0, 350.0, "start", label));
    }
    document(365, &svg)
}
