//! An array's handle and its lifetime. Its copies, and the zeroing that needs them, are in `copy`.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::{fmt, ptr};

use super::element::ArrayElement;
use super::limits;
use crate::driver::{Handle, call};
use crate::error::require_at_least;
use crate::memory::byte_len;
use crate::order::{Tracked, TrackedMut, Tracker};
use crate::reclaim::{CachedResource, Resource, ResourceClass};
use crate::sys::{CUDA_ARRAY3D_DESCRIPTOR, CUarray, CUarray_st};
use crate::{Device, Error, Layout, MemoryKind, Result};

/// A CUDA array of one to three dimensions. It is ordered and kept alive as a
/// [`Buffer`](crate::Buffer) is.
///
/// Shapes and origins are given outermost first, as in a [`Layout`]: depth, height, width. Its
/// copies need [`Feature::Copy3dWithAttributes`](crate::Feature::Copy3dWithAttributes), and can
/// fail as [every copy](crate::Buffer) can.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// # let stream = device.new_stream()?;
/// let mut texture = device.alloc_array::<[u8; 4]>(&[16, 16])?;
/// let pixel = device.register(vec![[255; 4]])?;
/// let everywhere = Layout::new(&[16, 16], &[0, 0], 0)?;
/// assert_eq!(texture.copy_from(&pixel, everywhere, &[0, 0], &stream, CopyAttributes::new())?.bytes(), 1024);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias = "CUarray")]
pub struct Array<T> {
    pub(crate) handle: Handle<CUarray_st>,
    /// Depth, height and width; missing dimensions are 1.
    pub(crate) extent: [usize; 3],
    dimensions: usize,
    descriptor: CUDA_ARRAY3D_DESCRIPTOR,
    tracker: Tracker,
    element: PhantomData<fn() -> T>,
}

/// Puts up to three values at the inner end of three.
fn widen(values: &[usize], missing: usize) -> [usize; 3] {
    let mut wide = [missing; 3];
    wide[3 - values.len()..].copy_from_slice(values);
    wide
}

impl Device {
    /// The caller must zero the array before anyone can read it.
    pub(crate) fn create_array<T: ArrayElement>(&self, shape: &[usize]) -> Result<Array<T>> {
        let dimensions = shape.len();
        if !(1..=3).contains(&dimensions) {
            return Err(Error::Dimensions { found: dimensions, min: 1, max: 3 });
        }
        let shortest = shape.iter().copied().fold(usize::MAX, usize::min);
        require_at_least("the length of an array's axis", shortest, 1)?;
        let bytes = byte_len::<T>(Layout::contiguous(shape)?.end())?;
        let [depth, height, width] = widen(shape, 0);
        let descriptor = CUDA_ARRAY3D_DESCRIPTOR {
            Width: width,
            Height: height,
            Depth: depth,
            Format: T::FORMAT,
            NumChannels: T::CHANNELS,
            Flags: 0,
        };
        let class = ResourceClass::array(&descriptor);
        let (_relaxed, mut raw) = (self.context().enter_relaxed()?, ptr::null_mut());
        let mut tracker = Tracker::new(self, MemoryKind::Device);
        match self.releases().reuse(class..=class) {
            Some(CachedResource { resource: Resource::Array { handle, .. }, pending }) => {
                raw = handle.0;
                tracker.inherit(pending);
            }
            _ => self.retry_after_trim(|| {
                // SAFETY: `raw` is writable.
                unsafe { call!(self.driver(), cuArray3DCreate_v2(&mut raw, &descriptor)) }
                    .map_err(|error| limits::explain(self, shape, error))
                    .map_err(|error| error.allocating(bytes, MemoryKind::Device))
            })?,
        }
        let (handle, extent) = (Handle(raw), widen(shape, 1));
        Ok(Array { handle, extent, dimensions, descriptor, tracker, element: PhantomData })
    }
}

impl<T: ArrayElement> Array<T> {
    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.extent[3 - self.dimensions..]
    }

    /// The array's handle, which is valid while this array lives. The array does not know of work
    /// that you enqueue with it: order that work yourself, and let it finish before the drop.
    ///
    /// Like [`Buffer::address`](crate::Buffer::address), this waits for the zeroing.
    pub fn as_raw(&self) -> CUarray {
        self.tracker.wait_for_zeroing();
        self.handle.0
    }
}

impl<T> Tracked for Array<T> {
    fn tracker(&self) -> &Tracker {
        &self.tracker
    }
}

impl<T> TrackedMut for Array<T> {
    fn tracker_mut(&mut self) -> &mut Tracker {
        &mut self.tracker
    }
}

impl<T> Drop for Array<T> {
    fn drop(&mut self) {
        let Some(zeroing) = self.tracker.finish_or_leak() else { return };
        let bytes = self.extent.iter().product::<usize>() * size_of::<T>();
        let array =
            Resource::Array { handle: Handle(self.handle.0), descriptor: self.descriptor, bytes };
        // SAFETY: the array is ours, and no work but that zeroing uses it any more.
        unsafe { self.tracker.device.releases().release(array, zeroing) }
    }
}

impl<T: ArrayElement> fmt::Debug for Array<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Array").field("shape", &self.shape()).finish_non_exhaustive()
    }
}
