//! Copies of boxes.

use std::ffi::c_ulonglong;

use super::array;
use super::transfer::{Row, Transfer};
use crate::sim::memory::Kind;
use crate::sim::state::{Answer, Array, INVALID_VALUE, State, answer, require};
use crate::*;

/// Width in bytes, height and depth.
type Extent = [usize; 3];

/// One side of a box, in bytes.
struct Side {
    address: u64,
    pitch: usize,
    rows_per_layer: usize,
}

impl Side {
    fn row(&self, y: usize, z: usize) -> u64 {
        // The real driver keeps only 32 bits of a row's number beyond the first layer.
        let row = if z == 0 { y } else { (z * self.rows_per_layer + y) as u32 as usize };
        self.address + (row * self.pitch) as u64
    }

    fn in_array(array: Array, origin: Extent, extent: Extent) -> Answer<Self> {
        let [width, height, depth] = array.extent;
        let size = [width * array.element_bytes, height, depth];
        require(
            (0..3).all(|i| origin[i].checked_add(extent[i]).is_some_and(|end| end <= size[i])),
        )?;
        require((origin[0] | extent[0]).is_multiple_of(array.element_bytes))?;
        let whole = Self { address: array.address, pitch: size[0], rows_per_layer: height };
        Ok(Self { address: whole.row(origin[1], origin[2]) + origin[0] as u64, ..whole })
    }
}

impl State {
    fn kind_of(&mut self, side: &Side, [width, height, depth]: Extent) -> Answer<Kind> {
        require(side.pitch >= width && (side.rows_per_layer >= height || depth == 1))?;
        let last_row = (depth - 1)
            .checked_mul(side.rows_per_layer)
            .and_then(|rows| rows.checked_add(height - 1));
        let span = last_row.and_then(|row| row.checked_mul(side.pitch)?.checked_add(width));
        self.classify(side.address, span.ok_or(INVALID_VALUE)?)
    }

    fn boxed(
        &mut self,
        src: &Side,
        dst: &Side,
        extent: Extent,
        attributes: Option<CUmemcpyAttributes>,
    ) -> Answer<Transfer> {
        let (from, to) = (self.kind_of(src, extent)?, self.kind_of(dst, extent)?);
        let [bytes, height, depth] = extent;
        let row = |y, z| Row { src: src.row(y, z), dst: dst.row(y, z), bytes };
        let rows = (0..depth).flat_map(|z| (0..height).map(move |y| row(y, z))).collect();
        Ok(Transfer { rows, from, to, attributes })
    }

    fn operand_array(&mut self, operand: &CUmemcpy3DOperand) -> Answer<Option<Array>> {
        match operand.type_ {
            CUmemcpy3DOperandType::CU_MEMCPY_OPERAND_TYPE_POINTER => Ok(None),
            CUmemcpy3DOperandType::CU_MEMCPY_OPERAND_TYPE_ARRAY => {
                // SAFETY: the type names the union's member.
                self.array(unsafe { operand.op.array.array }).map(Some)
            }
            _ => Err(INVALID_VALUE),
        }
    }

    fn operation(&mut self, operation: &CUDA_MEMCPY3D_BATCH_OP) -> Answer<Transfer> {
        let arrays = [self.operand_array(&operation.src)?, self.operand_array(&operation.dst)?];
        // With an array on either side, lengths count its elements.
        let unit = arrays.iter().flatten().next().map_or(1, |array| array.element_bytes);
        require(arrays.iter().flatten().all(|array| array.element_bytes == unit))?;
        let CUextent3D { width, height, depth } = operation.extent;
        let extent = [width.checked_mul(unit).ok_or(INVALID_VALUE)?, height, depth];
        require(!extent.contains(&0))?;

        let side = |operand: &CUmemcpy3DOperand, array| -> Answer<(Side, CUmemLocation)> {
            if let Some(array) = array {
                // SAFETY: `operand_array` found that the union holds an array.
                let CUoffset3D { x, y, z } = unsafe { operand.op.array.offset };
                let side = Side::in_array(array, [x.saturating_mul(unit), y, z], extent)?;
                return Ok((side, CUmemLocation::default()));
            }
            // SAFETY: `operand_array` found that the union holds a pointer.
            let linear = unsafe { operand.op.ptr };
            let or_packed = |length, packed| if length == 0 { packed } else { length };
            let pitch = or_packed(linear.rowLength, width).saturating_mul(unit);
            let rows_per_layer = or_packed(linear.layerHeight, height);
            require(rows_per_layer >= height)?;
            Ok((Side { address: linear.ptr, pitch, rows_per_layer }, linear.locHint))
        };
        let (src, srcLocHint) = side(&operation.src, arrays[0])?;
        let (dst, dstLocHint) = side(&operation.dst, arrays[1])?;
        let CUDA_MEMCPY3D_BATCH_OP { srcAccessOrder, flags, .. } = *operation;
        let attributes = CUmemcpyAttributes { srcAccessOrder, srcLocHint, dstLocHint, flags };
        self.boxed(&src, &dst, extent, Some(attributes))
    }

