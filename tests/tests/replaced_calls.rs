//! Cases that replace one of the simulator's calls, to see its arguments or to act in its midst.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use cuda_attr::sim::{Config, Fault, Simulator};
use cuda_attr::sys::{CUdevice, CUevent, CUresult, CUstream, Functions};
use cuda_attr::*;

fn with_replaced(
    config: Config,
    replace: impl FnOnce(&mut Functions),
    case: impl FnOnce(&Device, &Simulator) -> Result<()>,
) -> Result<()> {
    let simulator = Simulator::new(config).unwrap();
    let mut functions = simulator.functions();
    replace(&mut functions);
    // SAFETY: the simulator outlives the case, and each replacement does what a driver may.
    case(&unsafe { Driver::from_functions(functions) }?.device(0)?, &simulator)?;
    assert_eq!(simulator.problems(), []);
    Ok(())
}

#[test]
fn of_two_reads_on_one_stream_the_later_is_kept_whichever_reports_last() -> Result<()> {
    type Record = unsafe extern "C" fn(CUevent, CUstream) -> CUresult;
    thread_local! {
        static RECORD: Cell<Option<Record>> = const { Cell::new(None) };
        static MEANWHILE: Cell<Option<Box<dyn FnOnce()>>> = const { Cell::new(None) };
    }
    unsafe extern "C" fn record(event: CUevent, stream: CUstream) -> CUresult {
        // SAFETY: these are the caller's own arguments.
        let code = unsafe { RECORD.get().unwrap()(event, stream) };
        MEANWHILE.take().into_iter().for_each(|run| run());
        code
    }

    let replace = |it: &mut Functions| RECORD.set(it.cuEventRecord.replace(record));
    with_replaced(Config::default(), replace, |device, _| {
        let (stream, mut source) = (device.new_stream()?, device.alloc_pinned::<u8>(1)?);
        source.as_mut_slice()?[0] = 1;
        let (mut source, mut first) = (Rc::new(source), device.alloc(1)?);
        let second = Rc::new(RefCell::new(device.alloc(1)?));
        // This stands for another thread, which overtakes ours just after it has recorded.
        let (from, to, on) = (Rc::clone(&source), Rc::clone(&second), stream.clone());
        MEANWHILE.set(Some(Box::new(move || _ = from.copy_to(&mut to.borrow_mut(), &on).unwrap())));
        source.copy_to(&mut first, &stream)?;
        Rc::get_mut(&mut source).unwrap().as_mut_slice()?[0] = 2;
        assert_eq!(second.borrow().to_vec(&stream)?, [1]);
        Ok(())
    })
}

fn fail_event_waits(functions: &mut Functions) {
    extern "C" fn fail(_: CUevent) -> CUresult {
        CUresult::CUDA_ERROR_UNKNOWN
    }
    functions.cuEventSynchronize = Some(fail);
}

#[test]
fn a_fault_that_only_the_wait_for_the_context_reports_ends_a_scope() -> Result<()> {
    with_replaced(Config::default(), fail_event_waits, |device, simulator| {
        let (stream, mut gpu) = (device.new_stream()?, device.alloc::<u8>(1)?);
        let fault = CUresult::CUDA_ERROR_LAUNCH_FAILED;
        simulator.set_fault(Some(Fault::new(fault).on("cuCtxSynchronize")));
        let ended = stream.scope(|scope| scope.lend(&[1])?.copy_to(&mut gpu, &stream));
        assert_eq!(ended.unwrap_err().code(), Some(fault));
        Ok(())
    })
}

#[test]
fn memory_is_leaked_if_any_one_of_its_readers_is_in_doubt() -> Result<()> {
    for doubtful in 0..3 {
        with_replaced(Config::default(), fail_event_waits, |device, simulator| {
            let source = device.alloc_pinned::<u8>(1)?;
            let mut sinks = [device.alloc(1)?, device.alloc(1)?];
            for sink in &mut sinks {
                source.copy_to(sink, &device.new_stream()?)?;
            }
            let fault = Fault::new(CUresult::CUDA_ERROR_UNKNOWN).on("cuCtxSynchronize");
            simulator.set_fault(Some(fault.after(doubtful)));
            drop(source);
            assert_eq!(simulator.calls("cuMemFreeHost"), u64::from(doubtful == 2));
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn the_oldest_prefetch_is_a_last_resort_and_names_the_device_or_the_host() -> Result<()> {
    thread_local!(static TARGETS: RefCell<Vec<CUdevice>> = RefCell::default());
    extern "C" fn prefetch(_: u64, _: usize, target: CUdevice, _: CUstream) -> CUresult {
        TARGETS.with_borrow_mut(|it| it.push(target));
        CUresult::CUDA_SUCCESS
    }

    for (minor, expected) in [(0, &[1, -1, -1][..]), (2, &[])] {
        let replace = |it: &mut Functions| it.cuMemPrefetchAsync = Some(prefetch);
        with_replaced(Config::new(12, minor).devices(2), replace, |device, _| {
            let memory = device.alloc_managed::<u8>(1)?;
            let places = [Location::Device(1), Location::Host, Location::HostNuma(1)];
            let stream = device.new_stream()?.with_policy(Policy::Compatible);
            stream.prefetch(&places.map(|place| (memory.as_bytes(), place)))?;
            assert_eq!(TARGETS.take(), expected);
            Ok(())
        })?;
    }
    Ok(())
}
