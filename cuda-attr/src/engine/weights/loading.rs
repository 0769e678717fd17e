//! Reading tensors into buffers, a group at a time.

use std::any::TypeId;
use std::collections::VecDeque;
use std::iter::FusedIterator;
use std::ops::ControlFlow::Continue;
use std::sync::Arc;
use std::{fmt, mem};

use bytemuck::Pod;

use super::{Fault, Tensor};
use crate::engine::convert::{Conversion, require_number_type};
use crate::engine::mover::MoverState;
use crate::error::DRIVER_CANNOT_CONVERT;
use crate::storage::{OnDevice, StorageMut};
use crate::{
    Buffer, Device, DeviceBuffer, Error, FileBatch, NumberType, Queue, Rejected, Result, ViewMut,
};

/// Tensors are read together until they have this size, number, or number of files. The readers pause between groups.
const GROUP_BYTES: usize = 256 << 20;
const GROUP_TENSORS: usize = 4096;
const GROUP_FILES: usize = 32;
/// Each tensor starts on such a boundary, as kernels like it to.
const ALIGNMENT: usize = 256;

/// Allocates device memory for every tensor, and returns the iterator that [loads](Loading) them.
///
/// Neighbours share an allocation of about 256 MiB, which is freed with the last of them.
/// [`cast`](Buffer::cast) gives a buffer its type.
///
/// ```
/// # use cuda_attr::{*, weights::*};
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let (stream, mover) = (device.new_stream()?, Mover::new(&device, MoverConfig::new())?);
/// # let checkpoint = Checkpoint::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/model"))?;
/// let columns = [checkpoint.tensor("weight").unwrap().slice(1, 2..)?];
/// let queue = mover.on(&stream)?;
/// let (_, buffer) = load(&columns, &queue)?.next().unwrap()?;
/// assert_eq!(buffer.cast::<f32>()?.to_vec(&stream)?, [2.0, 3.0, 6.0, 7.0]);
/// # Ok::<(), Error>(())
/// ```
///
/// # Errors
///
/// [`Error::Checkpoint`], if the tensors do not fit, or one is converted and the queue is no mover's.
pub fn load<'a>(tensors: &'a [Tensor], queue: &'a impl Queue) -> Result<Loading<'a, u8, OnDevice>> {
    let (mut buffers, device) = (Vec::with_capacity(tensors.len()), queue.target().device());
    while let rest @ [first, ..] = &tensors[buffers.len()..] {
        let name_the_tensor = |error| match error {
            Error::OutOfMemory { .. } => {
                let bytes = tensors.iter().map(Tensor::bytes).fold(0, usize::saturating_add);
                Fault::DoesNotFit { tensor: first.name().to_owned(), bytes }.of(first.path())
            }
            other => other,
        };
        allocate(device, first_group(rest), &mut buffers).map_err(name_the_tensor)?;
    }
    Ok(load_into(tensors, buffers, queue)?)
}

