//! Copies to and from CUDA arrays.

use std::slice;

use super::{Array, ArrayElement, widen};
use crate::copy::Sender;
use crate::copy::dispatch::Dispatch;
use crate::copy::footprint::{Footprint, check_footprints};
use crate::copy::lower::{can_stack, check_fits};
use crate::copy::work::{BoxCopy, BoxList, Operand, Work, check_limit};
use crate::storage::{Storage, StorageMut};
use crate::stream::track;
use crate::{
    Buffer, CopyAttributes, Device, Error, Feature, Layout, Method, Queue, Result, Route, Side,
};

impl<T: ArrayElement> Array<T> {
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
        let dispatch = Dispatch::open(queue.target(), Feature::Copy3dWithAttributes)?;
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
        let dispatch = Dispatch::open(queue.target(), Feature::Copy3dWithAttributes)?;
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
        let dispatch = Dispatch::open(queue.target(), Feature::Copy3dWithAttributes)?;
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
                [Footprint::new(buffer_side, 0, buffer.address_of(0), layout, size)].into_iter(),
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
    pub(super) fn zero(&mut self, device: &Device) -> Result<()> {
        let zeros = device.alloc::<T>(self.extent[1] * self.extent[2])?;
        let strides = &[0, self.extent[2] as isize, 1][3 - self.dimensions..];
        let layout = Layout::new(self.shape(), strides, 0)?;
        let lane = device.zeroing_lane()?;
        let sender = Sender { lane: &lane, method: Method::Plain, batch_limit: 1 };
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
