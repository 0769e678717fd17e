//! Turns a call on two pools into a job.

#![allow(unsafe_code)]

use std::sync::{Arc, OnceLock};

use super::countdown::send;
use super::cut::{Cut, PIECE_BYTES};
use super::file_piece::FileSide;
use super::job::Job;
use super::job_copy::{JobCopy, Pair};
use super::memory_copy::Copier;
use super::schedule::{Demand, Kind};
use super::side::{PoolSide, is_in_place};
use super::threads::Reservation;
use super::work::{BackgroundWork, WorkHandle};
use crate::copy::check::{Shape, ValidatedCopy};
use crate::copy::route::{StreamState, admit};
use crate::copy::{Endpoint, QueueTarget, ResolvedCopy};
use crate::engine::copy::EngineCopy;
use crate::engine::files::Files;
use crate::engine::mover::MoverState;
use crate::engine::pool::disk::BlockFault;
use crate::engine::pool::{BlockClaim, BlockSet};
use crate::engine::submit::require_route;
use crate::order::{Access, ActiveStream};
use crate::scratch::make_room;
use crate::{AccessOrder, Error, Method, Result, Route, Side, Transfer};

const MAX_DIRECT_PIECE_BYTES: usize = 4 << 20;
/// A short restore may have to wait at the disk behind this much.
const DIRECT_BYTES_IN_FLIGHT: usize = 32 << 20;
/// This many deferred copies run at once. Each only enqueues its work and waits.
const DEFERRED_DEPTH: usize = 4;

