//! Is the simulator honest? These cases call the raw table, and expect the same of both.

use std::ptr;

use cuda_attr::sys::{CUmemcpySrcAccessOrder as Order, *};
use cuda_attr_tests::kernels::with_context;

use crate::prelude::*;

const SUCCESS: CUresult = CUresult::CUDA_SUCCESS;
const INVALID_VALUE: CUresult = CUresult::CUDA_ERROR_INVALID_VALUE;
const IN_ORDER: CUmemcpyAttributes = ordered(Order::CU_MEMCPY_SRC_ACCESS_ORDER_STREAM);
const NOWHERE: CUmemLocation =
    CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_INVALID, id: 0 };

const fn ordered(order: Order) -> CUmemcpyAttributes {
    CUmemcpyAttributes { srcAccessOrder: order, srcLocHint: NOWHERE, dstLocHint: NOWHERE, flags: 0 }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    Single,
    Batch,
    OldBatch,
    Single3d,
    Batch3d,
    OldBatch3d,
}

#[derive(Clone, Copy)]
struct Copy {
    src: u64,
    dst: u64,
    bytes: usize,
    attributes: CUmemcpyAttributes,
    stream: CUstream,
}

impl Copy {
    fn operation(self) -> CUDA_MEMCPY3D_BATCH_OP {
        let operand = |address, hint| {
            let mut operand = CUmemcpy3DOperand {
                type_: CUmemcpy3DOperandType::CU_MEMCPY_OPERAND_TYPE_POINTER,
                ..Default::default()
            };
            (operand.op.ptr.ptr, operand.op.ptr.locHint) = (address, hint);
            operand
        };
        CUDA_MEMCPY3D_BATCH_OP {
            src: operand(self.src, self.attributes.srcLocHint),
            dst: operand(self.dst, self.attributes.dstLocHint),
            extent: CUextent3D { width: self.bytes, height: 1, depth: 1 },
            srcAccessOrder: self.attributes.srcAccessOrder,
            flags: self.attributes.flags,
        }
    }

    /// Every case keeps its memory alive until it has waited for the device.
    fn by(self, call: Call, driver: &Driver) -> CUresult {
        let Self { mut src, mut dst, mut bytes, mut attributes, stream } = self;
        let operation = &mut self.operation();
        // SAFETY: see above.
        unsafe {
            match call {
                Call::Single => cu!(
                    driver,
                    cuMemcpyWithAttributesAsync(dst, src, bytes, &mut attributes, stream)
                ),
                Call::Batch => cu!(
                    driver,
                    cuMemcpyBatchAsync_v2(
                        &mut dst,
                        &mut src,
                        &mut bytes,
                        1,
                        &mut attributes,
                        &mut 0,
                        1,
                        stream
                    )
                ),
                Call::OldBatch => cu!(
                    driver,
                    cuMemcpyBatchAsync(
                        &mut dst,
                        &mut src,
                        &mut bytes,
                        1,
                        &mut attributes,
                        &mut 0,
                        1,
                        &mut 0,
                        stream
                    )
                ),
                Call::Single3d => cu!(driver, cuMemcpy3DWithAttributesAsync(operation, 0, stream)),
                Call::Batch3d => cu!(driver, cuMemcpy3DBatchAsync_v2(1, operation, 0, stream)),
                Call::OldBatch3d => {
                    cu!(driver, cuMemcpy3DBatchAsync(1, operation, &mut 0, 0, stream))
                }
            }
        }
    }
}

fn calls(driver: &Driver) -> impl Iterator<Item = Call> {
    let names = [
        (Call::Single, "cuMemcpyWithAttributesAsync"),
        (Call::Batch, "cuMemcpyBatchAsync_v2"),
        (Call::OldBatch, "cuMemcpyBatchAsync"),
        (Call::Single3d, "cuMemcpy3DWithAttributesAsync"),
        (Call::Batch3d, "cuMemcpy3DBatchAsync_v2"),
        (Call::OldBatch3d, "cuMemcpy3DBatchAsync"),
    ];
    names.into_iter().filter(|(_, name)| driver.functions().has(name)).map(|(call, _)| call)
}

/// Gives a case a valid copy of 64 ones to zeroed device memory, on drivers that have batches.
fn with_copy(case: impl Fn(&Rig, &Stream, Copy, &DeviceBuffer<u8>) -> Result<()>) {
    each_rig(|rig| {
        let (stream, host, gpu) =
            (rig.stream()?, pinned(rig, &[1; 64])?, on_device(rig, &vec![0; 1 << 20])?);
        let copy = Copy {
            src: host.address(),
            dst: gpu.address(),
            bytes: 64,
            attributes: IN_ORDER,
            stream: stream.as_raw(),
        };
        if rig.driver.supports(Feature::CopyBatch) {
            with_context(&rig.device, || case(rig, &stream, copy, &gpu))?;
        }
        rig.device.synchronize()
    });
}

