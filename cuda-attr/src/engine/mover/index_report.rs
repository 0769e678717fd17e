//! Carries the news of a bad index on the device from the kernel to the next wait.
//!
//! The kernel writes two words of pinned memory, which `abi.h` describes. The report is listed as a follow-up of the
//! copy's stream, so that a wait which covers the copy reads them.
#![allow(unsafe_code)]

use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use crate::device::StreamId;
use crate::engine::follow_up::{FollowUpItem, Progress, Waiter};
use crate::engine::latch::Latch;
use crate::order::{Fence, Fences, Tracker};
use crate::reclaim::{Releases, Resource, ResourceClass};
use crate::sync::{Mutex, lock};
use crate::{Device, Error, MemoryKind, Result, Side, Stream};

const BYTES: usize = size_of::<[u64; 2]>();

pub(super) struct IndexReport {
    releases: Arc<Releases>,
    address: u64,
    /// It is set once the kernel that may write the words has been enqueued or captured.
    writer: OnceLock<Writer>,
    fault: Mutex<Option<Fault>>,
}

enum Writer {
    Launch(Fence),
    /// The user may launch the graph any number of times, on any stream, until it is destroyed.
    Graph {
        captured_on: StreamId,
        is_destroyed: AtomicBool,
    },
}

struct Fault {
    error: Error,
    is_reported: bool,
}

impl IndexReport {
    pub fn new(device: &Device) -> Result<Arc<Self>> {
        let (releases, class) =
            (device.releases(), ResourceClass::memory(MemoryKind::Pinned, BYTES));
        let memory = match releases.reuse(class..=class) {
            Some(reused) => reused.resource,
            None => device.retry_after_trim(|| {
                Resource::allocate(device.context(), MemoryKind::Pinned, BYTES)
            })?,
        };
        let report = Self {
            releases: Arc::clone(releases),
            address: memory.address(),
            writer: OnceLock::new(),
            fault: Mutex::new(None),
        };
        report.words().iter().for_each(|word| word.store(0, Ordering::Relaxed));
        Ok(Arc::new(report))
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    /// Lists the report on the device. `tracker` must have been given to the copy as memory that it writes, so that it
    /// now holds the copy's fence, or a graph's share.
    pub fn list(self: &Arc<Self>, mut tracker: Tracker, stream: &Stream) {
        let list = &stream.device().engine().follow_ups;
        if let Some(shared_owner) = tracker.shared_owner.take() {
            let captured_on = stream.raw.id();
            self.writer.get_or_init(|| Writer::Graph { captured_on, is_destroyed: false.into() });
            let this = Arc::clone(self);
            shared_owner.leave(
                Some(Fences::default()),
                Some(Box::new(move |_| this.note_graph_destroyed())),
            );
            list.add_for_every_stream(Arc::clone(self) as _);
        } else if let Some(fence) = tracker.take_fences().into_iter().next() {
            self.writer.get_or_init(|| Writer::Launch(fence.clone()));
            list.add(&stream.raw, &fence, Arc::clone(self) as _);
        }
    }

    fn note_graph_destroyed(&self) {
        if let Some(Writer::Graph { is_destroyed, .. }) = self.writer.get() {
            is_destroyed.store(true, Ordering::Release);
        }
    }

    fn words(&self) -> &[AtomicU64; 2] {
        // SAFETY: the pinned memory is ours until the drop, and the driver aligns it. The kernel stores whole words.
        unsafe { &*ptr::with_exposed_provenance(self.address as usize) }
    }

    /// Runs `look` on the fault, after taking in whatever the kernel has written.
    fn with_fault<R>(&self, look: impl FnOnce(Option<&mut Fault>) -> R) -> R {
        let mut fault = lock(&self.fault);
        let take = |word: &AtomicU64| match word.load(Ordering::Acquire) {
            0 => 0,
            _ => word.swap(0, Ordering::AcqRel),
        };
        if let Some(error) = decode(self.words().each_ref().map(take)) {
            *fault = Some(Fault { error, is_reported: false });
        }
        look(fault.as_mut())
    }
}

fn decode([pair, count]: [u64; 2]) -> Option<Error> {
    let low_and_high = |word: u64| (word as u32 as usize, (word >> 32) as usize);
    if count != 0 {
        let (count, len) = low_and_high(count);
        return Some(Error::DeviceCountOutOfRange { count, len });
    }
    let (low, blocks) = low_and_high(pair);
    let side = if low >> 31 == 0 { Side::Source } else { Side::Destination };
    Some(Error::DeviceIndexOutOfRange { side, entry: (low & !(1 << 31)).checked_sub(1)?, blocks })
}

impl FollowUpItem for IndexReport {
    fn latch(&self) -> Option<&Latch> {
        None
    }

    fn wait(&self) {}

    fn result_for(&self, waiter: Waiter) -> Result<()> {
        // A graph may have run on another stream than it was captured on. So the first other stream to wait gets the
        // error too, and the capturing stream still gets it after that.
        let is_bystander = matches!(
            (self.writer.get(), waiter),
            (Some(Writer::Graph { captured_on, .. }), Waiter::Stream(stream)) if stream != *captured_on
        );
        let is_news = self.words().iter().any(|word| word.load(Ordering::Acquire) != 0);
        self.with_fault(|fault| match fault {
            Some(fault) if is_bystander && is_news => Err(fault.error.clone()),
            Some(fault) if !is_bystander && (!fault.is_reported || waiter == Waiter::Call) => {
                fault.is_reported = true;
                Err(fault.error.clone())
            }
            _ => Ok(()),
        })
    }

    fn progress(&self) -> Progress {
        let has_ended = match self.writer.get() {
            Some(Writer::Launch(fence)) => fence.has_completed(),
            Some(Writer::Graph { is_destroyed, .. }) => is_destroyed.load(Ordering::Acquire),
            None => true,
        };
        if !has_ended {
            return Progress::Pending;
        }
        self.with_fault(|fault| match fault {
            Some(Fault { is_reported: false, .. }) => Progress::Failed,
            _ => Progress::Done,
        })
    }
}

impl Drop for IndexReport {
    fn drop(&mut self) {
        let context = &self.releases.context;
        if let Some(Writer::Launch(fence)) = self.writer.get()
            && let Err(failed) = fence.finish("a copy with indices on the device")
            && !failed.report(context)
        {
            return;
        }
        context.driver.report(self.result_for(Waiter::AllStreams));
        let memory =
            Resource::Memory { kind: MemoryKind::Pinned, address: self.address, bytes: BYTES };
        // SAFETY: a launch has finished, and a graph holds a reference to this report for as long as it can run.
        unsafe { self.releases.release(memory, Fences::default()) }
    }
}
