//! Decides which files of a folder are the model.

use std::fs;
use std::path::Path;

use super::Fault;
use crate::Result;

const SINGLE_FILE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
/// A message lists at most this many of a folder's files.
const LISTED_NAMES: usize = 12;

/// The names of a model's files within its folder.
pub(super) enum ModelFiles {
    Shards(Vec<String>),
    /// The index must name each of `rivals`, or else the folder holds a second model.
    Index {
        name: String,
        rivals: Vec<String>,
    },
}

/// The standard names win, in the order in which transformers tries them. Any other name must be the only choice.
pub(super) fn find_model(folder: &Path) -> Result<ModelFiles, Fault> {
    // A link counts even if it dangles: an unfinished download must not let older weights load in its place.
    let exists = |name| folder.join(name).symlink_metadata().is_ok();
    if exists(SINGLE_FILE) {
        return Ok(ModelFiles::Shards(vec![SINGLE_FILE.to_owned()]));
    }
    if exists(INDEX) {
        return Ok(ModelFiles::Index { name: INDEX.to_owned(), rivals: Vec::new() });
    }

    let names = visible_names(folder)?;
    let named = |is_wanted: fn(&str) -> bool| {
        Vec::from_iter(names.iter().filter(|name| is_wanted(name)).cloned())
    };
    let files = named(|name| name.ends_with(".safetensors"));
    let indexes = named(|name| name.contains(".safetensors.index.") && name.ends_with(".json"));
    match (indexes.as_slice(), files.as_slice()) {
        ([], []) => Err(Fault::NoModel { found: listing(&names) }),
        ([], [first, ..]) => match shards_with(first) {
            all if files.iter().any(|file| all.binary_search(file).is_err()) => {
                Err(several_models(&files))
            }
            all => match all.iter().find(|shard| files.binary_search(shard).is_err()) {
                Some(missing) => Err(Fault::MissingShard { shard: missing.clone() }),
                None => Ok(ModelFiles::Shards(all)),
            },
        },
        ([index], _) => match index.strip_suffix(".index.json") {
            Some(single) if exists(single) => Ok(ModelFiles::Shards(vec![single.to_owned()])),
            _ => Ok(ModelFiles::Index { name: index.clone(), rivals: files }),
        },
        _ => Err(several_models(&indexes)),
    }
}

pub(super) fn several_models(names: &[String]) -> Fault {
    Fault::SeveralModels { found: listing(names) }
}

/// The sorted names in the folder, without hidden ones such as the `._` files that macOS adds.
fn visible_names(folder: &Path) -> Result<Vec<String>, Fault> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).map_err(Fault::io)? {
        names.push(entry.map_err(Fault::io)?.file_name().to_string_lossy().into_owned());
    }
    names.retain(|name| !name.starts_with('.'));
    names.sort_unstable();
    Ok(names)
}

/// The sorted names of all the shards that go with `name`. `model-00002-of-00003.safetensors` is one of three, and
/// a file without such numbers stands alone.
fn shards_with(name: &str) -> Vec<String> {
    let numbered = || {
        let (before, after) = name.rsplit_once("-of-")?;
        let (stem, number) = before.rsplit_once('-')?;
        let digits = after.find(|letter: char| !letter.is_ascii_digit())?;
        let count: u16 = after[..digits].parse().ok()?;
        let first = u16::from(number.parse::<u16>().ok()? > 0);
        let width = if number.starts_with('0') { number.len() } else { 0 };
        Some(Vec::from_iter(
            (0..count).map(|shard| format!("{stem}-{:0width$}-of-{after}", first + shard)),
        ))
    };
    let mut all = numbered().unwrap_or_else(|| vec![name.to_owned()]);
    all.sort_unstable();
    all
}

fn listing(names: &[String]) -> String {
    match names.split_at_checked(LISTED_NAMES) {
        _ if names.is_empty() => "nothing".to_owned(),
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
