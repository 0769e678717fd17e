//! Which call each policy takes on each driver, and what it sends.

use cuda_attr::sys::{CUmemLocation, CUmemLocationType as Place, CUmemcpySrcAccessOrder as Order};

use crate::prelude::*;

/// Each call with attributes, with the feature that it needs.
fn each_call(
    rig: &Rig,
    stream: &Stream,
    attributes: CopyAttributes,
) -> Result<[(Feature, Result<Route>); 6]> {
    let (host, mut gpu) = (pinned(rig, &[1; 16])?, rig.device.alloc::<u8>(16)?);
    let (square, mut batch) = (Layout::contiguous(&[4, 4])?.slice(1, ..3)?, Batch::new());
    batch.push((0, 0), (0, 0), 16, attributes)?;
    Ok([
        (Feature::CopyWithAttributes, host.copy_to_with(&mut gpu, stream, attributes)),
        (Feature::CopyWithAttributes, gpu.copy_from_slice_with(&[1; 16], stream, attributes)),
        (Feature::CopyBatch, host.copy_blocks_to(&mut gpu, 16, &[(0, 0)], stream, attributes)),
        (Feature::CopyBatch, batch.submit(&[host.as_bytes()], &mut [gpu.as_bytes_mut()], stream)),
        (
            Feature::Copy3dWithAttributes,
            host.copy_strided_to(&mut gpu, square, square, stream, attributes),
        ),
        (
            Feature::Copy3dBatch,
            host.copy_strided_batch_to(&mut gpu, &[(square, square)], stream, attributes),
        ),
    ])
}

#[test]
fn native_fails_only_for_a_missing_feature_and_names_both_versions() {
    each_rig(|rig| {
        for (feature, result) in each_call(rig, &rig.device.new_stream()?, ANY)? {
            assert_eq!(result.is_ok(), rig.driver.supports(feature));
            let (required, found) = (feature.required_version(), rig.driver.version());
            if found < required {
                let error = result.unwrap_err();
                assert!(
                    matches!(error, Error::DriverTooOld { feature: named, .. } if named == feature)
                );
                let text = error.to_string();
                assert!(
                    text.contains(&format!("requires CUDA {required}"))
                        && text.contains(&format!("supports CUDA {found}"))
                );
            }
        }
        Ok(())
    });
}

#[test]
fn the_too_old_error_says_what_to_do() {
    simulated(Config::new(13, 0), |rig, _| {
        let message = |feature| rig.driver.require(feature).unwrap_err().to_string();
        assert_eq!(
            message(Feature::CopyWithAttributes),
            "copy with attributes requires CUDA 13.2 (driver R595 or newer), but this driver supports CUDA 13.0; update the driver, or allow an equivalent older call with Policy::Compatible"
        );
        assert!(
            message(Feature::AtomicReductionQuery)
                .ends_with("R590 or newer), but this driver supports CUDA 13.0; update the driver")
        );
        Ok(())
    });
}

#[test]
fn compatible_walks_down_to_the_newest_call_and_plain_stays_plain() {
    use Method::{Batch, OldBatch, Plain, WithAttributes};
    let table = [
        (
            (12, 4),
            [(Plain, "Async"), (Plain, "Async"), (Plain, "3DAsync_v2"), (Plain, "3DAsync_v2")],
        ),
        (
            (12, 8),
            [
                (OldBatch, "BatchAsync"),
                (OldBatch, "BatchAsync"),
                (OldBatch, "3DBatchAsync"),
                (OldBatch, "3DBatchAsync"),
            ],
        ),
        (
            (13, 0),
            [
                (Batch, "BatchAsync_v2"),
                (Batch, "BatchAsync_v2"),
                (Batch, "3DBatchAsync_v2"),
                (Batch, "3DBatchAsync_v2"),
            ],
        ),
        (
            (13, 2),
            [
                (WithAttributes, "WithAttributesAsync"),
                (Batch, "BatchAsync_v2"),
                (WithAttributes, "3DWithAttributesAsync"),
                (Batch, "3DBatchAsync_v2"),
            ],
        ),
    ];
    for ((major, minor), newest) in table {
        simulated(Config::new(major, minor).log_copies(true), |rig, simulator| {
            for (policy, expected) in [(Policy::Compatible, newest), (Policy::Plain, table[0].1)] {
                let results = each_call(rig, &rig.stream()?.with_policy(policy), NONE)?;
                let calls = simulator.take_copies();
                assert_eq!(calls.len(), 6);
                for (((feature, route), sent), column) in
                    results.into_iter().zip(calls).zip([0, 0, 1, 1, 2, 3])
                {
                    assert_eq!((route?.method(), &sent.call["cuMemcpy".len()..]), expected[column]);
                    assert_eq!(policy.method(&rig.driver, feature)?, expected[column].0);
                }
            }
            Ok(())
        });
    }
}

