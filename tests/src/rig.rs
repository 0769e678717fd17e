//! Where a conformance case runs: on simulated drivers, or on a GPU.
//!
//! `CUDA_ATTR_TEST=gpu` picks the GPU, and a case then fails if there is none. `gpu-old-batch` also hides every copy call
//! newer than CUDA 12.9. `gpu-no-clusters` hides thread block clusters, which cards before Hopper lack.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{env, thread};

use cuda_attr::sim::{Config, Simulator, Timing};
use cuda_attr::sys::{CUdevice, CUdevice_attribute, CUresult, Functions};
use cuda_attr::{Device, Driver, Feature, Policy, Queue, Result, Stream};
#[cfg(feature = "engine")]
use cuda_attr::{Mover, MoverConfig};

use crate::counting::{count_enqueued, enqueued};
use crate::kernels::Kernels;
use crate::stand_ins::{with_helpers, with_kernels};

const STALL: Duration = Duration::from_millis(15);
const LETTING_GO: Duration = Duration::from_secs(2);

pub fn on_gpu() -> bool {
    env::var_os("CUDA_ATTR_TEST").is_some()
}

/// The first device stays open, since making a context takes a long time.
fn gpu() -> Driver {
    static DEVICE: OnceLock<Device> = OnceLock::new();
    let open = || {
        let mut table = Driver::load()?.functions().clone();
        match env::var("CUDA_ATTR_TEST").as_deref() {
            Ok("gpu") => {}
            Ok("gpu-old-batch") => {
                (table.cuMemcpyBatchAsync_v2, table.cuMemcpy3DBatchAsync_v2) = (None, None);
                table.cuMemcpyWithAttributesAsync = None;
                table.cuMemcpy3DWithAttributesAsync = None;
                (table.cuMemPrefetchBatchAsync, table.cuMemPrefetchAsync_v2) = (None, None);
            }
            Ok("gpu-no-clusters") => hide_clusters(&mut table),
            other => panic!(
                "CUDA_ATTR_TEST must be gpu, gpu-old-batch or gpu-no-clusters, not {other:?}"
            ),
        }
        count_enqueued(&mut table);
        // SAFETY: these are the real driver's functions, or call them.
        unsafe { Driver::from_functions(table) }?.device(0)
    };
    DEVICE
        .get_or_init(|| open().unwrap_or_else(|error| panic!("a GPU was asked for: {error}")))
        .driver()
        .clone()
}

fn hide_clusters(table: &mut Functions) {
    type GetAttribute = unsafe extern "C" fn(*mut c_int, CUdevice_attribute, CUdevice) -> CUresult;
    static REAL: OnceLock<GetAttribute> = OnceLock::new();
    unsafe extern "C" fn get(
        value: *mut c_int,
        attribute: CUdevice_attribute,
        device: CUdevice,
    ) -> CUresult {
        // SAFETY: the arguments are those of the function that this one replaces, so `value` is writable.
        unsafe {
            let result = REAL.wait()(value, attribute, device);
            if attribute == CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH {
                *value = 0;
            }
            result
        }
    }
    REAL.get_or_init(|| table.cuDeviceGetAttribute.replace(get).expect("every driver has it"));
}

/// Runs a case on the GPU if one was asked for, and otherwise on each simulated driver.
pub fn each_rig(case: impl Fn(&Rig) -> Result<()>) {
    if on_gpu() {
        return Rig::gpu().run(case);
    }
    let versions = [(12, 0), (12, 4), (12, 8), (13, 0), (13, 2)]
        .map(|(major, minor)| Config::new(major, minor));
    let awkward = Config::default().late_pageable_reads(true).distinct_registered_addresses(true);
    let others = [
        awkward.clone(),
        awkward.timing(Timing::Shuffled(1)),
        Config::default().timing(Timing::Early),
    ];
    for (index, config) in versions.into_iter().chain(others).enumerate() {
        let holds_work = index <= 5;
        let mut rig = Rig::simulated(config);
        rig.holds_work = holds_work;
        rig.run(&case);
    }
    Rig::as_users_simulate(Config::default()).run(case);
}

/// Runs a slow case on the GPU if one was asked for, and otherwise on one simulated driver.
pub fn one_rig(case: impl FnOnce(&Rig) -> Result<()>) {
    if on_gpu() { Rig::gpu() } else { Rig::simulated(Config::default()) }.run(case);
}

/// Like [`one_rig`], and on the simulator once more with the kernels that users get.
pub fn both_kernels(case: impl Fn(&Rig) -> Result<()>) {
    one_rig(&case);
    if !on_gpu() {
        Rig::as_users_simulate(Config::default()).run(case);
    }
}

/// Runs a case that only the simulator can stage, even where a GPU was asked for.
pub fn simulated(config: Config, case: impl FnOnce(&Rig, &Simulator) -> Result<()>) {
    Rig::simulated(config).run(|rig| case(rig, rig.driver.simulator().expect("it is simulated")));
}

#[derive(Debug)]
pub struct Rig {
    pub driver: Driver,
    pub device: Device,
    pub kernels: Kernels,
    /// Whether work behind [`stall`](Self::stall) is sure to be pending for a while.
    pub holds_work: bool,
    name: String,
    #[cfg(feature = "engine")]
    movers: OnceLock<[Mover; 3]>,
    #[cfg(feature = "engine")]
    gentle_mover: OnceLock<Mover>,
}

