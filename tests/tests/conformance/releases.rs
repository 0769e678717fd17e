//! What becomes of dropped memory.

use cuda_attr::sim::{Fault, Simulator};
use cuda_attr::sys::{CUdevice_attribute as Attribute, CUresult};

use crate::prelude::*;

fn live_bytes(simulator: &Simulator) -> usize {
    simulator
        .live_resources()
        .iter()
        .filter_map(|line| line.split_once(" bytes")?.0.parse::<usize>().ok())
        .sum()
}

#[test]
fn device_memory_is_back_once_its_drop_returns() {
    each_rig(|rig| {
        let (stream, len) = (rig.stream()?, 32 << 20);
        let gpu = rig.device.alloc::<u8>(len)?;
        gpu.view(..1)?.to_vec(&stream)?;
        let before = rig.device.free_memory()?;
        drop(gpu);
        assert!(rig.device.free_memory()? >= before + len);
        Ok(())
    });
}

#[test]
fn dropped_memory_is_reused_and_zeroed_again() {
    let no_pools =
        Config::default().attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, 0);
    let case = |rig: &Rig, kinds: &[Kind]| -> Result<()> {
        let (stream, row) = (rig.stream()?, Layout::contiguous(&[64])?);
        for kind in kinds {
            let address = kind.filled(&stream, &[7; 5000])?.view().address();
            let again = kind.zeroed(&rig.device, 4000)?;
            assert!(again.view().address() == address && again.read(&stream)? == [0; 4000]);
            drop(again);
            // It would waste more than half.
            assert_ne!(kind.zeroed(&rig.device, 2499)?.view().address(), address);
        }
        let (mut array, mut host) = (rig.device.alloc_array(&[64])?, pinned(rig, &[7; 64])?);
        array.copy_from(&host, row, &[0], &stream, NONE)?;
        let handle = array.as_raw();
        drop(array);
        let (other, again) = (rig.device.alloc_array::<i8>(&[64])?, rig.device.alloc_array(&[64])?);
        again.copy_to(&mut host, &[0], row, &stream, NONE)?;
        assert!(
            other.as_raw() != handle && again.as_raw() == handle && host.as_slice()? == [0; 64]
        );
        Ok(())
    };
    each_rig(|rig| case(rig, &[Kind::Pinned, Kind::Managed]));
    simulated(no_pools, |rig, _| case(rig, &[Kind::Device]));
}

#[test]
fn the_list_is_bounded_and_emptied_by_a_trim_a_wait_or_a_failing_allocation() {
    simulated(Config::default(), |rig, simulator| {
        let device = &rig.device;
        let out_of_memory = || {
            simulator
                .set_fault(Some(Fault::new(CUresult::CUDA_ERROR_OUT_OF_MEMORY).on("cuMemAlloc")));
            drop(device.alloc::<u8>(8).unwrap());
        };
        for release in
            [&(|| device.trim()) as &dyn Fn(), &|| device.synchronize().unwrap(), &out_of_memory]
        {
            Kind::ALL.into_iter().try_for_each(|kind| kind.zeroed(device, 100).map(drop))?;
            assert_eq!(live_bytes(simulator), 300);
            release();
            assert_eq!(live_bytes(simulator), 0);
        }
        for count in 1..=9 {
            // Zeroed pages that are never touched cost nothing.
            drop(device.register(vec![0_u8; 32 << 20])?);
            assert_eq!(live_bytes(simulator), count % 9 * (32 << 20));
        }
        Ok(())
    });
}

#[test]
fn borrowed_memory_is_unregistered_by_its_drop() {
    each_rig(|rig| {
        let mut memory = vec![0_u8; 4096];
        for _ in 0..2 {
            // SAFETY: the memory outlives the buffer.
            assert_eq!(unsafe { rig.device.register_raw(memory.as_mut_ptr(), 4096) }?.len(), 4096);
        }
        Ok(())
    });
}

#[cfg(feature = "engine")]
#[test]
fn a_large_pinned_buffer_has_the_exact_size_and_names_a_missing_node() {
    each_rig(|rig| {
        let (stream, bytes) = (rig.stream()?, pattern(1, (3 << 20) + 5));
        let mut host = rig.device.alloc_pinned_large::<u8>(bytes.len(), None)?;
        assert!(host.as_slice()? == vec![0; bytes.len()]);
        let queue = rig.movers()[0].on(&stream)?;
        on_device(rig, &bytes)?.copy_blocks_to(
            &mut host,
            1,
            &[(bytes.len() - 1, 0); 1],
            &queue,
            NONE,
        )?;
        assert_eq!(host.as_slice()?[0], bytes[bytes.len() - 1]);
        assert_error!(
            // SAFETY: the borrow is refused.
            unsafe { PinnedBuffer::borrow_raw(&rig.device, host.as_mut_slice()?.as_mut_ptr(), bytes.len() + 1) },
            Error::InvalidRange { len, .. } if len == bytes.len()
        );
        assert!(rig.device.alloc_pinned_large::<u8>(0, None)?.is_empty());
        assert_error!(
            rig.device.alloc_pinned_large::<u8>(8, Some(999)),
            Error::NumaNode { node: 999, .. }
        );
        assert_error!(
            rig.device.alloc_pinned_large::<u8>(1 << 60, None),
            Error::OutOfMemory { .. }
        );
        Ok(())
    });
}

#[test]
fn dropping_pinned_buffers_costs_the_same_however_many_were_dropped() {
    simulated(Config::default(), |rig, simulator| {
        let (stream, gpu) = (rig.stream()?, rig.device.alloc::<u8>(1)?);
        let mut buffers =
            (0..500).map(|_| rig.device.alloc_pinned::<u8>(1)).collect::<Result<Vec<_>>>()?;
        buffers.iter_mut().try_for_each(|buffer| gpu.copy_to(buffer, &stream).map(drop))?;
        let gate = rig.gate(&rig.stream()?)?;
        let before = simulator.calls("");
        gate.passes("dropping and allocating", || {
            for buffer in buffers {
                drop((buffer, rig.device.alloc_pinned::<u8>(1)?));
            }
            Ok(())
        });
        assert!(simulator.calls("") - before < 500 * 12);
        Ok(())
    });
}

#[test]
#[cfg(target_os = "linux")]
fn more_pinned_memory_than_the_system_has_left_is_an_error() {
    let report = std::fs::read_to_string("/proc/meminfo").unwrap();
    let total_kibibytes: usize = report.split_whitespace().nth(1).unwrap().parse().unwrap();
    one_rig(|rig| {
        let too_large = rig.device.alloc_pinned_large::<u8>(8 * (total_kibibytes << 10), None);
        assert_error!(too_large, Error::OutOfMemory { available: Some(bytes), .. } if bytes < total_kibibytes << 10);
        Ok(())
    });
}
