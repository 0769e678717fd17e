//! Prefetching and discarding.

use std::num::NonZeroUsize;

use crate::prelude::*;

#[test]
fn a_prefetch_keeps_the_bytes_on_every_driver() {
    each_rig(|rig| {
        let bytes = pattern(1, 1 << 16);
        let capped = rig.stream()?.with_batch_limit(NonZeroUsize::new(3).unwrap());
        let batches = rig.driver.supports(Feature::PrefetchBatch);
        for (stream, calls) in
            [(rig.stream()?, 1), (capped, 2), (rig.stream()?.with_policy(Policy::Plain), 4)]
        {
            let memory = Kind::Managed.filled(&stream, &bytes)?;
            let (view, places) = (
                memory.view(),
                [
                    Location::Device(0),
                    Location::Host,
                    Location::HostNuma(0),
                    Location::HostNumaCurrent,
                ],
            );
            let mut ranges: Vec<_> =
                (0..4).map(|i| (view.view(i << 14..(i + 1) << 14).unwrap(), places[i])).collect();
            ranges.insert(1, (view.view(..0)?, Location::Host));
            rig.stall(&stream);
            assert_eq!(stream.prefetch(&ranges)?.calls(), if batches { calls } else { 4 });
            assert_eq!(stream.prefetch(&ranges[1..2])?.method(), Method::Nothing);
            assert!(memory.read(&stream)? == bytes);
            assert_eq!(rig.device.new_stream()?.prefetch(&ranges).is_ok(), batches);
        }
        Ok(())
    });
}

#[test]
fn discarded_memory_can_be_written_again_and_its_neighbours_stay() {
    each_rig(|rig| {
        let (stream, bytes, fresh) = (rig.stream()?, pattern(2, 4 << 20), pattern(3, 2 << 20));
        let mut memory = Kind::Managed.filled(&stream, &bytes)?;
        for prefetches in [false, true] {
            let mut whole = memory.view_mut();
            let mut half = whole.view_mut(..fresh.len())?;
            // SAFETY: the half is overwritten before anything reads it.
            let result = unsafe {
                match prefetches {
                    true => stream
                        .discard_and_prefetch(&mut [(half.as_bytes_mut(), Location::Device(0))]),
                    false => stream.discard(&mut [half.as_bytes_mut()]),
                }
            };
            match prefetches || rig.driver.supports(Feature::Discard) {
                true => assert_eq!(result?.calls(), 1),
                false => {
                    assert_error!(result, Error::DriverTooOld { feature: Feature::Discard, .. })
                }
            }
            half.copy_from_slice(&fresh, &rig.stream()?)?;
            assert!(memory.read(&stream)? == [&fresh, &bytes[fresh.len()..]].concat());
        }
        Ok(())
    });
}

#[test]
fn only_managed_memory_can_be_prefetched() {
    each_rig(|rig| {
        let (stream, managed, gpu) =
            (rig.stream()?, rig.device.alloc_managed::<u8>(8)?, rig.device.alloc(8)?);
        rig.enqueues_nothing(|| {
            let ranges = [(managed.as_bytes(), Location::Host), (gpu.view(..)?, Location::Host)];
            assert_error!(
                stream.prefetch(&ranges),
                Error::WrongMemoryKind { entry: 1, found: MemoryKind::Device, .. }
            );
            assert_error!(
                stream.prefetch(&[(managed.as_bytes(), Location::Device(99))]),
                Error::NoSuchDevice { .. }
            );
            Ok(())
        })
    });
}

#[test]
fn managed_memory_needs_concurrent_access() {
    let attribute = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS;
    simulated(Config::default().attribute(attribute, 0), |rig, _| {
        assert_error!(rig.device.alloc_managed::<u8>(1), Error::Unsupported { ordinal: 0, .. });
        Ok(())
    });
}

#[test]
fn a_batch_needs_concurrent_access_on_every_device() {
    let attribute = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS;
    simulated(Config::default().devices(2).device_attribute(1, attribute, 0), |rig, _| {
        let (strict, stream) = (rig.device.new_stream()?, rig.stream()?);
        let (mut memory, here) = (rig.device.alloc_managed::<u8>(8)?, Location::Device(0));
        // SAFETY: nothing reads the memory.
        let results = rig.enqueues_nothing(|| unsafe {
            [
                stream.discard(&mut [memory.as_bytes_mut()]),
                strict.discard_and_prefetch(&mut [(memory.as_bytes_mut(), here)]),
                strict.prefetch(&[(memory.as_bytes(), here)]),
                stream.prefetch(&[(memory.as_bytes(), Location::Device(1))]),
            ]
        });
        results
            .into_iter()
            .for_each(|result| assert_error!(result, Error::Unsupported { ordinal: 1, .. }));
        assert_eq!(stream.prefetch(&[(memory.as_bytes(), here)])?.method(), Method::Plain);
        Ok(())
    });
}

#[test]
fn a_prefetch_to_a_missing_numa_node_is_refused() {
    one_rig(|rig| {
        let memory = rig.device.alloc_managed::<u8>(8)?;
        let refused = rig.stream()?.prefetch(&[(memory.as_bytes(), Location::HostNuma(99))]);
        // The oldest call cannot name a node, so it drops that hint.
        let names_nodes = rig.driver.functions().cuMemPrefetchAsync_v2.is_some();
        let expected = names_nodes.then_some(sys::CUresult::CUDA_ERROR_INVALID_VALUE);
        assert_eq!(refused.err().and_then(|error| error.code()), expected);
        Ok(())
    });
}