/// A stream with one policy, alone or behind a mover.
pub struct Way<'a> {
    pub stream: &'a Stream,
    pub queue: &'a (dyn Queue + Sync),
    pub is_mover: bool,
}

impl std::fmt::Debug for Way<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}{}", self.stream.policy(), if self.is_mover { " with a mover" } else { "" })
    }
}

#[cfg(feature = "engine")]
fn eager() -> MoverConfig {
    MoverConfig::new()
        .kernel_min_entries(1)
        .staging_min_bytes(1)
        .pinned_bytes(256 << 10)
        .ring_bytes(16 << 10)
        .ring_min_run_bytes(12)
        .link_turn_bytes(6000)
        .threads(2)
        .max_thread_blocks(5)
}

/// Says where a case was when it panicked.
struct Breadcrumb(String);

impl Drop for Breadcrumb {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("  while on {}", self.0);
        }
    }
}

impl Rig {
    pub fn gpu() -> Self {
        Self::new(gpu(), "the GPU".to_owned())
    }

    pub fn simulated(config: Config) -> Self {
        Self::on_simulator(with_kernels(config))
    }

    /// A simulator with the mover's kernels as users get them, in place of their real source.
    pub fn as_users_simulate(config: Config) -> Self {
        Self::on_simulator(with_helpers(config))
    }

    fn on_simulator(config: Config) -> Self {
        let name = format!("{config:?}");
        Self::new(Driver::simulated(config).expect("a simulator starts"), name)
    }

    fn new(driver: Driver, name: String) -> Self {
        let device = driver.device(0).expect("there is a device");
        Self {
            kernels: Kernels::load(&device),
            driver,
            device,
            holds_work: true,
            name,
            #[cfg(feature = "engine")]
            movers: OnceLock::new(),
            #[cfg(feature = "engine")]
            gentle_mover: OnceLock::new(),
        }
    }

    /// Runs a case, then checks that it caused no race, left no error behind and leaked nothing.
    pub fn run(self, case: impl FnOnce(&Self) -> Result<()>) {
        let (_breadcrumb, driver) = (Breadcrumb(self.name.clone()), self.driver.clone());
        case(&self).unwrap_or_else(|error| panic!("{error}"));
        drop(self);
        assert_eq!(driver.take_drop_errors(), []);
        if let Some(simulator) = driver.simulator() {
            assert_eq!(simulator.problems(), []);
            // A thread that waited for an event lets go of it just after it has woken the task.
            let deadline = Instant::now() + LETTING_GO;
            while !simulator.live_resources().is_empty() && Instant::now() < deadline {
                thread::sleep(Duration::from_millis(1));
            }
            assert_eq!(simulator.live_resources(), [""; 0]);
        }
    }

    /// A stream on which every copy works.
    pub fn stream(&self) -> Result<Stream> {
        Ok(self.device.new_stream()?.with_policy(Policy::Compatible))
    }

    /// Keeps later work on the stream pending. A simulator that runs work late does so anyway.
    pub fn stall(&self, stream: &Stream) {
        if self.driver.simulator().is_none() {
            self.kernels.stall(stream, STALL);
        }
    }

    /// The default mover, one that takes even the smallest copy through little memory, and one that
    /// may launch no kernel.
    #[cfg(feature = "engine")]
    pub fn movers(&self) -> &[Mover; 3] {
        self.movers.get_or_init(|| {
            [MoverConfig::new(), eager(), eager().threads(0).max_thread_blocks(0)].map(|config| {
                let mover = Mover::new(&self.device, config).expect("a mover starts");
                assert_eq!(mover.kernel_error(), None);
                mover
            })
        })
    }

    /// The second of the [`movers`](Self::movers), with gentle downloads.
    #[cfg(feature = "engine")]
    pub fn gentle_mover(&self) -> &Mover {
        self.gentle_mover.get_or_init(|| {
            Mover::new(&self.device, eager().gentle_downloads(true)).expect("a mover starts")
        })
    }

    /// The second of the [`movers`](Self::movers) with no ring, so that its kernels cross the link.
    #[cfg(feature = "engine")]
    pub fn mover_without_ring(&self) -> Result<Mover> {
        Mover::new(&self.device, eager().ring_bytes(0))
    }

    /// Runs a case under each policy that lets it use `feature`, and through each mover.
    pub fn each_way(
        &self,
        feature: Feature,
        mut case: impl FnMut(&Way<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut run = |way: Way<'_>| {
            let _breadcrumb = Breadcrumb(format!("{way:?}"));
            case(&way).unwrap_or_else(|error| panic!("{error}"));
        };
        for policy in [Policy::Native, Policy::Compatible, Policy::Plain] {
            if policy != Policy::Native || self.driver.supports(feature) {
                let stream = &self.device.new_stream()?.with_policy(policy);
                run(Way { stream, queue: stream, is_mover: false });
            }
        }
        #[cfg(feature = "engine")]
        for mover in self.movers() {
            let stream = &self.device.new_stream()?;
            run(Way { stream, queue: &mover.on(stream)?, is_mover: true });
        }
        Ok(())
    }

    /// Runs `body`, and checks that it enqueued nothing.
    pub fn enqueues_nothing<R>(&self, body: impl FnOnce() -> R) -> R {
        let (before, result) = (enqueued(&self.driver), body());
        assert_eq!(before, enqueued(&self.driver), "something was enqueued");
        result
    }
}
