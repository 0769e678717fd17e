//! A box, in the two forms that the driver takes.

use super::work::{BoxCopy, Operand};
use crate::sys::{
    CUDA_MEMCPY3D, CUDA_MEMCPY3D_BATCH_OP, CUextent3D, CUmemLocation, CUmemcpy3DOperand,
    CUmemcpy3DOperandType, CUmemcpyAttributes, CUmemorytype, CUoffset3D,
};

pub(super) fn batch_operation(
    copy: &BoxCopy,
    attributes: CUmemcpyAttributes,
) -> CUDA_MEMCPY3D_BATCH_OP {
    // With an array on either side, lengths count its elements.
    let unit = match (copy.src, copy.dst) {
        (Operand::Array { element_bytes, .. }, _) | (_, Operand::Array { element_bytes, .. }) => {
            element_bytes
        }
        _ => 1,
    };
    let operand = |operand, hint: CUmemLocation| {
        let mut raw = CUmemcpy3DOperand::default();
        match operand {
            Operand::Linear { address, pitch, rows_a_layer } => {
                raw.type_ = CUmemcpy3DOperandType::CU_MEMCPY_OPERAND_TYPE_POINTER;
                raw.op.ptr.ptr = address;
                raw.op.ptr.rowLength = pitch / unit;
                raw.op.ptr.layerHeight = rows_a_layer;
                raw.op.ptr.locHint = hint;
            }
            Operand::Array { handle, origin: [x, y, z], .. } => {
                raw.type_ = CUmemcpy3DOperandType::CU_MEMCPY_OPERAND_TYPE_ARRAY;
                raw.op.array.array = handle;
                raw.op.array.offset = CUoffset3D { x, y, z };
            }
        }
        raw
    };
    CUDA_MEMCPY3D_BATCH_OP {
        src: operand(copy.src, attributes.srcLocHint),
        dst: operand(copy.dst, attributes.dstLocHint),
        extent: CUextent3D {
            width: copy.width_bytes / unit,
            height: copy.height,
            depth: copy.depth,
        },
        srcAccessOrder: attributes.srcAccessOrder,
        flags: attributes.flags,
    }
}

pub(super) fn plain_descriptor(copy: &BoxCopy) -> CUDA_MEMCPY3D {
    let mut raw = CUDA_MEMCPY3D::default();
    (raw.WidthInBytes, raw.Height, raw.Depth) = (copy.width_bytes, copy.height, copy.depth);
    match copy.src {
        Operand::Linear { address, pitch, rows_a_layer } => {
            raw.srcMemoryType = CUmemorytype::CU_MEMORYTYPE_UNIFIED;
            (raw.srcDevice, raw.srcPitch, raw.srcHeight) = (address, pitch, rows_a_layer);
        }
        Operand::Array { handle, origin: [x, y, z], element_bytes } => {
            (raw.srcMemoryType, raw.srcArray) = (CUmemorytype::CU_MEMORYTYPE_ARRAY, handle);
            (raw.srcXInBytes, raw.srcY, raw.srcZ) = (x * element_bytes, y, z);
        }
    }
    match copy.dst {
        Operand::Linear { address, pitch, rows_a_layer } => {
            raw.dstMemoryType = CUmemorytype::CU_MEMORYTYPE_UNIFIED;
            (raw.dstDevice, raw.dstPitch, raw.dstHeight) = (address, pitch, rows_a_layer);
        }
        Operand::Array { handle, origin: [x, y, z], element_bytes } => {
            (raw.dstMemoryType, raw.dstArray) = (CUmemorytype::CU_MEMORYTYPE_ARRAY, handle);
            (raw.dstXInBytes, raw.dstY, raw.dstZ) = (x * element_bytes, y, z);
        }
    }
    raw
}
