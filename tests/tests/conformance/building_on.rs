//! What another crate needs of this one: errors to act on, the rest of the driver, and handles that go both ways.

use std::collections::HashSet;
use std::error::Error as _;
use std::ffi::c_int;
use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::sync::Arc;

use cuda_attr::sys::{CUcontext, CUresult};

use crate::prelude::*;

#[test]
fn an_error_says_its_remedy_however_it_is_printed() {
    simulated(Config::new(13, 0), |rig, _| {
        let error = rig.driver.require(Feature::CopyWithAttributes).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::DriverTooOld);
        let rejected = rig.device.register(vec![0_u8])?.into_raw().unwrap_err();
        assert!(format!("{rejected:?}").contains(&rejected.error.to_string()));
        for text in [format!("{error}"), format!("{error:?}"), format!("{error:#?}")] {
            assert!(
                text.contains("requires CUDA 13.2") && text.contains("Policy::Compatible"),
                "{text}"
            );
        }
        Ok(())
    });
}

#[test]
fn a_cause_is_printed_and_is_no_source() {
    // SAFETY: there is no such library.
    let error = unsafe { Driver::load_from("/no/such/libcuda.so") }.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains("No such file") && error.source().is_none(), "{error}");
}

#[test]
fn an_error_from_the_driver_has_its_code_and_its_kind() {
    one_rig(|rig| {
        let error = rig.device.alloc::<u8>(1 << 50).unwrap_err();
        assert_eq!(
            (error.kind(), error.code()),
            (ErrorKind::OutOfMemory, Some(CUresult::CUDA_ERROR_OUT_OF_MEMORY))
        );

        assert_eq!(rig.driver.check("cuCall", CUresult::CUDA_SUCCESS), Ok(()));
        for (code, kind) in [
            (CUresult::CUDA_ERROR_INVALID_PTX, ErrorKind::Driver),
            (CUresult::CUDA_ERROR_OUT_OF_MEMORY, ErrorKind::OutOfMemory),
            (CUresult::CUDA_ERROR_ILLEGAL_ADDRESS, ErrorKind::ContextFault),
            (CUresult::CUDA_ERROR_NO_DEVICE, ErrorKind::Unavailable),
            (CUresult(12_345), ErrorKind::Driver),
        ] {
            let error = rig.driver.check("cuCall", code).unwrap_err();
            assert_eq!((error.kind(), error.code()), (kind, Some(code)), "{error}");
        }
        Ok(())
    });
}

#[test]
fn every_code_has_the_name_that_the_driver_gives_it() {
    one_rig(|rig| {
        let named = Vec::from_iter((0..1000).map(CUresult).filter(|code| code.name().is_some()));
        assert!(named.len() >= 102);
        for code in named {
            let mut name = ptr::null();
            // SAFETY: `name` is writable. A driver that is older than the code gives no name.
            if unsafe { cu!(rig.driver, cuGetErrorName(code, &mut name)) } == CUresult::CUDA_SUCCESS
            {
                // SAFETY: the driver's names are static C strings.
                assert_eq!(unsafe { std::ffi::CStr::from_ptr(name) }.to_str().ok(), code.name());
            }
        }
        Ok(())
    });
}

