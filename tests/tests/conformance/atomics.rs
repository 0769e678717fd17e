//! Atomic queries, and the planner against a real contest.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use cuda_attr::sim::AtomicMasks;
use cuda_attr::sys::CUatomicOperation as Raw;
use cuda_attr_tests::kernels::argument;

use crate::prelude::*;

#[test]
fn each_query_is_gated_by_its_own_version() {
    each_rig(|rig| {
        let (device, version) = (&rig.device, rig.driver.version());
        let gate = |result: Result<bool>, major, minor| match version >= Version::new(major, minor)
        {
            true => assert!(result.is_ok()),
            false => {
                assert_error!(result, Error::DriverTooOld { required, .. } if required == Version::new(major, minor))
            }
        };
        gate(device.has_native_host_atomics(), 12, 0);
        gate(device.has_only_partial_host_atomics(), 13, 0);
        gate(device.has_stream_atomic_reductions(), 13, 1);
        gate(device.host_atomic_capabilities(&[]).map(|table| table.iter().count() == 0), 13, 0);
        if let Ok(table) = device.host_atomic_capabilities(AtomicOperation::ALL) {
            assert!(table.iter().map(|row| row.0).eq(AtomicOperation::ALL.iter().copied()));
            let any = table.iter().any(|row| !row.1.is_empty());
            assert_eq!(
                any,
                device.has_native_host_atomics()? || device.has_only_partial_host_atomics()?
            );
        }
        assert_error!(
            device.peer_atomic_capabilities(device, AtomicOperation::ALL),
            Error::OwnPeer { .. }
        );
        Ok(())
    });
}

#[test]
fn a_table_is_one_call_and_keeps_unknown_bits() {
    use AtomicOperation::{CompareAndSwap, FloatAdd, Xor};
    let masks = AtomicMasks::NONE
        .with(Raw::CU_ATOMIC_OPERATION_FLOAT_ADD, 0x108)
        .with(Raw::CU_ATOMIC_OPERATION_CAS, 0x1a);
    let reductions = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_ATOMIC_REDUCTION_SUPPORTED;
    let config = Config::default().devices(2).host_atomics(masks).attribute(reductions, 1);
    simulated(
        config.peer_link(0, 1, AtomicMasks::FULL).peer_link(1, 0, masks),
        |rig, simulator| {
            let (first, second) = (&rig.device, &rig.driver.device(1)?);
            let table = first.host_atomic_capabilities(&[CompareAndSwap, FloatAdd])?;
            assert_eq!(
                (table.get(FloatAdd).map(|mask| mask.bits()), table.get(Xor)),
                (Some(0x108), None)
            );
            assert_eq!(
                table.to_string(),
                "compare and swap  unsigned scalar_32 scalar_64\nfloat add         scalar_32 0x100"
            );
            assert_eq!(simulator.calls("cuDeviceGetHostAtomicCapabilities"), 1);
            assert!(
                !first.has_native_host_atomics()?
                    && first.has_only_partial_host_atomics()?
                    && first.has_stream_atomic_reductions()?
            );
            for (from, to, xor, native) in [
                (first, second, AtomicCapabilities::all(), true),
                (second, first, AtomicCapabilities::empty(), false),
            ] {
                assert_eq!(
                    from.peer_atomic_capabilities(to, AtomicOperation::ALL)?.get(Xor),
                    Some(xor)
                );
                assert_eq!(
                    (from.has_native_peer_atomics(to)?, from.has_only_partial_peer_atomics(to)?),
                    (native, !native)
                );
            }
            Ok(())
        },
    );
    simulated(
        Config::new(12, 8).devices(2).host_atomics(AtomicMasks::FULL).peer_link(
            0,
            1,
            AtomicMasks::FULL,
        ),
        |rig, _| {
            let peer = rig.driver.device(1)?;
            assert!(
                rig.device.has_native_peer_atomics(&peer)?
                    && rig.device.has_native_host_atomics()?
            );
            assert_error!(
                rig.device.has_only_partial_peer_atomics(&peer),
                Error::DriverTooOld { .. }
            );
            assert_error!(
                rig.device.peer_atomic_capabilities(&peer, &[]),
                Error::DriverTooOld { .. }
            );
            Ok(())
        },
    );
}

