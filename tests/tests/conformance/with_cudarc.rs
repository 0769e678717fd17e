//! cudarc's streams and slices. It loads the system's driver by itself.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use cuda_attr::cudarc_0_19::{
    lend, lend_mut, scope_without_waiting, with_view, with_view_mut, with_views,
};
use cuda_attr_tests::graph::Graph;
use cuda_attr_tests::kernels::Kernels;
use cuda_attr_tests::on_system_driver;
use cudarc::driver::{CudaContext, CudaSlice, CudaStream};
use rayon_core::{ThreadPool, ThreadPoolBuilder};

use crate::prelude::*;

type Outcome = std::result::Result<(), Box<dyn std::error::Error + Send + Sync>>;

const LEN: usize = 1 << 16;

/// The streams and the tracking of one case.
struct Setting {
    /// Slices are allocated here.
    home: Arc<CudaStream>,
    /// Their work runs here: on a second stream if cudarc tracks that.
    work: Arc<CudaStream>,
    ours: Stream,
    kernels: Kernels,
}

impl Setting {
    /// Holds up whatever comes next on that stream.
    fn stall(&self, stream: &Stream) {
        self.kernels.stall(stream, Duration::from_millis(15));
    }

    /// A slice of zeros whose copy from `bytes` is queued behind a stall, on this thread's stream.
    fn being_written(
        &self,
        bytes: &CudaSlice<u8>,
    ) -> std::result::Result<CudaSlice<u8>, Box<dyn std::error::Error + Send + Sync>> {
        let mut slice = self.home.alloc_zeros(LEN)?;
        self.home.synchronize()?;
        self.stall(&Stream::try_from(&self.work)?);
        self.work.memcpy_dtod(bytes, &mut slice)?;
        Ok(slice)
    }
}

fn each_setting(case: impl Fn(&Setting, &CudaSlice<u8>) -> Outcome) {
    type Make = fn(&Arc<CudaContext>) -> Arc<CudaStream>;
    let ordinary: Make = |context| context.new_stream().unwrap();
    let (default, per_thread): (Make, Make) =
        (CudaContext::default_stream, CudaContext::per_thread_stream);
    let settings = [
        (default, None, true),
        (per_thread, None, true),
        (ordinary, None, true),
        (default, Some(ordinary), true),
        (per_thread, Some(ordinary), true),
        (ordinary, Some(per_thread), true),
        (default, None, false),
        (per_thread, None, false),
        (ordinary, None, false),
    ];
    for (index, (home, work, tracks)) in settings.into_iter().enumerate() {
        on_system_driver(Config::default(), |_| {
            let context = CudaContext::new(0).unwrap();
            if !tracks {
                // SAFETY: all of cudarc's work then runs on one stream.
                unsafe { context.disable_event_tracking() };
            }
            let (home, device) = (home(&context), Device::try_from(&context).unwrap());
            let work = work.map_or_else(|| Arc::clone(&home), |make| make(&context));
            let bytes = home.clone_htod(&pattern(1, LEN)).unwrap();
            let setting = Setting {
                home,
                work,
                ours: device.new_stream().unwrap(),
                kernels: Kernels::load(&device),
            };
            context.synchronize().unwrap();
            // A failure leaves no other trace of its setting.
            eprint!("{index} ");
            case(&setting, &bytes).unwrap();
            context.synchronize().unwrap();
            assert_eq!(device.driver().take_drop_errors(), []);
        });
    }
}

/// The thread lives on, like a server's worker. Under CUDA 13.0, one that ends with work queued on its
/// per-thread stream can hang in the driver.
fn on_another_thread<R: Send>(body: impl FnOnce() -> R + Send) -> R {
    static WORKER: LazyLock<ThreadPool> =
        LazyLock::new(|| ThreadPoolBuilder::new().num_threads(1).build().unwrap());
    WORKER.install(body)
}

