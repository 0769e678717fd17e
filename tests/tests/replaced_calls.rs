//! Cases that replace one of the simulator's calls, to see its arguments or to act in its midst.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::rc::Rc;

use cuda_attr::sim::{Config, Fault, Simulator};
use cuda_attr::sys::{CUdevice, CUevent, CUresult, CUstream, Functions};
use cuda_attr::*;
use cuda_attr_tests::{assert_error, pattern, with_kernels};

fn with_replaced(
    config: Config,
    replace: impl FnOnce(&mut Functions),
    case: impl FnOnce(&Device, &Simulator) -> Result<()>,
) -> Result<()> {
    let simulator = Simulator::new(config).unwrap();
    let mut functions = simulator.functions();
    replace(&mut functions);
    // SAFETY: the simulator outlives the case, and each replacement does what a driver may.
    case(&unsafe { Driver::from_functions(functions) }?.device(0)?, &simulator)?;
    assert_eq!(simulator.problems(), []);
    Ok(())
}

#[test]
fn of_two_reads_on_one_stream_the_later_is_kept_whichever_reports_last() -> Result<()> {
    type Record = unsafe extern "C" fn(CUevent, CUstream) -> CUresult;
    thread_local! {
        static RECORD: Cell<Option<Record>> = const { Cell::new(None) };
        static MEANWHILE: Cell<Option<Box<dyn FnOnce()>>> = const { Cell::new(None) };
    }
    unsafe extern "C" fn record(event: CUevent, stream: CUstream) -> CUresult {
        // SAFETY: these are the caller's own arguments.
        let code = unsafe { RECORD.get().unwrap()(event, stream) };
        MEANWHILE.take().into_iter().for_each(|run| run());
        code
    }

    let replace = |table: &mut Functions| RECORD.set(table.cuEventRecord.replace(record));
    with_replaced(Config::default(), replace, |device, _| {
        let (stream, mut source) = (device.new_stream()?, device.alloc_pinned::<u8>(1)?);
        source.as_mut_slice()?[0] = 1;
        let (mut source, mut first) = (Rc::new(source), device.alloc(1)?);
        let second = Rc::new(RefCell::new(device.alloc(1)?));
        // This stands for another thread, which overtakes ours just after it has recorded.
        let (from, to, on) = (Rc::clone(&source), Rc::clone(&second), stream.clone());
        MEANWHILE.set(Some(Box::new(move || _ = from.copy_to(&mut to.borrow_mut(), &on).unwrap())));
        source.copy_to(&mut first, &stream)?;
        Rc::get_mut(&mut source).unwrap().as_mut_slice()?[0] = 2;
        assert_eq!(second.borrow().to_vec(&stream)?, [1]);
        Ok(())
    })
}

fn fail_event_waits(functions: &mut Functions) {
    extern "C" fn fail(_: CUevent) -> CUresult {
        CUresult::CUDA_ERROR_UNKNOWN
    }
    functions.cuEventSynchronize = Some(fail);
}

#[test]
fn a_fault_that_only_the_wait_for_the_context_reports_ends_a_scope() -> Result<()> {
    with_replaced(Config::default(), fail_event_waits, |device, simulator| {
        let (stream, mut gpu) = (device.new_stream()?, device.alloc::<u8>(1)?);
        let fault = CUresult::CUDA_ERROR_LAUNCH_FAILED;
        simulator.set_fault(Some(Fault::new(fault).on("cuCtxSynchronize")));
        let ended = stream.scope(|scope| scope.lend(&[1])?.copy_to(&mut gpu, &stream));
        assert_eq!(ended.unwrap_err().code(), Some(fault));
        Ok(())
    })
}

