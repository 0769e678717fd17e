//! Exchanging tensors with a producer and a consumer that know only DLPack's C structs.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cuda_attr::dlpack::{Consumer, ManagedTensor, Tensor};
use dlpark::DlpackFlags;
use dlpark::ffi::*;

use crate::prelude::*;

/// What a producer says about some memory. It counts the calls of its deleter.
#[derive(Clone)]
struct Offer {
    address: u64,
    byte_offset: u64,
    shape: Vec<i64>,
    strides: Option<Vec<i64>>,
    device: DLDevice,
    code: DLDataTypeCode,
    bits: u8,
    major_version: u32,
    flags: DlpackFlags,
    deletions: Arc<AtomicUsize>,
}

impl Offer {
    /// Packed bytes on device 0.
    fn new(address: u64, shape: &[i64]) -> Self {
        Self {
            address,
            byte_offset: 0,
            shape: shape.to_vec(),
            strides: None,
            device: DLDevice { device_type: DLDeviceType::CUDA, device_id: 0 },
            code: DLDataTypeCode::UINT,
            bits: 8,
            major_version: 1,
            flags: DlpackFlags::empty(),
            deletions: Arc::default(),
        }
    }

    fn managed(&self) -> Result<ManagedTensor> {
        unsafe extern "C" fn delete(raw: *mut DLManagedTensorVersioned) {
            // SAFETY: both boxes were leaked below.
            let offer = unsafe { Box::from_raw(Box::from_raw(raw).manager_ctx.cast::<Offer>()) };
            offer.deletions.fetch_add(1, Ordering::Relaxed);
        }
        let mut offer = Box::new(self.clone());
        let dl_tensor = DLTensor {
            data: offer.address as *mut c_void,
            device: offer.device,
            ndim: offer.shape.len() as i32,
            dtype: DLDataType { code: offer.code, bits: offer.bits, lanes: 1 },
            shape: offer.shape.as_mut_ptr(),
            strides: offer.strides.as_mut().map_or(ptr::null_mut(), |strides| strides.as_mut_ptr()),
            byte_offset: offer.byte_offset,
        };
        let raw = DLManagedTensorVersioned {
            version: DLPackVersion { major: offer.major_version, minor: 99 },
            flags: offer.flags,
            manager_ctx: Box::into_raw(offer).cast(),
            deleter: Some(delete),
            dl_tensor,
        };
        // SAFETY: the struct is valid, and any thread may delete it.
        unsafe { ManagedTensor::from_versioned(Box::into_raw(Box::new(raw)).cast()) }
    }

    fn import(&self, stream: &Stream) -> Result<Tensor<u8>> {
        // SAFETY: each case keeps the memory alive, and leaves it alone.
        Ok(unsafe { Tensor::import(self.managed()?, stream) }?)
    }

    fn deletions(&self) -> usize {
        self.deletions.load(Ordering::Relaxed)
    }
}

/// The tensor's elements in row-major order.
fn elements(tensor: &Tensor<u8>, stream: &Stream) -> Result<Vec<u8>> {
    let rows = Layout::contiguous(tensor.layout().shape())?;
    let mut packed = stream.device().alloc(rows.shape().iter().product())?;
    tensor.view().copy_strided_to(&mut packed, tensor.layout(), rows, stream, AccessOrder::Any)?;
    packed.to_vec(stream)
}