#[test]
fn a_lent_or_moved_slice_comes_after_its_queued_write_on_any_thread() {
    each_setting(|setting, bytes| {
        let (ours, slice) = (&setting.ours, setting.being_written(bytes)?);
        let found =
            on_another_thread(|| ours.scope(|scope| lend(&scope, slice.slice(1..))?.to_vec(ours)))?;
        assert!(found == pattern(1, LEN)[1..]);

        let mut slice = setting.being_written(bytes)?;
        on_another_thread(|| {
            ours.scope(|scope| {
                setting.stall(ours);
                lend_mut(&scope, slice.slice_mut(..8))?.copy_from_slice(&[0; 8], ours)
            })
        })?;
        let found = setting.home.clone_dtoh(&slice)?;
        assert!(found[..8] == [0; 8] && found[8..] == pattern(1, LEN)[8..]);

        let slice = setting.being_written(bytes)?;
        let found = on_another_thread(|| DeviceBuffer::try_from(slice)?.to_vec(ours))?;
        assert!(found == pattern(1, LEN));
        Ok(())
    });
}

#[test]
fn a_moved_slice_is_freed_only_after_our_work_on_its_last_part() {
    each_setting(|setting, bytes| {
        let (ours, mut host) = (&setting.ours, setting.ours.device().alloc_pinned::<u8>(LEN / 2)?);
        let mut whole = DeviceBuffer::try_from(setting.being_written(bytes)?)
            .map_err(|refused| refused.error)?;
        let part = whole.split_off(LEN / 2)?;
        setting.stall(ours);
        setting.stall(ours);
        part.copy_to(&mut host, ours)?;
        drop((whole, part));
        // This takes the same memory over.
        let zeros = setting.home.alloc_zeros::<u8>(LEN)?;
        assert!(host.as_slice()? == &pattern(1, LEN)[LEN / 2..] && zeros.len() == LEN);
        Ok(())
    });
}

#[test]
fn their_work_on_a_view_is_ordered_with_ours_on_any_thread() {
    each_setting(|setting, bytes| {
        let Setting { home, work, ours, .. } = setting;
        let (mut buffer, theirs) = (ours.device().alloc::<u8>(LEN)?, Stream::try_from(work)?);
        // A view may go to another thread only if cudarc is left to order its streams.
        let tracks = home.context().is_event_tracking();
        with_view_mut(&mut buffer, home, |mut view| {
            let mut write = || {
                setting.stall(&theirs);
                work.memcpy_dtod(bytes, &mut view)
            };
            if tracks { on_another_thread(write) } else { write() }
        })??;
        assert!(buffer.to_vec(ours)? == pattern(1, LEN));

        setting.stall(ours);
        buffer.copy_from_slice(&pattern(2, LEN), ours)?;
        let found = with_view(&buffer, home, |view| {
            let read = || work.clone_dtoh(&view);
            if tracks { on_another_thread(read) } else { read() }
        })??;
        assert!(found == pattern(2, LEN));
        Ok(())
    });
}

#[test]
fn what_cannot_be_shared_is_refused_and_nothing_is_lost() -> Outcome {
    on_system_driver(Config::default(), |_| {
        let theirs = CudaContext::new(0)?.new_stream()?;
        let (stream, slice) = (Stream::try_from(&theirs)?, theirs.clone_htod(&[7_u8; 4])?);
        let pinned = stream.device().alloc_pinned::<u8>(4)?;
        assert_error!(with_view(&pinned, &theirs, |_| ()), Error::WrongMemoryKind { .. });
        let narrow = stream.device().alloc::<u8>(4)?;
        let converted = narrow.converted::<f32>()?;
        assert_error!(with_view(&converted, &theirs, |_| ()), Error::CannotConvert { .. });
        let mut back = None;
        Graph::capture(&stream, || {
            let refused = DeviceBuffer::try_from(slice).expect_err("its stream is capturing");
            assert!(matches!(refused.error, Error::Capturing { .. }));
            back = Some(refused.value);
            Ok(())
        })?;
        assert_eq!(theirs.clone_dtoh(&back.unwrap())?, [7; 4]);
        Ok(())
    })
}

#[test]
fn work_on_a_fork_that_is_dropped_inside_a_view_is_still_waited_for() -> Outcome {
    on_system_driver(Config::default(), |_| {
        let context = CudaContext::new(0)?;
        let (home, device) = (context.default_stream(), Device::try_from(&context)?);
        let (ours, kernels) = (device.new_stream()?, Kernels::load(&device));
        let (bytes, mut buffer) = (home.clone_htod(&pattern(1, LEN))?, device.alloc::<u8>(LEN)?);
        home.synchronize()?;
        with_view_mut(&mut buffer, &home, |mut view| -> Outcome {
            let fork = home.fork()?;
            kernels.stall(&Stream::try_from(&fork)?, Duration::from_millis(15));
            Ok(fork.memcpy_dtod(&bytes, &mut view)?)
        })??;
        assert!(buffer.to_vec(&ours)? == pattern(1, LEN));
        Ok(())
    })
}

