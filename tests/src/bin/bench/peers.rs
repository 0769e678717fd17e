//! Dynamo's and SGLang's own kernels, from the library that `run.sh` builds out of `tests/peers`.

use std::env;
use std::ops::Range;

use cuda_attr::sys::CUstream;
use cuda_attr::{Device, DeviceBuffer, PinnedBuffer, Stream};
use libloading::Library;

use crate::Result;

const TABLE_BYTES: usize = 1 << 20;

/// Each peer, with the ways in which the library can launch it.
pub const PEERS: [(&str, Range<u32>); 2] = [("dynamo", 0..2), ("sglang", 2..8)];

/// `Blocks` in `peers.cu`.
#[repr(C)]
struct Blocks {
    src: u64,
    dst: u64,
    bytes: usize,
    count: usize,
    pairs: *const [usize; 2],
    stream: CUstream,
    pinned: u64,
    device: u64,
}

/// The ways in which the library copies blocks of many layers. The last only evicts blocks that are whole on the
/// host.
pub const LAYER_PEERS: [&str; 3] = ["dynamo", "sglang", "sglang-staged"];

/// `Layers` in `peers.cu`.
#[repr(C)]
pub struct Layers {
    pub bases: [*const u64; 2],
    pub strides: [usize; 2],
    pub layers: usize,
    pub bytes: usize,
    pub count: usize,
    pub pairs: *const [usize; 2],
    pub stream: CUstream,
    pub tables: u64,
    pub staging: u64,
}

pub struct Peers {
    pub prepare_layers: unsafe extern "C" fn(&Layers) -> i32,
    pub copy_layers: unsafe extern "C" fn(u32, &Layers) -> i32,
    copy_blocks: unsafe extern "C" fn(u32, &Blocks) -> i32,
    tables: (PinnedBuffer<u8>, DeviceBuffer<u8>),
}

impl Peers {
    pub fn load(device: &Device) -> Result<Option<Self>> {
        let Some(path) = env::var_os("CUDA_ATTR_PEERS") else {
            eprintln!(
                "dynamo and sglang are absent: `run.sh bench` builds them where there is nvcc"
            );
            return Ok(None);
        };
        let tables = (device.alloc_pinned(TABLE_BYTES)?, device.alloc(TABLE_BYTES)?);
        // SAFETY: this is our own launcher, with these signatures, and it is never unloaded.
        unsafe {
            let library = Box::leak(Box::new(Library::new(path)?));
            Ok(Some(Self {
                prepare_layers: *library.get("prepare_layers")?,
                copy_layers: *library.get("copy_layers")?,
                copy_blocks: *library.get("copy_blocks")?,
                tables,
            }))
        }
    }

    /// # Safety
    ///
    /// The blocks must exist, and the stream must be waited for before the next call.
    pub unsafe fn copy(
        &self,
        way: u32,
        [src, dst]: [u64; 2],
        (bytes, pairs): (usize, &[[usize; 2]]),
        stream: &Stream,
    ) -> Result {
        assert!(pairs.len() * bytes.div_ceil(4096) * 16 <= TABLE_BYTES);
        let (pinned, device) = (self.tables.0.address(), self.tables.1.address());
        let (count, pairs, stream) = (pairs.len(), pairs.as_ptr(), stream.as_raw());
        // SAFETY: the caller's contract, and the tables have room.
        match unsafe {
            (self.copy_blocks)(
                way,
                &Blocks { src, dst, bytes, count, pairs, stream, pinned, device },
            )
        } {
            0 => Ok(()),
            code => Err(format!("way {way} of the peers failed with {code}").into()),
        }
    }
}
