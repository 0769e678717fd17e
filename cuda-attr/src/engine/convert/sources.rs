//! Makes views and pool handles that a copy reads as another type of number.

use super::number_type::{Conversion, Number};
use crate::memory::Encoding;
use crate::order::Tracked;
use crate::storage::{OwnedStorage, Shared, Storage};
use crate::{BlockPool, Buffer, Error, Result, View};

/// The encoding of a handle that reads `T` as `U`. `current` is that of the handle that it is made from.
fn encoding_between<T: Number, U: Number>(current: Option<Encoding>) -> Result<Option<Encoding>> {
    if current.is_some() {
        return Err(Error::CannotConvert { why: "the source is a converted one already" });
    }
    Ok(Conversion::between(T::TYPE, U::TYPE)?.map(Conversion::encoding))
}

impl<T: Number, S: Storage> Buffer<T, S> {
    /// Borrows the buffer as numbers of another [type](crate::NumberType). Each copy from the view converts them
    /// on the way, with no temporary of their size, and must go through a mover.
    ///
    /// Either side may be on the mover's device, pinned or a slice. With a slice, the narrower type crosses the
    /// link. A [`Route`](crate::Route) counts the bytes as they are stored, and so does
    /// [`as_bytes`](Self::as_bytes). Nothing but a copy can read the view.
    ///
    /// While
    /// other streams hold all the mover's pinned memory, a slice or a file pins one chunk more.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let (stream, mover) = (device.new_stream()?, Mover::new(&device, MoverConfig::new())?);
    /// let weights = device.wrap_slice(&[1.0_f32, 257.0])?;
    /// let mut gpu = device.alloc::<half::bf16>(2)?;
    /// weights.converted()?.copy_to(&mut gpu, &mover.on(&stream)?)?;
    /// assert_eq!(gpu.converted::<f32>()?.to_vec(&mover.on(&stream)?)?, [1.0, 256.0]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::NoSuchConversion`], or [`Error::CannotConvert`] for a view that is converted already. A copy gives
    /// the second for a plain stream, an array, indices on the device, a [`FileBatch`](crate::FileBatch), and a list of
    /// sources that convert unalike. It gives [`Error::NeedsKernel`] if neither side is a slice or a file, and the
    /// kernel cannot take it.
    pub fn converted<U: Number>(&self) -> Result<View<'_, U>> {
        let encoding = encoding_between::<T, U>(self.encoding())?;
        let storage = Shared { tracker: self.tracker(), encoding };
        Ok(Buffer::new(self.address_of(0), self.len(), storage))
    }
}

impl<T: Number, S: OwnedStorage> BlockPool<T, S> {
    /// Another handle, whose blocks a copy converts as it reads them, as for [a buffer](Buffer::converted). It
    /// cannot be a destination, and gives no guards.
    ///
    /// ```
    /// # use cuda_attr::*;
    /// # let device = Driver::simulated(Default::default())?.device(0)?;
    /// # let (stream, mover) = (device.new_stream()?, Mover::new(&device, MoverConfig::new())?);
    /// let mut cache = device.alloc::<f32>(8)?;
    /// let geometry = Geometry::layer_major(1, 4, 2);
    /// cache.fill(0.5, &stream)?;
    /// let gpu = BlockPool::new(vec![cache], geometry)?;
    /// let host = BlockPool::new(vec![device.alloc_pinned(8)?], geometry)?;
    /// gpu.converted::<half::f16>()?.copy_to(&host, &[(0, 3)], &mover.on(&stream)?, CopyAttributes::new())?;
    /// assert_eq!(host.read_block(3)?.layer(0)?, [half::f16::from_f32(0.5); 2]);
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for a buffer.
    pub fn converted<U: Number>(&self) -> Result<BlockPool<U, S>> {
        self.refuse_packed("cannot be converted")?;
        let encoding = encoding_between::<T, U>(self.encoding())?;
        Ok(self.with_encoding(encoding))
    }
}