#[test]
fn memory_is_leaked_if_any_one_of_its_readers_is_in_doubt() -> Result<()> {
    for doubtful in 0..3 {
        with_replaced(Config::default(), fail_event_waits, |device, simulator| {
            let source = device.alloc_pinned::<u8>(1)?;
            let mut sinks = [device.alloc(1)?, device.alloc(1)?];
            for sink in &mut sinks {
                source.copy_to(sink, &device.new_stream()?)?;
            }
            let fault = Fault::new(CUresult::CUDA_ERROR_UNKNOWN).on("cuCtxSynchronize");
            simulator.set_fault(Some(fault.after(doubtful)));
            drop(source);
            device.trim();
            assert_eq!(simulator.calls("cuMemFreeHost"), u64::from(doubtful == 2));
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn the_oldest_prefetch_is_a_last_resort_and_names_the_device_or_the_host() -> Result<()> {
    thread_local!(static TARGETS: RefCell<Vec<CUdevice>> = RefCell::default());
    extern "C" fn prefetch(_: u64, _: usize, target: CUdevice, _: CUstream) -> CUresult {
        TARGETS.with_borrow_mut(|targets| targets.push(target));
        CUresult::CUDA_SUCCESS
    }

    for (minor, expected) in [(0, &[1, -1, -1][..]), (2, &[])] {
        let replace = |table: &mut Functions| table.cuMemPrefetchAsync = Some(prefetch);
        with_replaced(Config::new(12, minor).devices(2), replace, |device, _| {
            let memory = device.alloc_managed::<u8>(1)?;
            let places = [Location::Device(1), Location::Host, Location::HostNuma(1)];
            let stream = device.new_stream()?.with_policy(Policy::Compatible);
            stream.prefetch(&places.map(|place| (memory.as_bytes(), place)))?;
            assert_eq!(TARGETS.take(), expected);
            Ok(())
        })?;
    }
    Ok(())
}

/// Stages a GPU's answers about virtual memory: a simulated allocation of 1000 bytes is two
/// reservations of 500, and each 100 bytes of it a mapping, except for the second.
mod virtual_memory {
    use std::ffi::c_void;

    use cuda_attr::sys::CUpointer_attribute as Attribute;

    use super::*;

    type Describe = unsafe extern "C" fn(u32, *mut Attribute, *mut *mut c_void, u64) -> CUresult;
    thread_local! {
        static DESCRIBE: Cell<Option<Describe>> = const { Cell::new(None) };
        static START: Cell<u64> = const { Cell::new(0) };
        /// What owns the memory. Virtual memory has neither a context nor a pool.
        static OWNER: Cell<(u64, u64)> = const { Cell::new((0, 0)) };
    }

    unsafe extern "C" fn describe(
        count: u32,
        attributes: *mut Attribute,
        values: *mut *mut c_void,
        address: u64,
    ) -> CUresult {
        let offset = address - START.get();
        // SAFETY: these are the caller's own arguments, and each value set here has 64 bits.
        unsafe {
            let mapped = if offset / 100 == 1 { 0 } else { address };
            let code = DESCRIBE.get().unwrap()(count, attributes, values, mapped);
            for index in 0..count as usize {
                *(*values.add(index)).cast::<u64>() = match *attributes.add(index) {
                    Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR => address - offset % 500,
                    Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE => 500,
                    Attribute::CU_POINTER_ATTRIBUTE_CONTEXT => OWNER.get().0,
                    Attribute::CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE => OWNER.get().1,
                    _ => continue,
                };
            }
            code
        }
    }

    unsafe extern "C" fn mapping(start: *mut u64, bytes: *mut usize, address: u64) -> CUresult {
        // SAFETY: the caller gave room for both.
        unsafe { (*start, *bytes) = (address - (address - START.get()) % 100, 100) };
        CUresult::CUDA_SUCCESS
    }

    fn with_borrow(
        case: impl FnOnce(&Device, &dyn Fn(u64, usize) -> Result<DeviceBuffer<u8>>) -> Result<()>,
    ) -> Result<()> {
        let replace = |table: &mut Functions| {
            DESCRIBE.set(table.cuPointerGetAttributes.replace(describe));
            table.cuMemGetAddressRange_v2 = Some(mapping);
        };
        with_replaced(with_kernels(Config::default()), replace, |device, _| {
            let owner = device.alloc::<u8>(1000)?;
            START.set(owner.address());
            // SAFETY: the owner outlives each borrow, and is not used beside it.
            case(device, &|at, len| unsafe {
                DeviceBuffer::borrow_raw(device, START.get() + at, len)
            })
        })
    }

    #[test]
    fn a_borrow_may_cross_mappings_and_reservations_but_no_hole() -> Result<()> {
        with_borrow(|_, borrow| {
            assert_error!(borrow(10, 300), Error::InvalidRange { len: 90, .. });
            assert_eq!(borrow(250, 750)?.len(), 750);
            assert_error!(borrow(250, 751), Error::InvalidRange { len: 750, .. });
            // Neighbours in a pool are separate allocations.
            OWNER.set((0, 7));
            assert_error!(borrow(250, 51), Error::InvalidRange { len: 50, .. });
            Ok(())
        })
    }

    #[test]
    fn the_kernel_is_kept_from_another_contexts_memory() -> Result<()> {
        with_borrow(|device, borrow| {
            let (stream, mover) = (device.new_stream()?, Mover::new(device, MoverConfig::new())?);
            let pairs = Vec::from_iter((0..8).map(|block| (block, 15 - block)));
            for (context, method) in
                [(0, Method::Kernel), (device.as_raw() as u64, Method::Kernel), (7, Method::Batch)]
            {
                OWNER.set((context, 0));
                let (queue, none) = (mover.on(&stream)?, CopyAttributes::new());
                assert_eq!(
                    borrow(0, 16)?.copy_blocks_within(1, &pairs, &queue, none)?.method(),
                    method
                );
            }
            Ok(())
        })
    }
}

#[test]
fn a_vec_is_not_unregistered_again_after_a_call_that_failed_but_worked() -> Result<()> {
    type Unregister = unsafe extern "C" fn(*mut std::ffi::c_void) -> CUresult;
    thread_local!(static UNREGISTER: Cell<Option<Unregister>> = const { Cell::new(None) });
    unsafe extern "C" fn unregister(pointer: *mut std::ffi::c_void) -> CUresult {
        // SAFETY: it is the caller's own argument.
        let _ = unsafe { UNREGISTER.get().unwrap()(pointer) };
        CUresult::CUDA_ERROR_UNKNOWN
    }

    let replace =
        |table: &mut Functions| UNREGISTER.set(table.cuMemHostUnregister.replace(unregister));
    with_replaced(Config::default(), replace, |device, simulator| {
        let failed = device.register(vec![7_u8; 9])?.into_vec().unwrap_err();
        assert_eq!(failed.value.into_vec()?, [7; 9]);
        drop(device.register(vec![7_u8; 9])?.into_vec().unwrap_err());
        assert_eq!(simulator.calls("cuMemHostUnregister"), 2);
        Ok(())
    })
}

#[test]
fn a_slice_arrives_without_any_pinned_memory() -> Result<()> {
    extern "C" fn fail(_: *mut *mut std::ffi::c_void, _: usize, _: u32) -> CUresult {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY
    }
    let config = with_kernels(Config::default().late_pageable_reads(true));
    with_replaced(
        config,
        |table| table.cuMemHostAlloc = Some(fail),
        |device, _| {
            let mover = Mover::new(device, MoverConfig::new().staging_min_bytes(1))?;
            let (stream, mut gpu) = (device.new_stream()?, device.alloc::<u8>(1)?);
            for (value, queue) in [(1, &stream as &dyn Queue), (2, &mover.on(&stream)?)] {
                let mut byte = [value];
                assert_eq!(
                    gpu.copy_from_slice_with(&byte, &queue, CopyAttributes::new())?.to_string(),
                    "plain"
                );
                std::hint::black_box(&mut byte).fill(0);
                assert_eq!(gpu.to_vec(&queue)?, [value]);
            }
            Ok(())
        },
    )
}

#[test]
#[cfg(target_os = "linux")]
fn copies_and_fills_cross_the_seams_of_memory_that_is_registered_in_pieces() -> Result<()> {
    type Register = unsafe extern "C" fn(*mut c_void, usize, u32) -> CUresult;
    thread_local!(static REGISTER: Cell<Option<Register>> = const { Cell::new(None) });
    unsafe extern "C" fn register(start: *mut c_void, bytes: usize, flags: u32) -> CUresult {
        match bytes > 2 << 20 {
            true => CUresult::CUDA_ERROR_OUT_OF_MEMORY,
            // SAFETY: these are the caller's own arguments.
            false => unsafe { REGISTER.get().unwrap()(start, bytes, flags) },
        }
    }

    let replace =
        |table: &mut Functions| REGISTER.set(table.cuMemHostRegister_v2.replace(register));
    with_replaced(with_kernels(Config::default()), replace, |device, _| {
        const LEN: usize = 1500 * 3001;
        let (bytes, none, rows) =
            (pattern(1, LEN), CopyAttributes::new(), Layout::contiguous(&[1500, 3001])?);
        let (mut host, mut gpu) = (device.alloc_pinned_large::<u8>(LEN, None)?, device.alloc(LEN)?);
        let (native, mover) = (device.new_stream()?, Mover::new(device, MoverConfig::new())?);
        let (plain, pairs) = (
            device.new_stream()?.with_policy(Policy::Plain),
            Vec::from_iter((0..1500).map(|row| (row, row))),
        );
        for queue in [&native as &dyn Queue, &plain, &mover.on(&native)?] {
            host.as_mut_slice()?.copy_from_slice(&bytes);
            host.copy_to_with(&mut gpu, &queue, none)?;
            host.fill(0, &native)?;
            gpu.copy_blocks_to(&mut host, 3001, &pairs, &queue, none)?;
            assert!(host.as_slice()? == bytes);
            host.fill(0, &native)?;
            for columns in [rows.slice(1, ..2000)?, rows.slice(1, 2000..)?] {
                gpu.copy_strided_to(&mut host, columns, columns, &queue, none)?;
            }
            assert!(host.as_slice()? == bytes);
        }
        Ok(())
    })
}

#[test]
fn a_pool_tells_the_driver_its_limit() -> Result<()> {
    extern "C" fn create(
        _: *mut sys::CUmemoryPool,
        properties: *const sys::CUmemPoolProps,
    ) -> CUresult {
        // SAFETY: in `cuda.h`, `maxSize` is the word at byte 24.
        MAX_SIZE.set(unsafe { properties.cast::<usize>().add(3).read() });
        CUresult::CUDA_ERROR_UNKNOWN
    }
    thread_local!(static MAX_SIZE: Cell<usize> = const { Cell::new(0) });

    with_replaced(
        Config::default(),
        |table| table.cuMemPoolCreate = Some(create),
        |device, _| {
            let refused = device
                .new_device_pool(64 << 20)
                .and_then(|pool| pool.alloc::<u8>(1, &device.new_stream()?));
            assert!(refused.is_err() && (64 << 20..=256 << 20).contains(&MAX_SIZE.get()));
            Ok(())
        },
    )
}
