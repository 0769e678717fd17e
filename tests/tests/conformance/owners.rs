//! Memory that an `Arc` keeps alive, slices as sources, and pools that give their buffers back.

use std::os::fd::AsRawFd;
use std::sync::Arc;

use cuda_attr::sim::Fault;
use cuda_attr::sys::CUresult;

#[cfg(feature = "engine")]
use crate::block_pools::{gpu_pool, host_pool};
use crate::prelude::*;

/// A read-only mapping of a file.
struct Mapping(usize, usize);

impl Mapping {
    fn of(bytes: &[u8]) -> Arc<Self> {
        let file = file_of(bytes);
        // SAFETY: a new mapping replaces nothing.
        let start = unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                bytes.len(),
                libc::PROT_READ,
                libc::MAP_SHARED,
                file.as_raw_fd(),
                0,
            )
        };
        assert_ne!(start, libc::MAP_FAILED);
        Arc::new(Self(start as usize, bytes.len()))
    }
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the mapping is this long, and no one else has its file.
        unsafe { std::slice::from_raw_parts(self.0 as *const u8, self.1) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours.
        unsafe { libc::munmap(self.0 as *mut _, self.1) };
    }
}

#[test]
fn a_read_only_mapping_and_a_shared_slice_are_sources_until_their_copies_have_run() {
    each_rig(|rig| {
        let bytes = pattern(1, 1 << 16);
        let (mapping, shared) = (Mapping::of(&bytes), Arc::<[u8]>::from(&bytes[..]));
        rig.each_way(Feature::CopyBatch, |way| {
            for host in [
                rig.device.register_read_only(Arc::clone(&mapping))?,
                rig.device.register_read_only(Arc::clone(&shared))?,
            ] {
                let mut gpu = rig.device.alloc(bytes.len())?;
                rig.stall(way.stream);
                assert!(
                    !host
                        .copy_blocks_to(&mut gpu, 256, &reversed(256), &way.queue, ANY)?
                        .is_staged()
                );
                drop(host);
                assert!(gpu.to_vec(way.stream)? == reverse_blocks(&bytes, 256));
            }
            assert_eq!((Arc::strong_count(&mapping), Arc::strong_count(&shared)), (1, 1));
            Ok(())
        })
    });
}

#[test]
fn memory_that_the_driver_will_not_lock_for_writing_is_registered_as_read_only() {
    simulated(Config::default(), |rig, simulator| {
        simulator.set_fault(Some(
            Fault::new(CUresult::CUDA_ERROR_INVALID_VALUE).on("cuMemHostRegister"),
        ));
        let host = rig.device.register_read_only::<u8>(Mapping::of(b"abc"))?;
        assert_eq!(
            (simulator.calls("cuMemHostRegister"), host.to_vec(&rig.stream()?)?),
            (2, b"abc".to_vec())
        );
        Ok(())
    });
}

#[cfg(feature = "engine")]
#[test]
fn a_pool_of_foreign_memory_keeps_its_owner_until_its_work_has_finished() {
    each_rig(|rig| {
        let (tensor, host, stream) =
            (Arc::new(on_device(rig, &pattern(1, 32))?), host_pool(rig, 1, 2, 16)?, rig.stream()?);
        let (address, owner) = (tensor.address(), Arc::downgrade(&tensor));
        // SAFETY: the tensor owns the memory, and is not used again.
        let buffer = unsafe { DeviceBuffer::<u8>::from_owner(&rig.device, address, 32, tensor) }?;
        let gpu = BlockPool::new(vec![buffer], Geometry::layer_major(1, 2, 16))?;
        rig.stall(&stream);
        let eviction = gpu.copy_to(&host, &[(1, 0)], &stream, NONE)?;
        assert_eq!(owner.strong_count(), 1);
        drop(gpu);
        assert!(owner.strong_count() == 0 && eviction.is_complete()?);
        assert_eq!(host.read_block(0)?.layer(0)?, &pattern(1, 32)[16..]);
        Ok(())
    });
}

