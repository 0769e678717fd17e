//! From strided layouts to the fewest boxes. Nothing here calls the driver.

use super::footprint::{Footprint, check_footprints};
use super::work::{BoxCopy, BoxList, Operand, check_limit};
use crate::memory::MAX_DIMENSIONS;
use crate::{Error, Layout, Result, Side};

/// One side of a strided copy.
#[derive(Clone, Copy)]
pub(crate) struct Pool {
    pub address: u64,
    /// In elements.
    pub len: usize,
}

/// The two sides of strided copies, and what the driver allows.
pub(crate) struct Strided {
    pub source: Pool,
    pub destination: Pool,
    pub element_bytes: usize,
    pub max_pitch: usize,
    /// Whether the two pools may be the same memory.
    pub may_alias: bool,
}

impl Strided {
    /// Checks every pair of layouts, and fills `list`.
    pub fn lower(&self, pairs: &[(Layout, Layout)], list: &mut BoxList) -> Result<()> {
        check_limit("entries", pairs.len())?;
        let mut operations = 0_usize;
        for (entry, (from, to)) in pairs.iter().enumerate() {
            check_shapes(entry, from.shape(), to.shape())?;
            check_fits(Side::Source, entry, from, self.source.len)?;
            check_fits(Side::Destination, entry, to, self.destination.len)?;
            if !from.is_empty() {
                operations = operations.saturating_add(self.plan(from, to).operations());
            }
        }
        check_limit("driver operations", operations)?;

        let entries = pairs.iter().enumerate().filter(|(_, (from, _))| !from.is_empty());
        let footprint = |side, entry, pool: Pool, layout| {
            Footprint::new(side, entry, pool.address, layout, self.element_bytes)
        };
        check_footprints(entries.clone().flat_map(|(entry, (from, to))| {
            let read = self.may_alias.then(|| footprint(Side::Source, entry, self.source, from));
            read.into_iter().chain([footprint(Side::Destination, entry, self.destination, to)])
        }))?;

        list.boxes.reserve(operations);
        for (entry, (from, to)) in entries {
            let src = self.source.address + (from.offset() * self.element_bytes) as u64;
            let dst = self.destination.address + (to.offset() * self.element_bytes) as u64;
            self.plan(from, to).emit(src, dst, entry, list);
        }
        Ok(())
    }

    fn plan(&self, from: &Layout, to: &Layout) -> Plan {
        let mut axes = Axes::default();
        for ((&len, src), dst) in from.shape().iter().zip(from.strides()).zip(to.strides()) {
            if len > 1 {
                axes.push(Axis {
                    len,
                    src: src * self.element_bytes,
                    dst: dst * self.element_bytes,
                });
            }
        }
        // An element is an axis of bytes. Whatever merges into it makes the box wider.
        let width = axes.absorb_into(Axis { len: self.element_bytes, src: 1, dst: 1 }).len;
        let mut outer = axes.collapsed();

        let all = outer.as_slice().iter().copied().enumerate();
        let fits = |pitch| (width..=self.max_pitch).contains(&pitch);
        let boxes = all.clone().filter(|(_, y)| fits(y.src) && fits(y.dst)).map(|(row, y)| {
            let layers = all.clone().filter(|&(index, z)| index != row && z.can_stack(y));
            (Some((row, y)), layers.max_by_key(|(_, z)| z.len))
        });
        let len = |axis: Option<(usize, Axis)>| axis.map_or(1, |(_, axis)| axis.len);
        let (rows, layers) =
            boxes.max_by_key(|&(y, z)| len(y).saturating_mul(len(z))).unwrap_or_default();
        outer.remove([rows, layers].map(|axis| axis.map(|(index, _)| index)));
        let [rows, layers] = [rows, layers].map(|axis| axis.map(|(_, axis)| axis));
        Plan { width, rows, layers, outer }
    }
}

pub(crate) fn check_shapes(entry: usize, source: &[usize], destination: &[usize]) -> Result<()> {
    if source != destination {
        let (source_shape, destination_shape) = (source.to_vec(), destination.to_vec());
        return Err(Error::ShapeMismatch { entry, source_shape, destination_shape });
    }
    Ok(())
}

