//! One transfer between a pool in files and a pool in memory.

#![allow(unsafe_code)]

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use super::completion::{DiskCompletion, Outcome};
use super::failures::Failures;
use crate::copy::check::{Shape, ValidatedCopy};
use crate::copy::route::admit;
use crate::copy::{Bases, Endpoint, Placement, QueueTarget, Request, ResolvedCopy, Sides};
use crate::engine::copy::EngineCopy;
use crate::engine::files::{Files, OpenFile};
use crate::engine::follow_up::FollowUps;
use crate::engine::mover::MoverState;
use crate::engine::mover::route::choose_route;
use crate::engine::pool::{BlockClaim, BlockSet, Dependencies, PoolFiles, PoolUse};
use crate::engine::submit::{Extras, submit_to_engine};
use crate::memory::Encoding;
use crate::order::{Access, BufferAccess, Fences, NO_READS, RegistrationBounds, Tracker};
use crate::sync::lock;
use crate::{Error, MemoryKind, Method, Policy, Result, Route, Side, Transfer};

/// It owns no memory of the pools', whose drops wait for it instead.
struct Pending {
    mover: Arc<MoverState>,
    policy: Policy,
    validated: ValidatedCopy<'static>,
    sides: [PoolSide; 2],
    files: Arc<PoolFiles>,
    in_files: Side,
}

/// What a transfer keeps of one pool.
struct PoolSide {
    placement: Placement,
    bounds: RegistrationBounds,
    is_on_host: bool,
    encoding: Option<Encoding>,
    addresses: Vec<u64>,
    layers: Range<usize>,
    replaces: bool,
    failures: Arc<Failures>,
}

/// # Safety
///
/// The copy must keep to the blocks of these sides, and the target must be this mover's.
pub(crate) unsafe fn submit_in_background(
    mover: &Arc<MoverState>,
    validated: &ValidatedCopy<'_>,
    sides: Sides<'_, BlockClaim<'_>>,
    target: QueueTarget<'_>,
) -> Result<Transfer> {
    let (endpoints, claim) = sides.into_parts();
    let mut claim = claim.expect("pools are ordered");
    let (files, in_files) = match claim.uses.each_ref().map(|uses| uses.files) {
        [Some(files), None] => (Arc::clone(files), Side::Source),
        [None, Some(files)] => (Arc::clone(files), Side::Destination),
        _ => return Err(Error::FilePool { why: "is copied only to or from a pool in memory" }),
    };
    let stream = target.stream.enter()?;
    stream.refuse_capture("a file cannot be read or written in one")?;
    claim.require_driver(stream.driver())?;
    // What routing would refuse later is refused now.
    let no_files_yet = Some(Files { side: in_files, files: &[] });
    let copy = EngineCopy {
        files: no_files_yet,
        ..EngineCopy::plain(ResolvedCopy::new(validated, &endpoints, true))
    };
    let facts = target.routing_facts(&stream)?;
    admit(&copy, &facts)?;
    let limits = mover.limits().without_kernels_if(facts.policy == Policy::Plain);
    let size = copy.size(facts.max_pitch);
    if size.bytes > 0 {
        choose_route(&copy, &facts, &limits)?;
    }
    if size.bytes == 0 {
        return Ok(Transfer::new(Route::NOTHING, None, target.device()));
    }
    let used = files.holding(&claim.uses[in_files as usize].wanted.layers);
    files.access[used].iter().try_for_each(|access| access[in_files as usize].clone())?;

    let pending = Pending {
        mover: Arc::clone(mover),
        policy: target.policy,
        validated: validated.to_stored()?,
        sides: [0, 1].map(|side| PoolSide::new(&endpoints[side], &claim.uses[side])),
        files,
        in_files,
    };
    mover.disk_threads.prepare()?;
    let (recorded, queued) = stream.fenced(|| Ok(()))?;
    let work = recorded.map(|()| DiskCompletion::new())?;
    let mut earlier = claim.hand_over(&work)?;
    target.device().engine().follow_ups.add(
        target.stream.raw_stream(),
        &queued,
        Arc::clone(&work) as _,
    );
    earlier.fences.add(queued);
    // SAFETY: the ledgers order the blocks until the work has ended, and the pools wait for that in their drops.
    let run = move |earlier| unsafe { pending.run(earlier) };
    mover.disk_threads.send(earlier, target.device().watcher(), Arc::clone(&work), run);

    let is_staged = !endpoints.iter().any(|place| place.is_on_host);
    let route = Route::NOTHING.then(Route::new(Method::File, 1), is_staged).of_bytes(size.bytes);
    let mut transfer = Transfer::new(route, None, target.device());
    transfer.follow_ups = FollowUps::of_call(work);
    Ok(transfer)
}

