//! Takes a pool apart, and gives its buffers back.

use std::mem;
use std::sync::Arc;

use bytemuck::Pod;

use super::api::{BlockPool, PoolState};
use super::backing::PoolBacking;
use super::blocks::BlockSet;
use crate::order::{BufferAccess, NO_READS, track};
use crate::storage::OwnedStorage;
use crate::{Buffer, Error, Rejected, Result};

impl<T: Pod, S: OwnedStorage> BlockPool<T, S> {
    /// Gives back all the buffers that the pool was made from, whichever layers this handle has. Their later uses
    /// come after the pool's queued work. This waits only for transfers to or from files.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let stream = device.new_stream()?;
    /// let pool = BlockPool::new(vec![device.register(b"aabbcc".to_vec())?], Geometry::layer_major(1, 3, 2))?;
    /// pool.copy_to(&pool, &[(0, 2)], &stream, CopyAttributes::new())?;
    /// assert_eq!(pool.into_buffers()?[0].as_slice()?, b"aabbaa");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::CannotGiveBack`] while the pool has another handle or a plan, or is in files; [`Error::SpoiledBlock`]
    /// or [`Error::Driver`]; together with the pool.
    #[allow(clippy::result_large_err, reason = "the pool must not be lost")]
    pub fn into_buffers(mut self) -> Result<Vec<Buffer<T, S>>, Rejected<Self>> {
        let why = "the pool has another handle, or a plan";
        let shared = self
            .require_plain()
            .and(self.refuse_packed("has no buffers of plain values"))
            .and_then(|()| Arc::get_mut(&mut self.shared).ok_or(Error::CannotGiveBack { why }));
        let buffers = shared
            .and_then(PoolState::take_buffers)
            .map_err(|error| Rejected { error, value: self })?;
        Ok(buffers.into_iter().map(Buffer::retyped).collect())
    }
}

impl<S: OwnedStorage> PoolState<S> {
    fn take_buffers(&mut self) -> Result<Vec<Buffer<u8, S>>> {
        let PoolBacking::Buffers(buffers) = &mut self.backing else {
            return Err(Error::CannotGiveBack { why: "a pool in files has no buffers" });
        };
        let mut work = self.ledger.all_work();
        work.wait_for_host();
        self.ledger.failures.check(BlockSet::All, &(0..self.addresses.len()))?;
        // A buffer has one last write, so a stream of its own joins the pool's work into that.
        let joining = self.device.new_stream()?;
        let stream = joining.enter()?;
        work.fences.iter().try_for_each(|fence| stream.follow(fence))?;
        track(&stream, &mut BufferAccess { reads: NO_READS, writes: buffers }, || Ok(()))?;
        Ok(mem::take(buffers))
    }
}
