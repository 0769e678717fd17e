//! Pools whose blocks are in files. A mover carries their transfers out.

use std::fs::File;

use std::sync::Arc;

use bytemuck::Pod;

use super::storage::InFiles;
use crate::engine::files::OpenFile;
use crate::engine::pool::{BlockSet, Dependencies, Ledger, PoolBacking, PoolFiles, PoolState};
use crate::memory::byte_len;
use crate::storage::OwnedStorage;
use crate::{BlockPool, Device, Error, Geometry, Rejected, Result, Side};

impl<T: Pod> BlockPool<T, InFiles> {
    /// A pool whose blocks are in files that each have this geometry, as the buffers of [`new`](Self::new) do.
    /// Each must be long enough already; see [`File::set_len`]. It may be open with `O_DIRECT`, or only for reading.
    ///
    /// Copy between it and a pool in memory by [`copy_to`](Self::copy_to) or a plan, through a mover. The call
    /// returns at once. The mover's threads then do the transfer, after the work that the stream had been given and
    /// the earlier work on its blocks. Later work on the stream does not wait for it, but any later use of its
    /// blocks does: another transfer of files in the background, and any other call on the host.
    ///
    /// If it fails, the [`Transfer`](crate::Transfer) says why, and the blocks that it was to write are
    /// [spoiled](Error::SpoiledBlock). Dropping the last handle of either pool, or the mover, waits for it.
    ///
    /// A file holds only the blocks' bytes, where the geometry puts them, so a later process can open it again.
    /// Nothing else is ordered against the pool, not even a second pool of the same file.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let (stream, mover) = (device.new_stream()?, Mover::new(&device, MoverConfig::new())?);
    /// let (file, geometry) = (tempfile::tempfile()?, Geometry::block_major(2, 4, 8));
    /// file.set_len(2 * 4 * 8)?;
    /// let disk = BlockPool::in_files(&device, vec![file], geometry)?;
    /// let host = BlockPool::new(vec![device.alloc_pinned::<u8>(64)?], geometry)?;
    /// host.write_block(0)?.layer_mut(1)?.fill(7);
    ///
    /// let queue = mover.on(&stream)?;
    /// host.copy_to(&disk, &[(0, 3)], &queue, CopyAttributes::new())?;
    /// disk.copy_to(&host, &[(3, 1)], &queue, CopyAttributes::new())?.wait()?;
    /// assert_eq!(host.read_block(1)?.layer(1)?, [7; 8]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`new`](Self::new), [`Error::UnsupportedElement`], or [`Error::File`], whose entry is the index of
    /// the file; together with the files.
    pub fn in_files(
        device: &Device,
        files: Vec<File>,
        geometry: Geometry,
    ) -> Result<Self, Rejected<Vec<File>>> {
        let open = Vec::from_iter(files.iter().map(OpenFile::new));
        let locate = || {
            let element_bytes = byte_len::<T>(1)?;
            let extent = |(index, file): (usize, &OpenFile<'_>)| {
                let bytes =
                    file.room(Side::Source).map_err(|cause| Error::file(index, 0, cause))?;
                Ok((0, bytes as usize / element_bytes))
            };
            let extents = open.iter().enumerate().map(extent).collect::<Result<Vec<_>>>()?;
            geometry.locate_layers(extents.into_iter(), element_bytes)
        };
        let access = open
            .iter()
            .map(|file| [Side::Source, Side::Destination].map(|side| file.require(side, 0)))
            .collect();
        let addresses = match locate() {
            Ok(addresses) => addresses,
            Err(error) => return Err(Rejected { error, value: files }),
        };
        Ok(Self::of(PoolState {
            device: device.clone(),
            backing: PoolBacking::Files(Arc::new(PoolFiles {
                files,
                layers_in_each: geometry.layers,
                access,
            })),
            geometry,
            addresses,
            foreign: false,
            ledger: Ledger::new(Default::default()),
        }))
    }

    /// Waits for the transfers that write this pool, and then until the disk has all that they wrote.
    ///
    /// A transfer that is complete has given its bytes to the operating system, so they outlast the process. They
    /// outlast a crash of the machine only after this. Until then each byte may be old or new, within a block too.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let (stream, mover) = (device.new_stream()?, Mover::new(&device, MoverConfig::new())?);
    /// # let (file, geometry) = (tempfile::tempfile()?, Geometry::layer_major(1, 4, 16));
    /// # file.set_len(64)?;
    /// # let disk = BlockPool::<u8, _>::in_files(&device, vec![file.try_clone()?], geometry)?;
    /// # let host = BlockPool::new(vec![device.alloc_pinned(64)?], geometry)?;
    /// let spill = host.copy_to(&disk, &[(0, 3)], &mover.on(&stream)?, CopyAttributes::new())?;
    /// disk.sync()?;
    /// assert!(spill.is_complete()?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::File`], whose entry is the index of the file; or once all the rest is durable,
    /// [`Error::SpoiledBlock`].
    pub fn sync(&self) -> Result<()> {
        let (mut writes, uses) = (Dependencies::default(), self.shared.ledger.uses());
        let calls = uses.iter().filter(|listed| listed.mode.is_write);
        calls.filter_map(|listed| listed.call.work()).for_each(|work| writes.add(work));
        writes.wait_for_host();
        for (index, file) in
            self.shared.backing.files().into_iter().flat_map(|pool| &pool.files).enumerate()
        {
            file.sync_data().map_err(|cause| Error::file(index, 0, cause))?;
        }
        self.uses(BlockSet::All).wanted.require_unspoiled()
    }
}

impl<T: Pod, S: OwnedStorage> BlockPool<T, S> {
    /// Forgets that these blocks are [spoiled](Error::SpoiledBlock), in this handle's layers, so that they can
    /// be used for something else. What they hold is unknown. A transfer that has yet to fail spoils them again.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let (stream, mover) = (device.new_stream()?, Mover::new(&device, MoverConfig::new())?);
    /// # let (file, geometry) = (tempfile::tempfile()?, Geometry::layer_major(1, 4, 16));
    /// # file.set_len(64)?;
    /// # let disk = BlockPool::<u8, _>::in_files(&device, vec![file.try_clone()?], geometry)?;
    /// # let host = BlockPool::new(vec![device.alloc_pinned(64)?], geometry)?;
    /// file.set_len(0)?;
    /// let restore = disk.copy_to(&host, &[(3, 1)], &mover.on(&stream)?, CopyAttributes::new())?;
    /// assert!(matches!(restore.wait(), Err(Error::FileBlock { block: 3, .. })));
    /// assert!(matches!(host.read_block(1), Err(Error::SpoiledBlock { block: 1, .. })));
    /// host.clear_failures(&[1])?;
    /// host.write_block(1)?.layer_mut(0)?.fill(0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::NoSuchBlock`].
    pub fn clear_failures(&self, blocks: &[usize]) -> Result<()> {
        blocks.iter().try_for_each(|&block| self.check_block(block))?;
        let wanted = self.uses(BlockSet::Listed(blocks)).wanted;
        wanted.ledger.failures.clear(wanted.blocks, &wanted.layers, u64::MAX);
        Ok(())
    }
}