impl PoolSide {
    fn new(place: &Endpoint<'_>, uses: &PoolUse<'_>) -> Self {
        Self {
            placement: place.placement,
            bounds: place.bounds,
            is_on_host: place.is_on_host,
            encoding: place.encoding,
            addresses: place.addresses().to_vec(),
            layers: uses.wanted.layers.clone(),
            replaces: uses.replaces,
            failures: Arc::clone(&uses.wanted.ledger.failures),
        }
    }
}

/// The `unsafe` functions need the pools to be alive, and their blocks to be the transfer's after the earlier work.
impl Pending {
    fn pairs(&self) -> &[(usize, usize)] {
        let Shape::Blocks(blocks) = &self.validated.shape else {
            unreachable!("pools copy blocks")
        };
        &blocks.pairs
    }

    unsafe fn run(self, mut earlier: Dependencies) -> Outcome {
        let ([source, destination], [reads, writes]) =
            (&self.sides, BlockSet::of_pairs(self.pairs()));
        let result = earlier.wait().and_then(|()| {
            source.failures.check(reads, &source.layers)?;
            if !destination.replaces {
                destination.failures.check(writes, &destination.layers)?;
            }
            // SAFETY: the earlier work has been waited for, so the blocks are this transfer's, and the caller keeps the
            // pools alive.
            unsafe { self.copy(&mut earlier.fences) }
        });
        match &result {
            Ok(()) => destination.failures.clear(
                writes,
                &destination.layers,
                destination.failures.count(),
            ),
            Err(error) => destination.failures.mark(writes, &destination.layers, error),
        }
        Outcome { result, unfinished: earlier.fences.into_iter().collect() }
    }

    /// Copies the blocks and waits for that. It adds its work on the GPU to `fences`.
    unsafe fn copy(&self, fences: &mut Fences) -> Result<()> {
        let (mover, layers) = (&*self.mover, &self.sides[self.in_files as usize].layers);
        let idle = lock(&mover.disk_threads.streams).pop();
        let stream = idle.map_or_else(|| mover.device.new_stream(), Ok)?;
        let target = QueueTarget {
            stream: &stream,
            policy: self.policy,
            extension: Some(&self.mover),
            may_enter_graph: false,
        };

        let (used, each) = (self.files.holding(layers), self.files.layers_in_each);
        let open = Vec::from_iter(self.files.files[used.clone()].iter().map(OpenFile::new));
        let files = Files {
            files: &Vec::from_iter(layers.clone().map(|layer| &open[layer / each - used.start])),
            side: self.in_files,
        };
        let endpoints = self.sides.each_ref().map(
            |&PoolSide { placement, bounds, is_on_host, encoding, ref addresses, .. }| {
                let bases = Bases::Layers(addresses);
                Endpoint { bounds, is_on_host, encoding, ..Endpoint::new(placement, bases) }
            },
        );
        let mut record = Tracker::new(&mover.device, MemoryKind::Device);
        let access = &mut BufferAccess { reads: NO_READS, writes: slice::from_mut(&mut record) };
        // SAFETY: the copy was validated for these endpoints and files. The caller owns the blocks, and `fences` gets
        // all work that is not waited for here.
        let sent = unsafe {
            submit_to_engine(
                Request::new(&self.validated, &endpoints, Some(access)),
                Extras { files: Some(files), ..Extras::NONE },
                target,
            )
        };
        let arrived = record.wait_for_all();
        fences.extend(record.take_fences());
        lock(&mover.disk_threads.streams).push(stream);
        sent.map_err(|error| self.name_block(error)).and(arrived)
    }

    fn name_block(&self, error: Error) -> Error {
        let Error::File { entry, .. } = error else { return error };
        let (from, to) = self.pairs()[entry];
        Error::FileBlock { block: [from, to][self.in_files as usize], cause: Box::new(error) }
    }
}
