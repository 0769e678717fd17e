//! Plans of copies between block pools.

#![allow(unsafe_code)]

use std::fmt;

use bytemuck::Pod;

use super::stored::StoredCopy;
use crate::copy::check::{Blocks, Shape};
use crate::engine::pool::BlockSet;
use crate::storage::OwnedStorage;
use crate::{BlockPool, CopyAttributes, Queue, Result, Transfer};
#[cfg(doc)]
use crate::{Buffer, Error, Plan};

/// A [`Plan`] of a copy between block pools, from [`BlockPool::plan_copy_to`]. It holds both pools.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// let pool = BlockPool::new(vec![device.register(b"aabbcc".to_vec())?], Geometry::layer_major(1, 3, 2))?;
/// let plan = pool.plan_copy_to(&pool, &[(0, 1)], &stream, CopyAttributes::new())?;
/// for value in [1, 2] {
///     pool.write_block(0)?.layer_mut(0)?.fill(value);
///     plan.submit(&stream)?;
///     assert_eq!(pool.read_block(1)?.layer(0)?, [value; 2]);
/// }
/// # Ok::<(), Error>(())
/// ```
pub struct BlockPoolPlan<T, S: OwnedStorage, D: OwnedStorage> {
    stored: StoredCopy,
    source: BlockPool<T, S>,
    destination: BlockPool<T, D>,
}

impl<T: Pod, S: OwnedStorage> BlockPool<T, S> {
    /// Plans [`copy_to`](Self::copy_to).
    ///
    /// # Errors
    ///
    /// As for [`Plan::blocks`].
    pub fn plan_copy_to<D: OwnedStorage>(
        &self,
        destination: &BlockPool<T, D>,
        pairs: &[(usize, usize)],
        queue: &impl Queue,
        attributes: impl Into<CopyAttributes>,
    ) -> Result<BlockPoolPlan<T, S, D>> {
        let (validated, target) =
            (self.check_copy(destination, pairs, attributes.into())?, queue.target());
        let stored = StoredCopy::new(
            &validated,
            self.sides(destination, BlockSet::of_pairs(pairs), target).endpoints(),
            target,
        )?;
        Ok(BlockPoolPlan { stored, source: self.clone(), destination: destination.clone() })
    }
}

impl<T: Pod, S: OwnedStorage, D: OwnedStorage> BlockPoolPlan<T, S, D> {
    /// Enqueues the copy. One that enters a graph gives a transfer that is complete already.
    ///
    /// # Errors
    ///
    /// [`Error::BlockInUse`], [`Error::UnlikePlan`], [`Error::PartlySubmitted`], and those of
    /// [every copy](Buffer).
    pub fn submit(&self, queue: &impl Queue) -> Result<Transfer> {
        let (Self { stored, source, destination }, target) = (self, queue.target());
        let Shape::Blocks(Blocks { pairs, .. }) = &stored.validated.shape else { unreachable!() };
        let sides = source.sides(destination, BlockSet::of_pairs(pairs), target);
        stored.check_placement(sides.endpoints())?;
        // SAFETY: the copy was checked for these pools and pairs.
        stored.with_entries(target, |entries| unsafe {
            sides.transfer(&stored.validated, entries, target)
        })
    }
}

impl<T, S: OwnedStorage, D: OwnedStorage> fmt::Debug for BlockPoolPlan<T, S, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlockPoolPlan")
            .field("pairs", &self.stored.validated.shape.entries())
            .finish_non_exhaustive()
    }
}