#[test]
fn a_capture_does_not_free_the_slice_that_an_earlier_graph_held() -> Outcome {
    on_system_driver(Config::default(), |_| {
        let theirs = CudaContext::new(0)?.new_stream()?;
        let stream = Stream::try_from(&theirs)?;
        let (device, row) = (stream.device(), Layout::contiguous(&[4])?);
        let mover = Mover::new(device, MoverConfig::new())?;
        // SAFETY: no graph is launched.
        let queue = unsafe { mover.on(&stream)?.capturable() };
        let mut ours = device.alloc::<u8>(8)?;
        let slice = DeviceBuffer::try_from(theirs.clone_htod(&[7_u8; 4])?)
            .map_err(|refused| refused.error)?;
        let earlier = Graph::capture(&stream, || {
            slice.copy_strided_to(&mut ours, row, row, &queue, NONE).map(drop)
        })?;
        drop((slice, earlier));
        // The capture ends with an error if it is ruined.
        Graph::capture(&stream, || {
            drop((device.alloc::<u8>(1)?, Plan::blocks(&ours, &ours, 4, &[(0, 1)], &queue, NONE)?));
            ours.copy_strided_within(row, Layout::new(&[4], &[1], 4)?, &queue, NONE).map(drop)
        })?;
        device.synchronize()?;
        Ok(theirs.context().check_err()?)
    })
}

#[test]
#[ignore = "needs a GPU"]
fn our_handles_keep_a_context_of_their_own_alive() -> Outcome {
    let theirs = CudaContext::new(0)?.new_stream()?;
    let stream = Stream::try_from(&theirs)?;
    let other = CudaContext::new_non_primary(0, 0)?.new_stream()?;
    let (apart, slice) = (Stream::try_from(&other)?, other.clone_htod(&[9_u8; 4])?);
    assert_error!(
        with_view(&apart.device().alloc::<u8>(4)?, &theirs, |_| ()),
        Error::WrongContext { .. }
    );
    assert_eq!(stream.scope(|scope| lend(&scope, slice.as_view())?.to_vec(&stream))?, [9; 4]);
    let buffer = DeviceBuffer::try_from(slice).map_err(|refused| refused.error)?;
    drop(other);
    assert_eq!(buffer.to_vec(&apart)?, [9; 4]);
    Ok(())
}

#[test]
fn cudarcs_later_work_and_its_free_come_after_a_loan_that_does_not_wait() {
    each_setting(|setting, bytes| {
        let (ours, mut host) = (&setting.ours, setting.ours.device().alloc_pinned::<u8>(LEN)?);
        for frees in [false, true] {
            let mut slice = setting.being_written(bytes)?;
            setting.stall(ours);
            on_another_thread(|| {
                scope_without_waiting(ours, |scope| {
                    lend(&scope, slice.as_view())?.copy_to(&mut host, ours)
                })
            })?;
            if frees {
                drop(slice);
                slice = setting.home.alloc_zeros(LEN)?;
            }
            setting.work.memset_zeros(&mut slice)?;
            assert!(host.as_slice()? == pattern(1, LEN));
        }

        let mut slice = setting.being_written(bytes)?;
        host.as_mut_slice()?.copy_from_slice(&pattern(2, LEN));
        setting.stall(ours);
        scope_without_waiting(ours, |scope| {
            host.copy_to(&mut lend_mut(&scope, slice.as_view_mut())?, ours)
        })?;
        let found = setting.work.clone_dtoh(&slice)?;
        setting.work.synchronize()?;
        assert!(found == pattern(2, LEN));
        Ok(())
    });
}

