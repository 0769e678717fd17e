//! `cargo xtask ci`

use std::{env, thread};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::toolchain::{ALL_FEATURES, CUDARC_CHOICES};
use crate::{
    bindings, chart, fetch, interleavings, last_release, layers, package, ptx, public_api,
    real_drivers, toolchain,
};

const PUBLISHED: &[&str] = &["-p", "cuda-attr-sys", "-p", "cuda-attr"];

/// Which tests to run under AddressSanitizer.
#[derive(Clone, Copy, Debug)]
pub enum Suites {
    /// Those that CI has time for.
    Quick,
    All,
}

/// Many steps keep only one core busy, so those with target folders of their own run beside the rest.
pub fn run(sh: &Shell) -> Result<()> {
    let other_shell = sh.clone();
    let beside = thread::spawn(move || {
        address_sanitizer(&other_shell, Suites::Quick)?;
        last_release::check(&other_shell)?;
        package::check(&other_shell)?;
        other_toolchains(&other_shell)
    });
    let result = main_steps(sh);
    result.and(beside.join().expect("the steps do not panic"))
}

fn main_steps(sh: &Shell) -> Result<()> {
    // These come first, while the build of the tests is still fresh.
    real_drivers::check(sh)?;
    examples(sh)?;
    interleavings::check(sh)?;
    core_tests(sh)?;
    layers::check(sh)?;
    lint(sh)?;

    bindings::regenerate(sh, None, true)?;
    bindings::regenerate(sh, Some(fetch::NEWER_HEADER.header(sh)?), true)?;
    ptx::regenerate(sh, true)?;
    chart::draw(sh, true)?;
    build_script(sh)?;
    cmd!(sh, "cargo test --quiet --locked -p cuda-attr-tests --features tracing --test tracing")
        .run()?;
    public_api::list(sh, true)
}

fn examples(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo build --quiet --locked --workspace --examples --bins").run()?;
    for example in [
        "engine_tour",
        "double_buffer",
        "halo_exchange",
        "kv_offload",
        "load_weights",
        "ndarray_view",
    ] {
        let program = format!("target/debug/examples/{example}");
        cmd!(sh, "{program}").run()?;
    }
    cmd!(sh, "target/debug/tour").run()?;
    Ok(cmd!(sh, "target/debug/gpu-column").run()?)
}

/// `cargo test --workspace` turns the engine on, so the default build needs a run of its own.
pub fn core_tests(sh: &Shell) -> Result<()> {
    let core = [
        "--quiet",
        "--locked",
        "--no-default-features",
        "-p",
        "cuda-attr",
        "-p",
        "cuda-attr-tests",
        "-p",
        "gpu-column",
    ];
    cmd!(sh, "cargo test {core...} --test conformance --test model --test guide --test simulated")
        .run()?;
    Ok(cmd!(sh, "cargo test {core...} --doc").run()?)
}

fn lint(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo clippy --locked --workspace --all-targets --all-features -- -D warnings")
        .run()?;
    cmd!(sh, "cargo check --locked {PUBLISHED...}").run()?;
    let cudarc = format!("cudarc-0_19,{CUDARC_CHOICES}");
    for feature in [
        "",
        "bindgen",
        "cli",
        "convert",
        &cudarc,
        "dlpack",
        "mover",
        "safetensors",
        "serde",
        "sim",
        "tracing",
    ] {
        cmd!(sh, "cargo clippy --quiet --locked -p cuda-attr --no-default-features --features={feature} -- -D warnings").run()?;
    }
    let doc = cmd!(sh, "cargo doc --locked {PUBLISHED...} {ALL_FEATURES...} --no-deps");
    Ok(doc.env("DOCS_RS", "1").env("RUSTDOCFLAGS", "-D warnings").run()?)
}

/// Each row of the table under "Bindings" in CONTRIBUTING.md.
fn build_script(sh: &Shell) -> Result<()> {
    let (header, old) = (fetch::PINNED_HEADER.header(sh)?, fetch::OLDER_HEADER.header(sh)?);
    let toolkit = |header: &std::path::Path| {
        header.ancestors().nth(2).map(ToOwned::to_owned).unwrap_or_default()
    };
    let grown = sh.current_dir().join("target/grown-toolkit");
    let field = "} CUmemcpyAttributes_v1;";
    let text = sh.read_file(&header)?.replace(field, &format!("unsigned int added; {field}"));
    sh.write_file(grown.join("include/cuda.h"), text)?;
    let no_libclang = ("LIBCLANG_PATH", sh.current_dir().join("docs"));
    let cases = [
        (vec![("CUDA_ATTR_HEADER", header.clone())], true, "bindgen ran"),
        (vec![("CUDA_PATH", toolkit(&header))], true, "bindgen ran"),
        (vec![("CUDA_HOME", grown)], true, "bindings in CUmemcpyAttributes_st"),
        (vec![("CUDA_HOME", toolkit(&old))], true, "is from CUDA 13.0"),
        (vec![("CUDA_HOME", toolkit(&header)), no_libclang.clone()], true, "libclang did not load"),
        (vec![("CUDA_HOME", toolkit(&header)), ("DOCS_RS", "1".into())], true, "docs.rs"),
        (vec![("CUDA_ATTR_HEADER", old)], false, "or unset it"),
        (vec![("CUDA_ATTR_HEADER", header), no_libclang], false, "install libclang"),
    ];
    for (variables, builds, expected) in cases {
        let quick = "--config=profile.dev.package.cuda-attr-sys.opt-level=0";
        let command =
            cmd!(sh, "cargo run --quiet --locked {quick} -p cuda-attr-sys --example origin");
        let output = command.envs(variables.clone()).ignore_status().output()?;
        let text = String::from_utf8_lossy(if builds { &output.stdout } else { &output.stderr });
        ensure!(
            output.status.success() == builds && text.contains(expected),
            "{variables:?} gave {output:?}"
        );
        println!("build script: {expected}");
    }
    Ok(())
}

/// The simulator's memory is on the heap, so this sees a stray copy too. Some tests leak on purpose.
pub fn address_sanitizer(sh: &Shell, suites: Suites) -> Result<()> {
    let quick = ["context_fault", "loader", "model"];
    // Optimizing takes longer than it saves, unless the slow suites run too.
    let (slow, opt_level): (&[&str], _) = match suites {
        Suites::Quick => (&[], ""),
        Suites::All => (&["conformance", "faults"], "-Copt-level=1"),
    };
    let tests = quick.iter().chain(slow).map(|name| format!("--test={name}"));
    let target = format!("{}-unknown-linux-gnu", env::consts::ARCH);
    cmd!(sh, "cargo test --quiet --locked -p cuda-attr-tests --target {target} --target-dir target/asan {tests...}")
        .env("RUSTC_BOOTSTRAP", "1")
        .env("RUSTFLAGS", format!("-Zsanitizer=address -Cdebuginfo=0 {opt_level}"))
        .env("ASAN_OPTIONS", "detect_leaks=0")
        .run()?;
    Ok(())
}

fn other_toolchains(sh: &Shell) -> Result<()> {
    {
        let _oldest = toolchain::oldest(sh)?;
        cmd!(sh, "cargo check --quiet --locked {PUBLISHED...} {ALL_FEATURES...}").run()?;
    }
    let _cross = toolchain::cross(sh)?;
    for target in toolchain::CROSS_TARGETS {
        cmd!(sh, "cargo check --quiet --locked {PUBLISHED...} {ALL_FEATURES...} --target {target}")
            .run()?;
    }
    Ok(())
}
