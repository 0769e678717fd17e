//! Naming the axis of an array that the driver refused.

use crate::sys::{CUdevice_attribute as Limit, CUresult};
use crate::{Device, Error};

/// Each set of limits that an array may keep to, outermost first.
const LIMITS: [&[Limit]; 4] = [
    &[Limit::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH],
    &[
        Limit::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_HEIGHT,
        Limit::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_WIDTH,
    ],
    &[
        Limit::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH,
        Limit::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT,
        Limit::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH,
    ],
    // A narrow array may be deeper.
    &[
        Limit::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_DEPTH_ALTERNATE,
        Limit::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_HEIGHT_ALTERNATE,
        Limit::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE3D_WIDTH_ALTERNATE,
    ],
];

/// The driver says only that some value is invalid. If the shape fits no set of limits, this names
/// the outermost axis that is too long, and the most that the other axes leave it.
pub(super) fn explain(device: &Device, shape: &[usize], error: Error) -> Error {
    if error.code() != Some(CUresult::CUDA_ERROR_INVALID_VALUE) {
        return error;
    }
    let excesses = LIMITS.iter().filter(|limits| limits.len() == shape.len()).map(|limits| {
        let limits = limits.iter().map(|&attribute| {
            device.attribute(attribute).map_or(usize::MAX, |limit| limit as usize)
        });
        Vec::from_iter(limits.enumerate().filter(|&(axis, limit)| shape[axis] > limit))
    });
    let rank = |&(axis, limit): &(usize, usize)| (axis, usize::MAX - limit);
    match excesses.min_by_key(|excess| (excess.len(), excess.first().map(rank))).as_deref() {
        Some(&[(axis, limit), ..]) => Error::ArrayTooLarge { axis, len: shape[axis], limit },
        _ => error,
    }
}
