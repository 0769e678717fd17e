//! Writing or checking a generated file.

use anyhow::{Result, ensure};
use xshell::Shell;

/// Writes `contents` to `path`, or with `check` fails if the file differs.
pub fn update(sh: &Shell, path: &str, contents: &str, command: &str, check: bool) -> Result<()> {
    if check {
        ensure!(sh.read_file(path)? == contents, "{path} is stale: run `cargo xtask {command}`");
        println!("{path} is up to date");
    } else {
        sh.write_file(path, contents)?;
        println!("wrote {path}");
    }
    Ok(())
}