#[test]
fn a_query_has_no_method() {
    simulated(Config::default(), |rig, _| {
        for feature in [Feature::AtomicCapabilities, Feature::AtomicReductionQuery] {
            assert_eq!(Policy::Plain.method(&rig.driver, feature)?, Method::Nothing);
        }
        Ok(())
    });
}

#[test]
fn a_pinned_pool_has_no_method_and_only_native_needs_the_drivers() {
    for (minor, policy, is_allowed) in
        [(2, Policy::Native, true), (1, Policy::Native, false), (1, Policy::Compatible, true)]
    {
        simulated(Config::new(12, minor), |rig, _| {
            let found = policy.method(&rig.driver, Feature::PinnedPool).ok();
            assert_eq!(found, is_allowed.then_some(Method::Nothing), "{policy:?} on 12.{minor}");
            Ok(())
        });
    }
}

#[test]
fn attributes_reach_the_driver_and_the_default_sends_no_hint() {
    let place = |type_, id| CUmemLocation { type_, id };
    let nowhere = CUmemLocation::default();
    let numa = ANY.src_location(Location::HostNuma(3)).dst_location(Location::Device(1));
    let host = NONE.src_location(Location::Host).dst_location(Location::HostNumaCurrent);
    let table = [
        (NONE, (Order::CU_MEMCPY_SRC_ACCESS_ORDER_STREAM, nowhere, nowhere, 0)),
        (DURING, (Order::CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL, nowhere, nowhere, 0)),
        (
            numa,
            (
                Order::CU_MEMCPY_SRC_ACCESS_ORDER_ANY,
                place(Place::CU_MEM_LOCATION_TYPE_HOST_NUMA, 3),
                place(Place::CU_MEM_LOCATION_TYPE_DEVICE, 1),
                0,
            ),
        ),
        (
            host.overlap_with_compute(true),
            (
                Order::CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
                place(Place::CU_MEM_LOCATION_TYPE_HOST, 0),
                place(Place::CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT, 0),
                1,
            ),
        ),
    ];
    simulated(Config::default().devices(2).log_copies(true), |rig, simulator| {
        for (attributes, expected) in table {
            assert!(each_call(rig, &rig.stream()?, attributes)?.iter().all(|call| call.1.is_ok()));
            for (index, copy) in simulator.take_copies().into_iter().enumerate() {
                let (sent, mut expected) = (copy.attributes.unwrap(), expected);
                if (index, attributes) == (1, DURING) {
                    // The staged copy of a slice never changes, so it may be read at any time.
                    expected.0 = Order::CU_MEMCPY_SRC_ACCESS_ORDER_ANY;
                }
                assert_eq!(
                    (sent.srcAccessOrder, sent.srcLocHint, sent.dstLocHint, sent.flags),
                    expected
                );
            }
        }
        let (source, mut destination) =
            (rig.device.alloc::<u8>(8 << 20)?, rig.device.alloc(8 << 20)?);
        source.copy_to_with(&mut destination, &rig.stream()?, CopyAttributes::default())?;
        assert_eq!(simulator.take_copies()[0].attributes.unwrap().flags, 0);
        Ok(())
    });
}

#[test]
fn a_hint_for_a_missing_device_is_refused_under_every_policy() {
    each_rig(|rig| {
        let ordinal = rig.driver.device_count()?;
        for attributes in [
            NONE.src_location(Location::Device(ordinal)),
            NONE.dst_location(Location::Device(ordinal)),
        ] {
            for policy in [Policy::Compatible, Policy::Plain] {
                for (_, result) in each_call(rig, &rig.stream()?.with_policy(policy), attributes)? {
                    assert_error!(result, Error::NoSuchDevice { ordinal: found, .. } if found == ordinal);
                }
            }
        }
        Ok(())
    });
}

#[cfg(feature = "engine")]
#[test]
fn the_legacy_stream_gives_a_named_error_or_plain_copies() {
    each_rig(|rig| {
        for handle in [std::ptr::null_mut(), sys::CU_STREAM_LEGACY] {
            // SAFETY: a default stream lives as long as its context.
            let stream = unsafe { Stream::borrow_raw(&rig.device, handle) }?;
            for (feature, result) in each_call(rig, &stream, ANY)? {
                assert_error!(result, Error::LegacyStream { feature: named, .. } if named == feature);
            }
            let stream = stream.with_policy(Policy::Compatible);
            for (_, result) in each_call(rig, &stream, ANY)? {
                assert_eq!(result?.method(), Method::Plain);
            }
            let bytes = pattern(1, 1 << 17);
            let (host, mut gpu) = (pinned(rig, &bytes)?, rig.device.alloc(bytes.len())?);
            host.copy_blocks_to(&mut gpu, 4096, &reversed(32), &stream, ANY)?;
            assert!(gpu.to_vec(&stream)? == reverse_blocks(&bytes, 4096));
            host.copy_blocks_to(&mut gpu, 512, &reversed(256), &rig.movers()[0].on(&stream)?, ANY)?;
            assert!(gpu.to_vec(&stream)? == reverse_blocks(&bytes, 512));
        }
        Ok(())
    });
}
