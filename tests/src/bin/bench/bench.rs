//! The memory that every case uses, and interleaved timing.

use std::cell::RefCell;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cuda_attr::{Device, DeviceBuffer, Driver, Mover, MoverConfig, PinnedBuffer, Stream};
use cuda_attr_tests::ok;
use cudarc::driver::{CudaContext, CudaStream};
use serde::Serialize;

use crate::Result;
use crate::model::Model;
use crate::peers::Peers;
use crate::python::PythonPeer;

pub const POOL_BYTES: usize = 1 << 30;
/// A case takes rounds until it has had this long, within these bounds.
const BUDGET: Duration = Duration::from_millis(60);
const ROUNDS: (usize, usize) = (5, 101);

#[derive(Serialize)]
pub struct Row {
    pub case: String,
    pub contender: &'static str,
    pub median_us: f64,
    /// The 10th and the 90th percentile.
    pub spread_us: [f64; 2],
    pub p99_us: f64,
}

pub struct Bench {
    pub device: Device,
    pub stream: Stream,
    pub mover: Mover,
    pub cudarc: Arc<CudaStream>,
    pub peers: Option<Peers>,
    /// All three sources hold the same random bytes.
    pub host_in: PinnedBuffer<u8>,
    pub gpu_in: DeviceBuffer<u8>,
    pub heap_in: Vec<u8>,
    pub outputs: RefCell<Outputs>,
    pub rows: RefCell<Vec<Row>>,
    model: Option<Model>,
    pytorch: PythonPeer,
    cuda_core: PythonPeer,
    filters: Vec<String>,
    pub skipped: Vec<String>,
    pub log: Option<std::fs::File>,
}

pub struct Outputs {
    pub host: PinnedBuffer<u8>,
    pub gpu: DeviceBuffer<u8>,
    pub heap: Vec<u8>,
}

/// As many threads as a default mover and its caller make.
pub fn copying_threads() -> usize {
    1 + (std::thread::available_parallelism().map_or(1, usize::from) * 3 / 4).min(12)
}

/// Where a case's bytes end up.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Host,
    Gpu,
    Heap,
}

impl Bench {
    pub fn new(config: MoverConfig, filters: Vec<String>) -> Result<Self> {
        let device = Driver::load()?.device(0)?;
        // This also leaves the context current on this thread, as the raw calls need.
        let cudarc = CudaContext::new(0)?.new_stream()?;
        let (stream, mover) = (device.new_stream()?, Mover::new(&device, config)?);
        if let Some(error) = mover.kernel_error() {
            return Err(error.clone().into());
        }
        let mut heap_in = vec![0; POOL_BYTES];
        fastrand::Rng::with_seed(1).fill(&mut heap_in);
        let (mut host_in, mut gpu_in) =
            (device.alloc_pinned(POOL_BYTES)?, device.alloc(POOL_BYTES)?);
        host_in.as_mut_slice()?.copy_from_slice(&heap_in);
        gpu_in.copy_from(&host_in, &stream)?;
        let (host, gpu) = (device.alloc_pinned(POOL_BYTES)?, device.alloc(POOL_BYTES)?);
        let outputs = RefCell::new(Outputs { host, gpu, heap: vec![1; POOL_BYTES] });
        device.synchronize()?;
        Ok(Self {
            peers: Peers::load(&device)?,
            device,
            stream,
            mover,
            cudarc,
            host_in,
            gpu_in,
            heap_in,
            outputs,
            rows: RefCell::default(),
            model: Model::load()?,
            pytorch: PythonPeer::new("pytorch", include_str!("../../../peers/pytorch.py")),
            cuda_core: PythonPeer::new("cuda-core", include_str!("../../../peers/cuda_core.py")),
            filters,
            skipped: Vec::new(),
            log: None,
        })
    }

    pub fn wants(&self, case: &str) -> bool {
        let matches = |texts: &[String]| texts.iter().any(|text| case.contains(text));
        (self.filters.is_empty() || matches(&self.filters)) && !matches(&self.skipped)
    }