/// A shape, its strides, the offset of the first element, and the elements that they pick from 0, 1, 2 and so on.
type Picked = (&'static [i64], Option<&'static [i64]>, u64, &'static [u8]);

const PICKS: [Picked; 9] = [
    (&[2, 3], None, 0, &[0, 1, 2, 3, 4, 5]),
    (&[2, 2], None, 7, &[7, 8, 9, 10]),
    (&[3, 2], Some(&[1, 3]), 0, &[0, 3, 1, 4, 2, 5]),
    (&[2, 2], Some(&[8, 3]), 4, &[4, 7, 12, 15]),
    (&[2, 3], Some(&[-4, 1]), 5, &[5, 6, 7, 1, 2, 3]),
    (&[2, 2], Some(&[0, -15]), 15, &[15, 0, 15, 0]),
    (&[1, 2], Some(&[i64::MIN, 1]), 0, &[0, 1]),
    (&[], None, 9, &[9]),
    (&[3, 0], Some(&[i64::MAX, -1]), 0, &[]),
];

#[test]
fn an_import_follows_strides_and_offsets_and_survives_an_export() {
    each_rig(|rig| {
        let (stream, memory) = (rig.stream()?, on_device(rig, &Vec::from_iter(0..16))?);
        for (shape, strides, byte_offset, expected) in PICKS {
            let offer = Offer {
                strides: strides.map(Vec::from),
                byte_offset,
                ..Offer::new(memory.address(), shape)
            };
            let tensor = offer.import(&stream)?;
            assert_eq!(elements(&tensor, &stream)?, expected, "{shape:?} by {strides:?}");

            let exported = tensor.export_legacy(&Consumer::from(&stream))?.into_raw();
            // SAFETY: this is the tensor that was just exported for `stream`.
            let tensor = unsafe { Tensor::import(ManagedTensor::from_legacy(exported)?, &stream) }?;
            assert_eq!(elements(&tensor, &stream)?, expected, "{shape:?} by {strides:?}");
            assert_eq!(offer.deletions(), 0);
            drop(tensor);
            assert_eq!(offer.deletions(), 1);
        }
        Ok(())
    });
}

#[test]
fn a_negative_stride_as_cupy_writes_it_is_understood() {
    one_rig(|rig| {
        let (stream, memory) = (rig.stream()?, on_device(rig, &[0; 20])?);
        let strides = Some(vec![(-8_i64 as u64 / 4) as i64]);
        let offer = Offer { bits: 32, strides, ..Offer::new(memory.address() + 16, &[3]) };
        // SAFETY: `memory` is alive and idle.
        let tensor = unsafe { Tensor::<u32>::import(offer.managed()?, &stream) }?;
        assert_eq!(tensor.layout(), Layout::new(&[3], &[2], 0)?.reverse(0)?);
        assert_eq!(tensor.view().address(), memory.address());
        Ok(())
    });
}

#[test]
fn a_refused_tensor_is_named_and_deleted_once() {
    one_rig(|rig| {
        let (stream, memory, pageable) = (rig.stream()?, on_device(rig, &[0; 16])?, [0_u8; 4]);
        let good = || Offer::new(memory.address(), &[4]);
        let on = |device_type, device_id| DLDevice { device_type, device_id };
        let offers = [
            (Offer { major_version: 2, ..good() }, "has version 2.99"),
            (Offer { code: DLDataTypeCode::INT, ..good() }, "int8"),
            (Offer { device: on(DLDeviceType::CUDA, 3), ..good() }, "is on CUDA device 3"),
            (Offer { device: on(DLDeviceType(10), 0), ..good() }, "DLDeviceType 10"),
            (Offer { shape: vec![2, -1], ..good() }, "negative shape [2, -1]"),
            (Offer { shape: vec![1; 33], ..good() }, "33"),
            (Offer { shape: vec![i64::MAX, 4], ..good() }, "overflows"),
            (Offer { shape: vec![1 << 40], ..good() }, ""),
            (Offer { byte_offset: u64::MAX, ..good() }, "outside the address space"),
            (Offer { address: 0, ..good() }, "null"),
            (
                Offer {
                    device: on(DLDeviceType::CPU, 0),
                    address: pageable.as_ptr() as u64,
                    ..good()
                },
                "pageable",
            ),
        ];
        for (offer, cause) in offers {
            let error = rig.enqueues_nothing(|| offer.import(&stream)).unwrap_err();
            assert!(error.to_string().contains(cause), "{error} does not say {cause}");
            assert_eq!(offer.deletions(), 1, "{error}");
        }

        // The tensor comes back with the error, so that the caller can try another type.
        let offer = good();
        // SAFETY: `memory` is alive and idle.
        let rejected = unsafe { Tensor::<f32>::import(offer.managed()?, &stream) }.unwrap_err();
        assert_eq!(
            (rejected.value.data_type().to_string().as_str(), offer.deletions()),
            ("uint8", 0)
        );
        Ok(())
    });
}

#[test]
fn a_read_only_tensor_stays_read_only() {
    one_rig(|rig| {
        let (stream, memory) = (rig.stream()?, on_device(rig, &[5; 4])?);
        let offer = Offer { flags: DlpackFlags::READ_ONLY, ..Offer::new(memory.address(), &[4]) };
        let mut tensor = offer.import(&stream)?;
        assert_error!(tensor.view_mut(), Error::Dlpack { .. });
        let tensor = tensor.export_legacy(&Consumer::Unordered).unwrap_err().value;
        assert_eq!(elements(&tensor, &stream)?, [5; 4]);
        assert!(tensor.export(&Consumer::Unordered)?.is_read_only());
        Ok(())
    });
}

#[test]
fn each_kind_of_memory_keeps_its_device_type() {
    one_rig(|rig| {
        let (device, stream, layout) = (&rig.device, rig.stream()?, Layout::contiguous(&[4])?);
        let tensors = [
            (Tensor::new(device.alloc::<u8>(4)?, layout)?, DLDeviceType::CUDA, MemoryKind::Device),
            (
                Tensor::new(device.alloc_pinned(4)?, layout)?,
                DLDeviceType::CUDAHOST,
                MemoryKind::Pinned,
            ),
            (
                Tensor::new(device.alloc_managed(4)?, layout)?,
                DLDeviceType::CUDAMANAGED,
                MemoryKind::Managed,
            ),
        ];
        for (mut tensor, device_type, kind) in tensors {
            assert_eq!(tensor.device(), (device_type.0, 0));
            tensor.view_mut()?.copy_from_slice(&[1, 2, 3, 4], &stream)?;
            // SAFETY: the tensor is exported for `stream`.
            let tensor =
                unsafe { Tensor::import(tensor.export(&Consumer::from(&stream))?, &stream) }?;
            assert_eq!(
                (tensor.view().kind(), elements(&tensor, &stream)?),
                (kind, vec![1, 2, 3, 4])
            );
        }
        let too_short = Tensor::new(device.alloc::<u8>(3)?, layout).unwrap_err();
        assert!(matches!(too_short.error, Error::OutOfRange { .. }));
        Ok(())
    });
}

#[test]
fn an_import_follows_its_producers_work_on_every_stream() {
    each_rig(|rig| {
        let (named, other, memory) = (rig.stream()?, rig.stream()?, on_device(rig, &[0; 64])?);
        rig.stall(&named);
        // SAFETY: `memory` outlives the import, whose drop waits for this.
        rig.device.with_context(|| unsafe {
            ok!(rig.driver, cuMemsetD8Async(memory.address(), 7, 64, named.as_raw()))
        })?;
        let tensor = Offer::new(memory.address(), &[64]).import(&named)?;
        assert_eq!(elements(&tensor, &other)?, [7; 64]);
        Ok(())
    });
}

/// The address that a consumer finds in an exported tensor.
fn data_of(exported: ManagedTensor) -> Result<(u64, ManagedTensor)> {
    let raw = exported.into_raw();
    // SAFETY: the pointer is a versioned tensor, which is wrapped again at once.
    unsafe {
        Ok((
            (*raw.cast::<DLManagedTensorVersioned>()).dl_tensor.data as u64,
            ManagedTensor::from_versioned(raw)?,
        ))
    }
}

#[test]
fn an_export_follows_our_work_and_outlives_the_consumers() {
    each_rig(|rig| {
        let (ours, theirs, result) = (rig.stream()?, rig.stream()?, on_device(rig, &[0; 64])?);
        let mut buffer = rig.device.alloc::<u8>(64)?;
        rig.stall(&ours);
        buffer.copy_from_slice(&[7; 64], &ours)?;
        let tensor = Tensor::new(buffer, Layout::contiguous(&[64])?)?;
        let (address, exported) = data_of(tensor.export(&Consumer::from(&theirs))?)?;

        // The consumer deletes the tensor while its own work is still queued, as frameworks do.
        rig.stall(&theirs);
        // SAFETY: the deleter waits for this copy.
        rig.device.with_context(|| unsafe {
            ok!(rig.driver, cuMemcpyAsync(result.address(), address, 64, theirs.as_raw()))
        })?;
        drop(exported);
        assert_eq!(result.to_vec(&ours)?, [7; 64]);
        Ok(())
    });
}

#[test]
fn exported_host_memory_can_be_read_at_once() {
    each_rig(|rig| {
        let (stream, source, mut host) =
            (rig.stream()?, on_device(rig, &[7; 64])?, pinned(rig, &[0; 64])?);
        rig.stall(&stream);
        source.copy_to(&mut host, &stream)?;
        let tensor = Tensor::new(host, Layout::contiguous(&[64])?)?;
        let (address, _exported) = data_of(tensor.export(&Consumer::from(&stream))?)?;
        // SAFETY: the tensor is alive, and holds 64 bytes of host memory.
        assert_eq!(unsafe { *(address as *const [u8; 64]) }, [7; 64]);
        Ok(())
    });
}

#[test]
#[cfg(feature = "engine")]
fn host_memory_that_a_bad_index_left_unwritten_is_not_exported() {
    both_kernels(|rig| {
        let (stream, source) = (rig.stream()?, on_device(rig, b"aabb")?);
        let mut indices = rig.device.alloc::<u32>(1)?;
        indices.copy_from_slice(&[2], &stream)?;
        let mut gathered = pinned(rig, b"..")?;
        let queue = rig.movers()[0].on(&stream)?;
        source.copy_indexed_to(&mut gathered, 2, DevicePairs::gather(&indices), &queue)?;

        let tensor = Tensor::new(gathered, Layout::contiguous(&[2])?)?;
        let exported = tensor.export(&Consumer::from(&rig.stream()?)).map_err(Error::from);
        assert_error!(exported, Error::DeviceIndexOutOfRange { entry: 0, .. });
        Ok(())
    });
}

#[test]
fn exchanging_device_memory_does_not_wait_on_the_host() {
    one_rig(|rig| {
        let (theirs, mut buffer) = (rig.stream()?, on_device(rig, &[0; 64])?);
        let gate = rig.gate(&rig.stream()?)?;
        buffer.copy_from_slice(&[7; 64], &gate.stream)?;
        let tensor = gate.passes("an export and an import", || {
            let exported = Tensor::new(buffer, Layout::contiguous(&[64])?)?
                .export(&Consumer::from(&theirs))?;
            // SAFETY: the tensor is exported for `theirs`.
            Ok(unsafe { Tensor::import(exported, &theirs) }?)
        });
        gate.open();
        assert_eq!(elements(&tensor, &theirs)?, [7; 64]);
        Ok(())
    });
}