#[cfg(feature = "engine")]
#[test]
fn a_pool_gives_its_buffers_back_after_the_work_of_every_stream_without_waiting() {
    each_rig(|rig| {
        let (host, gpu) =
            (host_pool(rig, 2, 2, 16)?, gpu_pool(rig, 2, Geometry::layer_major(1, 2, 16), 32)?);
        let (other, idle, gate) = (rig.stream()?, rig.stream()?, rig.gate(&rig.stream()?)?);
        other.wait_event(&gate.passed)?;
        host.copy_to(&gpu, &[(0, 1)], &gate.stream, NONE)?;
        host.copy_to(&gpu, &[(1, 0)], &other, NONE)?;
        let refused = gpu.clone().into_buffers().unwrap_err();
        assert!(matches!(refused.error, Error::CannotGiveBack { .. }));
        drop(refused);
        let (layers, mut out) =
            (gate.passes("giving back", || Ok(gpu.into_buffers()?)), rig.device.alloc_pinned(32)?);
        layers[1].copy_to(&mut out, &idle)?;
        drop(gate);
        assert_eq!(out.as_slice()?, [&pattern(1, 32)[16..], &pattern(0, 32)[16..]].concat());
        Ok(())
    });
}

#[test]
fn a_batch_of_slices_is_one_call_that_does_not_wait_and_leaves_them_free() {
    each_rig(|rig| {
        rig.each_way(Feature::CopyBatch, |way| {
            let mut slices =
                Vec::from_iter((0..10).map(|index| pattern(index, 1 + 100 * index as usize)));
            let mut gpu = slices
                .iter()
                .map(|slice| on_device(rig, &vec![0; slice.len()]))
                .collect::<Result<Vec<_>>>()?;
            let (mut batch, gate) = (Batch::new(), rig.gate(way.stream)?);
            slices.iter().enumerate().try_for_each(|(index, slice)| {
                batch.push((index, 0), (index, 0), slice.len(), ANY)
            })?;
            let route = gate.passes("the uploads", || {
                let sources = slices
                    .iter()
                    .map(|slice| rig.device.wrap_slice(slice))
                    .collect::<Result<Vec<_>>>()?;
                batch.submit(&sources, &mut gpu, &way.queue)
            });
            assert!(route.is_staged() && (route.calls() == 1 || route.method() == Method::Plain));
            slices.iter_mut().for_each(|slice| slice.fill(0));
            drop(gate);
            for (index, buffer) in gpu.iter().enumerate() {
                assert_eq!(buffer.to_vec(way.stream)?, pattern(index as u64, buffer.len()));
            }
            Ok(())
        })
    });
}

#[test]
fn every_other_copy_has_read_a_wrapped_slice_on_return() {
    each_rig(|rig| {
        let (rows, other) = (Layout::contiguous(&[300, 400])?, pinned(rig, &[0])?);
        rig.each_way(Feature::Copy3dWithAttributes, |way| {
            for form in 0..4 {
                let (mut bytes, mut gpu, mut batch) =
                    (pattern(1, 120_000), rig.device.alloc(120_000)?, Batch::new());
                let (source, mut array) =
                    (rig.device.wrap_slice(&bytes)?, rig.device.alloc_array(&[300, 400])?);
                batch.push((0, 0), (0, 0), 120_000, NONE)?;
                rig.stall(way.stream);
                match form {
                    0 => source.copy_to_with(&mut gpu, &way.queue, ANY),
                    1 => source.copy_strided_to(&mut gpu, rows, rows, &way.queue, NONE),
                    2 => batch.submit(
                        &[source.as_bytes(), other.as_bytes()],
                        &mut [gpu.as_bytes_mut()],
                        &way.queue,
                    ),
                    _ => array
                        .copy_from(&source, rows, &[0, 0], &way.queue, NONE)
                        .and_then(|_| array.copy_to(&mut gpu, &[0, 0], rows, &way.queue, NONE)),
                }?;
                drop(source);
                bytes.fill(0);
                assert!(gpu.to_vec(way.stream)? == pattern(1, 120_000), "form {form}");
            }
            Ok(())
        })
    });
}

#[test]
fn a_buffer_and_its_address_say_where_they_live() {
    one_rig(|rig| {
        let residences = [
            Residence::Device(0),
            Residence::MappedHost,
            Residence::Managed,
            Residence::MappedHost,
        ];
        for (kind, expected) in Kind::ALL.into_iter().zip(residences) {
            let memory = kind.zeroed(&rig.device, 64)?;
            assert_eq!(
                [memory.view().residence(), rig.device.residence_of(memory.view().address() + 8)?],
                [expected; 2]
            );
        }
        assert_eq!(
            rig.device.residence_of(residences.as_ptr() as u64)?,
            Residence::SystemAllocated
        );
        assert_error!(rig.device.residence_of(0), Error::BadAddress { .. });
        Ok(())
    });
}
