//! CUDA arrays: the opaque memory behind textures and surfaces.

use std::marker::PhantomData;
use std::{fmt, ptr, slice};

use bytemuck::Pod;

use crate::copy::dispatch::Dispatch;
use crate::copy::footprint::{Footprint, check_footprints};
use crate::copy::lower::{can_stack, check_fits};
use crate::copy::work::{BoxCopy, BoxList, Operand, Work, check_limit};
use crate::driver::{Handle, call};
use crate::storage::{Storage, StorageMut};
use crate::stream::{Tracked, TrackedMut, Tracker, track};
use crate::sys::{CUDA_ARRAY3D_DESCRIPTOR, CUarray, CUarray_format, CUarray_st};
use crate::{
    Buffer, CopyAttributes, Device, Error, Feature, Layout, MemoryKind, Method, Queue, Result,
    Route, Side,
};

mod sealed {
    pub trait Format {
        const FORMAT: crate::sys::CUarray_format;
        const CHANNELS: u32;
    }
}

/// What an [`Array`] can hold: `f32` or an integer of 8, 16 or 32 bits, alone or as `[T; 2]` or
/// `[T; 4]`. This trait is sealed.
#[doc(alias = "CUarray_format")]
pub trait ArrayElement: Pod + sealed::Format {}

macro_rules! elements {
    ($($channel:ty: $format:ident),*) => {
        $(elements!($format: $channel = 1, [$channel; 2] = 2, [$channel; 4] = 4);)*
    };
    ($format:ident: $($type:ty = $channels:literal),*) => {$(
        impl ArrayElement for $type {}

        impl sealed::Format for $type {
            const FORMAT: CUarray_format = CUarray_format::$format;
            const CHANNELS: u32 = $channels;
        }
    )*};
}

elements!(
    u8: CU_AD_FORMAT_UNSIGNED_INT8, u16: CU_AD_FORMAT_UNSIGNED_INT16, u32: CU_AD_FORMAT_UNSIGNED_INT32,
    i8: CU_AD_FORMAT_SIGNED_INT8, i16: CU_AD_FORMAT_SIGNED_INT16, i32: CU_AD_FORMAT_SIGNED_INT32,
    f32: CU_AD_FORMAT_FLOAT
);

/// A CUDA array of one to three dimensions. It is ordered and kept alive as a [`Buffer`] is.
///
/// Shapes and origins are given outermost first, as in a [`Layout`]: depth, height, width. Its
/// copies need [`Feature::Copy3dWithAttributes`], and can fail as [every copy](Buffer) can.
#[doc(alias = "CUarray")]
pub struct Array<T> {
    handle: Handle<CUarray_st>,
    /// Depth, height and width; missing dimensions are 1.
    extent: [usize; 3],
    dimensions: usize,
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
    /// Allocates a zeroed CUDA array.
    ///
    /// # Errors
    ///
    /// [`Error::Dimensions`], [`Error::TooSmall`] for an empty axis, [`Error::OutOfMemory`], or
    /// [`Error::Driver`], as for an axis over the device's limit.
    #[doc(alias = "cuArray3DCreate", alias = "cuArrayCreate")]
    pub fn alloc_array<T: ArrayElement>(&self, shape: &[usize]) -> Result<Array<T>> {
        let dimensions = shape.len();
        if !(1..=3).contains(&dimensions) {
            return Err(Error::Dimensions { found: dimensions, min: 1, max: 3 });
        }
        if shape.contains(&0) {
            return Err(Error::TooSmall {
                what: "the length of an array's axis",
                found: 0,
                min: 1,
            });
        }
        let bytes = crate::memory::byte_len::<T>(Layout::contiguous(shape)?.end())?;
        let [depth, height, width] = widen(shape, 0);
        let descriptor = CUDA_ARRAY3D_DESCRIPTOR {
            Width: width,
            Height: height,
            Depth: depth,
            Format: T::FORMAT,
            NumChannels: T::CHANNELS,
            Flags: 0,
        };
        let _relaxed = self.context().enter_relaxed()?;
        let mut raw = ptr::null_mut();
        // SAFETY: `raw` is writable.
        unsafe { call!(self.driver(), cuArray3DCreate_v2(&mut raw, &descriptor)) }
            .map_err(|error| error.allocating(bytes, MemoryKind::Device))?;
        let (extent, tracker) = (widen(shape, 1), Tracker::new(self, MemoryKind::Device));
        let mut array =
            Array { handle: Handle(raw), extent, dimensions, tracker, element: PhantomData };
        array.zero(self)?;
        Ok(array)
    }
}

