//! The benchmark's peers: two inference servers' own copy kernels, and three loaders of weights.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::fetch::{download_once, pip};

const DYNAMO: &str = "1.6.1";
const SGLANG: &str = "1.0.1";
const LOADERS: [&str; 3] =
    ["fastsafetensors==0.5.0", "instanttensor==0.2.2", "safetensors==0.9.0rc1"];
/// The loaders are built for this version of Python, and are absent under another.
const PYTHON: &str = "3.12";

/// A file of SGLang's, where it goes, and how many lines come before the part that needs its
/// Python bindings.
const SGLANG_FILES: [(&str, &str, Option<usize>); 6] = [
    ("csrc/kvcacheio/relayout.cuh", "sglang_relayout.cuh", Some(64)),
    ("csrc/kvcacheio/hicache.cuh", "sglang_registers.cuh", Some(330)),
    ("csrc/kvcacheio/hicache_tma.cuh", "sglang_tma.cuh", Some(391)),
    ("include/sgl_kernel/ptx/async.cuh", "sgl_kernel/ptx/async.cuh", Some(196)),
    ("include/sgl_kernel/ptx/barrier.cuh", "sgl_kernel/ptx/barrier.cuh", None),
    ("include/sgl_kernel/ptx/utils.cuh", "sgl_kernel/ptx/utils.cuh", None),
];

/// Puts their sources and our launcher in `folder`.
pub fn gather(sh: &Shell, folder: &Path) -> Result<()> {
    let sglang = download_once(sh, &format!("sglang-{SGLANG}"), |folder| {
        pip(sh, folder, &[&format!("sglang=={SGLANG}")]).context("pip could not fetch SGLang")
    })?;
    for (from, to, lines) in SGLANG_FILES {
        let text = sh.read_file(sglang.join("sglang/kernels/jit").join(from))?;
        let is_wanted = |line: &&str| {
            !line.starts_with("#include <dlpack")
                && !line.starts_with("#include \"hicache")
                && (!line.starts_with("#include <sgl_kernel") || line.contains("/ptx/"))
        };
        let kept = Vec::from_iter(text.lines().take(lines.unwrap_or(usize::MAX)).filter(is_wanted));
        // A cut leaves its namespace open.
        sh.write_file(
            folder.join(to),
            kept.join("\n") + if lines.is_some() { "\n}\n" } else { "\n" },
        )?;
    }

    let dynamo = download_once(sh, &format!("dynamo-{DYNAMO}"), |folder| {
        let manifest = format!(
            "[workspace]\n[package]\nname = 'peer'\nedition = '2024'\n[lib]\npath = 'none.rs'\n\
             [dependencies]\nkvbm-kernels = {{ version = '={DYNAMO}', default-features = false }}\n"
        );
        sh.write_file(folder.join("Cargo.toml"), manifest)?;
        let _inside = sh.push_dir(folder);
        Ok(cmd!(sh, "cargo vendor --quiet --respect-source-config").ignore_stdout().run()?)
    })?;
    sh.copy_file(
        dynamo.join("vendor/kvbm-kernels/cuda/tensor_kernels.cu"),
        folder.join("dynamo.cu"),
    )?;
    for file in sh.read_dir("tests/peers")? {
        sh.copy_file(file, folder)?;
    }

    let loaders = download_once(sh, &format!("loaders-{}", LOADERS.join("-")), |folder| {
        let wheels = [
            "--python-version",
            PYTHON,
            "--platform=manylinux_2_28_x86_64",
            "--platform=manylinux2014_x86_64",
        ];
        pip(sh, folder, &[&wheels[..], &LOADERS].concat())
            .context("pip could not fetch the loaders")
    })?;
    Ok(cmd!(sh, "cp -r {loaders} {folder}/python").run()?)
}
