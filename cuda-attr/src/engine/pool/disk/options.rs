//! Opens a pool in the checked format, by path or from open files.

use std::fs::File;
use std::path::Path;
use std::{io, slice};

use bytemuck::Pod;

use super::checked::{Description, Room, open_checked};
use super::fault::OpenFault;
use super::storage::InFiles;
use crate::engine::files::make_direct;
use crate::{BlockPool, Device, Error, Geometry, Rejected, Result};

/// Options for opening a [pool in files](BlockPool::in_files), whose docs say what such a pool guarantees.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let folder = tempfile::tempdir()?;
/// let path = folder.path().join("kv.cache");
/// let geometry = Geometry::block_major(2, 4, 1024);
/// let disk = DiskOptions::new().identity("my-model, rank 0").open::<u16>(&device, &path, geometry)?;
/// assert!(disk.stored_blocks()?.is_empty());
/// drop(disk);
///
/// let error = DiskOptions::new().identity("another model").open::<u16>(&device, &path, geometry).unwrap_err();
/// assert!(error.to_string().contains("my-model, rank 0"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DiskOptions {
    identity: String,
    is_read_only: bool,
    uses_page_cache: bool,
}

impl DiskOptions {
    /// Options for a pool that has no identity, can be written, and uses direct I/O.
    pub fn new() -> Self {
        Self::default()
    }

    /// Says what the blocks belong to, such as a model's name, revision and rank. The files open only with the identity
    /// that they were made with, so that one model never answers from the cache of another.
    pub fn identity(self, identity: impl Into<String>) -> Self {
        Self { identity: identity.into(), ..self }
    }

    /// Opens paths only for reading, and creates none. Any number of such pools can share a file that has no writer.
    pub fn read_only(self, is_read_only: bool) -> Self {
        Self { is_read_only, ..self }
    }

    /// Reads and writes paths through the operating system's page cache. By default the pool bypasses that cache with
    /// direct I/O, on Linux and where the file system supports it.
    pub fn page_cache(self, uses_page_cache: bool) -> Self {
        Self { uses_page_cache, ..self }
    }

    /// Opens the pool at `path`, or creates it there.
    ///
    /// Only its owner can read a new file. This call reserves the file's room on the disk, where the file system can,
    /// and makes a new file durable.
    ///
    /// # Errors
    ///
    /// Those of [`BlockPool::in_files`].
    pub fn open<T: Pod>(
        &self,
        device: &Device,
        path: impl AsRef<Path>,
        geometry: Geometry,
    ) -> Result<BlockPool<T, InFiles>> {
        self.open_all(device, slice::from_ref(&path), geometry)
    }

    /// Like [`open`](Self::open), for several files that each have this geometry. The pool's layers are theirs, in
    /// order.
    ///
    /// # Errors
    ///
    /// Those of [`BlockPool::in_files`].
    pub fn open_all<T: Pod>(
        &self,
        device: &Device,
        paths: &[impl AsRef<Path>],
        geometry: Geometry,
    ) -> Result<BlockPool<T, InFiles>> {
        let open = || {
            // A bad geometry must not leave files behind.
            let description = Description::new::<T>(paths.len(), geometry, &self.identity)?;
            let open_path = |(index, path): (usize, &_)| {
                self.open_path(AsRef::as_ref(path))
                    .map_err(|cause| OpenFault::from(cause).of_file(index))
            };
            let files = paths.iter().enumerate().map(open_path).collect::<Result<_>>()?;
            let (files, addresses) = open_checked(files, &description, Room::Reserved)?;
            Ok(BlockPool::of_files(device, files, addresses, geometry))
        };
        open().map_err(|error| match error {
            Error::CannotOpenPool { file, fault, .. } => {
                Error::CannotOpenPool { file, path: Some(paths[file].as_ref().into()), fault }
            }
            other => other,
        })
    }

    /// Like [`BlockPool::in_files`], with this identity. How the files were opened decides the other options.
    ///
    /// # Errors
    ///
    /// Those of [`BlockPool::in_files`], together with the files.
    pub fn open_files<T: Pod>(
        &self,
        device: &Device,
        files: Vec<File>,
        geometry: Geometry,
    ) -> Result<BlockPool<T, InFiles>, Rejected<Vec<File>>> {
        let description = match Description::new::<T>(files.len(), geometry, &self.identity) {
            Ok(description) => description,
            Err(error) => return Err(Rejected { error, value: files }),
        };
        let (files, addresses) = open_checked(files, &description, Room::Sparse)?;
        Ok(BlockPool::of_files(device, files, addresses, geometry))
    }

    fn open_path(&self, path: &Path) -> io::Result<File> {
        let mut options = File::options();
        options.read(true).write(!self.is_read_only).create(!self.is_read_only);
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.open(path)?;

        // A new file's name is durable only once its folder has been flushed.
        if cfg!(unix) && !self.is_read_only && file.metadata()?.len() == 0 {
            path.canonicalize()?
                .parent()
                .map_or(Ok(()), |folder| File::open(folder)?.sync_all())?;
        }
        if !self.uses_page_cache {
            // A file system with no direct I/O refuses this, and the file then works through the page cache.
            let _ = make_direct(&file);
        }
        Ok(file)
    }
}
