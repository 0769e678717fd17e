//! The cost of one small copy.

use std::time::Instant;

use cuda_attr::sys::{CUmemcpyAttributes, CUmemcpySrcAccessOrder};
use cuda_attr::{CopyAttributes, Feature};
use cuda_attr_tests::ok;

use crate::Result;
use crate::bench::{Bench, Place};

const BYTES: usize = 256;
const CALLS: usize = 500;

pub fn in_stream_order() -> CUmemcpyAttributes {
    let order = CUmemcpySrcAccessOrder::CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
    CUmemcpyAttributes { srcAccessOrder: order, ..CUmemcpyAttributes::default() }
}

pub fn run(bench: &mut Bench) -> Result {
    let (bench, expected) = (&*bench, &bench.heap_in[..BYTES]);
    let (driver, stream, theirs) = (bench.device.driver(), &bench.stream, &bench.cudarc);
    for (case, from_host) in [("h2d-single-256", true), ("d2d-single-256", false)] {
        if !bench.wants(case) {
            continue;
        }
        driver.require(Feature::CopyWithAttributes)?;
        // SAFETY: it is written before it is read.
        let mut their_host = unsafe { theirs.context().alloc_pinned::<u8>(BYTES) }?;
        their_host.as_mut_slice()?.copy_from_slice(expected);
        let (their_gpu, mut their_out) =
            (theirs.clone_htod(expected)?, theirs.alloc_zeros::<u8>(BYTES)?);
        let source =
            if from_host { bench.host_in.view(..BYTES)? } else { bench.gpu_in.view(..BYTES)? };

        let mut time = |contender: &str| {
            let mut outputs = bench.outputs.borrow_mut();
            let mut out = outputs.gpu.view_mut(..BYTES)?;
            let (src, dst, mut attributes) = (source.address(), out.address(), in_stream_order());
            let start = Instant::now();
            for _ in 0..CALLS {
                match contender {
                    // SAFETY: both sides are this long, and the device is waited for.
                    "raw" => unsafe {
                        ok!(
                            driver,
                            cuMemcpyWithAttributesAsync(
                                dst,
                                src,
                                BYTES,
                                &mut attributes,
                                stream.as_raw()
                            )
                        )
                    },
                    "safe" => _ = source.copy_to_with(&mut out, stream, CopyAttributes::new())?,
                    _ if from_host => theirs.memcpy_htod(&their_host, &mut their_out)?,
                    _ => theirs.memcpy_dtod(&their_gpu, &mut their_out)?,
                }
            }
            let elapsed = start.elapsed();
            bench.device.synchronize()?;
            Ok(elapsed)
        };
        for contender in ["raw", "safe"] {
            bench.verify(
                (Place::Gpu, BYTES),
                || time(contender).map(drop),
                |found| found == expected,
            )?;
        }
        bench.race(case, &["raw", "safe", "cudarc"], &mut time)?;
        let found = theirs.clone_dtoh(&their_out)?;
        theirs.synchronize()?;
        assert_eq!(found, expected);
    }
    Ok(())
}
