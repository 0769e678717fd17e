//! Maintenance commands: `cargo xtask --help`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

mod bindings;
mod bundle;
mod fetch;
mod generated;
mod ptx;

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
    /// Rewrite the committed PTX from the kernels' source, with NVRTC
    RegenPtx {
        /// Fail if a committed file differs, and change nothing
        #[arg(long)]
        check: bool,
    },
    /// Pack the GPU tests, the examples, the benchmark and the 13.2 driver into target/gpu-bundle
    GpuBundle,
}

fn main() -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is a member"));
    match Task::parse() {
        Task::RegenBindings { check, header } => bindings::regenerate(&sh, header, check),
        Task::RegenPtx { check } => ptx::regenerate(&sh, check),
        Task::GpuBundle => bundle::pack(&sh),
    }
}
