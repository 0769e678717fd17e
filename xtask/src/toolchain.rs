//! Rust toolchains other than the machine's own, from conda-forge.

use std::env;

use anyhow::Result;
use xshell::{PushEnv, Shell};

use crate::fetch;

pub const CROSS_TARGET_DIR: &str = "target/rust-1.94";
/// What a user's own crate chooses for cudarc, which does not build without.
pub const CUDARC_CHOICES: &str = "cudarc/cuda-12000,cudarc/dynamic-loading";
pub const ALL_FEATURES: &[&str] = &["--all-features", "--features", CUDARC_CHOICES];
pub const CROSS_TARGETS: [&str; 2] = ["x86_64-pc-windows-msvc", "aarch64-unknown-linux-gnu"];

pub fn oldest(sh: &Shell) -> Result<[PushEnv<'_>; 2]> {
    activate(sh, "rust-1.88", &["rust=1.88"])
}

pub fn cross(sh: &Shell) -> Result<[PushEnv<'_>; 2]> {
    let [windows, arm] = CROSS_TARGETS.map(|target| format!("rust-std-{target}=1.94"));
    activate(sh, "rust-1.94", &["rust=1.94", &windows, &arm])
}

/// Puts a toolchain first on the path, with a target folder of its own.
fn activate<'a>(sh: &'a Shell, name: &str, packages: &[&str]) -> Result<[PushEnv<'a>; 2]> {
    let bin = fetch::conda(sh, name, packages)?.join("bin");
    let path = env::join_paths([bin].into_iter().chain(env::split_paths(&sh.var("PATH")?)))?;
    Ok([sh.push_env("PATH", path), sh.push_env("CARGO_TARGET_DIR", format!("target/{name}"))])
}
