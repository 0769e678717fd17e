//! The files of a model, and the tensors in them.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::folder::{ModelFiles, find_model, several_models};
use super::header::Metadata;
use super::index::Index;
use super::shard::Shard;
use super::{Fault, Tensor};
#[cfg(doc)]
use crate::Error;
use crate::Result;

/// The files of a model. Only their headers have been read, and nothing is mapped.
///
/// A process keeps up to 128 of its checkpoints' files open. Any others are opened again for each load, which fails
/// if one has been replaced or changed since.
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
    by_name: HashMap<Arc<str>, usize>,
    /// One for each shard.
    metadata: Vec<Arc<Metadata>>,
}

impl Checkpoint {
    /// Opens a safetensors file, an index whose name ends in `.json`, or a model's folder.
    ///
    /// In a folder, `model.safetensors` comes first and `model.safetensors.index.json` second, as in transformers.
    /// Without those, the folder opens if it holds just one model: one file, one index, or one complete set of
    /// numbered shards. An index decides which shard each tensor comes from, and a tensor that it omits is not listed.
    /// Symbolic links are followed wherever they lead, as a model cache needs.
    ///
    /// # Errors
    ///
    /// [`Error::Checkpoint`]. A header may have up to 100 MB, and an index up to 256 MiB and 2^22 tensors.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        match path.as_ref() {
            folder if folder.is_dir() => Self::open_folder(folder),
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
        let mut checkpoint = Self::empty();
        for path in paths {
            checkpoint.add(path.as_ref(), |_| true).map_err(|fault| fault.of(path.as_ref()))?;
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
        self.metadata.iter().find_map(|metadata| metadata.get(key))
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
        let bypass =
            |shard: &Arc<Shard>| shard.bypass_cache().map_err(|fault| fault.of(&shard.path));
        self.shards.iter().try_for_each(bypass)
    }

    fn empty() -> Self {
        Self {
            shards: Vec::new(),
            tensors: Vec::new(),
            by_name: HashMap::new(),
            metadata: Vec::new(),
        }
    }

    fn open_folder(folder: &Path) -> Result<Self> {
        match find_model(folder).map_err(|fault| fault.of(folder))? {
            ModelFiles::Shards(names) => {
                Self::open_shards(names.iter().map(|name| folder.join(name)))
            }
            ModelFiles::Index { name, mut rivals } => {
                let checkpoint = Self::open_index(&folder.join(&name))?;
                let shards =
                    HashSet::<&Path>::from_iter(checkpoint.shards.iter().map(|shard| &*shard.path));
                rivals.retain(|rival| !shards.contains(&*folder.join(rival)));
                if !rivals.is_empty() {
                    rivals.insert(0, name);
                    return Err(several_models(&rivals).of(folder));
                }
                Ok(checkpoint)
            }
        }
    }

    fn open_index(path: &Path) -> Result<Self> {
        let shards = Index::read(path).and_then(|index| index.into_shards(path));
        let mut checkpoint = Self::empty();
        for (shard, tensors) in shards.map_err(|fault| fault.of(path))? {
            let mut missing = HashSet::<Box<str>>::from_iter(tensors);
            checkpoint
                .add(&shard, |name| missing.remove(name))
                .map_err(|fault| fault.of(&shard))?;
            if let Some(tensor) = missing.into_iter().min() {
                return Err(Fault::MissingTensor { tensor: tensor.into() }.of(&shard));
            }
        }
        Ok(checkpoint)
    }

    /// Adds a shard, and those of its tensors whose name `is_wanted`.
    fn add(&mut self, path: &Path, mut is_wanted: impl FnMut(&str) -> bool) -> Result<(), Fault> {
        let (shard, mut header) = Shard::open(path)?;
        let shard = Arc::new(shard);
        header.tensors.retain(|(name, _)| is_wanted(name));
        let count = header.tensors.len();
        let reserved = self.tensors.try_reserve(count).and(self.by_name.try_reserve(count));
        reserved.map_err(|cause| Fault::io(cause.into()))?;
        for (name, entry) in header.tensors {
            if let Some(other) = self.by_name.insert(Arc::clone(&name), self.tensors.len()) {
                let other = self.tensors[other].path().to_owned();
                return Err(Fault::DuplicateTensor { tensor: name.to_string(), other });
            }
            self.tensors.push(Tensor::new(name, entry, &shard));
        }
        self.metadata.push(Arc::new(header.metadata));
        self.shards.push(shard);
        Ok(())
    }
}
