//! `cargo xtask candle`

use std::env;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{bundle, fetch};

/// Where the task leaves the crate's programs, for the GPU bundle.
pub const ARCHIVE: &str = "target/candle.tar.xz";

/// candle's kernels take ten minutes to compile, which is too long for CI. They are compiled for Hopper, unless
/// `CUDA_COMPUTE_CAP` names another architecture.
pub fn check(sh: &Shell) -> Result<()> {
    let packages = [
        "cuda-version=13.0",
        "cuda-nvcc-impl",
        "cuda-driver-dev",
        "cuda-nvrtc-dev",
        "libcublas-dev",
        "libcurand-dev",
    ];
    let toolkit = fetch::conda(sh, "toolkit-13.0", &packages)?;
    let root = sh.current_dir();
    let sh = sh.clone();
    let path = env::var_os("PATH").context("there is no PATH")?;
    sh.set_var("PATH", env::join_paths(env::split_paths(&path).chain([toolkit.join("bin")]))?);
    sh.set_var("CUDA_ROOT", toolkit.join("targets/x86_64-linux"));
    sh.set_var("LIBRARY_PATH", env::join_paths([toolkit.join("lib"), toolkit.join("lib/stubs")])?);
    sh.set_var("CUDA_COMPUTE_CAP", sh.var("CUDA_COMPUTE_CAP").unwrap_or("90".to_owned()));
    sh.set_var("CARGO_TARGET_DIR", root.join("target/candle"));
    sh.change_dir("integrations/candle");

    cmd!(sh, "cargo fmt --check").run()?;
    cmd!(sh, "cargo clippy --release --locked --all-targets -- -D warnings").run()?;
    cmd!(sh, "cargo doc --release --locked --no-deps").env("RUSTDOCFLAGS", "-D warnings").run()?;
    let programs = root.join("target/candle-programs");
    sh.remove_path(&programs)?;
    sh.create_dir(&programs)?;
    for (name, path) in bundle::executables(&sh, ["--examples", "--test", "gpu"])? {
        let stripped = programs.join(name);
        cmd!(sh, "strip -o {stripped} {path}").run()?;
    }
    sh.copy_file("tests/make_checkpoint.py", &programs)?;
    // Each program holds the same kernels, which a dictionary this large stores only once.
    let pack = cmd!(sh, "tar -C {programs} -cJf {root}/{ARCHIVE} .");
    Ok(pack.env("XZ_OPT", "-T1 --lzma2=preset=3,dict=128MiB").run()?)
}
