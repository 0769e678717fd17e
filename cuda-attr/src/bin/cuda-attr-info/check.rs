//! The self-test.

use std::io::{self, IsTerminal, Write};

use cuda_attr::sys::{CUmemcpyAttributes, CUmemcpySrcAccessOrder, CUresult};
use cuda_attr::{
    AccessOrder, CopyAttributes, Device, DeviceBuffer, Feature, Layout, Mover, MoverConfig,
    PinnedBuffer, Policy, Queue, Result, Route, Stream,
};
use serde::Serialize;

/// The driver keeps its promise for small sources.
const LEN: usize = 1 << 20;
const SIDE: usize = 1 << 10;

#[derive(Serialize)]
pub struct Checks {
    pub device: usize,
    pub copies: Vec<CopyRow>,
    pub during_api_call: Promise,
    pub safe_upload_holds: bool,
}

#[derive(Serialize)]
pub struct CopyRow {
    pub name: String,
    pub passed: bool,
    pub route: Option<String>,
    pub error: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Promise {
    Kept,
    Broken,
    NotOffered,
}

impl Checks {
    /// A broken promise is a finding about the driver, which this crate works around.
    pub fn passed(&self) -> bool {
        self.safe_upload_holds && self.copies.iter().all(|row| row.passed)
    }
}

/// Each fills the destination with the source's bytes.
type Copy = fn(&PinnedBuffer<u8>, &mut DeviceBuffer<u8>, &dyn Queue) -> Result<Route>;

const COPIES: [(&str, Copy); 5] = [
    ("single", |host, gpu, queue| host.copy_to_with(gpu, &queue, CopyAttributes::new())),
    ("blocks", |host, gpu, queue| {
        let pairs: Vec<_> = (0..SIDE).rev().map(|block| (block, block)).collect();
        host.copy_blocks_to(gpu, SIDE, &pairs, &queue, CopyAttributes::new())
    }),
    ("3D box", |host, gpu, queue| {
        let [left, right] = halves()?;
        host.copy_strided_to(gpu, left, left, &queue, CopyAttributes::new())?;
        host.copy_strided_to(gpu, right, right, &queue, CopyAttributes::new())
    }),
    ("3D batch", |host, gpu, queue| {
        host.copy_strided_batch_to(
            gpu,
            &halves()?.map(|half| (half, half)),
            &queue,
            CopyAttributes::new(),
        )
    }),
    ("slice", |host, gpu, queue| {
        gpu.copy_from_slice_with(host.as_slice()?, &queue, CopyAttributes::new())
    }),
];

fn halves() -> Result<[Layout; 2]> {
    let square = Layout::contiguous(&[SIDE, SIDE])?;
    Ok([square.slice(1, ..SIDE / 2)?, square.slice(1, SIDE / 2..)?])
}

/// One line on a terminal, which is rewritten at each step and cleared at the end.
struct Progress;

impl Progress {
    fn show(&self, line: &str) {
        if io::stderr().is_terminal() {
            let _ = write!(io::stderr(), "\r{line:<70}\r");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.show("");
    }
}

pub fn run(device: &Device) -> Result<Checks> {
    let (progress, ordinal) = (Progress, device.ordinal());
    progress.show(&format!("checking device {ordinal}: loading the mover"));
    let stream = device.new_stream()?.with_policy(Policy::Compatible);
    let (plain, mover) =
        (stream.clone().with_policy(Policy::Plain), Mover::new(device, MoverConfig::new())?);
    let queues: [(&str, &dyn Queue); 3] =
        [("newest call", &stream), ("plain", &plain), ("mover", &mover.on(&stream)?)];

    let mut host = device.alloc_pinned::<u8>(LEN)?;
    // No byte is 0, as all are in a new buffer.
    (0..)
        .zip(host.as_mut_slice()?)
        .for_each(|(index, byte): (usize, _)| *byte = (index % 251 + 1) as u8);
    let mut copies = Vec::new();
    for (queue_name, queue) in queues {
        for (copy_name, copy) in COPIES {
            let (name, step, steps) = (
                format!("{copy_name}, {queue_name}"),
                copies.len() + 1,
                queues.len() * COPIES.len(),
            );
            progress.show(&format!("checking device {ordinal}: {step}/{steps} {name}"));
            let mut gpu = device.alloc(LEN)?;
            let outcome =
                copy(&host, &mut gpu, queue).and_then(|route| Ok((route, gpu.to_vec(&stream)?)));
            let (route, error) = match outcome {
                Ok((route, bytes)) => (
                    Some(route),
                    (bytes != host.as_slice()?).then(|| "the wrong bytes arrived".to_owned()),
                ),
                Err(error) => (None, Some(error.to_string())),
            };
            copies.push(CopyRow {
                name,
                passed: error.is_none(),
                route: route.map(|route| route.to_string()),
                error,
            });
        }
    }

    progress.show(&format!("checking device {ordinal}: DURING_API_CALL"));
    let short_lived = CopyAttributes::new().src_access_order(AccessOrder::DuringApiCall);
    let safe_upload_holds = survives_overwrite(&stream, |source, gpu| {
        gpu.copy_from_slice_with(source, &stream, short_lived).map(|_| true)
    })? == Some(true);
    let during_api_call =
        match survives_overwrite(&stream, |source, gpu| upload_by_driver(&stream, source, gpu))? {
            Some(true) => Promise::Kept,
            Some(false) => Promise::Broken,
            None => Promise::NotOffered,
        };
    Ok(Checks { device: ordinal, copies, during_api_call, safe_upload_holds })
}

/// Uploads a slice behind a busy stream, overwrites it at once, and sees which bytes arrive.
/// `upload` returns whether it could be tried.
fn survives_overwrite(
    stream: &Stream,
    upload: impl FnOnce(&[u8], &mut DeviceBuffer<u8>) -> Result<bool>,
) -> Result<Option<bool>> {
    const BALLAST: usize = 16 << 20;
    let device = stream.device();
    // It is dropped last, after the wait in the drop of `gpu`.
    let mut source = vec![1_u8; LEN];
    let (ballast, mut sink) = (device.alloc_pinned::<u8>(BALLAST)?, device.alloc(BALLAST)?);
    let mut gpu = device.alloc(LEN)?;
    for _ in 0..64 {
        ballast.copy_to(&mut sink, stream)?;
    }
    if !upload(&source, &mut gpu)? {
        return Ok(None);
    }
    std::hint::black_box(&mut source).fill(2);
    Ok(Some(gpu.to_vec(stream)?.iter().all(|&byte| byte == 1)))
}

#[allow(unsafe_code)]
fn upload_by_driver(stream: &Stream, source: &[u8], gpu: &mut DeviceBuffer<u8>) -> Result<bool> {
    let driver = stream.device().driver();
    if !driver.supports(Feature::CopyBatch) {
        return Ok(false);
    }
    let (cuda, mut src, mut dst, mut bytes) =
        (driver.functions(), source.as_ptr() as u64, gpu.address(), LEN);
    let mut attributes = CUmemcpyAttributes {
        srcAccessOrder: CUmemcpySrcAccessOrder::CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL,
        ..CUmemcpyAttributes::default()
    };
    // SAFETY: both sides are `LEN` long, and the source outlives the wait for `gpu`, so a late read
    // finds other bytes there and nothing worse.
    let code = stream.enqueue(&[], &mut [gpu.as_bytes_mut()], |raw| unsafe {
        match (
            cuda.cuMemcpyWithAttributesAsync,
            cuda.cuMemcpyBatchAsync_v2,
            cuda.cuMemcpyBatchAsync,
        ) {
            (Some(copy), ..) => Some(copy(dst, src, bytes, &mut attributes, raw)),
            (_, Some(copy), _) => {
                Some(copy(&mut dst, &mut src, &mut bytes, 1, &mut attributes, &mut 0, 1, raw))
            }
            (.., old) => old.map(|copy| {
                copy(&mut dst, &mut src, &mut bytes, 1, &mut attributes, &mut 0, 1, &mut 0, raw)
            }),
        }
    })?;
    Ok(code == Some(CUresult::CUDA_SUCCESS))
}