pub(crate) fn check_fits(side: Side, entry: usize, layout: &Layout, len: usize) -> Result<()> {
    let end = layout.end();
    if end > len { Err(Error::OutOfRange { side, entry, end, len }) } else { Ok(()) }
}

/// A dimension of a copy, with its stride in bytes on each side.
#[derive(Clone, Copy, Default)]
struct Axis {
    len: usize,
    src: usize,
    dst: usize,
}

impl Axis {
    /// Whether this axis carries on, on both sides, where `inner` ends.
    fn continues(self, inner: Self) -> bool {
        let end = |stride: usize| stride.checked_mul(inner.len);
        (Some(self.src), Some(self.dst)) == (end(inner.src), end(inner.dst))
    }

    /// The driver measures a layer in whole rows.
    fn can_stack(self, rows: Self) -> bool {
        can_stack(self.src, rows.src, rows.len) && can_stack(self.dst, rows.dst, rows.len)
    }
}

pub(crate) fn can_stack(layer_stride: usize, pitch: usize, height: usize) -> bool {
    layer_stride.is_multiple_of(pitch) && (height..1 << 31).contains(&(layer_stride / pitch))
}

#[derive(Clone, Copy, Default)]
struct Axes {
    axes: [Axis; MAX_DIMENSIONS],
    count: usize,
}

impl Axes {
    fn as_slice(&self) -> &[Axis] {
        &self.axes[..self.count]
    }

    fn push(&mut self, axis: Axis) {
        self.axes[self.count] = axis;
        self.count += 1;
    }

    fn remove<const N: usize>(&mut self, indices: [Option<usize>; N]) {
        let all = std::mem::take(self);
        let kept = all.as_slice().iter().enumerate().filter(|(i, _)| !indices.contains(&Some(*i)));
        kept.for_each(|(_, &axis)| self.push(axis));
    }

    /// Takes out every axis that lengthens `inner`.
    fn absorb_into(&mut self, mut inner: Axis) -> Axis {
        while let Some(index) = self.as_slice().iter().position(|outer| outer.continues(inner)) {
            inner.len = inner.len.saturating_mul(self.axes[index].len);
            self.remove([Some(index)]);
        }
        inner
    }

    fn collapsed(mut self) -> Self {
        self.axes[..self.count].sort_unstable_by_key(|axis| axis.dst);
        let mut collapsed = Self::default();
        while let Some(&innermost) = self.as_slice().first() {
            self.remove([Some(0)]);
            collapsed.push(self.absorb_into(innermost));
        }
        collapsed
    }
}

/// A box, and the axes along which it is repeated.
struct Plan {
    width: usize,
    rows: Option<Axis>,
    layers: Option<Axis>,
    outer: Axes,
}

impl Plan {
    fn operations(&self) -> usize {
        self.outer.as_slice().iter().fold(1, |count, axis| count.saturating_mul(axis.len))
    }

    fn emit(&self, src: u64, dst: u64, entry: usize, list: &mut BoxList) {
        let [height, depth] = [self.rows, self.layers].map(|axis| axis.map_or(1, |it| it.len));
        let operand = |address, stride: fn(Axis) -> usize| {
            let pitch = self.rows.map_or(self.width, stride);
            let rows_a_layer = self.layers.map_or(height, |layers| stride(layers) / pitch);
            Operand::Linear { address, pitch, rows_a_layer }
        };
        for index in 0..self.operations() {
            let (mut src, mut dst, mut rest) = (src, dst, index);
            for axis in self.outer.as_slice() {
                src += (rest % axis.len * axis.src) as u64;
                dst += (rest % axis.len * axis.dst) as u64;
                rest /= axis.len;
            }
            let (src, dst) = (operand(src, |it| it.src), operand(dst, |it| it.dst));
            list.boxes.push(BoxCopy {
                src,
                dst,
                width_bytes: self.width,
                height,
                depth,
                origin: entry as u32,
            });
        }
    }
}
