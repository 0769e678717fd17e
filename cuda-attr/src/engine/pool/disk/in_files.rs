//! Makes pools whose blocks are in files, and flushes them.

use std::fs::File;
use std::sync::Arc;

use bytemuck::Pod;

use super::fault::OpenFault;
use super::options::DiskOptions;
use super::pool_files::{PoolFiles, identify};
use super::storage::InFiles;
use crate::engine::files::OpenFile;
use crate::engine::pool::{BlockSet, Dependencies, Ledger, PoolBacking, PoolState};
use crate::memory::byte_len;
use crate::{BlockPool, Device, Geometry, Rejected, Result, Side};
#[cfg(doc)]
use crate::{Error, Transfer};

impl<T: Pod> BlockPool<T, InFiles> {
    /// A pool whose blocks are in files that each have this geometry, as the buffers of [`new`](Self::new) do. To open
    /// the files by path, or to name the model that they belong to, use [`DiskOptions`].
    ///
    /// The files have a header, checksums and optional [keys](Self::keyed). A restore gives the bytes that a completed
    /// transfer wrote to that block and layer, or else an error that names the block. That holds after a crash at any
    /// moment, and whatever else happens to the files.
    ///
    /// A file that is empty or holds only zeros is new, and is given its header and its length. The files may be open
    /// with `O_DIRECT`. They are locked: a pool that can write them is their only user, and any number of pools can
    /// share files that are open only for reading.
    ///
    /// Copy between this pool and one in memory with [`copy_to`](Self::copy_to) or a plan, through a mover. The call
    /// returns at once, and the mover's threads do the transfer after the work that the stream had been given and the
    /// earlier work on its blocks. Later work on the stream does not wait for it, but any later use of its blocks does.
    /// If some blocks fail, the [`Transfer`] says why, and their destinations are [spoiled](Error::SpoiledBlock).
    /// Dropping the mover, or the last handle of either pool, waits for the transfer.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let (stream, mover) = (device.new_stream()?, Mover::new(&device, MoverConfig::new())?);
    /// let geometry = Geometry::block_major(2, 4, 8);
    /// let disk = BlockPool::in_files(&device, vec![tempfile::tempfile()?], geometry)?;
    /// let host = BlockPool::new(vec![device.alloc_pinned::<u8>(64)?], geometry)?;
    /// host.write_block(0)?.layer_mut(1)?.fill(7);
    ///
    /// let queue = mover.on(&stream)?;
    /// host.copy_to(&disk, &[(0, 3)], &queue, CopyAttributes::new())?;
    /// disk.copy_to(&host, &[(3, 1)], &queue, CopyAttributes::new())?.wait()?;
    /// assert_eq!(host.read_block(1)?.layer(1)?, [7; 8]);
    ///
    /// let never_written = disk.copy_to(&host, &[(2, 1)], &queue, CopyAttributes::new())?;
    /// assert!(matches!(never_written.wait(), Err(Error::FileBlock { block: 2, .. })));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::CannotOpenPool`], whose [`OpenFault`] says why; [`Error::UnsupportedElement`]; and those of
    /// [`new`](Self::new). The error comes with the files.
    pub fn in_files(
        device: &Device,
        files: Vec<File>,
        geometry: Geometry,
    ) -> Result<Self, Rejected<Vec<File>>> {
        DiskOptions::new().open_files(device, files, geometry)
    }

    /// Like [`in_files`](Self::in_files), for files that hold only the blocks' bytes, where the geometry puts them.
    ///
    /// **This pool checks nothing.** A restore gives whatever the file holds, and nothing is locked. Use it for a cache
    /// from version 1 of this crate, or for files that other programs or several ranks write. Each file must be long
    /// enough already. A copy changes no byte outside its blocks, or outside their [part](Self::part).
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let (stream, mover) = (device.new_stream()?, Mover::new(&device, MoverConfig::new())?);
    /// let mut file = tempfile::tempfile()?;
    /// let geometry = Geometry::layer_major(1, 3, 2);
    /// std::io::Write::write_all(&mut file, b"aabbcc")?;
    /// let disk = BlockPool::in_raw_files(&device, vec![file], geometry)?;
    /// let host = BlockPool::new(vec![device.alloc_pinned::<u8>(6)?], geometry)?;
    /// disk.copy_to(&host, &[(2, 0)], &mover.on(&stream)?, CopyAttributes::new())?.wait()?;
    /// assert_eq!(host.read_block(0)?.layer(0)?, b"cc");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`in_files`](Self::in_files).
    pub fn in_raw_files(
        device: &Device,
        files: Vec<File>,
        geometry: Geometry,
    ) -> Result<Self, Rejected<Vec<File>>> {
        let locate = || {
            let element_bytes = byte_len::<T>(1)?;
            identify(&files)?;
            let extent = |(index, file)| match OpenFile::new(file).room(Side::Source) {
                Ok(bytes) => Ok((0, bytes as usize / element_bytes)),
                Err(cause) => Err(OpenFault::from(cause).of_file(index)),
            };
            let extents = files.iter().enumerate().map(extent).collect::<Result<Vec<_>>>()?;
            geometry.locate_layers(extents.into_iter(), element_bytes)
        };
        match locate() {
            Ok(addresses) => Ok(Self::of_files(
                device,
                PoolFiles::new(files, geometry, None),
                addresses,
                geometry,
            )),
            Err(error) => Err(Rejected { error, value: files }),
        }
    }

    pub(super) fn of_files(
        device: &Device,
        files: PoolFiles,
        addresses: Vec<u64>,
        geometry: Geometry,
    ) -> Self {
        Self::of(PoolState {
            device: device.clone(),
            backing: PoolBacking::Files(Arc::new(files)),
            geometry,
            addresses,
            foreign: false,
            ledger: Ledger::new(Default::default()),
            #[cfg(feature = "convert")]
            packing: None,
        })
    }

    pub(super) fn files(&self) -> &PoolFiles {
        self.shared.backing.files().expect("a pool of this storage is in files")
    }

    /// Waits for the transfers that write this pool, and then until the disk has all that they wrote.
    ///
    /// A transfer that is complete has given its bytes to the operating system, so they outlast the process. Only after
    /// this call are they sure to outlast a crash of the machine.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let (stream, mover) = (device.new_stream()?, Mover::new(&device, MoverConfig::new())?);
    /// # let geometry = Geometry::layer_major(1, 4, 16);
    /// # let disk = BlockPool::<u8, _>::in_files(&device, vec![tempfile::tempfile()?], geometry)?;
    /// # let host = BlockPool::new(vec![device.alloc_pinned(64)?], geometry)?;
    /// let spill = host.copy_to(&disk, &[(0, 3)], &mover.on(&stream)?, CopyAttributes::new())?;
    /// disk.sync()?;
    /// assert!(spill.is_complete()?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::FlushFailed`], which spoils every block that was written since the last good flush. Otherwise
    /// [`Error::SpoiledBlock`] while any block is spoiled, but only once all the others are durable.
    pub fn sync(&self) -> Result<()> {
        let ledger = &self.shared.ledger;
        let (mut writes, uses) = (Dependencies::default(), ledger.uses());
        let calls = uses.iter().filter(|listed| listed.mode.is_write);
        calls.filter_map(|listed| listed.call.work()).for_each(|work| writes.add(work));
        writes.wait_for_host();
        self.files().flush(&ledger.failures)?;
        self.uses(BlockSet::All).wanted.require_unspoiled()
    }
}
