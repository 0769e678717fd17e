//! `cargo xtask last-release`
//!
//! A program that follows the docs of the last release must keep working, once the changelog's upgrade steps have
//! been applied to it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

const RELEASE: &str = "f26b02c";

/// The changelog's upgrade steps that change source text: each is the old text, and the new.
const UPGRADES: &[(&str, &str)] =
    &[(".preload_strided(true)", ""), ("::in_files(", "::in_raw_files(")];

/// These launch kernels of their own, so with no GPU they are only built.
const NEED_A_GPU: [&str; 2] = ["decode_graph", "with_cudarc"];

/// The cookbook says that each recipe has these at hand. `Graph` stands for the user's own library.
const RECIPE_PRELUDE: &str = "#![allow(unused)]
use cuda_attr::*;
use cuda_attr_tests::{graph::Graph, run_example};
";

pub fn check(sh: &Shell) -> Result<()> {
    let root = sh.current_dir();
    let project = root.join("target/last-release");
    let programs = project.join("examples");
    sh.remove_path(&programs)?;

    let mut sources = Vec::new();
    for path in cmd!(sh, "git ls-tree -r --name-only {RELEASE}:cuda-attr/examples").read()?.lines()
    {
        sources.push((path.to_owned(), released(sh, &format!("cuda-attr/examples/{path}"))?));
    }
    let readme = released(sh, "README.md")?;
    let example =
        rust_blocks(&readme, "```rust,no_run\n").next().context("the README has no example")?;
    let simulated = example.replace("Driver::load()", "Driver::simulated(Default::default())");
    sources.push(("readme.rs".to_owned(), simulated));
    sources.push(("cookbook.rs".to_owned(), recipes(&released(sh, "cuda-attr/COOKBOOK.md")?)));

    for (old, new) in UPGRADES {
        ensure!(
            sources.iter().any(|(_, text)| text.contains(old)),
            "no program needs the upgrade of {old}"
        );
        sources.iter_mut().for_each(|(_, text)| *text = text.replace(old, new));
    }
    for (path, text) in &sources {
        sh.write_file(programs.join(path), text)?;
    }
    sh.write_file(project.join("Cargo.toml"), manifest(&root))?;
    sh.copy_file("Cargo.lock", &project)?;
    // An example embeds this file.
    let model = "tests/data/model/first.safetensors";
    sh.write_file(
        project.join(model),
        cmd!(sh, "git show {RELEASE}:cuda-attr/{model}").output()?.stdout,
    )?;

    let _inside = sh.push_dir(&project);
    cmd!(sh, "cargo build --quiet --examples --target-dir target").run()?;
    let names = sources.iter().filter_map(|(path, _)| path.strip_suffix(".rs"));
    for name in names.filter(|name| !name.contains('/') && !NEED_A_GPU.contains(name)) {
        cmd!(sh, "target/debug/examples/{name}").ignore_stdout().run()?;
    }
    Ok(())
}

fn released(sh: &Shell, path: &str) -> Result<String> {
    Ok(cmd!(sh, "git show {RELEASE}:{path}").read()?)
}

fn rust_blocks<'a>(page: &'a str, fence: &'a str) -> impl Iterator<Item = &'a str> {
    page.split(fence).skip(1).filter_map(|rest| Some(rest.split_once("```")?.0))
}

fn recipes(cookbook: &str) -> String {
    let run = |recipe| format!("run_example(async |device, stream| {{\n{recipe}Ok(())\n}});\n");
    let calls: String = rust_blocks(cookbook, "```rust\n").map(run).collect();
    format!("{RECIPE_PRELUDE}fn main() {{\n{calls}}}\n")
}

fn manifest(root: &Path) -> String {
    let (path, tests) = (root.join("cuda-attr"), root.join("tests"));
    format!(
        r#"[package]
name = "last-release"
edition = "2024"

[workspace]

[dependencies]
cuda-attr = {{ path = {path:?}, default-features = false, features = ["cudarc-0_19", "safetensors", "sim"] }}
cuda-attr-tests = {{ path = {tests:?}, default-features = false }}
cudarc = {{ version = "0.19", default-features = false, features = ["std", "driver", "nvrtc", "dynamic-loading", "cuda-12000"] }}
fastrand = "2"
half = "2"
indicatif = {{ version = "0.18", default-features = false }}
ndarray = {{ version = "0.17", default-features = false, features = ["std"] }}
tempfile = "3"
tokio = {{ version = "1", features = ["macros", "rt"] }}
"#
    )
}
