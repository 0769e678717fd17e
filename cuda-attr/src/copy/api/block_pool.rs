//! Blocks between two pools, or within one.

#![allow(unsafe_code)]

use bytemuck::Pod;

use crate::copy::check::{Blocks, Checked, Extent, Placement, Shape, Strided};
use crate::copy::exec::Addresses;
use crate::copy::submit::submit;
use crate::memory::Claim;
use crate::storage::OwnedStorage;
use crate::{BlockPool, CopyAttributes, Device, Error, Feature, Layout, Queue, Result, Transfer};

impl<T: Pod, S: OwnedStorage> BlockPool<T, S> {
    /// Copies blocks in every layer. Each pair is a block here and a block of `destination`, which may
    /// be this pool. For less, see [`layers`](Self::layers) and [`part`](Self::part). It needs
    /// [`Feature::CopyBatch`].
    ///
    /// The call waits only for a copy from host to host, under
    /// [`DuringApiCall`](crate::AccessOrder::DuringApiCall), while the stream's own descriptors fill a
    /// mover's memory, and while another thread is inside a conflicting call on one of the blocks.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let pool = BlockPool::new(vec![device.register(b"aabbcc".to_vec())?], Geometry::layer_major(1, 3, 2))?;
    /// pool.copy_to(&pool, &[(0, 2)], &stream, CopyAttributes::new())?;
    /// assert_eq!(pool.read_block(2)?.layer(0)?, b"aa");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::UnlikePools`], [`Error::ShapeMismatch`], [`Error::BlockInUse`], and those of
    /// [`Buffer::copy_blocks_to`](crate::Buffer::copy_blocks_to). Within one pool, a block that is both
    /// read and written is an [`Error::Overlap`], even in different layers.
    pub fn copy_to(
        &self,
        destination: &BlockPool<T, impl OwnedStorage>,
        pairs: &[(usize, usize)],
        queue: &impl Queue,
        attributes: CopyAttributes,
    ) -> Result<Transfer> {
        let target = queue.target();
        let checked = self.check_copy(destination, pairs, target.stream.device(), attributes)?;
        let mut claim = self.claim_pairs(destination, pairs);
        let addresses = self.addresses(destination);
        // SAFETY: every block was found to lie in its pool, and the claim covers them.
        let route = unsafe { submit(&checked, addresses, Some(&mut claim), target) }?;
        Ok(Transfer::new(route, claim.fence(), target.stream.device()))
    }

    /// The pairs must have been checked for these pools.
    pub(super) fn claim_pairs<'a>(
        &'a self,
        destination: &'a BlockPool<T, impl OwnedStorage>,
        pairs: &'a [(usize, usize)],
    ) -> Claim<'a, impl Iterator<Item = usize> + Clone, impl Iterator<Item = usize> + Clone> {
        Claim::new(
            self.uses(pairs.iter().map(|it| it.0)),
            destination.uses(pairs.iter().map(|it| it.1)),
        )
    }

    pub(super) fn check_copy<'a>(
        &self,
        destination: &BlockPool<T, impl OwnedStorage>,
        pairs: &'a [(usize, usize)],
        device: &Device,
        attributes: CopyAttributes,
    ) -> Result<Checked<'a>> {
        let layers = self.layer_count();
        require_alike("layers", [layers, destination.layer_count()])?;
        let mut parts = parts(
            [self.chosen_part(), destination.chosen_part()],
            [self.block_len(), destination.block_len()],
        )?;
        // Evenly spaced layers are one more axis, which the driver's 3D calls can take.
        let strides = self.layer_stride().zip(destination.layer_stride());
        if let Some((from, to)) = strides {
            parts = [parts[0].repeated(layers, from), parts[1].repeated(layers, to)];
        }
        let extents = [Extent { start: 0, len: usize::MAX }; 2];
        let strided = Strided::check(&[parts.into()], extents, size_of::<T>(), false)?;

        let counts = [self.block_count(), destination.block_count()];
        let blocks = Blocks::check(1, pairs, counts, self.is_same_pool(destination))?;
        let blocks = match strided.regions.first().filter(|_| layers > 0) {
            None => Blocks { bytes: 0, ..blocks },
            Some(region) => Blocks {
                bytes: region.row_bytes,
                strides: [self.block_stride_bytes(), destination.block_stride_bytes()],
                offsets: region.offsets,
                axes: region.axes,
                layers: if strides.is_some() { 1 } else { layers },
                ..blocks
            },
        };
        let placement = self.placement(destination, device);
        Ok(Checked::new(Shape::Blocks(blocks), placement, Feature::CopyBatch, attributes))
    }

    pub(super) fn placement(
        &self,
        destination: &BlockPool<T, impl OwnedStorage>,
        device: &Device,
    ) -> [Placement; 2] {
        [
            Placement::of_all(self.buffers(), device),
            Placement::of_all(destination.buffers(), device),
        ]
    }

    pub(super) fn addresses<'a>(
        &'a self,
        destination: &'a BlockPool<T, impl OwnedStorage>,
    ) -> Addresses<'a> {
        let layers = match self.layer_stride().and(destination.layer_stride()) {
            Some(_) => 1,
            None => self.layer_count(),
        };
        Addresses::new(&self.layer_addresses()[..layers], &destination.layer_addresses()[..layers])
    }
}

fn require_alike(what: &'static str, [source, destination]: [usize; 2]) -> Result<()> {
    if source == destination {
        return Ok(());
    }
    Err(Error::UnlikePools { what, in_source: source, in_destination: destination })
}

/// The elements that each side takes of a block. A whole block has the shape of the other side's part.
fn parts(chosen: [Option<Layout>; 2], block_lens: [usize; 2]) -> Result<[Layout; 2]> {
    if let [Some(from), Some(to)] = chosen {
        if from.shape() != to.shape() {
            let (source_shape, destination_shape) = (from.shape().into(), to.shape().into());
            return Err(Error::ShapeMismatch { entry: 0, source_shape, destination_shape });
        }
        return Ok([from, to]);
    }
    let len = |it: Layout| it.shape().iter().fold(1, |len: usize, &it| len.saturating_mul(it));
    require_alike(
        "elements in a block",
        [0, 1].map(|side| chosen[side].map_or(block_lens[side], len)),
    )?;
    let whole = match chosen[0].or(chosen[1]) {
        Some(part) => Layout::contiguous(part.shape())?,
        None => Layout::contiguous(&block_lens[..1])?,
    };
    Ok(chosen.map(|it| it.unwrap_or(whole)))
}
