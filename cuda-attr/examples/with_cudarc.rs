//! Copies on cudarc's streams and slices, and a cudarc kernel on what was copied. It needs a GPU.

use std::error::Error;
use std::sync::Arc;

use cuda_attr::raw::{self, Direction};
use cuda_attr::{
    CopyAttributes, Device, Driver, MemoryKind, Mover, MoverConfig, Policy, Queue, Route, Stream,
};
use cudarc::driver::{
    CudaContext, CudaSlice, CudaStream, DevicePtr, DevicePtrMut, LaunchConfig, PushKernelArg,
};
use cudarc::nvrtc::Ptx;

/// The adapter: our copies on a cudarc stream.
///
/// cudarc's `device_ptr` makes the stream wait for a slice's earlier work, and its guard records
/// ours when it drops. So cudarc's own ordering holds, and the raw layer's contract with it.
struct Copies {
    ours: Stream,
    /// Keeps the stream alive for as long as `ours`, which is dropped first.
    theirs: Arc<CudaStream>,
}

impl Copies {
    const WITHIN_DEVICE: Direction = Direction::new(MemoryKind::Device, MemoryKind::Device);

    fn new(device: &Device, theirs: Arc<CudaStream>, policy: Policy) -> cuda_attr::Result<Self> {
        // SAFETY: `theirs` keeps the stream alive.
        let ours = unsafe { Stream::borrow_raw(device, theirs.cu_stream().cast()) }?;
        Ok(Self { ours: ours.with_policy(policy), theirs })
    }

    /// The slice is free on return.
    fn upload(&self, source: &[u32], destination: &mut CudaSlice<u32>) -> cuda_attr::Result<Route> {
        assert_eq!(source.len(), destination.len());
        let (dst, _written) = destination.device_ptr_mut(&self.theirs);
        let direction = Direction::new(MemoryKind::Pageable, MemoryKind::Device);
        let attributes =
            CopyAttributes::new().src_access_order(cuda_attr::AccessOrder::DuringApiCall);
        // SAFETY: the source is needed only during the call, and cudarc orders the destination.
        unsafe {
            raw::copy(
                source.as_ptr() as u64,
                dst,
                size_of_val(source),
                direction,
                &self.ours,
                attributes,
            )
        }
    }

    /// Goes through `mover`, if there is one.
    fn blocks(
        &self,
        source: &CudaSlice<u32>,
        destination: &mut CudaSlice<u32>,
        block_len: usize,
        pairs: &[(usize, usize)],
        mover: Option<&Mover>,
    ) -> cuda_attr::Result<Route> {
        let (from_blocks, to_blocks) = (source.len() / block_len, destination.len() / block_len);
        assert!(pairs.iter().all(|&(from, to)| from < from_blocks && to < to_blocks));
        let (src, _read) = source.device_ptr(&self.theirs);
        let (dst, _written) = destination.device_ptr_mut(&self.theirs);
        let bytes = block_len * size_of::<u32>();
        let address = |base, block| base + (block * bytes) as u64;
        let (srcs, dsts): (Vec<_>, Vec<_>) =
            pairs.iter().map(|&(from, to)| (address(src, from), address(dst, to))).unzip();
        let moved = mover.map(|it| it.on(&self.ours)).transpose()?;
        let queue = moved.as_ref().map_or(&self.ours as &dyn Queue, |it| it);
        let (sizes, attributes) = (vec![bytes; pairs.len()], [CopyAttributes::new()]);
        // SAFETY: the blocks lie in the slices, which cudarc orders and keeps alive.
        unsafe { raw::copy_batch(&srcs, &dsts, &sizes, Self::WITHIN_DEVICE, &queue, &attributes) }
    }
}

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

fn main() -> Result<(), Box<dyn Error>> {
    const BLOCK: usize = 1024;
    const BLOCKS: usize = 512;

    // This comes first because cudarc panics where there is no driver. Both use the primary context.
    let device = Driver::load().and_then(|it| it.device(0)).map_err(|it| it.to_string())?;
    let context = CudaContext::new(0)?;
    let double = context.load_module(Ptx::from_src(DOUBLE))?.load_function("double")?;
    let (compute, mover) = (context.new_stream()?, Mover::new(&device, MoverConfig::new())?);
    let values = Vec::from_iter(1..=(BLOCK * BLOCKS) as u32);
    let reversed: Vec<_> = (0..BLOCKS).map(|block| (block, BLOCKS - 1 - block)).collect();

    let strict = Copies::new(&device, context.default_stream(), Policy::Native)?;
    let refusal = strict.upload(&values, &mut compute.alloc_zeros(values.len())?);
    assert!(matches!(refusal, Err(cuda_attr::Error::LegacyStream { .. })));
    println!("default stream, Policy::Native: {}", refusal.unwrap_err());

    for (name, stream) in
        [("default stream", context.default_stream()), ("own stream", context.new_stream()?)]
    {
        let copies = Copies::new(&device, stream, Policy::Compatible)?;
        let (mut first, mut second) =
            (compute.alloc_zeros(values.len())?, compute.alloc_zeros(values.len())?);
        let uploaded = copies.upload(&values, &mut first)?;
        let batched = copies.blocks(&first, &mut second, BLOCK, &reversed, None)?;
        // SAFETY: the kernel takes one pointer, and there is an element for each thread.
        unsafe {
            compute
                .launch_builder(&double)
                .arg(&mut second)
                .launch(LaunchConfig::for_num_elems(values.len() as u32))
        }?;
        let moved = copies.blocks(&second, &mut first, BLOCK, &reversed, Some(&mover))?;

        let result = compute.clone_dtoh(&first)?;
        compute.synchronize()?;
        assert!(result.iter().zip(&values).all(|(doubled, value)| *doubled == 2 * value));
        println!(
            "{name}: upload ({uploaded}), blocks ({batched}), mover ({moved}); the bytes are right"
        );
    }
    Ok(())
}
