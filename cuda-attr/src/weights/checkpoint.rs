//! The files of a model, and the tensors in them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Component, Path};
use std::sync::Arc;

use serde::Deserialize;

use super::shard::{Shard, read_json};
use super::{Fault, Tensor};
#[cfg(doc)]
use crate::Error;
use crate::Result;

const INDEX: &str = "model.safetensors.index.json";
const SINGLE_FILE: &str = "model.safetensors";

/// The open files of a model. Only their headers have been read, and nothing is mapped.
///
/// ```
/// # use cuda_attr::weights::*;
/// # let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/model");
/// let checkpoint = Checkpoint::open(folder)?;
/// assert_eq!(checkpoint.tensors().len(), 3);
/// assert_eq!(checkpoint.tensor("weight").map(Tensor::shape), Some(&[2, 4][..]));
/// assert_eq!(checkpoint.metadata("format"), Some("pt"));
/// # Ok::<(), cuda_attr::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Checkpoint {
    shards: Vec<Arc<Shard>>,
    tensors: Vec<Tensor>,
    by_name: HashMap<String, usize>,
    metadata: HashMap<String, String>,
}

#[derive(Deserialize)]
struct Index {
    /// For each tensor, its shard.
    weight_map: BTreeMap<String, String>,
}

impl Checkpoint {
    /// Opens one file, an index that ends in `.json`, or a folder that has `model.safetensors.index.json` or else
    /// `model.safetensors`. Symbolic links are followed, wherever they lead, as a model cache needs.
    ///
    /// # Errors
    ///
    /// [`Error::Checkpoint`]. A header or an index may have up to 32 MiB.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        match path.as_ref() {
            folder if folder.is_dir() => {
                let has_index = folder.join(INDEX).symlink_metadata().is_ok();
                match has_index {
                    true => Self::open_index(&folder.join(INDEX)),
                    false => Self::open_shards([folder.join(SINGLE_FILE)]),
                }
            }
            index if index.extension().is_some_and(|extension| extension == "json") => {
                Self::open_index(index)
            }
            file => Self::open_shards([file]),
        }
    }

    /// Opens these files as one model.
    ///
    /// ```
    /// # use cuda_attr::weights::*;
    /// # let folder = std::path::Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/model"));
    /// let shards = ["first.safetensors", "second.safetensors"].map(|name| folder.join(name));
    /// assert_eq!(Checkpoint::open_shards(shards)?.tensors().len(), 3);
    /// # Ok::<(), cuda_attr::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`open`](Self::open).
    pub fn open_shards(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self> {
        let mut checkpoint = Self {
            shards: Vec::new(),
            tensors: Vec::new(),
            by_name: HashMap::new(),
            metadata: HashMap::new(),
        };
        for path in paths {
            checkpoint.add(path.as_ref()).map_err(|fault| fault.of(path.as_ref()))?;
        }
        Ok(checkpoint)
    }

    /// Every tensor, in the order of the files, which is the fastest to load.
    pub fn tensors(&self) -> &[Tensor] {
        &self.tensors
    }

    /// The tensor of this name.
    pub fn tensor(&self, name: &str) -> Option<&Tensor> {
        self.by_name.get(name).map(|&index| &self.tensors[index])
    }

    /// A value of `__metadata__`, from the first file that has this key.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.metadata.get(key).map(String::as_str)
    }

    /// Makes every later load of these files read with `O_DIRECT`. That is for files that are not in the page
    /// cache, and need not be there afterwards. It does nothing except on Linux.
    ///
    /// ```
    /// # use cuda_attr::{*, weights::*};
    /// # let stream = Driver::simulated(Default::default())?.device(0)?.new_stream()?;
    /// # let checkpoint = Checkpoint::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/model"))?;
    /// if let Err(error) = checkpoint.bypass_cache() {
    ///     eprintln!("loading through the page cache, since {error}");
    /// }
    /// assert_eq!(load(checkpoint.tensors(), &stream)?.collect::<Result<Vec<_>>>()?.len(), 3);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Checkpoint`], if a file's system does not allow it. The tensors can still be loaded.
    pub fn bypass_cache(&self) -> Result<()> {
        let bypass = |shard: &Arc<Shard>| {
            crate::file::make_direct(&shard.file).map_err(|cause| Fault::io(cause).of(&shard.path))
        };
        self.shards.iter().try_for_each(bypass)
    }

    fn open_index(path: &Path) -> Result<Self> {
        let parse = |text: Vec<u8>| {
            serde_json::from_slice(&text)
                .map_err(|cause| Fault::BadIndex { reason: cause.to_string() })
        };
        let Index { weight_map } =
            read_json(path).and_then(parse).map_err(|fault| fault.of(path))?;
        let stays_inside =
            |part: Component<'_>| matches!(part, Component::Normal(_) | Component::CurDir);
        if let Some(shard) =
            weight_map.values().find(|shard| !Path::new(shard).components().all(stays_inside))
        {
            return Err(Fault::OutsideFolder { shard: shard.clone() }.of(path));
        }
        let checkpoint = Self::open_shards(BTreeSet::from_iter(
            weight_map.values().map(|shard| path.with_file_name(shard)),
        ))?;
        for (tensor, shard) in weight_map {
            let shard = path.with_file_name(shard);
            if checkpoint.tensor(&tensor).is_none_or(|found| found.path() != shard) {
                return Err(Fault::MissingTensor { tensor }.of(&shard));
            }
        }
        Ok(checkpoint)
    }

    fn add(&mut self, path: &Path) -> Result<(), Fault> {
        let (shard, header) = Shard::open(path)?;
        let shard = Arc::new(shard);
        for name in header.offset_keys() {
            if let Some(other) = self.tensor(&name) {
                return Err(Fault::DuplicateTensor {
                    tensor: name,
                    other: other.path().to_owned(),
                });
            }
            let info = header.info(&name).expect("the header lists it");
            self.by_name.insert(name.clone(), self.tensors.len());
            self.tensors.push(Tensor::new(name, info, &shard));
        }
        for (key, value) in header.metadata().iter().flatten() {
            self.metadata.entry(key.clone()).or_insert_with(|| value.clone());
        }
        self.shards.push(shard);
        Ok(())
    }
}