#[test]
fn a_call_that_is_not_bound_can_be_looked_up() {
    type TotalMemory = unsafe extern "C" fn(*mut usize, c_int) -> CUresult;
    unsafe extern "C" fn stand_in(bytes: *mut usize, _: c_int) -> CUresult {
        // SAFETY: the case passes a writable number.
        unsafe { *bytes = 1 << 30 };
        CUresult::CUDA_SUCCESS
    }
    let driver = match on_gpu() {
        true => Driver::load(),
        false => Driver::simulated(Config::default().symbol(c"cuDeviceTotalMem_v2", stand_in as _)),
    };
    let (driver, mut bytes) = (driver.unwrap(), 0);
    driver.device_count().unwrap();
    // SAFETY: the first has this signature, and the others are not found.
    unsafe {
        let total_memory =
            driver.lookup::<TotalMemory>(c"cuDeviceTotalMem_v2", Version::new(3, 2)).unwrap();
        assert_eq!(total_memory(&mut bytes, 0), CUresult::CUDA_SUCCESS);
        assert!(bytes >= 1 << 30);

        let error = driver.lookup::<TotalMemory>(c"cuFutureCall", Version::new(99, 1)).unwrap_err();
        assert!(error.to_string().starts_with("cuFutureCall requires CUDA 99.1, but"), "{error}");
        assert_eq!(error.kind(), ErrorKind::DriverTooOld);
        assert_error!(
            driver.lookup::<TotalMemory>(c"cuTypo", Version::new(3, 2)),
            Error::MissingSymbol { .. }
        );
    }
}

#[test]
fn with_context_leaves_the_thread_as_it_was_even_after_a_panic() {
    one_rig(|rig| {
        let current = || {
            let mut context: CUcontext = ptr::null_mut();
            // SAFETY: `context` is writable.
            unsafe { ok!(rig.driver, cuCtxGetCurrent(&mut context)) };
            context
        };
        assert_eq!(rig.device.with_context(current)?, rig.device.as_raw());
        assert!(current().is_null());
        let unwinds = || rig.device.with_context(|| panic::resume_unwind(Box::new(())));
        assert!(panic::catch_unwind(AssertUnwindSafe(unwinds)).is_err());
        assert!(current().is_null());
        Ok(())
    });
}

#[test]
fn whole_buffers_go_in_one_batch() {
    each_rig(|rig| {
        rig.each_way(Feature::CopyBatch, |way| {
            let sources = [pinned(rig, &[1; 3])?, pinned(rig, &[])?, pinned(rig, &[2; 5000])?];
            let mut destinations =
                [rig.device.alloc(3)?, rig.device.alloc(0)?, rig.device.alloc(5000)?];
            let route =
                copy_batch(sources.iter().zip(&mut destinations), &way.queue, AccessOrder::Any)?;
            assert_eq!(route.bytes(), 5003);
            assert!(way.is_mover || way.stream.policy() != Policy::Native || route.calls() == 1);
            for (source, destination) in sources.iter().zip(&destinations) {
                assert_eq!(destination.to_vec(way.stream)?, source.as_slice()?);
            }

            destinations.swap(1, 2);
            let refused = rig.enqueues_nothing(|| {
                copy_batch(sources.iter().zip(&mut destinations), &way.queue, NONE)
            });
            assert_error!(
                refused,
                Error::LengthMismatch { entry: 1, source_len: 0, destination_len: 5000, .. }
            );
            Ok(())
        })
    });
}

#[test]
fn a_stream_keeps_its_owner_until_its_last_clone_goes() {
    one_rig(|rig| {
        let owner = Arc::new(rig.stream()?);
        // SAFETY: the owner is the stream itself.
        let stream =
            unsafe { Stream::from_owner(&rig.device, owner.as_raw(), Arc::clone(&owner)) }?;
        assert!(stream == *owner && stream != rig.stream()?);
        let refused = stream.into_raw().unwrap_err();
        assert!(matches!(refused.error, Error::CannotGiveBack { .. }));

        let clone = refused.value.clone();
        drop(refused);
        assert_eq!(Arc::strong_count(&owner), 2);
        drop(clone);
        assert_eq!(Arc::strong_count(&owner), 1);
        Ok(())
    });
}

#[test]
fn a_stream_that_was_given_up_goes_on_with_its_work() {
    each_rig(|rig| {
        let (stream, mut gpu) = (rig.stream()?, rig.device.alloc::<u8>(4)?);
        rig.stall(&stream);
        gpu.copy_from_slice(&[7; 4], &stream)?;
        let clone = stream.clone();
        let stream = stream.into_raw().unwrap_err().value;
        drop(clone);

        let handle = stream.into_raw()?;
        assert_eq!(gpu.to_vec(&rig.stream()?)?, [7; 4]);
        // SAFETY: the handle is ours.
        rig.device.with_context(|| unsafe { ok!(rig.driver, cuStreamDestroy_v2(handle)) })
    });
}

