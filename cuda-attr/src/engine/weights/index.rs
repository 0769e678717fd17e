//! Reads a sharded model's index, the JSON file that says which file holds each tensor.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use serde::de::{Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::Fault;
use super::reading::{LFS_POINTER, open_regular_file, read_json};
use crate::Result;

/// The largest published index has 58 MB, and names half a million tensors.
const MAX_BYTES: u64 = 256 << 20;
const MAX_TENSORS: usize = 1 << 22;
const MAX_SHARDS: usize = 1 << 20;
const UTF_8_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(Deserialize)]
struct IndexFile {
    weight_map: Index,
}

#[derive(Default)]
pub(super) struct Index {
    /// For each tensor, the name of the file that holds it. Tensors of one file share that name.
    shard_of: HashMap<Box<str>, Arc<str>>,
}

impl Index {
    pub fn read(path: &Path) -> Result<Self, Fault> {
        let (file, stamp) = open_regular_file(path)?;
        let text = read_json(&file, stamp.len, MAX_BYTES)?;
        let json = match text.as_slice() {
            start if start.starts_with(LFS_POINTER) => return Err(Fault::LfsPointer),
            [] | [0, 0, 0, 0, ..] | [.., 0, 0, 0, 0] => return Err(Fault::Unfinished),
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, ..] | [_, 0, ..] => return Err(Fault::Utf16),
            text => text.strip_prefix(UTF_8_MARK).unwrap_or(text),
        };
        let IndexFile { weight_map: index } = serde_json::from_slice(json)
            .map_err(|cause| Fault::BadIndex { reason: cause.to_string() })?;
        if index.shard_of.is_empty() {
            return Err(Fault::BadIndex { reason: "its weight_map names no tensor".to_owned() });
        }
        Ok(index)
    }

    /// Each file that the index at `path` names, in order, with the tensors to take from it.
    pub fn into_shards(self, path: &Path) -> Result<BTreeMap<PathBuf, Vec<Box<str>>>, Fault> {
        let mut by_name = HashMap::<Arc<str>, Vec<Box<str>>>::new();
        for (tensor, shard) in self.shard_of {
            by_name.entry(shard).or_default().push(tensor);
        }

        // Two names, such as `a` and `./a`, can be one path.
        let mut by_path = BTreeMap::<PathBuf, Vec<Box<str>>>::new();
        for (shard, tensors) in by_name {
            if !Path::new(&*shard)
                .components()
                .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
            {
                return Err(Fault::OutsideFolder { shard: shard.to_string() });
            }
            by_path.entry(path.with_file_name(&*shard)).or_default().extend(tensors);
        }
        Ok(by_path)
    }
}

impl<'de> Deserialize<'de> for Index {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Index {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object that maps each tensor to a file")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let mut shards = HashSet::<Arc<str>>::new();
        while let Some((tensor, shard)) = map.next_entry::<Box<str>, String>()? {
            let shard = shards.get(shard.as_str()).cloned().unwrap_or_else(|| shard.into());
            shards.insert(Arc::clone(&shard));
            self.shard_of.try_reserve(1).map_err(A::Error::custom)?;
            self.shard_of.insert(tensor, shard);
            if self.shard_of.len() > MAX_TENSORS || shards.len() > MAX_SHARDS {
                return Err(A::Error::custom(format!(
                    "it names over {MAX_TENSORS} tensors or {MAX_SHARDS} files"
                )));
            }
        }
        Ok(self)
    }
}