/// The CPU and the GPU increment the word at `address` at once. Returns how many increments each
/// made, and how many were lost.
///
/// # Safety
///
/// `address` must be 8 aligned bytes that both can reach, and that nothing else uses.
unsafe fn contend(
    rig: &Rig,
    address: u64,
    operand: AtomicOperand,
    cas_loop: bool,
) -> Result<[u64; 3]> {
    // SAFETY: the caller's contract. Only one of the two is used.
    let (narrow, wide) = unsafe {
        (AtomicU32::from_ptr(address as *mut u32), AtomicU64::from_ptr(address as *mut u64))
    };
    wide.store(0, Relaxed);
    let operands = [AtomicOperand::U32, AtomicOperand::U64, AtomicOperand::F32];
    let increment = 2 * operands.iter().position(|&listed| listed == operand).unwrap() as u32
        + u32::from(cas_loop);
    let (stream, made) = (rig.stream()?, on_device(rig, &[0; 8])?);
    let (nanoseconds, out) = (Duration::from_millis(150).as_nanos() as u64, made.address());
    let mut arguments =
        [argument(&address), argument(&increment), argument(&nanoseconds), argument(&out)];
    // SAFETY: these are the kernel's arguments, and it is waited for.
    unsafe { rig.kernels.launch(c"contend", [1, 1], stream.as_raw(), &mut arguments) };
    let (done, mut by_cpu) = (stream.record_event()?, 0);
    // The total stays below 2^24, where an `f32` still counts exactly.
    while by_cpu < 1 << 22 && !done.is_complete()? {
        match operand {
            AtomicOperand::U32 => _ = narrow.fetch_add(1, Relaxed),
            AtomicOperand::U64 => _ = wide.fetch_add(1, Relaxed),
            _ => {
                _ = narrow.fetch_update(Relaxed, Relaxed, |bits| {
                    Some((f32::from_bits(bits) + 1.0).to_bits())
                })
            }
        }
        by_cpu += 1;
    }
    let by_gpu: u64 = bytemuck::pod_read_unaligned(&made.to_vec(&stream)?);
    let total = if operand == AtomicOperand::F32 {
        f32::from_bits(narrow.load(Relaxed)) as u64
    } else {
        wide.load(Relaxed)
    };
    Ok([by_cpu, by_gpu, by_cpu + by_gpu - total])
}

#[test]
#[ignore = "needs a GPU"]
fn no_strategy_that_the_planner_calls_safe_loses_an_update() {
    Rig::gpu().run(|rig| {
        let facts = rig.driver.atomic_facts()?;
        let (mapped, managed) = (rig.device.alloc_pinned::<u64>(1)?, rig.device.alloc_managed::<u64>(1)?);
        let mut heap = Box::new(0_u64);
        rig.device.synchronize()?;
        let places = [(Residence::MappedHost, mapped.address()), (Residence::Managed, managed.address()), (Residence::SystemAllocated, &raw mut *heap as u64)];
        for (residence, address) in places.into_iter().take(2 + usize::from(facts.devices[0].pageable_memory_access)) {
            for (operand, cas_loop) in [AtomicOperand::U32, AtomicOperand::U64, AtomicOperand::F32].into_iter().flat_map(|operand| [(operand, false), (operand, true)]) {
                let operation = match operand {
                    _ if cas_loop => AtomicOperation::CompareAndSwap,
                    AtomicOperand::F32 => AtomicOperation::FloatAdd,
                    _ => AtomicOperation::IntegerAdd,
                };
                let plan = facts.plan(operation, operand, residence, &[0])?;
                // SAFETY: both sides can reach the word, and nothing else uses it.
                let [by_cpu, by_gpu, lost] = unsafe { contend(rig, address, operand, cas_loop) }?;
                println!("{residence:?}, {operation} {operand}: {}; CPU {by_cpu}, GPU {by_gpu}, lost {lost}", plan.strategy());
                assert!(by_cpu > 10 && by_gpu > 10, "there was no contest");
                // The second half shows that the test can see a loss.
                assert_eq!(lost == 0, plan.strategy().is_safe_on_gpu());
            }
        }
        Ok(())
    });
}