impl<T: ArrayElement> Array<T> {
    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.extent[3 - self.dimensions..]
    }

    /// The array's handle, which is valid while this array lives. The array does not know of work
    /// that you enqueue with it: order that work yourself, and let it finish before the drop.
    pub fn as_raw(&self) -> CUarray {
        self.handle.0
    }

    /// Copies the elements that `from` picks in `source` into the box of that shape at `origin`.
    ///
    /// # Errors
    ///
    /// [`Error::CountMismatch`] unless the layout and the origin have the array's dimensions,
    /// [`Error::OutOfRange`], [`Error::TooLarge`] or [`Error::PartlySubmitted`].
    #[doc(alias = "cuMemcpy3DWithAttributesAsync", alias = "cuMemcpyHtoA")]
    pub fn copy_from(
        &mut self,
        source: &Buffer<T, impl Storage>,
        from: Layout,
        origin: &[usize],
        queue: &impl Queue,
        attributes: CopyAttributes,
    ) -> Result<Route> {
        let dispatch = Dispatch::open(queue, Feature::Copy3dWithAttributes)?;
        BoxList::with_scratch(1, |list| {
            self.lower(Side::Destination, origin, source, &from, dispatch.lane.device, list)?;
            let work = Work::Boxes(list, dispatch.permit(attributes, source)?);
            // SAFETY: the boxes were found to lie in the buffer and in the array.
            unsafe { dispatch.tracked(slice::from_ref(source), slice::from_mut(self), work) }
        })
    }

    /// Copies the box at `origin` that has the shape of `to`, to the elements that `to` picks in
    /// `destination`.
    ///
    /// # Errors
    ///
    /// [`Error::Overlap`], and those of [`copy_from`](Self::copy_from).
    #[doc(alias = "cuMemcpyAtoH")]
    pub fn copy_to(
        &self,
        destination: &mut Buffer<T, impl StorageMut>,
        origin: &[usize],
        to: Layout,
        queue: &impl Queue,
        attributes: CopyAttributes,
    ) -> Result<Route> {
        let dispatch = Dispatch::open(queue, Feature::Copy3dWithAttributes)?;
        BoxList::with_scratch(1, |list| {
            self.lower(Side::Source, origin, destination, &to, dispatch.lane.device, list)?;
            let work = Work::Boxes(list, dispatch.permit(attributes, self)?);
            // SAFETY: the boxes were found to lie in the array and in the buffer.
            unsafe { dispatch.tracked(slice::from_ref(self), slice::from_mut(destination), work) }
        })
    }

    /// Copies the box of `shape` at the origin `from` here, to the origin `to` in another array.
    ///
    /// # Errors
    ///
    /// [`Error::CountMismatch`] or [`Error::OutOfRange`].
    #[doc(alias = "cuMemcpyAtoA")]
    pub fn copy_to_array(
        &self,
        destination: &mut Self,
        from: &[usize],
        to: &[usize],
        shape: &[usize],
        queue: &impl Queue,
        attributes: CopyAttributes,
    ) -> Result<Route> {
        let src = self.operand(self.corner(Side::Source, from, shape)?);
        let dst = destination.operand(destination.corner(Side::Destination, to, shape)?);
        let dispatch = Dispatch::open(queue, Feature::Copy3dWithAttributes)?;
        BoxList::with_scratch(1, |list| {
            let [depth, height, width] = widen(shape, 1);
            if !shape.contains(&0) {
                list.boxes.push(BoxCopy {
                    src,
                    dst,
                    width_bytes: width * size_of::<T>(),
                    height,
                    depth,
                    origin: 0,
                });
            }
            let work = Work::Boxes(list, dispatch.permit(attributes, self)?);
            // SAFETY: the box was found to lie in both arrays.
            unsafe { dispatch.tracked(slice::from_ref(self), slice::from_mut(destination), work) }
        })
    }

    /// Checks that a box lies in the array, and returns its origin in three dimensions.
    fn corner(&self, side: Side, origin: &[usize], shape: &[usize]) -> Result<[usize; 3]> {
        for (what, found) in [("coordinates", origin.len()), ("dimensions", shape.len())] {
            if found != self.dimensions {
                return Err(Error::CountMismatch { what, expected: self.dimensions, found });
            }
        }
        for ((start, count), &len) in origin.iter().zip(shape).zip(self.shape()) {
            let end = start.saturating_add(*count);
            if end > len {
                return Err(Error::OutOfRange { side, entry: 0, end, len });
            }
        }
        Ok(widen(origin, 0))
    }

    fn operand(&self, [z, y, x]: [usize; 3]) -> Operand {
        Operand::Array { handle: self.handle.0, origin: [x, y, z], element_bytes: size_of::<T>() }
    }

    /// An array's axes cannot be reordered, so an axis whose stride the driver cannot express is
    /// stepped through here.
    fn lower(
        &self,
        array_side: Side,
        origin: &[usize],
        buffer: &Buffer<T, impl Storage>,
        layout: &Layout,
        device: &Device,
        list: &mut BoxList,
    ) -> Result<()> {
        let corner = self.corner(array_side, origin, layout.shape())?;
        let buffer_side = if array_side == Side::Source { Side::Destination } else { Side::Source };
        check_fits(buffer_side, 0, layout, buffer.len())?;
        if layout.is_empty() {
            return Ok(());
        }
        let (shape, strides, size) =
            (widen(layout.shape(), 1), widen(layout.strides(), 0), size_of::<T>());
        let width = if strides[2] == 1 { shape[2] } else { 1 };
        let is_pitch = |stride| (width..=device.max_pitch() / size).contains(&stride);
        let height = if is_pitch(strides[1]) { shape[1] } else { 1 };
        let pitch = if height > 1 { strides[1] } else { strides[0] };
        let depth =
            if is_pitch(pitch) && can_stack(strides[0], pitch, height) { shape[0] } else { 1 };
        let pitch = if height * depth > 1 { pitch } else { width };
        let rows_a_layer = if depth > 1 { strides[0] / pitch } else { height };

        let steps = [shape[0] / depth, shape[1] / height, shape[2] / width];
        check_limit("driver operations", steps.iter().product())?;
        if buffer_side == Side::Destination {
            check_footprints(
                [Footprint::new(buffer_side, 0, buffer.address(), layout, size)].into_iter(),
            )?;
        }
        for index in 0..steps.iter().product() {
            let at = [index / steps[2] / steps[1], index / steps[2] % steps[1], index % steps[2]];
            let offset =
                layout.offset() + (0..3).map(|axis| at[axis] * strides[axis]).sum::<usize>();
            let linear = Operand::Linear {
                address: buffer.address_of(offset),
                pitch: pitch * size,
                rows_a_layer,
            };
            let array = self.operand([0, 1, 2].map(|axis| corner[axis] + at[axis]));
            let (src, dst) =
                if array_side == Side::Source { (array, linear) } else { (linear, array) };
            list.boxes.push(BoxCopy {
                src,
                dst,
                width_bytes: width * size,
                height,
                depth,
                origin: 0,
            });
        }
        Ok(())
    }

    /// The driver has no fill for arrays, so a zeroed layer is copied over each of them.
    fn zero(&mut self, device: &Device) -> Result<()> {
        let zeros = device.alloc::<T>(self.extent[1] * self.extent[2])?;
        let strides = &[0, self.extent[2] as isize, 1][3 - self.dimensions..];
        let layout = Layout::new(self.shape(), strides, 0)?;
        let lane = device.zeroing_lane()?;
        let sender = crate::copy::Sender { lane: &lane, method: Method::Plain, batch_limit: 1 };
        BoxList::with_scratch(1, |list| {
            self.lower(
                Side::Destination,
                &[0; 3][..self.dimensions],
                &zeros,
                &layout,
                device,
                list,
            )?;
            // SAFETY: the boxes lie in `zeros` and in the array, which `track` looks after.
            let send = || unsafe { sender.send(Work::Boxes(list, CopyAttributes::new())) };
            track(&lane, slice::from_ref(&zeros), slice::from_mut(self), send).map(drop)
        })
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
        if !self.tracker.finish_or_leak() {
            return;
        }
        // SAFETY: the array is ours, and no work uses it any more.
        self.tracker
            .device
            .context()
            .release(|it| unsafe { call!(it, cuArrayDestroy(self.handle.0)) });
    }
}

impl<T: ArrayElement> fmt::Debug for Array<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Array").field("shape", &self.shape()).finish_non_exhaustive()
    }
}
