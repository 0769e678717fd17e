//! A child of `fork` has none of its parent's threads. This is the only test of its process, so no
//! other can hold a lock at that moment.

use std::panic::{self, AssertUnwindSafe};

use cuda_attr::{Mover, MoverConfig, Result};
use cuda_attr_tests::{on_gpu, one_rig, pattern};

#[test]
fn a_child_can_use_and_drop_a_mover_and_has_no_copy_of_large_pinned_memory() {
    one_rig(|rig| {
        let (stream, bytes) = (rig.stream()?, pattern(1, 4 << 20));
        let mover = Mover::new(&rig.device, MoverConfig::new().threads(3))?;
        let mut gpu = rig.device.alloc(bytes.len())?;
        let mut round_trip = |mover: &Mover| -> Result<bool> {
            gpu.copy_from_slice(&bytes, &mover.on(&stream)?)?;
            Ok(gpu.to_vec(&mover.on(&stream)?)? == bytes)
        };
        assert!(round_trip(&mover)?);
        let large = rig.device.alloc_pinned_large::<u8>(4096, None)?;
        let page = large.as_slice()?.as_ptr().cast_mut();
        // SAFETY: the child leaves by `_exit`, or is ended by the alarm.
        unsafe {
            let (child, mut status) = (libc::fork(), 0);
            if child == 0 {
                libc::alarm(20);
                let passed = panic::catch_unwind(AssertUnwindSafe(|| {
                    // This fails for memory that is not mapped.
                    assert_eq!(libc::msync(page.cast(), 4096, libc::MS_ASYNC), -1);
                    // The real driver refuses every call in a child.
                    assert_eq!(round_trip(&mover).ok(), (!on_gpu()).then_some(true));
                    drop(mover);
                }));
                libc::_exit(passed.is_err().into());
            }
            assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
        }
        assert!(round_trip(&mover)?);
        Ok(())
    });
}
