//! Maintenance commands: `cargo xtask --help`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

mod bindings;
mod bundle;
mod candle;
mod chart;
mod ci;
mod fetch;
mod generated;
mod interleavings;
mod last_release;
mod layers;
mod package;
mod peers;
mod ptx;
mod public_api;
mod real_drivers;
mod toolchain;

#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rewrite the committed bindings from cuda.h
    RegenBindings {
        /// Fail if the committed file differs, and change nothing
        #[arg(long)]
        check: bool,
        /// Use this header instead of downloading the pinned one
        #[arg(long, value_name = "PATH")]
        header: Option<PathBuf>,
    },
    /// Rewrite the committed PTX from the kernels' source, with NVRTC, and fail if a kernel spills registers
    RegenPtx {
        /// Fail if a committed file differs, and change nothing
        #[arg(long)]
        check: bool,
    },
    /// Pack the GPU tests, the examples, the benchmark and the 13.2 driver into target/gpu-bundle
    GpuBundle,
    /// Check the function table and the errors against NVIDIA's real headers and user-mode drivers
    RealDrivers,
    /// Renew the docs' charts and tables from docs/reference/benchmark.json
    Chart {
        /// Fail if the committed file differs, and change nothing
        #[arg(long)]
        check: bool,
    },
    /// Rewrite the listing of the public API
    PublicApi {
        /// Fail if the committed file differs, and change nothing
        #[arg(long)]
        check: bool,
    },
    /// Build and run a new crate outside the checkout, from the packages and from git
    PackageCheck,
    /// Run the conformance cases, the fault sweep and the random programs under AddressSanitizer
    AddressSanitizer,
    /// Run the locking of fences and block pools under many schedules of a model checker
    Interleavings,
    /// Check that the core does not name the engine, and that no two files of a folder import each other
    Layers,
    /// Test the core with the engine turned off
    CoreTests,
    /// Build the last release's README, cookbook and examples against this code
    LastRelease,
    /// Lint and build the candle integration, with a toolkit that this downloads, and keep its programs for the bundle
    Candle,
    /// Every check of CI but the test suite itself
    Ci,
}

fn main() -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a member"));
    match Task::parse() {
        Task::RegenBindings { check, header } => bindings::regenerate(&sh, header, check),
        Task::RegenPtx { check } => ptx::regenerate(&sh, check),
        Task::GpuBundle => bundle::pack(&sh),
        Task::RealDrivers => real_drivers::check(&sh),
        Task::Chart { check } => chart::draw(&sh, check),
        Task::PublicApi { check } => public_api::list(&sh, check),
        Task::PackageCheck => package::check(&sh),
        Task::AddressSanitizer => ci::address_sanitizer(&sh, ci::Suites::All),
        Task::Interleavings => interleavings::check(&sh),
        Task::Layers => layers::check(&sh),
        Task::CoreTests => ci::core_tests(&sh),
        Task::LastRelease => last_release::check(&sh),
        Task::Candle => candle::check(&sh),
        Task::Ci => ci::run(&sh),
    }
}