/// Like [`load`], into a buffer of yours for each tensor, such as a framework's. Each must have exactly the
/// tensor's size. A buffer of numbers must also have the tensor's type, and a buffer of `u8` takes any.
/// The iterator gives them back, and drops those that it has not; to keep them either way, pass views.
///
/// ```
/// # use cuda_attr::{*, weights::*};
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let (stream, mover) = (device.new_stream()?, Mover::new(&device, MoverConfig::new())?);
/// # let checkpoint = Checkpoint::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/model"))?;
/// let bias = [checkpoint.tensor("bias").unwrap().converted(NumberType::F32)?];
/// let mut mine = device.alloc::<f32>(2)?;
/// load_into(&bias, vec![mine.view_mut(..)?], &mover.on(&stream)?)?.try_for_each(|loaded| loaded.map(drop))?;
/// assert_eq!(mine.to_vec(&stream)?, [0.5, -1.0]);
/// # Ok::<(), Error>(())
/// ```
///
/// # Errors
///
/// [`Error::CountMismatch`], or [`Error::Checkpoint`] for a tensor that cannot be loaded into its buffer on this queue.
#[allow(clippy::type_complexity, reason = "an alias would hide what comes back")]
pub fn load_into<'a, T: Pod, S: StorageMut>(
    tensors: &'a [Tensor],
    buffers: Vec<Buffer<T, S>>,
    queue: &'a impl Queue,
) -> Result<Loading<'a, T, S>, Rejected<Vec<Buffer<T, S>>>> {
    let validated = match (tensors.len(), buffers.len()) {
        (expected, found) if expected != found => {
            Err(Error::CountMismatch { what: "buffers", expected, found })
        }
        _ => tensors.iter().zip(&buffers).try_for_each(|(tensor, buffer)| {
            check(tensor, buffer, queue).map_err(|error| tensor.failed(error))
        }),
    };
    match validated {
        Ok(()) => {
            let total_bytes = tensors.iter().map(|tensor| tensor.bytes() as u64).sum();
            Ok(Loading {
                tensors,
                buffers: buffers.into(),
                ready: 0,
                queue,
                loaded_bytes: 0,
                total_bytes,
            })
        }
        Err(error) => Err(Rejected { error, value: buffers }),
    }
}

/// Yields each tensor with its buffer, in order. Drop it to stop.
///
/// `next` blocks while it reads the files for the next 256 MiB or so of tensors, and never waits for those to arrive:
/// a buffer can be used at once, on any stream, as after every copy. After an error it ends.
///
/// ```
/// # use cuda_attr::{*, weights::*};
/// # let stream = Driver::simulated(Default::default())?.device(0)?.new_stream()?;
/// # let checkpoint = Checkpoint::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/model"))?;
/// let mut loading = load(checkpoint.tensors(), &stream)?;
/// let (first, _buffer) = loading.next().unwrap()?;
/// assert_eq!((loading.loaded_bytes(), loading.total_bytes()), (first.bytes() as u64, 44));
/// # Ok::<(), Error>(())
/// ```
#[must_use = "nothing is loaded until it is iterated"]
pub struct Loading<'a, T, S> {
    /// Those that have not been yielded, each with a buffer.
    tensors: &'a [Tensor],
    buffers: VecDeque<Buffer<T, S>>,
    /// How many of them have been read.
    ready: usize,
    queue: &'a dyn Queue,
    loaded_bytes: u64,
    total_bytes: u64,
}

impl<T: Pod, S: StorageMut> Loading<'_, T, S> {
    /// The size of the tensors that have been yielded.
    pub fn loaded_bytes(&self) -> u64 {
        self.loaded_bytes
    }

    /// The size of all of them.
    pub fn total_bytes(&self) -> u64 {
        self.total_bytes
    }

    /// One copy has one conversion, so the group takes a copy for each that it has.
    fn read_group(&mut self) -> Result<()> {
        let group = first_group(self.tensors);
        let mut rest =
            Vec::from_iter(group.iter().zip(self.buffers.iter_mut().map(Buffer::as_bytes_mut)));
        while let Some(conversion) = rest.first().map(|(tensor, _)| tensor.conversion) {
            let alike;
            (alike, rest) =
                rest.into_iter().partition(|(tensor, _)| tensor.conversion == conversion);
            match conversion.map(|conversion| conversion.to) {
                None => read::<u8>(alike, conversion, self.queue),
                Some(NumberType::F16) => read::<half::f16>(alike, conversion, self.queue),
                Some(NumberType::Bf16) => read::<half::bf16>(alike, conversion, self.queue),
                Some(_) => read::<f32>(alike, conversion, self.queue),
            }?;
        }
        self.ready = group.len();
        Ok(())
    }
}

impl<'a, T: Pod, S: StorageMut> Iterator for Loading<'a, T, S> {
    type Item = Result<(&'a Tensor, Buffer<T, S>)>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.ready == 0
            && let Err(error) = self.read_group()
        {
            self.tensors = &[];
            return Some(Err(error));
        }
        let tensor = self.tensors.split_off_first()?;
        self.ready -= 1;
        self.loaded_bytes += tensor.bytes() as u64;
        Some(Ok((tensor, self.buffers.pop_front()?)))
    }
}