#[test]
fn attributed_calls_refuse_what_the_real_driver_refuses() {
    with_copy(|rig, _, copy, _| {
        let hint = |type_, id| Copy {
            attributes: CUmemcpyAttributes { srcLocHint: CUmemLocation { type_, id }, ..IN_ORDER },
            ..copy
        };
        let table = [
            ("a valid copy", copy, SUCCESS),
            ("the NULL stream", Copy { stream: ptr::null_mut(), ..copy }, INVALID_VALUE),
            ("the legacy stream", Copy { stream: CU_STREAM_LEGACY, ..copy }, INVALID_VALUE),
            ("the per-thread stream", Copy { stream: CU_STREAM_PER_THREAD, ..copy }, SUCCESS),
            ("size 0", Copy { bytes: 0, ..copy }, INVALID_VALUE),
            ("order 0", Copy { attributes: ordered(Order(0)), ..copy }, INVALID_VALUE),
            (
                "unknown flags",
                Copy { attributes: CUmemcpyAttributes { flags: 1 << 20, ..IN_ORDER }, ..copy },
                INVALID_VALUE,
            ),
            (
                "a missing device",
                hint(CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, 99),
                INVALID_VALUE,
            ),
            (
                "a missing NUMA node",
                hint(CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA, 99),
                SUCCESS,
            ),
        ];
        let mut wrong = Vec::new();
        for call in calls(&rig.driver) {
            for (what, copy, expected) in table {
                let is_3d = matches!(call, Call::Single3d | Call::Batch3d | Call::OldBatch3d);
                let expected = if is_3d && what == "a missing device" { SUCCESS } else { expected };
                let found = copy.by(call, &rig.driver);
                wrong.extend((found != expected).then(|| format!("{call:?}, {what}: {found:?}")));
                rig.device.synchronize()?;
            }
        }
        assert_eq!(wrong, [""; 0]);
        Ok(())
    });
}

#[test]
fn only_13_2_takes_a_thread_with_no_context() {
    with_copy(|rig, _, copy, _| {
        let expected =
            if rig.driver.version() >= Version::new(13, 2) { SUCCESS } else { INVALID_VALUE };
        let (Copy { src, dst, .. }, stream) = (copy, copy.stream as usize);
        let send = |call| {
            Copy { src, dst, bytes: 64, attributes: IN_ORDER, stream: stream as CUstream }
                .by(call, &rig.driver)
        };
        let call = calls(&rig.driver).next().unwrap();
        assert_eq!(
            std::thread::scope(|scope| scope.spawn(|| send(call)).join().unwrap()),
            expected
        );
        Ok(())
    });
}

