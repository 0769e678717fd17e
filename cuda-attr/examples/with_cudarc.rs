//! Runs cudarc's kernels and this crate's copies on each other's memory, across two streams and two threads. This
//! example needs a GPU.

use std::error::Error;
use std::sync::Arc;
use std::thread;

use cuda_attr::cudarc_0_19::{lend, with_view_mut};
use cuda_attr::{
    BlockPool, CopyAttributes, DeviceBuffer, Driver, Geometry, Mover, MoverConfig, Stream,
};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaStream, CudaViewMut, LaunchConfig, PushKernelArg,
};
use cudarc::nvrtc::Ptx;

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const BLOCK: usize = 1024;
const BLOCKS: usize = 512;
const NO_HINTS: CopyAttributes = CopyAttributes::new();

/// Doubles one element for each thread.
const DOUBLE: &str = "
    .version 8.0
    .target sm_50
    .address_size 64
    .visible .entry double(.param .u64 values) {
        .reg .u32 %block, %width, %thread, %value;
        .reg .u64 %address;
        mov.u32 %block, %ctaid.x;
        mov.u32 %width, %ntid.x;
        mov.u32 %thread, %tid.x;
        mad.lo.u32 %thread, %block, %width, %thread;
        ld.param.u64 %address, [values];
        mad.wide.u32 %address, %thread, 4, %address;
        ld.u32 %value, [%address];
        add.u32 %value, %value, %value;
        st.u32 [%address], %value;
        ret;
    }";

fn double(stream: &CudaStream, kernel: &CudaFunction, mut values: CudaViewMut<'_, u32>) -> Result {
    let config = LaunchConfig::for_num_elems(values.len() as u32);
    // SAFETY: the kernel takes one pointer, and there is an element for each thread.
    unsafe { stream.launch_builder(kernel).arg(&mut values).launch(config) }?;
    Ok(())
}

fn chain(compute: &Arc<CudaStream>, kernel: &CudaFunction) -> Result {
    let stream = Stream::try_from(compute)?;
    let device = stream.device();
    let transfer = stream.device().new_stream()?;
    let mover = Mover::new(device, MoverConfig::new())?;
    let values = Vec::from_iter(1..=(BLOCK * BLOCKS) as u32);
    let reversed = Vec::from_iter((0..BLOCKS).map(|block| (block, BLOCKS - 1 - block)));

    // cudarc's kernel writes cudarc's slice. Another thread then lends that slice to a copy on another stream.
    let mut theirs = compute.clone_htod(&values)?;
    double(compute, kernel, theirs.as_view_mut())?;
    let mut ours = device.alloc::<u32>(values.len())?;
    let gather = || {
        transfer.scope(|scope| {
            let source = lend(&scope, theirs.as_view())?;
            source.copy_blocks_to(&mut ours, BLOCK, &reversed, &mover.on(&transfer)?, NO_HINTS)
        })
    };
    thread::scope(|scope| scope.spawn(gather).join()).expect("it does not panic")?;

    // cudarc's kernel writes our buffer. Then we take over cudarc's slice, and copy into it on cudarc's stream.
    with_view_mut(&mut ours, compute, |view| double(compute, kernel, view))??;
    let mut cache = DeviceBuffer::try_from(theirs)?;
    ours.copy_to(&mut cache, &stream)?;

    // That slice becomes a pool, whose blocks are evicted to the host.
    let geometry = Geometry::layer_major(1, BLOCKS, BLOCK);
    let gpu = BlockPool::new(vec![cache], geometry)?;
    let host = BlockPool::new(vec![device.alloc_pinned(values.len())?], geometry)?;
    gpu.copy_to(&host, &reversed, &mover.on(&transfer)?, NO_HINTS)?;
    for (block, expected) in values.chunks(BLOCK).enumerate() {
        let found = host.read_block(block)?;
        assert!(found.layer(0)?.iter().copied().eq(expected.iter().map(|value| 4 * value)));
    }
    Ok(())
}

fn main() -> Result {
    // cudarc panics where there is no driver, so this comes first.
    Driver::load()?.device_count()?;
    let context = CudaContext::new(0)?;
    let kernel = context.load_module(Ptx::from_src(DOUBLE))?.load_function("double")?;
    let run =
        |name, stream| chain(&stream, &kernel).map(|()| println!("{name}: the bytes are right"));
    run("default stream", context.default_stream())?;
    run("per-thread stream", context.per_thread_stream())?;
    run("ordinary stream", context.new_stream()?)
}
