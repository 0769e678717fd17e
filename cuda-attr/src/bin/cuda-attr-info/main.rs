//! Shows what the CUDA driver and the GPUs of this machine can do.

#![deny(unsafe_code)]

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use cuda_attr::sim::{AtomicMasks, Config};
use cuda_attr::sys::CUatomicOperation;
use cuda_attr::{AtomicCapabilities, Driver, Result};

mod check;
mod report;
mod text;

use report::Report;

/// Shows the CUDA driver's copy features, and which atomics are safe on which memory
#[derive(Parser)]
#[command(name = "cuda-attr-info", version, max_term_width = 100)]
#[command(
    after_help = "The exit status is 1 if there is no driver or no GPU, or if a check fails."
)]
struct Arguments {
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    /// Load this library instead of the system's driver
    #[arg(long, value_name = "PATH", conflicts_with = "simulate")]
    driver: Option<PathBuf>,
    /// Use a simulated driver with two invented GPUs [default: 13.2]
    #[arg(long, value_name = "VERSION", num_args = 0..=1, default_missing_value = "13.2")]
    #[arg(value_parser = parse_version)]
    simulate: Option<(u8, u8)>,
    /// Test each copy route on each GPU, and the DURING_API_CALL promise
    #[arg(long)]
    check: bool,
}

fn parse_version(text: &str) -> Result<(u8, u8), &'static str> {
    let parts =
        text.split_once('.').and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
    parts.filter(|&(_, minor)| minor < 100).ok_or("expected a CUDA version such as 12.8")
}

fn load(arguments: &Arguments) -> Result<Driver> {
    if let Some((major, minor)) = arguments.simulate {
        let widths = AtomicCapabilities::SCALAR_32 | AtomicCapabilities::SCALAR_64;
        let partial =
            AtomicMasks::NONE.with(CUatomicOperation::CU_ATOMIC_OPERATION_CAS, widths.bits());
        let config = Config::new(major, minor).devices(2);
        return Driver::simulated(
            config.peer_link(0, 1, AtomicMasks::FULL).peer_link(1, 0, partial),
        );
    }
    match &arguments.driver {
        // SAFETY: the user named this library as a driver to run.
        #[allow(unsafe_code)]
        Some(path) => unsafe { Driver::load_from(path) },
        None => Driver::load(),
    }
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let report = Report::gather(load(&arguments), arguments.check);
    let output = match arguments.json {
        true => serde_json::to_string_pretty(&report).expect("a report is plain data") + "\n",
        false => {
            let no_color = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
            text::render(&report, io::stdout().is_terminal() && !no_color)
        }
    };
    // A reader that has seen enough is no failure.
    let written = io::stdout().write_all(output.as_bytes()).and_then(|()| io::stdout().flush());
    let unwritten = written.err().filter(|error| error.kind() != ErrorKind::BrokenPipe);
    let error =
        report.error.clone().or(unwritten.map(|error| format!("cannot write the report: {error}")));
    if let Some(error) = &error {
        let _ = io::stderr().write_all(text::wrap(&format!("error: {error}"), "").as_bytes());
    }
    if error.is_none() && report.checks_passed() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
