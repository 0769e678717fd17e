//! `cargo xtask interleavings`

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

/// Builds the library's unit tests with shuttle's locks, and runs those that need them. Only the library itself is
/// compiled again, which `RUSTFLAGS` would not allow.
pub fn check(sh: &Shell) -> Result<()> {
    let messages = cmd!(
        sh,
        "cargo rustc --quiet --locked -p cuda-attr --features cli,safetensors --lib --profile test --message-format json-render-diagnostics -- --cfg shuttle"
    )
    .read()?;
    let executable = |line| {
        Some(
            serde_json::from_str::<serde_json::Value>(line).ok()?["executable"]
                .as_str()?
                .to_owned(),
        )
    };
    let tests = messages.lines().find_map(executable).context("cargo built no tests")?;
    Ok(cmd!(sh, "{tests} --quiet interleavings").run()?)
}
