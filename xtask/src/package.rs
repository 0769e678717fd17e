//! `cargo xtask package-check`

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const MAX_DEPENDENCIES: usize = 12;

pub fn check(sh: &Shell) -> Result<()> {
    let tree =
        cmd!(sh, "cargo tree -p cuda-attr --no-default-features -e normal,build --prefix none")
            .read()?;
    let names: std::collections::BTreeSet<_> =
        tree.lines().skip(1).filter_map(|line| line.split(' ').next()).collect();
    println!("{} dependencies without default features: {names:?}", names.len());
    ensure!(names.len() <= MAX_DEPENDENCIES, "there are more than {MAX_DEPENDENCIES}");

    let (root, outside) = (sh.current_dir(), sh.create_temp_dir()?);
    let outside = outside.path();
    cmd!(sh, "cargo package --quiet --allow-dirty --no-verify -p cuda-attr-sys -p cuda-attr")
        .run()?;
    for name in ["cuda-attr-sys", "cuda-attr"] {
        cmd!(sh, "tar -C {outside} -xf target/package/{name}-{VERSION}.crate").run()?;
    }
    let (packaged, sys) = (
        outside.join(format!("cuda-attr-{VERSION}")),
        outside.join(format!("cuda-attr-sys-{VERSION}")),
    );
    let patch = format!("patch.crates-io.cuda-attr-sys.path={sys:?}");

    let _target = sh.push_env("CARGO_TARGET_DIR", root.join("target/package-check"));
    let sources = [format!("path = {packaged:?}"), format!("git = \"file://{}\"", root.display())];
    for (source, flags) in sources.iter().zip([&["--config", &patch][..], &[]]) {
        for features in [&["sim"][..], &["mover", "sim", "tracing"]] {
            let folder = sh.create_temp_dir()?;
            run_new_crate(sh, folder.path(), &format!("{source}, features = {features:?}"), flags)?;
        }
    }

    build_with_cudarc(sh, &outside.join("with-cudarc"), &packaged, &patch)?;

    let _outside = sh.push_dir(outside);
    cmd!(
        sh,
        "cargo install --quiet --debug --config {patch} --features cli --path {packaged} --root ."
    )
    .run()?;
    let tool = outside.join("bin/cuda-attr-info");
    ensure!(
        cmd!(sh, "{tool} --simulate").read()?.contains("CUDA 13.2"),
        "the tool printed no report"
    );
    Ok(())
}

/// Its program is the README's example, and its test the one that docs/guide/testing.md shows.
fn run_new_crate(sh: &Shell, folder: &Path, dependency: &str, flags: &[&str]) -> Result<()> {
    let manifest = format!(
        "[package]\nname = \"stranger\"\nedition = \"2024\"\n\n\
         [dependencies]\ncuda-attr = {{ {dependency} }}\n"
    );
    let (example, test) =
        (first_rust_block(sh, "README.md")?, first_rust_block(sh, "docs/guide/testing.md")?);

    sh.write_file(folder.join("Cargo.toml"), manifest)?;
    sh.write_file(folder.join("tests/simulated.rs"), test)?;
    // The example as it stands must build. To run with no GPU, it needs another driver.
    sh.write_file(folder.join("src/main.rs"), &example)?;
    ensure!(example.contains("Driver::load()"), "the README's example loads no driver");
    let simulated = example.replace("Driver::load()", "Driver::simulated(Default::default())");
    sh.write_file(folder.join("src/bin/simulated.rs"), simulated)?;

    let _inside = sh.push_dir(folder);
    cmd!(sh, "cargo test --quiet {flags...} --test simulated").run()?;
    cmd!(sh, "cargo run --quiet {flags...} --bin simulated").run()?;
    Ok(())
}

/// Its program is the example `with_cudarc`, on the oldest cudarc that we take, and on a CUDA version that
/// the workspace does not choose.
fn build_with_cudarc(sh: &Shell, folder: &Path, packaged: &Path, patch: &str) -> Result<()> {
    let manifest = format!(
        "[package]\nname = \"cudarc-user\"\nedition = \"2024\"\n\n[dependencies]\n\
         cuda-attr = {{ path = {packaged:?}, default-features = false, features = [\"cudarc-0_19\", \"mover\"] }}\n\
         cudarc = {{ version = \"=0.19.8\", default-features = false, \
         features = [\"nvrtc\", \"cuda-13000\", \"fallback-dynamic-loading\"] }}\n"
    );
    sh.write_file(folder.join("Cargo.toml"), manifest)?;
    sh.write_file(folder.join("src/main.rs"), sh.read_file("cuda-attr/examples/with_cudarc.rs")?)?;
    let _inside = sh.push_dir(folder);
    cmd!(sh, "cargo build --quiet --config {patch}").run()?;
    let chosen =
        cmd!(sh, "cargo tree --config {patch} -p cudarc --depth 0 --format").arg("{f}").read()?;
    let expected = "cuda-13000,driver,fallback-dynamic-loading,nvrtc,std";
    ensure!(chosen == expected, "cudarc got the features {chosen}");
    Ok(())
}

fn first_rust_block(sh: &Shell, page: &str) -> Result<String> {
    let text = sh.read_file(page)?;
    let (_, block) = text
        .split_once("```rust")
        .and_then(|(_, rest)| rest.split_once('\n'))
        .context("no Rust block")?;
    Ok(block.split_once("```").context("an open block")?.0.to_owned())
}
