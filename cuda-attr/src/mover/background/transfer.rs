//! One transfer between a pool in files and a pool in memory.

#![allow(unsafe_code)]

use std::ops::{ControlFlow, Range};
use std::slice;
use std::sync::Arc;

use crate::copy::Placement;
use crate::copy::check::{Checked, Shape};
use crate::copy::exec::Located;
use crate::copy::queue::Target;
use crate::copy::route::{self, CopySize};
use crate::copy::side::{Bases, Place};
use crate::copy::sides::Sides;
use crate::copy::staging::Files;
use crate::copy::submit;
use crate::device::{Fences, FollowUps, HostWork, Outcome};
use crate::file::OpenFile;
use crate::memory::{BlockSet, Claim, Earlier, Failures, PoolFiles, Uses};
use crate::mover::MoverCore;
use crate::mover::route::choose;
use crate::number::Conversion;
use crate::stream::{Access, Buffers, NOTHING, Seams, Tracker};
use crate::sync::lock;
use crate::{Error, MemoryKind, Method, Policy, Result, Route, Side, Transfer};

/// It owns no memory of the pools', whose drops wait for it instead.
struct Pending {
    mover: Arc<MoverCore>,
    policy: Policy,
    checked: Checked<'static>,
    sides: [PoolSide; 2],
    files: Arc<PoolFiles>,
    in_files: Side,
}

/// What a transfer keeps of one pool.
struct PoolSide {
    placement: Placement,
    seams: Seams,
    is_on_host: bool,
    conversion: Option<Conversion>,
    addresses: Vec<u64>,
    layers: Range<usize>,
    replaces: bool,
    failures: Arc<Failures>,
}

/// # Safety
///
/// The copy must keep to the blocks of these sides, and the target must be this mover's.
pub(in crate::mover) unsafe fn submit(
    mover: &MoverCore,
    checked: &Checked<'_>,
    sides: Sides<'_, Claim<'_>>,
    target: Target<'_>,
) -> Result<Transfer> {
    let (mut claim, places) = (sides.access.expect("pools are ordered"), sides.places);
    let (files, in_files) = match claim.uses.each_ref().map(|uses| uses.files) {
        [Some(files), None] => (Arc::clone(files), Side::Source),
        [None, Some(files)] => (Arc::clone(files), Side::Destination),
        _ => return Err(Error::FilePool { why: "is copied only to or from a pool in memory" }),
    };
    let stream = target.stream.enter()?;
    stream.refuse_capture("a file cannot be read or written in one")?;
    claim.require_driver(stream.driver())?;
    // What routing would refuse later is refused now.
    let (copy, on) = (Located::new(checked, &places, true), submit::capabilities(&stream, target)?);
    let size = CopySize::of(&copy, on.max_pitch);
    route::admit(&copy, &on).and_then(|()| choose(&copy, size, &on, &mover.limits()))?;
    if size.bytes == 0 {
        return Ok(Transfer::new(Route::NOTHING, None, target.device()));
    }
    let used = files.holding(&claim.uses[in_files as usize].wanted.layers);
    files.access[used].iter().try_for_each(|access| access[in_files as usize].clone())?;

    let pending = Pending {
        mover: mover.this.upgrade().expect("the caller borrows the mover"),
        policy: target.policy,
        checked: checked.to_stored()?,
        sides: [0, 1].map(|side| PoolSide::new(&places[side], &claim.uses[side])),
        files,
        in_files,
    };
    mover.couriers.prepare()?;
    let (recorded, queued) = stream.fenced(|| Ok(()))?;
    let work = recorded.map(|()| HostWork::new())?;
    let mut earlier = claim.hand_over(&work)?;
    target.device().follow_ups().add(target.stream.raw_stream(), &queued, Arc::clone(&work) as _);
    earlier.fences.add(queued);
    // SAFETY: the ledgers order the blocks until the work has ended, and the pools wait for that in their drops.
    let run = move |earlier| unsafe { pending.run(earlier) };
    mover.couriers.send(earlier, target.device().watcher(), Arc::clone(&work), run);

    let is_staged = !places.iter().any(|place| place.is_on_host);
    let route = Route::NOTHING.then(Route::new(Method::File, 1), is_staged).of_bytes(size.bytes);
    let mut transfer = Transfer::new(route, None, target.device());
    transfer.follow_ups = FollowUps::of_call(work);
    Ok(transfer)
}

impl PoolSide {
    fn new(place: &Place<'_>, uses: &Uses<'_>) -> Self {
        Self {
            placement: place.placement,
            seams: place.seams,
            is_on_host: place.is_on_host,
            conversion: place.conversion,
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
        let Shape::Blocks(blocks) = &self.checked.shape else { unreachable!("pools copy blocks") };
        &blocks.pairs
    }

    unsafe fn run(self, mut earlier: Earlier) -> Outcome {
        let ([source, destination], [reads, writes]) =
            (&self.sides, BlockSet::of_pairs(self.pairs()));
        let result = earlier.wait().and_then(|()| {
            source.failures.check(reads, &source.layers)?;
            if !destination.replaces {
                destination.failures.check(writes, &destination.layers)?;
            }
            // SAFETY: the caller's contract.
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
        let idle = lock(&mover.couriers.streams).pop();
        let stream = idle.map_or_else(|| mover.device.new_stream(), Ok)?;
        let target = Target {
            stream: &stream,
            policy: self.policy,
            accelerator: Some(mover),
            may_enter_graph: false,
        };

        let (used, each) = (self.files.holding(layers), self.files.layers_in_each);
        let open = Vec::from_iter(self.files.files[used.clone()].iter().map(OpenFile::new));
        let files = Files {
            files: &Vec::from_iter(layers.clone().map(|layer| &open[layer / each - used.start])),
            starts: &self.sides[self.in_files as usize].addresses,
            progress: &|_| ControlFlow::Continue(()),
        };
        let places = self.sides.each_ref().map(
            |&PoolSide { placement, seams, is_on_host, conversion, ref addresses, .. }| {
                let bases = if placement == Placement::File {
                    Bases::Files(&files)
                } else {
                    Bases::Layers(addresses)
                };
                Place { seams, is_on_host, conversion, ..Place::new(placement, bases) }
            },
        );
        let mut record = Tracker::new(&mover.device, MemoryKind::Device);
        let access = &mut Buffers { reads: NOTHING, writes: slice::from_mut(&mut record) };
        // SAFETY: the caller's contract, and `fences` gets all work that is not waited for here.
        let sent = unsafe { submit::submit(&self.checked, &places, Some(access), None, target) };
        let arrived = record.wait_for_all();
        fences.extend(record.take_fences());
        lock(&mover.couriers.streams).push(stream);
        sent.map_err(|error| self.name_block(error)).and(arrived)
    }

    fn name_block(&self, error: Error) -> Error {
        let Error::File { entry, .. } = error else { return error };
        let (from, to) = self.pairs()[entry];
        Error::FileBlock { block: [from, to][self.in_files as usize], cause: Box::new(error) }
    }
}