    /// Times from the first call of `enqueue` until the stream is idle.
    pub fn until_done(&self, enqueue: impl FnOnce() -> Result) -> Result<Duration> {
        let start = Instant::now();
        enqueue()?;
        // SAFETY: the stream is alive.
        unsafe { ok!(self.device.driver(), cuStreamSynchronize(self.stream.as_raw())) };
        Ok(start.elapsed())
    }

    /// Zeroes the start of an output, runs `copy`, and gives `check` what is there then.
    pub fn verify(
        &self,
        (place, bytes): (Place, usize),
        copy: impl FnOnce() -> Result,
        check: impl FnOnce(&[u8]) -> bool,
    ) -> Result {
        {
            let Outputs { host, gpu, heap } = &mut *self.outputs.borrow_mut();
            match place {
                Place::Host => host.as_mut_slice()?[..bytes].fill(0),
                Place::Heap => heap[..bytes].fill(0),
                // SAFETY: the pool is this long, and the fill is waited for.
                Place::Gpu => unsafe {
                    ok!(
                        self.device.driver(),
                        cuMemsetD8Async(gpu.address(), 0, bytes, self.stream.as_raw())
                    )
                },
            }
        }
        self.device.synchronize()?;
        copy()?;
        self.device.synchronize()?;
        let Outputs { host, gpu, heap } = &mut *self.outputs.borrow_mut();
        if place == Place::Gpu {
            gpu.view(..bytes)?.copy_to(&mut host.view_mut(..bytes)?, &self.stream)?;
        }
        let found = if place == Place::Heap { heap } else { host.as_slice()? };
        if check(&found[..bytes]) {
            Ok(())
        } else {
            Err("a contender moved the wrong bytes".into())
        }
    }

    /// Runs every contender once a round, in a fresh order, and keeps each one's median.
    pub fn race(
        &self,
        case: &str,
        contenders: &[&'static str],
        mut time: impl FnMut(&str) -> Result<Duration>,
    ) -> Result {
        let (start, mut random) = (Instant::now(), fastrand::Rng::with_seed(2));
        let (mut order, mut times) =
            (Vec::from_iter(0..contenders.len()), vec![Vec::new(); contenders.len()]);
        let budget = if case.starts_with("sweep") { BUDGET } else { BUDGET * 15 };
        // A round of this case takes ten seconds.
        let fewest = if case.starts_with("pin") { 1 } else { ROUNDS.0 };
        while times[0].len() < fewest || times[0].len() < ROUNDS.1 && start.elapsed() < budget {
            random.shuffle(&mut order);
            for &index in &order {
                times[index].push(time(contenders[index])?);
            }
        }
        contenders
            .iter()
            .zip(times)
            .for_each(|(contender, times)| self.record(case, contender, times));
        Ok(())
    }

    /// Adds a row, unless there are no times.
    pub fn record(&self, case: &str, contender: &'static str, mut times: Vec<Duration>) {
        if !times.is_empty() {
            times.sort();
            let [low, median_us, high, p99_us] = [10, 50, 90, 99].map(|percent| {
                (times[times.len() * percent / 100].as_secs_f64() * 1e7).round() / 10.0
            });
            let (case, spread_us) = (case.to_owned(), [low, high]);
            let row = Row { case, contender, median_us, spread_us, p99_us };
            // A long run that is cut short keeps what it has measured.
            if let Some(mut log) = self.log.as_ref() {
                writeln!(log, "{}", serde_json::json!(row)).expect("the log has room");
            }
            self.rows.borrow_mut().push(row);
        }
    }

    pub fn model(&self) -> Option<&Model> {
        self.model.as_ref()
    }

    pub fn time_pytorch(&self, request: &serde_json::Value) -> Result<Vec<Duration>> {
        self.pytorch.time(request)
    }

    pub fn time_cuda_core(&self, request: &serde_json::Value) -> Result<Vec<Duration>> {
        self.cuda_core.time(request)
    }
}
