//! `cargo xtask gpu-bundle`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{candle, fetch, peers};

const LIMIT: u64 = 50 << 20;
/// Where `tests/peers/dump_caches.py` should put its files.
const CACHES: &str = "target/caches";
const EXAMPLES: [&str; 9] = [
    "tour",
    "engine_tour",
    "decode_graph",
    "double_buffer",
    "halo_exchange",
    "kv_offload",
    "load_weights",
    "ndarray_view",
    "with_cudarc",
];
const TESTS: [&str; 6] = ["conformance", "context_fault", "fork", "guide", "model", "soak"];

pub fn pack(sh: &Shell) -> Result<()> {
    let (bundle, programs) = (Path::new("target/gpu-bundle"), Path::new("target/gpu-programs"));
    for folder in [bundle, programs] {
        sh.remove_path(folder)?;
        sh.create_dir(folder)?;
    }
    for (name, path) in build(sh)? {
        let stripped = programs.join(name);
        cmd!(sh, "strip -o {stripped} {path}").run()?;
    }
    sh.copy_file("cuda-attr/examples/dlpack_bridge/round_trip.py", programs)?;
    peers::gather(sh, &programs.join("peers"))?;
    // These take long to make, so they come along only if they have been made.
    if sh.path_exists(CACHES) {
        cmd!(sh, "cp -r {CACHES} {programs}").run()?;
    }
    if sh.path_exists(candle::ARCHIVE) {
        sh.copy_file(candle::ARCHIVE, bundle)?;
    }
    cmd!(sh, "tar -C {programs} -cJf {bundle}/programs.tar.xz .")
        .env("XZ_OPT", "-T2 --lzma2=preset=2,dict=32MiB")
        .run()?;
    sh.copy_file(packed_driver(sh)?, bundle)?;
    sh.copy_file("xtask/gpu-run.sh", bundle.join("run.sh"))?;

    let bytes: u64 =
        sh.read_dir(bundle)?.iter().filter_map(|file| Some(file.metadata().ok()?.len())).sum();
    ensure!(bytes < LIMIT, "the bundle is {bytes} bytes, over its limit of 50 MiB");
    println!("{} is {} MiB. On the GPU machine: bash run.sh", bundle.display(), bytes >> 20);
    Ok(())
}

/// Returns each program's name and path.
fn build(sh: &Shell) -> Result<Vec<(String, PathBuf)>> {
    let commit =
        cmd!(sh, "git describe --always --dirty").read().unwrap_or_else(|_| "unknown".to_owned());
    let examples = EXAMPLES.iter().flat_map(|name| ["--example", name]);
    let tests = TESTS.iter().flat_map(|name| ["--test", name]);
    let _commit = sh.push_env("CUDA_ATTR_COMMIT", commit);
    let mut programs = executables(
        sh,
        ["-p", "cuda-attr-tests", "-p", "cuda-attr", "--bins"]
            .into_iter()
            .chain(examples)
            .chain(tests),
    )?;
    let core = "-p cuda-attr-tests --no-default-features --test conformance --test model -p gpu-column --bin gpu-column \
                -p cuda-attr --example dlpack_bridge";
    for (name, path) in executables(sh, core.split_whitespace())? {
        programs.push((if TESTS.contains(&&*name) { format!("core-{name}") } else { name }, path));
    }
    Ok(programs)
}

pub fn executables<'a>(
    sh: &Shell,
    targets: impl IntoIterator<Item = &'a str>,
) -> Result<Vec<(String, PathBuf)>> {
    let messages = cmd!(
        sh,
        "cargo build --release --locked {targets...} --message-format json-render-diagnostics"
    )
    .read()?;
    let mut programs = Vec::new();
    for line in messages.lines() {
        let message: serde_json::Value = serde_json::from_str(line)?;
        let is_library = message["target"]["crate_types"][0] == "cdylib";
        let path = if is_library { &message["filenames"][0] } else { &message["executable"] };
        if let Some(path) = path.as_str() {
            let name = message["target"]["name"].as_str().context("a target has a name")?;
            programs.push((name.to_owned(), path.into()));
        }
    }
    Ok(programs)
}

/// The library, and the compiler that it loads PTX with. Packing is slow, so the archive is kept.
fn packed_driver(sh: &Shell) -> Result<PathBuf> {
    let folder = fetch::DRIVER_13_2.unpack(sh)?;
    let archive = folder.with_file_name("driver-13.2.tar.xz");
    if !archive.exists() {
        let names = sh
            .read_dir(&folder)?
            .into_iter()
            .filter_map(|path| path.file_name()?.to_str().map(str::to_owned));
        let names = names.filter(|name| {
            name.starts_with("libcuda.so") || name.starts_with("libnvidia-ptxjitcompiler.so")
        });
        let partial = archive.with_extension("partial");
        cmd!(sh, "tar -C {folder} -cJf {partial} {names...}").env("XZ_OPT", "-1 -T0").run()?;
        std::fs::rename(partial, &archive)?;
    }
    Ok(archive)
}