#[test]
fn a_capture_refuses_attributed_calls_and_stays_valid() {
    with_copy(|rig, _, copy, _| {
        let mut graph = ptr::null_mut();
        // SAFETY: the stream is alive, and the graph is never launched.
        unsafe {
            ok!(
                rig.driver,
                cuStreamBeginCapture_v2(
                    copy.stream,
                    CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
                )
            );
            let answers: Vec<_> =
                calls(&rig.driver).map(|call| copy.by(call, &rig.driver)).collect();
            ok!(rig.driver, cuStreamEndCapture(copy.stream, &mut graph));
            ok!(rig.driver, cuGraphDestroy(graph));
            assert!(
                answers
                    .iter()
                    .all(|&answer| answer == CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
                "{answers:?}"
            );
        }
        Ok(())
    });
}

#[test]
fn bad_attributes_stop_a_whole_batch_but_a_bad_size_only_the_rest() {
    with_copy(|rig, stream, copy, gpu| {
        let batch = |count, mut sizes: [usize; 2], mut attributes: [CUmemcpyAttributes; 2]| {
            let (mut dsts, mut srcs, mut starts) =
                ([copy.dst, copy.dst + 32], [copy.src; 2], [0, 1]);
            let (dsts, srcs, starts) = (dsts.as_mut_ptr(), srcs.as_mut_ptr(), starts.as_mut_ptr());
            // SAFETY: each array holds two values.
            unsafe {
                cu!(
                    rig.driver,
                    cuMemcpyBatchAsync(
                        dsts,
                        srcs,
                        sizes.as_mut_ptr(),
                        count,
                        attributes.as_mut_ptr(),
                        starts,
                        count,
                        &mut 0,
                        copy.stream
                    )
                )
            }
        };
        assert_eq!(batch(0, [8, 8], [IN_ORDER; 2]), INVALID_VALUE);
        assert_eq!(batch(2, [8, 8], [IN_ORDER, ordered(Order(0))]), INVALID_VALUE);
        assert_eq!(gpu.view(..8)?.to_vec(stream)?, [0; 8]);
        assert_eq!(batch(2, [8, 0], [IN_ORDER; 2]), INVALID_VALUE);
        assert_eq!(gpu.view(..8)?.to_vec(stream)?, [1; 8]);
        Ok(())
    });
}

#[test]
fn a_copy_may_not_leave_a_registration() {
    with_copy(|rig, _, copy, _| {
        let mut storage = vec![0_u8; 4 << 12];
        let base = storage.as_mut_ptr().wrapping_add(storage.as_ptr().align_offset(4096));
        // SAFETY: the storage outlives the registrations, and each copy is refused.
        unsafe {
            let halves = [
                rig.device.register_raw(base, 4096)?,
                rig.device.register_raw(base.add(4096), 4096)?,
            ];
            for src in halves.iter().map(|half| half.address() + 4090) {
                assert_eq!(
                    cu!(rig.driver, cuMemcpyAsync(copy.dst, src, 64, copy.stream)),
                    INVALID_VALUE
                );
                calls(&rig.driver).for_each(|call| {
                    assert_eq!(
                        Copy { src, ..copy }.by(call, &rig.driver),
                        INVALID_VALUE,
                        "{call:?}"
                    )
                });
            }
        }
        Ok(())
    });
}

#[test]
fn overlap_is_accepted_and_only_the_simulator_reports_it() -> Result<()> {
    let rig = if on_gpu() { Rig::gpu() } else { Rig::simulated(Config::default()) };
    let (stream, gpu) = (rig.stream()?, on_device(&rig, &[0; 128])?);
    let copy = Copy {
        src: gpu.address(),
        dst: gpu.address() + 8,
        bytes: 64,
        attributes: IN_ORDER,
        stream: stream.as_raw(),
    };
    assert_eq!(with_context(&rig.device, || copy.by(Call::OldBatch, &rig.driver)), SUCCESS);
    assert!(
        rig.driver
            .simulator()
            .is_none_or(|simulator| matches!(simulator.problems()[..], [sim::Problem::Race(_)]))
    );
    stream.synchronize()
}

#[test]
fn boxes_check_their_rows_and_count_array_elements() {
    with_copy(|rig, stream, copy, gpu| {
        // SAFETY: the operands outlive the wait in `to_vec`.
        let send = |mut operation, flags| unsafe {
            cu!(rig.driver, cuMemcpy3DBatchAsync(1, &mut operation, &mut 0, flags, copy.stream))
        };
        let mut rows = CUDA_MEMCPY3D_BATCH_OP {
            extent: CUextent3D { width: 8, height: 2, depth: 1 },
            ..copy.operation()
        };
        assert_eq!(send(rows, 1), INVALID_VALUE);
        assert_eq!(send(rows, 0), SUCCESS);
        assert_eq!(gpu.view(..17)?.to_vec(stream)?, [&[1; 16][..], &[0]].concat());
        rows.dst.op.ptr.rowLength = 7;
        assert_eq!(send(rows, 0), INVALID_VALUE);

        let array = rig.device.alloc_array::<u32>(&[4])?;
        rig.device.synchronize()?;
        let mut elements = Copy { bytes: 3, ..copy }.operation();
        elements.src = CUmemcpy3DOperand {
            type_: CUmemcpy3DOperandType::CU_MEMCPY_OPERAND_TYPE_ARRAY,
            ..Default::default()
        };
        elements.src.op.array.array = array.as_raw();
        assert_eq!(send(elements, 0), SUCCESS);
        assert_eq!(gpu.view(..13)?.to_vec(stream)?, [&[0; 12][..], &[1]].concat());
        Ok(())
    });
}

#[test]
fn managed_batches_and_atomic_queries_refuse_what_the_real_driver_refuses() {
    with_copy(|rig, _, mut copy, _| {
        let (driver, mut host) = (
            &rig.driver,
            CUmemLocation { type_: CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST, id: 0 },
        );
        let (add, sentinel) =
            (CUatomicOperation::CU_ATOMIC_OPERATION_INTEGER_ADD, CUatomicOperation(13));
        let reductions = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_ATOMIC_REDUCTION_SUPPORTED;
        // SAFETY: each array holds one value.
        unsafe {
            if driver.supports(Feature::PrefetchBatch) {
                assert_eq!(
                    cu!(
                        driver,
                        cuMemPrefetchBatchAsync(
                            &mut copy.dst,
                            &mut copy.bytes,
                            1,
                            &mut host,
                            &mut 0,
                            1,
                            0,
                            copy.stream
                        )
                    ),
                    INVALID_VALUE
                );
            }
            if driver.supports(Feature::AtomicCapabilities) {
                assert_eq!(
                    cu!(driver, cuDeviceGetHostAtomicCapabilities(&mut 0, &add, 0, 0)),
                    INVALID_VALUE
                );
                assert_eq!(
                    cu!(driver, cuDeviceGetHostAtomicCapabilities(&mut 0, &sentinel, 1, 0)),
                    INVALID_VALUE
                );
                assert_eq!(
                    cu!(driver, cuDeviceGetP2PAtomicCapabilities(&mut 0, &add, 1, 0, 0)),
                    CUresult::CUDA_ERROR_INVALID_DEVICE
                );
            }
            let expected = if driver.supports(Feature::AtomicReductionQuery) {
                SUCCESS
            } else {
                INVALID_VALUE
            };
            assert_eq!(cu!(driver, cuDeviceGetAttribute(&mut 0, reductions, 0)), expected);
        }
        Ok(())
    });
}

#[test]
fn during_api_call_is_broken_above_64_kib() {
    with_copy(|rig, stream, copy, gpu| {
        for (bytes, kept) in [(65_536, true), (65_537, false), (1 << 20, false)] {
            let (mut source, attributes) =
                (vec![1_u8; bytes], ordered(Order::CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL));
            rig.stall(stream);
            let call = calls(&rig.driver).next().unwrap();
            assert_eq!(
                Copy { src: source.as_ptr() as u64, bytes, attributes, ..copy }
                    .by(call, &rig.driver),
                SUCCESS
            );
            std::hint::black_box(&mut source).fill(2);
            let intact = gpu.view(..bytes)?.to_vec(stream)?.iter().all(|&byte| byte == 1);
            assert!(intact == kept || !rig.holds_work, "{bytes} bytes");
        }
        Ok(())
    });
}

#[test]
fn during_api_call_writes_a_host_destination_ahead_of_the_stream() {
    with_copy(|rig, stream, copy, _| {
        let (source, host) = ([2_u8; 64], pinned(rig, &[0; 64])?);
        let attributes = ordered(Order::CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL);
        let copy = Copy { src: source.as_ptr() as u64, dst: host.address(), attributes, ..copy };
        rig.stall(stream);
        assert_eq!(copy.by(calls(&rig.driver).next().unwrap(), &rig.driver), SUCCESS);
        assert_eq!(host.as_slice()?, source);
        stream.synchronize()
    });
}

#[test]
fn allocating_or_waiting_ruins_a_capture() {
    use CUstreamCaptureMode as Mode;
    each_rig(|rig| {
        let (stream, driver) = (rig.stream()?, &rig.driver);
        // SAFETY: the stream is alive, and each call is refused.
        let cases: [(_, &dyn Fn() -> CUresult); 4] = unsafe {
            [
                (Mode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, &|| {
                    cu!(driver, cuMemAlloc_v2(&mut 0, 8))
                }),
                (Mode::CU_STREAM_CAPTURE_MODE_RELAXED, &|| {
                    cu!(driver, cuStreamQuery(stream.as_raw()))
                }),
                (Mode::CU_STREAM_CAPTURE_MODE_RELAXED, &|| {
                    cu!(driver, cuStreamSynchronize(stream.as_raw()))
                }),
                (Mode::CU_STREAM_CAPTURE_MODE_RELAXED, &|| {
                    let elsewhere =
                        std::thread::scope(|scope| scope.spawn(|| rig.device.synchronize()).join());
                    elsewhere.unwrap().err().and_then(|error| error.code()).unwrap_or(SUCCESS)
                }),
            ]
        };
        for (row, (mode, call)) in cases.into_iter().enumerate() {
            // SAFETY: the stream is alive, and a ruined capture gives no graph.
            let found = with_context(&rig.device, || unsafe {
                ok!(driver, cuStreamBeginCapture_v2(stream.as_raw(), mode));
                (call(), cu!(driver, cuStreamEndCapture(stream.as_raw(), &mut ptr::null_mut())))
            });
            let ruined = (
                CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
            );
            assert_eq!(found, ruined, "row {row}");
        }
        Ok(())
    });
}
