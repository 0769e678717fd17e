//! Polling, waiting, timing and awaiting.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_lite::future::block_on;

#[cfg(feature = "engine")]
use crate::block_pools::{gpu_pool, host_pool};
use crate::prelude::*;

/// Long enough that a busy test machine still gets to look before it is over.
const LONG: Duration = Duration::from_millis(400);
const FOR_EVER: Duration = Duration::from_secs(60);

fn one_rig(case: impl FnOnce(&Rig) -> Result<()>) {
    cuda_attr_tests::one_rig(|rig| {
        case(rig)?;
        // A waiting thread lets go of its event a moment after it has woken the task.
        std::thread::sleep(LONG / 4);
        Ok(())
    });
}

struct Signal(usize, Sender<usize>);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.1.send(self.0).unwrap();
    }
}

fn poll(future: &mut Completion, id: usize, woken: &Sender<usize>) -> Poll<Result<()>> {
    let waker = Waker::from(Arc::new(Signal(id, woken.clone())));
    Pin::new(future).poll(&mut Context::from_waker(&waker))
}

#[test]
fn an_event_can_be_polled_waited_for_and_timed() {
    one_rig(|rig| {
        let (stream, other) = (rig.stream()?, rig.stream()?);
        let start = stream.record_event()?;
        start.synchronize()?;
        rig.kernels.stall(&stream, LONG);
        let end = stream.record_event()?;
        other.wait_event(&end)?;
        let after = other.record_event()?;
        assert!(!end.is_complete()? && !after.wait_timeout(Duration::from_millis(5))?);
        assert!(after.wait_timeout(Duration::MAX)? && end.is_complete()?);
        assert!((LONG * 9 / 10..FOR_EVER).contains(&end.duration_since(&start)?));
        assert_eq!(start.duration_since(&end)?, Duration::ZERO);
        Ok(())
    });
}

#[test]
fn awaiting_wakes_each_task_in_its_turn_without_polling() {
    one_rig(|rig| {
        let (stream, (sender, woken)) = (rig.stream()?, mpsc::channel());
        let mut futures = Vec::new();
        for _ in 0..2 {
            rig.kernels.stall(&stream, LONG * (futures.len() as u32 + 1));
            futures.push(stream.record_event()?.into_future());
        }
        // The later event is awaited first, and must not hold the earlier one up.
        assert!(poll(&mut futures[1], 1, &sender).is_pending());
        std::thread::sleep(Duration::from_millis(20));
        assert!(
            poll(&mut futures[0], 9, &sender).is_pending()
                && poll(&mut futures[0], 0, &sender).is_pending()
        );
        assert_eq!(woken.recv_timeout(FOR_EVER), Ok(0));
        assert!(poll(&mut futures[1], 1, &sender).is_pending());
        assert_eq!(woken.recv_timeout(FOR_EVER), Ok(1));
        assert!(futures.iter_mut().all(|future| poll(future, 9, &sender) == Poll::Ready(Ok(()))));
        assert!(
            rig.driver.simulator().is_none_or(|simulator| simulator.calls("cuEventQuery") == 2)
        );
        Ok(())
    });
}

#[test]
fn a_cancelled_future_is_harmless_and_a_borrowed_event_can_be_awaited() {
    one_rig(|rig| {
        let (stream, (sender, woken)) = (rig.stream()?, mpsc::channel());
        rig.kernels.stall(&stream, LONG);
        let (owned, doomed) = (stream.record_event()?, stream.record_event()?);
        // SAFETY: each event outlives its future.
        let [kept, borrowed] = [&owned, &doomed]
            .map(|event| unsafe { Event::borrow_raw(&rig.device, event.as_raw()) });
        for event in [owned.clone(), borrowed] {
            assert!(poll(&mut event.into_future(), 0, &sender).is_pending());
        }
        drop(doomed);
        block_on(kept.into_future())?;
        assert!(owned.is_complete()?);
        drop(sender);
        assert!(woken.recv().is_err());
        Ok(())
    });
}

#[test]
fn a_waker_may_drop_buffers() {
    struct Owner {
        _buffer: DeviceBuffer<u8>,
        _dropped: Sender<()>,
    }
    impl Wake for Owner {
        fn wake(self: Arc<Self>) {}
    }
    one_rig(|rig| {
        let (stream, _buffer, (_dropped, dropped)) =
            (rig.stream()?, rig.device.alloc(8)?, mpsc::channel());
        rig.kernels.stall(&stream, LONG);
        let mut future = stream.record_event()?.into_future();
        let waker = Waker::from(Arc::new(Owner { _buffer, _dropped }));
        assert!(Pin::new(&mut future).poll(&mut Context::from_waker(&waker)).is_pending());
        drop(waker);
        assert!(dropped.recv().is_err());
        block_on(future)
    });
}