#[test]
fn memory_that_was_given_up_is_idle_and_is_ours_to_free() {
    each_rig(|rig| {
        let (device, stream) = (&rig.device, rig.stream()?);
        let (mut gpu, mut managed, mut host) =
            (device.alloc::<u8>(4)?, device.alloc_managed::<u8>(4)?, device.alloc_pinned::<u8>(4)?);
        rig.stall(&stream);
        gpu.copy_from_slice(&[7; 4], &stream)?;
        gpu.copy_to(&mut managed, &stream)?;
        managed.copy_to(&mut host, &stream)?;

        let host = host.into_raw()? as *mut [u8; 4];
        let (gpu, managed) = (gpu.into_raw()?, managed.into_raw()?);
        // SAFETY: the memory is ours, and no work is queued on it.
        unsafe {
            assert_eq!(*host, [7; 4]);
            let owner = Arc::new(());
            let again = ManagedBuffer::<u8>::from_owner(device, managed, 4, Arc::clone(&owner))?;
            assert_eq!((again.to_vec(&stream)?, Arc::strong_count(&owner)), (vec![7; 4], 2));
            drop(again);
            assert_error!(
                ManagedBuffer::<u8>::from_owner(device, gpu, 4, owner),
                Error::WrongMemoryKind { .. }
            );
            device.with_context(|| {
                ok!(rig.driver, cuMemFreeHost(host.cast()));
                ok!(rig.driver, cuMemFree_v2(gpu));
                ok!(rig.driver, cuMemFree_v2(managed));
            })
        }
    });
}

#[test]
fn memory_that_a_plain_free_would_harm_is_not_given_up() {
    one_rig(|rig| {
        let (stream, pool) = (rig.stream()?, rig.device.new_device_pool(1 << 20)?);
        let mut whole = rig.device.alloc::<u8>(8)?;
        for buffer in [whole.split_off(4)?, whole, pool.alloc(4, &stream)?] {
            let refused = buffer.into_raw().unwrap_err();
            assert!(matches!(refused.error, Error::CannotGiveBack { .. }));
            assert_eq!(refused.value.to_vec(&stream)?, [0; 4]);
        }
        assert_eq!(rig.device.register(vec![3_u8])?.into_raw().unwrap_err().value.into_vec()?, [3]);
        assert_eq!(rig.device.alloc::<u8>(0)?.into_raw()?, 0);
        Ok(())
    });
}

#[test]
#[allow(clippy::mutable_key_type, reason = "a device's hash is that of its handle")]
fn a_device_is_a_key_a_location_and_has_a_compute_capability() {
    one_rig(|rig| {
        assert_eq!(HashSet::from([rig.device.clone(), rig.driver.device(0)?]).len(), 1);
        assert_eq!(Location::from(&rig.device), Location::Device(0));
        assert!((5..100).contains(&rig.device.compute_capability()?.0));
        Ok(())
    });
}

#[test]
fn a_buffer_comes_back_if_the_wait_to_give_it_up_fails() {
    simulated(Config::default(), |rig, simulator| {
        let (stream, mut gpu) = (rig.stream()?, rig.device.alloc::<u8>(4)?);
        gpu.copy_from_slice(&[7; 4], &stream)?;
        simulator.set_fault(Some(sim::Fault::new(CUresult::CUDA_ERROR_UNKNOWN).on("cuEvent")));
        let refused = gpu.into_raw().unwrap_err();
        assert_eq!(refused.error.code(), Some(CUresult::CUDA_ERROR_UNKNOWN));
        assert_eq!(refused.value.to_vec(&stream)?, [7; 4]);
        Ok(())
    });
}
