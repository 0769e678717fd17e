//! Streams and events.

use std::ffi::{c_int, c_uint};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::sim::schedule::{Clock, Work};
use crate::sim::state::{Answer, Event, State, Stream, answer, as_pointer, new_handle, require};
use crate::*;

const GREATEST_PRIORITY: c_int = -5;
/// Work that nobody waits for stays queued for this many polls.
const PATIENCE: u32 = 3;

impl State {
    fn event(&mut self, event: CUevent) -> Answer<&mut Event> {
        if !self.events.contains_key(&event.addr()) {
            return Err(self.invalid_handle("event"));
        }
        Ok(self.events.get_mut(&event.addr()).expect("it was just found"))
    }

    /// Events are not simulated inside graphs, so a capturing stream refuses them.
    pub fn running_stream(&mut self, stream: CUstream) -> Answer<usize> {
        let stream = self.stream(stream)?;
        if self.captures.contains_key(&stream) {
            return Err(CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        }
        Ok(stream)
    }

    /// Waiting for a capturing stream, polling it, or freeing memory on it ruins the capture.
    pub fn awaited_stream(&mut self, stream: CUstream) -> Answer<usize> {
        let key = self.stream(stream)?;
        if let Some(capture) = self.captures.get_mut(&key) {
            capture.invalidated = true;
        }
        self.running_stream(stream)
    }

    fn poll(&mut self, clock: &Clock, polls: u32) -> Answer {
        if polls <= PATIENCE && !self.schedule.has_run(clock) {
            return Err(CUresult::CUDA_ERROR_NOT_READY);
        }
        self.schedule.finish(clock).map_err(|_| CUresult::CUDA_ERROR_NOT_READY)
    }

    pub unsafe fn cuCtxGetStreamPriorityRange(
        &mut self,
        least: *mut c_int,
        greatest: *mut c_int,
    ) -> Answer {
        self.current()?;
        // SAFETY: the real call's contract.
        unsafe { answer(least, 0).and(answer(greatest, GREATEST_PRIORITY)) }
    }

    pub unsafe fn cuStreamCreateWithPriority(
        &mut self,
        stream: *mut CUstream,
        flags: c_uint,
        priority: c_int,
    ) -> Answer {
        require(flags <= CUstream_flags::CU_STREAM_NON_BLOCKING.0)?;
        let (handle, device) = (new_handle(), self.current()?);
        let priority = priority.clamp(GREATEST_PRIORITY, 0);
        let is_blocking = flags != CUstream_flags::CU_STREAM_NON_BLOCKING.0;
        self.streams.insert(handle, Stream { device, priority, is_blocking, polls: 0 });
        // SAFETY: the real call's contract.
        unsafe { answer(stream, as_pointer(handle)) }
    }

    pub fn cuStreamDestroy_v2(&mut self, stream: CUstream) -> Answer {
        self.streams.remove(&stream.addr()).ok_or_else(|| self.invalid_handle("stream"))?;
        self.captures.remove(&stream.addr());
        self.schedule.forget_idle(|stream| self.streams.contains_key(&stream));
        Ok(())
    }

    pub unsafe fn cuStreamGetPriority(&mut self, stream: CUstream, priority: *mut c_int) -> Answer {
        let stream = self.stream(stream)?;
        // SAFETY: the real call's contract.
        unsafe { answer(priority, self.streams[&stream].priority) }
    }

    pub unsafe fn cuStreamGetCtx(&mut self, stream: CUstream, context: *mut CUcontext) -> Answer {
        let stream = self.stream(stream)?;
        // SAFETY: the real call's contract.
        unsafe { answer(context, as_pointer(self.contexts[self.streams[&stream].device].handle)) }
    }

    pub fn cuStreamQuery(&mut self, stream: CUstream) -> Answer {
        let key = self.awaited_stream(stream)?;
        let stream = self.streams.get_mut(&key).expect("it was just found");
        stream.polls = stream.polls % (PATIENCE + 1) + 1;
        let polls = stream.polls;
        self.poll(&self.schedule.clock(key), polls)
    }

    pub fn cuStreamSynchronize(&mut self, stream: CUstream) -> Answer {
        let stream = self.awaited_stream(stream)?;
        self.wait_implicitly(stream);
        self.waited_streams = vec![stream];
        self.blocks_until = Some(self.schedule.clock(stream));
        Ok(())
    }

    pub fn cuStreamWaitEvent(&mut self, stream: CUstream, event: CUevent, flags: c_uint) -> Answer {
        require(flags == 0)?;
        let (stream, clock) = (self.running_stream(stream)?, self.event(event)?.clock.clone());
        self.schedule.order_after(stream, &clock);
        Ok(())
    }

    pub unsafe fn cuEventCreate(&mut self, event: *mut CUevent, flags: c_uint) -> Answer {
        let (handle, device) = (new_handle(), self.current()?);
        let timed = flags & CUevent_flags::CU_EVENT_DISABLE_TIMING.0 == 0;
        self.events.insert(
            handle,
            Event { device, timed, stream: None, clock: Clock::new(), time: None, polls: 0 },
        );
        // SAFETY: the real call's contract.
        unsafe { answer(event, as_pointer(handle)) }
    }

    pub fn cuEventDestroy_v2(&mut self, event: CUevent) -> Answer {
        self.events.remove(&event.addr()).map(drop).ok_or_else(|| self.invalid_handle("event"))
    }

    pub fn cuEventRecord(&mut self, event: CUevent, stream: CUstream) -> Answer {
        let stream = self.running_stream(stream)?;
        if self.event(event)?.device != self.streams[&stream].device {
            return Err(self.invalid_handle("event of this stream's context"));
        }
        let time = self.event(event)?.timed.then(Arc::<OnceLock<Instant>>::default);
        if let Some(time) = time.clone() {
            let stamp = move || _ = time.set(Instant::now());
            self.enqueue(stream, Work { body: Some(Arc::new(stamp)), ..Work::default() });
        }
        self.wait_implicitly(stream);
        let clock = self.schedule.clock(stream);
        let event = self.event(event)?;
        event.stream = Some(stream);
        (event.clock, event.time, event.polls) = (clock, time, 0);
        Ok(())
    }

    pub fn cuEventQuery(&mut self, event: CUevent) -> Answer {
        let event = self.event(event)?;
        event.polls = event.polls.saturating_add(1);
        let (clock, polls) = (event.clock.clone(), event.polls);
        self.poll(&clock, polls)
    }

    pub fn cuEventSynchronize(&mut self, event: CUevent) -> Answer {
        self.waited_streams = Vec::from_iter(self.event(event)?.stream);
        self.blocks_until = Some(self.event(event)?.clock.clone());
        Ok(())
    }

    pub unsafe fn cuEventElapsedTime(
        &mut self,
        milliseconds: *mut f32,
        start: CUevent,
        end: CUevent,
    ) -> Answer {
        let mut time = |event| -> Answer<Instant> {
            let time =
                self.event(event)?.time.as_ref().ok_or(CUresult::CUDA_ERROR_INVALID_HANDLE)?;
            time.get().copied().ok_or(CUresult::CUDA_ERROR_NOT_READY)
        };
        let (start, end) = (time(start)?, time(end)?);
        let seconds = (end - start).as_secs_f32() - (start - end).as_secs_f32();
        // SAFETY: the real call's contract.
        unsafe { answer(milliseconds, seconds * 1000.0) }
    }
}
