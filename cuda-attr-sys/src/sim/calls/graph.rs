//! Captures, graphs, and the user objects that they keep alive.

use std::ffi::{c_uint, c_ulonglong, c_void};
use std::sync::Arc;
use std::{ptr, thread};

use crate::sim::Problem;
use crate::sim::schedule::Work;
use crate::sim::state::{Answer, Capture, State, answer, as_pointer, new_handle, require};
use crate::sim::user_object::UserObject;
use crate::{CUstreamCaptureStatus as Status, *};

impl State {
    fn graph(&mut self, handle: usize) -> Answer<Vec<Work>> {
        self.graphs.get(&handle).cloned().ok_or_else(|| self.invalid_handle("graph"))
    }

    fn add_graph<T>(&mut self, graph: Vec<Work>) -> *mut T {
        let handle = new_handle();
        self.graphs.insert(handle, graph);
        as_pointer(handle)
    }

    pub unsafe fn cuStreamIsCapturing(&mut self, stream: CUstream, status: *mut Status) -> Answer {
        let stream = self.stream(stream)?;
        let current = match self.captures.get(&stream) {
            None => Status::CU_STREAM_CAPTURE_STATUS_NONE,
            Some(capture) if capture.invalidated => Status::CU_STREAM_CAPTURE_STATUS_INVALIDATED,
            Some(_) => Status::CU_STREAM_CAPTURE_STATUS_ACTIVE,
        };
        // SAFETY: the real call's contract.
        unsafe { answer(status, current) }
    }

    pub unsafe fn cuThreadExchangeStreamCaptureMode(
        &mut self,
        mode: *mut CUstreamCaptureMode,
    ) -> Answer {
        const GLOBAL: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
        require(!mode.is_null())?;
        let thread = thread::current().id();
        // SAFETY: the real call's contract.
        let new = unsafe { mode.replace(self.capture_modes.remove(&thread).unwrap_or(GLOBAL)) };
        if new != GLOBAL {
            self.capture_modes.insert(thread, new);
        }
        Ok(())
    }

    pub fn cuStreamBeginCapture_v2(
        &mut self,
        stream: CUstream,
        mode: CUstreamCaptureMode,
    ) -> Answer {
        if stream.is_null() || stream == CU_STREAM_LEGACY {
            return Err(CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        }
        let stream = self.running_stream(stream)?;
        let (thread, handle, graph, last) =
            (thread::current().id(), new_handle(), Vec::new(), Vec::new());
        self.captures
            .insert(stream, Capture { mode, thread, invalidated: false, handle, graph, last });
        Ok(())
    }

    pub unsafe fn cuStreamEndCapture(&mut self, stream: CUstream, graph: *mut CUgraph) -> Answer {
        let stream = self.stream(stream)?;
        let capture = self.captures.remove(&stream).ok_or(CUresult::CUDA_ERROR_ILLEGAL_STATE)?;
        if capture.invalidated {
            return Err(CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
        }
        self.graphs.insert(capture.handle, [capture.graph, capture.last].concat());
        // SAFETY: the real call's contract.
        unsafe { answer(graph, as_pointer(capture.handle)) }
    }

    pub unsafe fn cuGraphInstantiateWithFlags(
        &mut self,
        executable: *mut CUgraphExec,
        graph: CUgraph,
        _flags: c_ulonglong,
    ) -> Answer {
        let graph = self.graph(graph.addr())?;
        // SAFETY: the real call's contract.
        unsafe { answer(executable, self.add_graph(graph)) }
    }

    pub fn cuGraphLaunch(&mut self, executable: CUgraphExec, stream: CUstream) -> Answer {
        let stream = self.running_stream(stream)?;
        for work in self.graph(executable.addr())? {
            let mut ranges = work.reads.0.iter().chain(&work.writes.0);
            match ranges.find(|range| self.memory.is_released(range.start)).map(|range| range.start)
            {
                Some(freed) => {
                    let problem = format!("a graph uses {freed:#x}, which has been freed");
                    self.problems.push(Problem::UseAfterFree(problem));
                }
                None => self.enqueue(stream, work),
            }
        }
        Ok(())
    }

    pub fn cuGraphExecDestroy(&mut self, executable: CUgraphExec) -> Answer {
        self.cuGraphDestroy(executable.cast())
    }

    pub fn cuGraphDestroy(&mut self, graph: CUgraph) -> Answer {
        self.graphs.remove(&graph.addr()).map(drop).ok_or_else(|| self.invalid_handle("graph"))
    }

    pub unsafe fn cuStreamGetCaptureInfo_v2(
        &mut self,
        stream: CUstream,
        status: *mut Status,
        id: *mut u64,
        graph: *mut CUgraph,
        dependencies: *mut *const c_void,
        count: *mut usize,
    ) -> Answer {
        let key = self.stream(stream)?;
        // SAFETY: the real call's contract, under which all but the status may be null.
        unsafe {
            if let Some(&Capture { handle, .. }) = self.captures.get(&key) {
                _ = (answer(id, handle as u64), answer(graph, as_pointer(handle)));
                _ = (answer(dependencies, ptr::null()), answer(count, 0));
            }
            self.cuStreamIsCapturing(stream, status)
        }
    }

    pub unsafe fn cuUserObjectCreate(
        &mut self,
        object: *mut CUuserObject,
        data: *mut c_void,
        destroy: CUhostFn,
        references: c_uint,
        flags: c_uint,
    ) -> Answer {
        let is_known = flags == CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC.0;
        require(is_known && references > 0 && !object.is_null())?;
        let destroy = destroy.ok_or(CUresult::CUDA_ERROR_INVALID_VALUE)?;
        let (handle, created) =
            (new_handle(), UserObject { data: data.expose_provenance(), destroy });
        self.user_objects.insert(handle, (Arc::new(created), references));
        // SAFETY: the real call's contract.
        unsafe { answer(object, as_pointer(handle)) }
    }

    pub fn cuUserObjectRelease(&mut self, object: CUuserObject, references: c_uint) -> Answer {
        match self.user_objects.get_mut(&object.addr()) {
            Some((_, held)) if *held > references => *held -= references,
            Some((_, held)) if *held == references => {
                drop(self.user_objects.remove(&object.addr()))
            }
            _ => return Err(self.invalid_handle("user object")),
        }
        Ok(())
    }

    pub fn cuGraphRetainUserObject(
        &mut self,
        graph: CUgraph,
        object: CUuserObject,
        references: c_uint,
        flags: c_uint,
    ) -> Answer {
        let Some(kept) = self.user_objects.get(&object.addr()).map(|kept| Arc::clone(&kept.0))
        else {
            return Err(self.invalid_handle("user object"));
        };
        let capture = self.captures.values_mut().find(|capture| capture.handle == graph.addr());
        let Some(last) =
            capture.map(|capture| &mut capture.last).or(self.graphs.get_mut(&graph.addr()))
        else {
            return Err(self.invalid_handle("graph"));
        };
        // Each launch then ends with work that holds the object.
        let hold = move || _ = Arc::strong_count(&kept);
        last.push(Work { body: Some(Arc::new(hold)), ..Work::default() });
        match flags == CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE.0 {
            true => self.cuUserObjectRelease(object, references),
            false => Ok(()),
        }
    }
}