impl<T: Pod, S: StorageMut> FusedIterator for Loading<'_, T, S> {}

impl<T, S> fmt::Debug for Loading<'_, T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loading").field("left", &self.tensors.len()).finish_non_exhaustive()
    }
}

fn first_group(tensors: &[Tensor]) -> &[Tensor] {
    let (mut bytes, mut files) = (0, 0);
    for (index, tensor) in tensors.iter().enumerate() {
        files += usize::from(index == 0 || !Arc::ptr_eq(&tensors[index - 1].shard, &tensor.shard));
        if bytes >= GROUP_BYTES || index == GROUP_TENSORS || files > GROUP_FILES {
            return &tensors[..index];
        }
        bytes += tensor.bytes();
    }
    tensors
}

fn allocate(device: &Device, group: &[Tensor], buffers: &mut Vec<DeviceBuffer<u8>>) -> Result<()> {
    let room = |tensor: &Tensor| tensor.bytes().next_multiple_of(ALIGNMENT);
    let mut rest = device.alloc::<u8>(group.iter().map(room).sum())?;
    for tensor in group {
        let after = rest.split_off(room(tensor))?;
        let mut buffer = mem::replace(&mut rest, after);
        buffer.split_off(tensor.bytes())?;
        buffers.push(buffer);
    }
    Ok(())
}

/// Refuses what the tensor's read would, after the reads of others.
fn check<T: Pod>(
    tensor: &Tensor,
    buffer: &Buffer<T, impl StorageMut>,
    queue: &impl Queue,
) -> Result<()> {
    if TypeId::of::<T>() != TypeId::of::<u8>() {
        require_number_type::<T>(tensor.dtype())?;
    }
    let (expected, found) = (tensor.bytes(), buffer.byte_len());
    if expected != found {
        return Err(Error::CountMismatch { what: "bytes in its buffer", expected, found });
    }
    queue.target().device().driver().require_same(buffer.device().driver())?;
    match tensor.conversion.map(|conversion| conversion.to.bytes()) {
        None => Ok(()),
        Some(_) if MoverState::behind(queue.target()).is_none() => Err(DRIVER_CANNOT_CONVERT),
        Some(2) => Ok(buffer.as_bytes().cast::<u16>().map(drop)?),
        Some(_) => Ok(buffer.as_bytes().cast::<u32>().map(drop)?),
    }
}

/// `E` has the size of the elements that the tensors' layouts count, once those are converted.
fn read<E: Pod>(
    alike: Vec<(&Tensor, ViewMut<'_, u8>)>,
    conversion: Option<Conversion>,
    queue: &dyn Queue,
) -> Result<()> {
    let mut batch = conversion.map_or(Ok(FileBatch::new()), |Conversion { from, to }| {
        FileBatch::new().converted(from, to)
    })?;
    let (mut files, mut tensors, mut buffers) = (Vec::new(), Vec::<&Tensor>::new(), Vec::new());
    for (tensor, buffer) in alike {
        if tensors.last().is_none_or(|last| !Arc::ptr_eq(&last.shard, &tensor.shard)) {
            files.push(tensor.shard.file().map_err(|fault| fault.of(tensor.path()))?);
        }
        batch.push_strided(
            (files.len() - 1, tensor.offset),
            (buffers.len(), 0),
            tensor.layout()?,
        )?;
        tensors.push(tensor);
        buffers.push(buffer.cast::<E>()?);
    }
    let files = Vec::from_iter(files.iter().map(|file| &**file));
    batch.read(&files, &mut buffers, &queue, |_| Continue(())).map(drop).map_err(
        |error| match error {
            Error::File { entry, .. } | Error::PastEndOfFile { entry, .. } => {
                tensors[entry].failed(error)
            }
            other => other,
        },
    )
}