/// Starts a transfer of which at least one pool is in files.
///
/// # Safety
///
/// The copy must keep to the claimed blocks of these endpoints.
pub(crate) unsafe fn submit_with_files(
    validated: &ValidatedCopy<'_>,
    endpoints: &[Endpoint<'_>; 2],
    claim: &mut BlockClaim<'_>,
    target: QueueTarget<'_>,
) -> Result<Transfer> {
    let why = "needs a mover; give the copy `mover.on(&stream)`";
    let mover = MoverState::behind(target).ok_or(Error::FilePool { why })?;
    let (files, side) = match claim.uses.each_ref().map(|uses| uses.files) {
        [Some(files), None] => (Arc::clone(files), Side::Source),
        [None, Some(files)] => (Arc::clone(files), Side::Destination),
        _ => return Err(Error::FilePool { why: "is copied only to or from a pool in memory" }),
    };
    let stream = target.stream.enter()?;
    stream.refuse_capture("a file cannot be read or written in one")?;
    let Some(mut draft) = Draft::check(validated, endpoints, claim, target, &stream, Some(side))?
    else {
        return Ok(Transfer::new(Route::NOTHING, None, target.device()));
    };

    let disk = &draft.sides[side as usize];
    files.require(side, &disk.layers)?;
    let mut blocks = draft.pairs.iter().map(|pair| pair.blocks[side as usize]);
    if let Some(block) =
        disk.keys.as_ref().and_then(|keys| blocks.find(|block| !keys.contains_key(block)))
    {
        return Err(Error::FileBlock { block, cause: Box::new(BlockFault::NoKeyGiven.into()) });
    }
    draft.pairs.sort_unstable_by_key(|pair| pair.blocks[side as usize]);

    let is_staged = !is_in_place(&draft.sides);
    let (piece_bytes, depth) = size_pieces(mover, files.is_direct(), is_staged, draft.bytes);
    let cut = Cut::new(
        draft.pairs.len(),
        disk.layers.len(),
        piece_bytes / disk.row_bytes(),
        files.is_layer_major(),
    );
    let demand =
        Demand { pieces: cut.pieces(), piece_bytes: cut.most_rows() * disk.row_bytes(), depth };
    let route = Route::NOTHING.then(Route::new(Method::File, 1), is_staged);

    let kind = if side == Side::Source { Kind::Read } else { Kind::Write };
    let reservation = mover.disk_threads.queue.reserve(kind, stream.id)?;
    let reservation = reservation.expect("the queue borrows its mover");
    // SAFETY: the caller promises that the copy keeps to the claimed blocks.
    unsafe { draft.start(claim, reservation, demand, route, Some(FileSide { files, side, cut })) }
}

/// The most bytes in a piece of a transfer of this size, and how many pieces may run at once.
fn size_pieces(
    mover: &MoverState,
    is_direct: bool,
    is_staged: bool,
    bytes: usize,
) -> (usize, usize) {
    let (threads, slot_bytes) = (mover.config.worker_threads() + 1, mover.staging.slot_bytes);
    let sized_up_to =
        |most: usize| (bytes / (2 * threads)).clamp(PIECE_BYTES, most).min(slot_bytes);
    if is_direct {
        // A disk is fastest with large requests and several in flight. A thread that waits for it takes no core.
        let piece_bytes = sized_up_to(MAX_DIRECT_PIECE_BYTES);
        return (piece_bytes, (DIRECT_BYTES_IN_FLIGHT / piece_bytes).min(2 * threads));
    }
    // Staged pieces cross the link one after another, and each costs several calls of the driver.
    (sized_up_to(if is_staged { 4 * PIECE_BYTES } else { PIECE_BYTES }), threads)
}

/// Moves a copy between two pools in memory to the background, if it would otherwise block until a job has ended. It
/// returns `None` if the caller is to enqueue the copy as usual.
///
/// # Safety
///
/// The copy must keep to the claimed blocks of these endpoints.
pub(crate) unsafe fn defer_behind_files(
    validated: &ValidatedCopy<'_>,
    endpoints: &[Endpoint<'_>; 2],
    claim: &mut BlockClaim<'_>,
    target: QueueTarget<'_>,
) -> Result<Option<Transfer>> {
    // The owner of foreign memory may rely on the order of the stream, which a deferred copy leaves.
    let is_possible =
        claim.uses.iter().all(|uses| !uses.foreign && !matches!(uses.wanted.blocks, BlockSet::All));
    if !is_possible || !claim.uses.iter().any(|uses| uses.wanted.ledger.has_jobs()) {
        return Ok(None);
    }
    let stream = target.stream.enter()?;
    if target.routing_facts(&stream)?.stream == StreamState::Capturing {
        return Ok(None);
    }
    claim.require_driver(stream.driver())?;
    let Some(awaited) = claim.unfinished_job()? else { return Ok(None) };
    let Some(draft) = Draft::check(validated, endpoints, claim, target, &stream, None)? else {
        return Ok(None);
    };

    // A plain stream has no threads, so it borrows those of the job that it waits for.
    let queue = MoverState::behind(target)
        .map(|mover| Arc::clone(&mover.disk_threads.queue))
        .or(awaited.queue());
    let reservation = queue.map(|queue| queue.reserve(Kind::Deferred, stream.id)).transpose()?;
    let Some(reservation) = reservation.flatten() else { return Ok(None) };
    let demand = Demand { pieces: 1, piece_bytes: PIECE_BYTES, depth: DEFERRED_DEPTH };
    // SAFETY: the caller promises that the copy keeps to the claimed blocks.
    unsafe { draft.start(claim, reservation, demand, Route::new(Method::Deferred, 1), None) }
        .map(Some)
}

/// A copy that has passed every check which does not need its blocks' contents.
struct Draft<'a> {
    target: QueueTarget<'a>,
    stream: &'a ActiveStream<'a>,
    copier: Copier,
    sides: [PoolSide; 2],
    pairs: Vec<Pair>,
    bytes: usize,
}

impl<'a> Draft<'a> {
    /// Refuses now what routing would refuse later. It returns `None` if there is nothing to copy.
    fn check(
        validated: &ValidatedCopy<'_>,
        endpoints: &[Endpoint<'_>; 2],
        claim: &BlockClaim<'_>,
        target: QueueTarget<'a>,
        stream: &'a ActiveStream<'a>,
        in_files: Option<Side>,
    ) -> Result<Option<Self>> {
        claim.require_driver(stream.driver())?;
        let files = in_files.map(|side| Files { side, files: &[] });
        let copy = EngineCopy {
            files,
            ..EngineCopy::plain(ResolvedCopy::new(validated, endpoints, true))
        };
        let facts = target.routing_facts(stream)?;
        admit(&copy, &facts)?;
        let bytes = copy.size(facts.max_pitch).bytes;
        if bytes == 0 {
            return Ok(None);
        }
        require_route(&copy, &facts, target)?;

        let Shape::Blocks(blocks) = &validated.shape else { unreachable!("pools copy blocks") };
        let mut pairs = Vec::new();
        make_room(&mut pairs, blocks.pairs.len())?;
        pairs.extend(
            blocks
                .pairs
                .iter()
                .enumerate()
                .map(|(entry, &blocks)| Pair { entry, blocks: blocks.into() }),
        );
        let copier = Copier {
            device: target.device().clone(),
            mover: MoverState::behind(target).cloned(),
            policy: target.policy,
            // The job's stream is idle, so there is nothing for an early read to pass.
            attributes: validated.attributes.src_access_order(AccessOrder::Stream),
        };
        let sides = [0, 1].map(|side| claim.uses[side].pool.describe(&endpoints[side]));
        Ok(Some(Self { target, stream, copier, sides, pairs, bytes }))
    }

    /// # Safety
    ///
    /// `claim` must be the one that was checked, and must cover the blocks of every pair.
    unsafe fn start(
        self,
        claim: &mut BlockClaim<'_>,
        reservation: Reservation,
        demand: Demand,
        route: Route,
        files: Option<FileSide>,
    ) -> Result<Transfer> {
        let Self { target, stream, copier, sides, pairs, bytes } = self;
        let (recorded, queued) = stream.fenced(|| Ok(()))?;
        let work = recorded.map(|()| BackgroundWork::new(Some(reservation.ticket())))?;
        let mut earlier = claim.hand_over(&work)?;
        target.device().engine().follow_ups.add(
            &target.stream.raw,
            &queued,
            Arc::clone(&work) as _,
        );
        earlier.fences.add(queued);
        sides.iter().enumerate().for_each(|(side, pool)| pool.counters[side].begin());

        let route = route.of_bytes(bytes);
        let handle = WorkHandle::new(Arc::clone(&work), stream.driver());
        let copy = JobCopy { copier, sides, pairs: pairs.into(), awaited: Default::default() };
        let job = Job {
            work,
            reservation,
            demand,
            route,
            copy,
            files,
            watches: Vec::new(),
            progress: OnceLock::new(),
        };
        // SAFETY: the ledgers order the blocks until the work has ended, and the pools wait for that in their drops.
        unsafe { send(job, earlier) };
        Ok(Transfer::in_background(route, handle, target.device()))
    }
}