#[test]
fn only_a_scope_without_waiting_ends_before_its_copy_and_only_for_cudarcs_slices() {
    on_system_driver(Config::default(), |simulator| {
        let theirs = CudaContext::new(0).unwrap().new_stream().unwrap();
        let (slice, ours) =
            (theirs.clone_htod(&[1_u8; 8]).unwrap(), Stream::try_from(&theirs).unwrap());
        let (mut gpu, mut found) = (ours.device().alloc::<u8>(8).unwrap(), [0; 8]);
        let waits = || {
            simulator.map(|simulator| {
                simulator.calls("cuEventSynchronize") + simulator.calls("cuStreamSynchronize")
            })
        };
        let before = waits();
        scope_without_waiting(&ours, |scope| {
            lend(&scope, slice.as_view())?.copy_to(&mut gpu, &ours)
        })
        .unwrap();
        assert_eq!(waits(), before);
        ours.scope(|scope| lend(&scope, slice.as_view())?.copy_to(&mut gpu, &ours)).unwrap();
        assert_eq!(waits(), before.map(|count| count + 2));
        scope_without_waiting(&ours, |scope| gpu.copy_to(&mut scope.lend_mut(&mut found)?, &ours))
            .unwrap();
        assert_eq!(found, [1; 8]);
    });
}

#[test]
fn a_pool_and_then_a_buffer_give_a_slice_back_after_their_work() {
    each_setting(|setting, bytes| {
        let (ours, buffer) = (
            &setting.ours,
            DeviceBuffer::try_from(setting.being_written(bytes)?).map_err(Error::from)?,
        );
        let (address, pool) =
            (buffer.address(), BlockPool::new(vec![buffer], Geometry::layer_major(1, 2, LEN / 2))?);
        setting.stall(ours);
        pool.copy_to(&pool, &[(0, 1)], ours, NONE)?;
        let bytes = pool.into_buffers()?.remove(0).cast::<u32>()?;
        let refused = CudaSlice::try_from(bytes).unwrap_err();
        assert!(matches!(refused.error, Error::CannotGiveBack { .. }));
        let slice = CudaSlice::try_from(refused.value.cast::<u8>()?)?;
        let found = setting.work.clone_dtoh(&slice)?;
        setting.work.synchronize()?;
        assert!(found == pattern(1, LEN / 2).repeat(2));

        let mut again = DeviceBuffer::try_from(slice).map_err(Error::from)?;
        assert_eq!(again.address(), address);
        for buffer in [again.split_off(8)?, again, ours.device().alloc(8)?] {
            assert_error!(
            CudaSlice::try_from(buffer).map_err(Error::from),
            Error::CannotGiveBack { why, .. } if why.contains("`weights::load_into`")
            );
        }
        Ok(())
    });
}

#[test]
fn several_buffers_are_ordered_around_one_call_of_cudarcs_on_any_stream() {
    each_setting(|setting, _| {
        let (ours, home, device) =
            (&setting.ours, Stream::try_from(&setting.home)?, setting.ours.device());
        let (mut source, mut destination) = (device.alloc::<u8>(LEN)?, device.alloc::<u8>(LEN)?);
        for (seed, theirs) in [(2, &setting.home), (3, &setting.work)] {
            setting.stall(ours);
            source.copy_from_slice(&pattern(seed, LEN), ours)?;
            with_views(&home, |views| {
                let (from, mut to) = (views.read(&source)?, views.write(&mut destination)?);
                setting.stall(&home);
                Ok(theirs.memcpy_dtod(&from, &mut to))
            })??;
            source.fill(0, ours)?;
            assert!(destination.to_vec(ours)? == pattern(seed, LEN));
        }
        let host = device.alloc_pinned::<u8>(1)?;
        assert_error!(
            with_views(&home, |views| views.read(&host).map(drop)),
            Error::WrongMemoryKind { .. }
        );
        assert_error!(with_views(ours, |_| Ok(())), Error::NotCudarcStream);
        Ok(())
    });
}

#[test]
fn a_slice_is_not_given_back_while_a_graph_uses_it() -> Outcome {
    on_system_driver(Config::default(), |_| {
        let theirs = CudaContext::new(0)?.new_stream()?;
        let buffer = DeviceBuffer::try_from(theirs.clone_htod(&[7_u8; 4])?)?;
        let (device, mut copy) = (buffer.device().clone(), buffer.device().alloc(4)?);
        let (stream, mover) = (device.new_stream()?, Mover::new(&device, MoverConfig::new())?);
        // SAFETY: the graph is never launched.
        let queue = unsafe { mover.on(&stream)?.capturable() };
        let _graph = Graph::capture(&stream, || buffer.copy_to(&mut copy, &queue).map(drop))?;
        let refused = cudarc::driver::CudaSlice::try_from(buffer).expect_err("the graph has it");
        assert!(matches!(refused.error, Error::CannotGiveBack { .. }));
        Ok(())
    })
}
