//! Two devices. These cases have run only on the simulator.

use cuda_attr::sim::AtomicMasks;

use crate::prelude::*;

fn one_way(config: Config) -> Config {
    config.devices(2).peer_link(0, 1, AtomicMasks::NONE)
}

#[test]
fn peer_access_has_a_direction() {
    simulated(one_way(Config::default()), |rig, simulator| {
        let (first, second) = (&rig.device, &rig.driver.device(1)?);
        assert_eq!((first.can_access_peer(second)?, second.can_access_peer(first)?), (true, false));
        first.enable_peer_access(second)?;
        first.enable_peer_access(second)?;
        assert_eq!(simulator.calls("cuCtxEnablePeerAccess"), 2);
        assert_error!(second.enable_peer_access(first), Error::NoPeerAccess { from: 1, to: 0, .. });
        assert_error!(first.enable_peer_access(first), Error::OwnPeer { ordinal: 0, .. });
        Ok(())
    });
}

#[cfg(feature = "engine")]
#[test]
fn copies_between_devices_are_ordered_and_never_use_the_kernel() {
    for (major, minor) in [(12, 0), (12, 8), (13, 2)] {
        simulated(one_way(Config::new(major, minor)), |rig, _| {
            let (peer, bytes) = (rig.driver.device(1)?, pattern(1, 1 << 17));
            let there = peer.new_stream()?;
            assert_error!(rig.movers()[0].on(&there), Error::WrongContext { .. });
            assert_error!(
                there.record_event()?.duration_since(&rig.stream()?.record_event()?),
                Error::WrongContext { .. }
            );
            rig.each_way(Feature::CopyBatch, |way| {
                let (mut theirs, mut ours) =
                    (peer.alloc(bytes.len())?, rig.device.alloc(bytes.len())?);
                theirs.copy_from_slice(&bytes, &there)?;
                let route =
                    theirs.copy_blocks_to(&mut ours, 4096, &reversed(32), &way.queue, ANY)?;
                assert_ne!(route.method(), Method::Kernel);
                ours.copy_to(&mut theirs, &there)?;
                assert!(theirs.to_vec(&way.queue)? == reverse_blocks(&bytes, 4096));
                Ok(())
            })
        });
    }
}

#[test]
fn a_lent_slice_is_handed_between_contexts_on_the_host() {
    simulated(one_way(Config::default()), |rig, simulator| {
        let (here, there) = (rig.stream()?, rig.driver.device(1)?.new_stream()?);
        let (gpu, mut slice) = (on_device(rig, &[1; 8])?, [0; 8]);
        here.scope(|scope| {
            let mut lent = scope.lend_mut(&mut slice)?;
            for (stream, waits) in [(&here, 0), (&here, 0), (&there, 1)] {
                gpu.copy_to_with(&mut lent, stream, NONE)?;
                assert_eq!(simulator.calls("cuEventSynchronize"), waits);
            }
            Ok(())
        })
    });
}

#[test]
fn an_event_of_one_device_is_never_reused_on_another() {
    simulated(one_way(Config::default()), |rig, _| {
        let (peer, here) = (rig.driver.device(1)?, rig.stream()?);
        let (gpu, mut host) = (on_device(rig, &[1; 8])?, pinned(rig, &[0; 8])?);
        // The host buffer is left with the only reference to the peer's event, until this write.
        host.copy_to(&mut peer.alloc(8)?, &peer.new_stream()?)?;
        gpu.copy_to(&mut host, &here)?;
        assert_eq!(gpu.to_vec(&here)?, [1; 8]);
        Ok(())
    });
}
