//! Copies several whole buffers in one batch.

use bytemuck::Pod;

use super::batch::Batch;
use crate::storage::{Storage, StorageMut};
use crate::{Buffer, CopyAttributes, Error, Queue, Result, Route};

/// Copies each source to its destination, all in one batch. It needs
/// [`Feature::CopyBatch`](crate::Feature::CopyBatch).
///
/// Each pair is a source and a destination of the same length. To mix kinds of memory on one side, pass
/// [views](Buffer::view). To copy parts of buffers, to give each entry attributes of its own, or to repeat a batch
/// without allocating, use a [`Batch`].
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// let keys = device.register(vec![1_u32, 2, 3])?;
/// let values = device.register(vec![40_u32, 50])?;
/// let mut gpu_keys = device.alloc(3)?;
/// let mut gpu_values = device.alloc(2)?;
///
/// let pairs = [(&keys, &mut gpu_keys), (&values, &mut gpu_values)];
/// let route = copy_batch(pairs, &stream, AccessOrder::Any)?;
/// assert_eq!(route.calls(), 1);
/// assert_eq!(gpu_values.to_vec(&stream)?, [40, 50]);
/// # Ok::<(), Error>(())
/// ```
///
/// # Errors
///
/// [`Error::LengthMismatch`], which names the pair, and the errors of [`Batch::submit`].
#[doc(alias = "cuMemcpyBatchAsync")]
pub fn copy_batch<'a, T: Pod, S: Storage + 'a, D: StorageMut + 'a>(
    pairs: impl IntoIterator<Item = (&'a Buffer<T, S>, &'a mut Buffer<T, D>)>,
    queue: &impl Queue,
    attributes: impl Into<CopyAttributes>,
) -> Result<Route> {
    let attributes = attributes.into();
    let mut batch = Batch::new();
    let (mut sources, mut destinations) = (Vec::new(), Vec::new());
    for (entry, (source, destination)) in pairs.into_iter().enumerate() {
        let (source_len, destination_len) = (source.len(), destination.len());
        if source_len != destination_len {
            return Err(Error::LengthMismatch { entry, source_len, destination_len });
        }
        batch.push((entry, 0), (entry, 0), source.len(), attributes)?;
        sources.push(source.view(..)?);
        destinations.push(destination.view_mut(..)?);
    }
    batch.submit(&sources, &mut destinations, queue)
}