#[test]
fn a_waker_whose_panic_panics_again_strands_no_other_task() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            std::panic::resume_unwind(Box::new(Bomb));
        }
    }
    struct Broken;
    impl Wake for Broken {
        fn wake(self: Arc<Self>) {
            std::panic::resume_unwind(Box::new(Bomb));
        }
    }
    one_rig(|rig| {
        let (stream, (sender, woken)) = (rig.stream()?, mpsc::channel());
        rig.kernels.stall(&stream, LONG);
        let [mut first, mut second] =
            [stream.record_event()?, stream.record_event()?].map(Event::into_future);
        let broken = Waker::from(Arc::new(Broken));
        assert!(Pin::new(&mut first).poll(&mut Context::from_waker(&broken)).is_pending());
        assert!(poll(&mut second, 1, &sender).is_pending());
        assert_eq!(woken.recv_timeout(10 * LONG), Ok(1));
        Ok(())
    });
}

/// Says on which thread it was woken.
struct Whereabouts(Sender<std::thread::ThreadId>);

impl Wake for Whereabouts {
    fn wake(self: Arc<Self>) {
        self.0.send(std::thread::current().id()).unwrap();
    }
}

#[test]
fn five_threads_serve_any_number_of_streams_and_a_slow_one_delays_no_other() {
    one_rig(|rig| {
        let (sender, woken) = mpsc::channel();
        let waker = Waker::from(Arc::new(Whereabouts(sender)));
        let watch = |stream: &Stream| -> Result<Completion> {
            let mut future = stream.record_event()?.into_future();
            assert!(Pin::new(&mut future).poll(&mut Context::from_waker(&waker)).is_pending());
            Ok(future)
        };
        let (quick, mut threads) = (rig.stream()?, std::collections::HashSet::new());
        let mut in_turn = |rounds| -> Result<()> {
            for _ in 0..rounds {
                let gate = rig.gate(&quick)?;
                let _future = watch(&quick)?;
                gate.open();
                threads.insert(woken.recv_timeout(10 * LONG).unwrap());
            }
            Ok(())
        };
        in_turn(50)?;
        // Streams share hardware queues, so only a few slow ones are there while the quick one runs.
        let (slow, mut futures) = (rig.gate(&rig.stream()?)?, Vec::new());
        for count in [6, 200] {
            for _ in 0..count {
                let stream = rig.stream()?;
                stream.wait_event(&slow.passed)?;
                futures.push(watch(&stream)?);
            }
            slow.passes("a quick stream", || in_turn(if count == 6 { 3 } else { 0 }));
        }
        slow.open();
        threads.extend(futures.iter().map(|_| woken.recv_timeout(FOR_EVER).unwrap()));
        assert!(threads.len() <= 5, "{} threads", threads.len());
        Ok(())
    });
}

#[cfg(feature = "engine")]
#[test]
fn a_transfer_is_not_held_up_by_a_later_one_that_was_awaited_first() {
    one_rig(|rig| {
        let (host, stream) = (host_pool(rig, 1, 2, 8)?, rig.stream()?);
        let gpu = gpu_pool(rig, 1, Geometry::layer_major(1, 2, 8), 16)?;
        let (first_gate, (sender, woken)) = (rig.gate(&stream)?, mpsc::channel());
        let mut earlier = host.copy_to(&gpu, &[(0, 0)], &stream, NONE)?.into_future();
        let second_gate = rig.gate(&stream)?;
        let mut later = host.copy_to(&gpu, &[(1, 1)], &stream, NONE)?.into_future();
        assert!(poll(&mut later, 2, &sender).is_pending());
        assert!(poll(&mut earlier, 1, &sender).is_pending());
        first_gate.open();
        assert_eq!(second_gate.passes("the earlier", || Ok(woken.recv_timeout(FOR_EVER))), Ok(1));
        Ok(())
    });
}

#[test]
fn cancelled_futures_let_go_of_their_events_and_wakers() {
    simulated(Config::default(), |rig, simulator| {
        let (gate, (sender, woken)) = (rig.gate(&rig.stream()?)?, mpsc::channel());
        let mut first = gate.passed.clone().into_future();
        assert!(poll(&mut first, 0, &sender).is_pending());
        let before = simulator.live_resources();
        for _ in 0..100 {
            assert!(poll(&mut gate.stream.record_event()?.into_future(), 0, &sender).is_pending());
        }
        drop((sender, first));
        assert!(woken.recv().is_err() && simulator.live_resources() == before);
        drop(gate);
        std::thread::sleep(LONG / 4);
        Ok(())
    });
}

#[cfg(feature = "engine")]
#[test]
fn the_thread_that_polls_a_transfer_sleeps_between_polls() {
    simulated(Config::default(), |rig, simulator| {
        let (pool, gpu) =
            (host_pool(rig, 1, 2, 8)?, gpu_pool(rig, 1, Geometry::layer_major(1, 2, 8), 16)?);
        let gate = rig.gate(&rig.stream()?)?;
        let mut future = pool.copy_to(&gpu, &[(0, 0)], &gate.stream, NONE)?.into_future();
        let (start, before) = (std::time::Instant::now(), simulator.calls("cuEventQuery"));
        assert!(poll(&mut future, 0, &mpsc::channel().0).is_pending());
        std::thread::sleep(Duration::from_millis(10));
        // A busy machine only lowers the count.
        let polls = simulator.calls("cuEventQuery") - before;
        assert!(u128::from(polls) <= 2 + start.elapsed().as_micros() / 20, "{polls} polls");
        Ok(())
    });
}
