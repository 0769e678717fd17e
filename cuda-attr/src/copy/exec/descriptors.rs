//! Describes a 3D box in the two forms that the driver takes.

use crate::copy::ArrayHandle;
use crate::copy::route::{BoxCopy, BoxSide};
use crate::kinds::{DESTINATION, SOURCE};
use crate::sys::{
    CUDA_MEMCPY3D, CUDA_MEMCPY3D_BATCH_OP, CUextent3D, CUmemcpy3DOperand, CUmemcpy3DOperandType,
    CUmemcpyAttributes, CUmemorytype, CUoffset3D,
};

/// With an array on either side, lengths count its elements.
pub(super) fn unit_bytes(arrays: [Option<&ArrayHandle>; 2]) -> usize {
    arrays[SOURCE].or(arrays[DESTINATION]).map_or(1, |array| array.element_bytes)
}

impl ArrayHandle {
    fn origin(&self, side: BoxSide) -> CUoffset3D {
        let (index, [_, height, width]) = (side.start as usize / self.element_bytes, self.extent);
        CUoffset3D { x: index % width, y: index / width % height, z: index / width / height }
    }
}

pub(super) fn batch_operation(
    copy: &BoxCopy,
    arrays: [Option<&ArrayHandle>; 2],
    attributes: CUmemcpyAttributes,
) -> CUDA_MEMCPY3D_BATCH_OP {
    let unit = unit_bytes(arrays);
    let [src, dst] =
        [(0, attributes.srcLocHint), (1, attributes.dstLocHint)].map(|(index, hint)| {
            let (mut raw, side) = (CUmemcpy3DOperand::default(), copy.sides[index]);
            if let Some(array) = arrays[index] {
                raw.type_ = CUmemcpy3DOperandType::CU_MEMCPY_OPERAND_TYPE_ARRAY;
                (raw.op.array.array, raw.op.array.offset) = (array.handle.0, array.origin(side));
            } else {
                raw.type_ = CUmemcpy3DOperandType::CU_MEMCPY_OPERAND_TYPE_POINTER;
                (raw.op.ptr.ptr, raw.op.ptr.locHint) = (side.start, hint);
                (raw.op.ptr.rowLength, raw.op.ptr.layerHeight) =
                    (side.pitch / unit, side.rows_per_layer);
            }
            raw
        });
    let extent =
        CUextent3D { width: copy.row_bytes / unit, height: copy.height, depth: copy.depth };
    let CUmemcpyAttributes { srcAccessOrder, flags, .. } = attributes;
    CUDA_MEMCPY3D_BATCH_OP { src, dst, extent, srcAccessOrder, flags }
}

pub(super) fn plain_descriptor(copy: &BoxCopy, arrays: [Option<&ArrayHandle>; 2]) -> CUDA_MEMCPY3D {
    let (mut raw, [src, dst]) = (CUDA_MEMCPY3D::default(), copy.sides);
    (raw.WidthInBytes, raw.Height, raw.Depth) = (copy.row_bytes, copy.height, copy.depth);
    if let Some(array) = arrays[SOURCE] {
        let CUoffset3D { x, y, z } = array.origin(src);
        (raw.srcMemoryType, raw.srcArray) = (CUmemorytype::CU_MEMORYTYPE_ARRAY, array.handle.0);
        (raw.srcXInBytes, raw.srcY, raw.srcZ) = (x * array.element_bytes, y, z);
    } else {
        raw.srcMemoryType = CUmemorytype::CU_MEMORYTYPE_UNIFIED;
        (raw.srcDevice, raw.srcPitch, raw.srcHeight) = (src.start, src.pitch, src.rows_per_layer);
    }
    if let Some(array) = arrays[DESTINATION] {
        let CUoffset3D { x, y, z } = array.origin(dst);
        (raw.dstMemoryType, raw.dstArray) = (CUmemorytype::CU_MEMORYTYPE_ARRAY, array.handle.0);
        (raw.dstXInBytes, raw.dstY, raw.dstZ) = (x * array.element_bytes, y, z);
    } else {
        raw.dstMemoryType = CUmemorytype::CU_MEMORYTYPE_UNIFIED;
        (raw.dstDevice, raw.dstPitch, raw.dstHeight) = (dst.start, dst.pitch, dst.rows_per_layer);
    }
    raw
}
