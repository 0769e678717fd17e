//! The simulator in the place of the system's driver, which is the only one that cudarc can load.

use std::error::Error;
use std::path::Path;
use std::sync::{LazyLock, Mutex, PoisonError};

use cuda_attr::sim::{Config, Simulator};
use cuda_attr::sys::Functions;
use cuda_attr::{Device, Driver, Stream};
use libloading::Library;

use crate::{on_gpu, with_kernels};

#[path = "../../cuda-attr-sys/src/symbols.rs"]
mod symbols;

macro_rules! define_forward {
    ($($since:literal $name:ident $([$hidden:ident])? ($($argument:tt)*);)*) => {
        fn forward(library: &Library, functions: &Functions) {
            // SAFETY: `forwarding.c` has a pointer of each name, and no call is under way.
            $(unsafe {
                let pointer = library.get::<*mut usize>(concat!("forwarded_", stringify!($name)));
                **pointer.unwrap() = functions.$name.map_or(0, |function| function as usize);
            })*
        }
    };
}

symbols::with_symbols!(define_forward);

/// A library that is open already is found by its name, before any that is installed.
static LIBRARIES: LazyLock<Mutex<[Library; 2]>> = LazyLock::new(|| {
    let path = |name| Path::new(env!("OUT_DIR")).join(format!("forwarding-{name}"));
    // SAFETY: the libraries are ours, and have no initialisers.
    Mutex::new(
        ["libcuda.so", "libcuda.so.1"].map(|name| unsafe { Library::new(path(name)) }.unwrap()),
    )
});

/// Runs a case in which `Driver::load` and cudarc find a new simulator, or the GPU if one was asked for.
/// The case must drop all that it makes. `config` must be of the newest driver.
pub fn on_system_driver<R>(config: Config, case: impl FnOnce(Option<&Simulator>) -> R) -> R {
    if on_gpu() {
        return case(None);
    }
    let libraries = LIBRARIES.lock().unwrap_or_else(PoisonError::into_inner);
    let simulator = Simulator::new(with_kernels(config)).expect("a simulator starts");
    libraries.iter().for_each(|library| forward(library, &simulator.functions()));
    let result = case(Some(&simulator));
    assert_eq!(simulator.problems(), []);
    result
}

/// Runs an example from the docs, which assumes a device and a stream, and may await.
pub fn run_example(example: impl AsyncFnOnce(Device, Stream) -> Result<(), Box<dyn Error>>) {
    on_system_driver(Config::default(), |_| {
        let device = Driver::load()?.device(0)?;
        let stream = device.new_stream()?;
        tokio::runtime::Builder::new_current_thread().build()?.block_on(example(device, stream))
    })
    .unwrap();
}
