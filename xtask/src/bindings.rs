//! `cargo xtask regen-bindings`

use std::path::PathBuf;

use anyhow::{Error, Result};
use xshell::Shell;

use crate::{fetch, generated};

#[path = "../../cuda-attr-sys/build/generate.rs"]
mod generator;

const BANNER: &str =
    "// Generated from NVIDIA's cuda.h by `cargo xtask regen-bindings`. Do not edit.\n\n";

pub fn regenerate(sh: &Shell, header: Option<PathBuf>, check: bool) -> Result<()> {
    let header = header.map_or_else(|| fetch::PINNED_HEADER.header(sh), Ok)?;
    let include_dir = sh.current_dir().join("cuda-attr-sys/build/include");
    let source = generator::generate(&header, &include_dir).map_err(Error::msg)?;
    let contents = BANNER.to_owned() + &prettyplease::unparse(&syn::parse_file(&source)?);
    generated::update(sh, "cuda-attr-sys/src/bindings.rs", &contents, "regen-bindings", check)
}