    fn plain_side(
        &mut self,
        memory_type: CUmemorytype,
        array: CUarray,
        linear: Side,
        origin: Extent,
        extent: Extent,
    ) -> Answer<Side> {
        if memory_type == CUmemorytype::CU_MEMORYTYPE_ARRAY {
            return Side::in_array(self.array(array)?, origin, extent);
        }
        require(memory_type == CUmemorytype::CU_MEMORYTYPE_UNIFIED)?;
        let device = self.current()?;
        let max_pitch =
            self.attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_PITCH)?;
        require(linear.pitch <= max_pitch as usize)?;
        Ok(Side { address: linear.row(origin[1], origin[2]) + origin[0] as u64, ..linear })
    }

    pub unsafe fn cuMemcpy3DAsync_v2(
        &mut self,
        copy: *const CUDA_MEMCPY3D,
        stream: CUstream,
    ) -> Answer {
        self.current()?;
        let stream = self.stream(stream)?;
        // SAFETY: the real call's contract.
        let copy = unsafe { array(copy, 1) }?[0];
        let extent = [copy.WidthInBytes, copy.Height, copy.Depth];
        if extent.contains(&0) {
            return Ok(());
        }
        let src =
            Side { address: copy.srcDevice, pitch: copy.srcPitch, rows_per_layer: copy.srcHeight };
        let origin = [copy.srcXInBytes, copy.srcY, copy.srcZ];
        let src = self.plain_side(copy.srcMemoryType, copy.srcArray, src, origin, extent)?;
        let dst =
            Side { address: copy.dstDevice, pitch: copy.dstPitch, rows_per_layer: copy.dstHeight };
        let origin = [copy.dstXInBytes, copy.dstY, copy.dstZ];
        let dst = self.plain_side(copy.dstMemoryType, copy.dstArray, dst, origin, extent)?;
        let transfer = self.boxed(&src, &dst, extent, None)?;
        // SAFETY: the real call's contract.
        unsafe { self.transfer(stream, &[transfer]) }
    }

    pub unsafe fn cuMemcpy3DWithAttributesAsync(
        &mut self,
        operation: *mut CUDA_MEMCPY3D_BATCH_OP,
        flags: c_ulonglong,
        stream: CUstream,
    ) -> Answer {
        // SAFETY: the real call's contract.
        unsafe { self.cuMemcpy3DBatchAsync_v2(1, operation, flags, stream) }
    }

    pub unsafe fn cuMemcpy3DBatchAsync(
        &mut self,
        count: usize,
        operations: *mut CUDA_MEMCPY3D_BATCH_OP,
        failed: *mut usize,
        flags: c_ulonglong,
        stream: CUstream,
    ) -> Answer {
        // SAFETY: the real call's contract.
        unsafe {
            answer(failed, usize::MAX)?;
            self.cuMemcpy3DBatchAsync_v2(count, operations, flags, stream)
        }
    }

    pub unsafe fn cuMemcpy3DBatchAsync_v2(
        &mut self,
        count: usize,
        operations: *mut CUDA_MEMCPY3D_BATCH_OP,
        flags: c_ulonglong,
        stream: CUstream,
    ) -> Answer {
        let stream = self.batch_stream(stream)?;
        require(flags == 0)?;
        // SAFETY: the real call's contract.
        unsafe {
            let transfers =
                array(operations, count)?.iter().map(|operation| self.operation(operation));
            let transfers = transfers.collect::<Answer<Vec<_>>>()?;
            self.transfer(stream, &transfers)
        }
    }
}
