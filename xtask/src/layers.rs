//! `cargo xtask layers`

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::Shell;

const SOURCE: &str = "cuda-attr/src";
/// The files of the core that may name the engine.
const EXCEPTIONS: [&str; 3] = ["lib.rs", "error.rs", "driver/simulated.rs"];
const NOT_THE_CORE: [&str; 2] = ["engine", "bin"];
const ENGINE_NAMES: [&str; 7] =
    ["engine::", "\"mover\"", "\"convert\"", "\"safetensors\"", "Mover", "mover", "BlockPool"];

pub fn check(sh: &Shell) -> Result<()> {
    let root = sh.current_dir().join(SOURCE);
    let mut files = BTreeMap::new();
    read_sources(sh, &root, &root, &mut files)?;
    let faults = [mentions_of_the_engine(&files), import_cycles(&files)].concat();
    ensure!(faults.is_empty(), "the layers of {SOURCE} are broken:\n{}", faults.join("\n"));
    Ok(())
}

fn read_sources(
    sh: &Shell,
    root: &Path,
    folder: &Path,
    files: &mut BTreeMap<PathBuf, String>,
) -> Result<()> {
    for path in sh.read_dir(folder)? {
        if path.is_dir() {
            read_sources(sh, root, &path, files)?;
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.insert(path.strip_prefix(root)?.to_owned(), sh.read_file(&path)?);
        }
    }
    Ok(())
}

/// A doc may point its reader to the engine, so comments do not count.
fn mentions_of_the_engine(files: &BTreeMap<PathBuf, String>) -> Vec<String> {
    let mut faults = Vec::new();
    for (path, text) in files {
        if NOT_THE_CORE.iter().chain(&EXCEPTIONS).any(|allowed| path.starts_with(allowed)) {
            continue;
        }
        for (index, line) in text.lines().enumerate() {
            if !line.trim_start().starts_with("//")
                && ENGINE_NAMES.iter().any(|name| line.contains(name))
            {
                faults.push(format!("{}:{} names the engine", path.display(), index + 1));
            }
        }
    }
    faults
}

/// A file imports from a neighbour as `use super::neighbour::…`. Files that import nothing which is left are struck
/// out in turn, and whatever remains is in a cycle or depends on one.
fn import_cycles(files: &BTreeMap<PathBuf, String>) -> Vec<String> {
    let neighbours = |path: &Path, text: &str| {
        let names =
            text.lines().filter_map(|line| line.strip_prefix("use super::")?.split_once("::"));
        Vec::from_iter(names.map(|(name, _)| path.with_file_name(format!("{name}.rs"))))
    };
    let mut imports =
        BTreeMap::from_iter(files.iter().map(|(path, text)| (path, neighbours(path, text))));
    while let Some((&leaf, _)) =
        imports.iter().find(|(_, imported)| imported.iter().all(|path| !imports.contains_key(path)))
    {
        imports.remove(leaf);
    }
    imports
        .keys()
        .map(|path| format!("{} is in an import cycle, or depends on one", path.display()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(sources: &[(&str, &str)]) -> BTreeMap<PathBuf, String> {
        sources.iter().map(|&(path, text)| (path.into(), text.to_owned())).collect()
    }

    #[test]
    fn only_code_in_the_core_counts_as_naming_the_engine() {
        let import = "use crate::engine::Plan;";
        let sources = files(&[
            ("copy/a.rs", import),
            ("copy/b.rs", "/// See `Mover`."),
            ("engine/c.rs", import),
            ("lib.rs", import),
        ]);
        assert_eq!(mentions_of_the_engine(&sources), ["copy/a.rs:1 names the engine"]);
    }

    #[test]
    fn a_circle_of_imports_is_found_and_a_chain_is_not() {
        let mut sources = files(&[
            ("x/a.rs", "use super::b::B;"),
            ("x/b.rs", "use super::c::C;"),
            ("x/c.rs", ""),
        ]);
        assert_eq!(import_cycles(&sources), [""; 0]);
        sources.insert("x/c.rs".into(), "use super::a::A;".to_owned());
        assert_eq!(import_cycles(&sources).len(), 3);
    }
}
