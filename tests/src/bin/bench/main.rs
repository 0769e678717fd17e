//! The benchmark. docs/reference/performance.md describes its method.

use clap::Parser;
use cuda_attr::MoverConfig;
use cuda_attr::sim::Config;
use cuda_attr_tests::on_system_driver;
use serde::Serialize;

mod allocating;
mod bench;
mod beside;
mod blocks;
mod busy;
mod converting;
mod disk;
mod disk_cache;
mod framework;
mod layers;
mod layouts;
mod mixed;
mod model;
mod packed;
mod peers;
mod python;
mod scheduler;
mod shapes;
mod single;
mod slices;
mod start;
mod step;
mod targets;
mod weights;

use bench::{Bench, Row};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Runs contenders side by side on the first GPU, and checks the bytes that each one moves
#[derive(Parser)]
struct Arguments {
    /// Run only the cases whose names contain one of these
    filters: Vec<String>,
    /// Leave out the cases whose names contain this; it can be given several times
    #[arg(long, value_name = "TEXT")]
    skip: Vec<String>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Also write each row to this file as soon as it is measured, as a line of JSON
    #[arg(long, value_name = "PATH")]
    log: Option<std::path::PathBuf>,
    /// Also run the sweeps over blocks, slices and random layouts, which take about two minutes
    #[arg(long)]
    sweep: bool,
    /// Run on the simulator, to try a case out with no GPU; the times mean nothing
    #[arg(long)]
    simulated: bool,
    /// Print the seconds of the first `Mover::new`, and exit
    #[arg(long, hide = true)]
    time_start: bool,
    /// Override this setting of the mover
    #[arg(long, value_name = "N")]
    link_turn_bytes: Option<usize>,
    /// Override this setting of the mover
    #[arg(long, value_name = "N")]
    link_thread_blocks: Option<u32>,
    /// Override this setting of the mover
    #[arg(long, value_name = "N")]
    max_thread_blocks: Option<u32>,
    /// Override this setting of the mover
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
}

#[derive(Serialize)]
struct Report {
    commit: &'static str,
    gpu: String,
    driver: String,
    rows: Vec<Row>,
}

fn run(arguments: Arguments) -> Result {
    if arguments.time_start {
        return start::time_in_this_process();
    }
    let mut config = MoverConfig::new();
    config = arguments.link_turn_bytes.map_or(config, |bytes| config.link_turn_bytes(bytes));
    config = arguments.link_thread_blocks.map_or(config, |count| config.link_thread_blocks(count));
    config = arguments.max_thread_blocks.map_or(config, |count| config.max_thread_blocks(count));
    config = arguments.threads.map_or(config, |count| config.threads(count));

    let mut bench = Bench::new(config, arguments.filters)?;
    bench.skipped = arguments.skip;
    bench.log = arguments.log.map(std::fs::File::create).transpose()?;
    single::run(&mut bench)?;
    blocks::run(&mut bench, arguments.sweep)?;
    layers::run(&bench)?;
    scheduler::run(&bench)?;
    framework::run(&bench)?;
    shapes::run(&mut bench)?;
    slices::run(&bench, arguments.sweep)?;
    layouts::run(&bench, arguments.sweep)?;
    weights::run(&bench)?;
    converting::run(&bench)?;
    disk::run(&bench)?;
    disk_cache::run(&bench)?;
    mixed::run(&bench)?;
    busy::run(&mut bench)?;
    beside::run(&bench)?;
    step::run(&bench)?;
    packed::run(&bench)?;
    start::run(&bench)?;
    allocating::run(&bench)?;

    let report = Report {
        commit: option_env!("CUDA_ATTR_COMMIT").unwrap_or("unknown"),
        gpu: bench.device.name()?,
        driver: bench.device.driver().version().to_string(),
        rows: bench.rows.take(),
    };
    if arguments.json {
        println!("{}", serde_json::to_string(&report)?);
    } else {
        println!("{}, CUDA {}, commit {}; medians in µs", report.gpu, report.driver, report.commit);
        for rows in report.rows.chunk_by(|a, b| a.case == b.case) {
            let cells =
                rows.iter().map(|row| format!("{:>11} {:<9.1}", row.contender, row.median_us));
            println!("{:<28}{}", rows[0].case, cells.collect::<String>().trim_end());
        }
    }
    let (verdicts, guards_hold) = targets::report(&report.rows);
    eprint!("{verdicts}");
    if guards_hold || arguments.simulated { Ok(()) } else { Err("a guard has failed".into()) }
}

fn main() -> std::process::ExitCode {
    let arguments = Arguments::parse();
    let result = match arguments.simulated {
        true => on_system_driver(Config::default().memory_bytes(16 << 30), |_| run(arguments)),
        false => run(arguments),
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error}");
            std::process::ExitCode::FAILURE
        },
        |()| std::process::ExitCode::SUCCESS,
    )
}
