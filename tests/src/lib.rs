//! What the tests and the benchmark share.

#![cfg_attr(not(feature = "engine"), allow(dead_code, unused_imports))]

use std::path::PathBuf;

use cuda_attr::Driver;

pub mod caches;
mod counting;
#[cfg(feature = "engine")]
pub mod cudarc_model;
mod gate;
pub mod graph;
pub mod kernels;
pub mod memory;
pub mod model;
mod mover_kernel;
#[cfg(feature = "engine")]
pub mod numbers;
#[allow(dead_code)]
#[rustfmt::skip]
#[path = "../../cuda-attr/src/engine/kernels/abi.rs"]
mod abi;
#[allow(dead_code)]
#[rustfmt::skip]
#[path = "../../cuda-attr/src/engine/convert/abi.rs"]
mod convert_abi;
mod convert_kernel;
#[allow(dead_code)]
#[rustfmt::skip]
#[path = "../../cuda-attr/src/engine/packing/abi.rs"]
mod packing_abi;
#[cfg(feature = "engine")]
pub mod packed_model;
mod packing_kernel;
#[cfg(feature = "engine")]
pub mod pool_model;
pub mod random;
mod rig;
mod stand_ins;
mod system;

pub use gate::Gate;
pub use rig::{Rig, Way, both_kernels, each_rig, on_gpu, one_rig, simulated};
pub use stand_ins::with_kernels;
pub use system::{on_system_driver, run_example};

/// Sizes on both sides of the 64 KiB that the driver stages during a call.
pub const SIZES: [usize; 4] = [4096, 65_536, 65_537, 1 << 20];

/// Calls a row of the function table, and gives its result code.
#[macro_export]
macro_rules! cu {
    ($driver:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $driver.functions().$name.expect(stringify!($name))($($argument),*)
    };
}

/// Like [`cu`], and asserts that the call succeeds.
#[macro_export]
macro_rules! ok {
    ($driver:expr, $name:ident $arguments:tt) => {{
        let code = $crate::cu!($driver, $name $arguments);
        assert_eq!(code, cuda_attr::sys::CUresult::CUDA_SUCCESS, stringify!($name));
    }};
}

/// Asserts that a result is an error of the given form.
#[macro_export]
macro_rules! assert_error {
    ($result:expr, $pattern:pat $(if $guard:expr)?) => {
        match $result {
            Err($pattern) $(if $guard)? => {}
            other => panic!("expected {}, got {:?}", stringify!($pattern), other.map(drop)),
        }
    };
}

/// Bytes that differ from seed to seed and from place to place, and are never 0.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    // A prime period, so that no shift by a block or a row goes unnoticed.
    let mut random = fastrand::Rng::with_seed(seed);
    let period: Vec<u8> = (0..len.min(8191)).map(|_| random.u8(1..)).collect();
    let mut bytes = period.repeat(len.div_ceil(8191));
    bytes.truncate(len);
    bytes
}

/// The path of one of the C drivers that `build.rs` lists.
pub fn c_driver_path(name: &str) -> PathBuf {
    PathBuf::from(env!("OUT_DIR")).join(format!("libcuda-{name}.so"))
}

pub fn c_driver(name: &str) -> cuda_attr::Result<Driver> {
    // SAFETY: the library is ours, and its calls have the driver's signatures.
    unsafe { Driver::load_from(c_driver_path(name)) }
}
