//! How a mover plugs into a copy: it routes it, and carries out the way that it chose.

#![allow(unsafe_code)]

use std::sync::Arc;

use super::abi::Job;
use super::launch::NO_DESCRIPTORS;
use super::ring::copy_through_ring;
use super::route::{Limits, RingWay, Way, choose, prefers_strided_kernels};
use super::table::Table;
use super::{MoverCore, background, graph, split, staging};
use crate::copy::accelerator::{Accelerator, Prepared, Submit};
use crate::copy::check::Checked;
use crate::copy::exec::{DriverCalls, Executor, Located, Steps};
use crate::copy::queue::Target;
use crate::copy::route::{Capabilities, CopySize, fallback_reason};
use crate::copy::sides::Sides;
use crate::copy::staging::Staging;
use crate::memory::Claim;
use crate::stream::{Keeper, Tracked};
use crate::{Error, Method, Result, Route, Transfer};

impl Accelerator for MoverCore {
    fn route(
        &self,
        copy: &Located<'_>,
        on: &Capabilities<'_>,
        submit: &mut Submit<'_>,
    ) -> Result<Route> {
        #[cfg(feature = "convert")]
        if let Some(conversion) = copy.places[0].conversion {
            return super::convert::route(self, copy, conversion, on, submit)
                .inspect(|route| self.counters.count_copy(route));
        }
        let size =
            Table::of(copy).map_or_else(|| CopySize::of(copy, on.max_pitch), |table| table.size);
        let choose_within = |limits: &Limits| {
            let way = choose(copy, size, on, limits)?;
            let ring = way
                .as_ref()
                .map_or(Ok(None), |way| RingWay::instead_of(way, copy, size, on, limits))?;
            Ok::<_, Error>((way, ring))
        };
        let limits = self.limits();
        let (mut way, mut ring) = choose_within(&limits)?;
        let needs_strided = way.is_some_and(|way| way.needs_strided_kernels())
            || ring.is_some_and(|ring| ring.needs_strided_kernels());
        if needs_strided && !self.load_strided_kernels() {
            self.count_fallback("the strided kernels did not load");
            (way, ring) = choose_within(&Limits { has_strided_kernels: false, ..limits })?;
        }
        let fallback_reason = match way {
            Some(Way::Staged(staged)) if staged.launch.is_none() => {
                fallback_reason(copy.checked.feature, staged.method, on)
            }
            _ => None,
        };
        let steps = way.map(|way| MoverSteps {
            mover: self,
            ring,
            way,
            bytes: size.bytes,
            fallback_reason,
        });
        submit(steps.as_ref().map(|steps| steps as _))
            .inspect(|route| self.counters.count_copy(route))
    }

    fn prepare(&self, copy: &Located<'_>) -> Result<Option<Prepared>> {
        let size = CopySize::of(copy, self.device.max_pitch());
        if copy.places[0].conversion.is_some()
            || prefers_strided_kernels(copy, size, &self.limits()) && self.load_strided_kernels()
        {
            return Ok(None);
        }
        Table::prepare(copy, size, &self.device, &self.limits())
    }

    unsafe fn defer(
        &self,
        checked: &Checked<'_>,
        sides: Sides<'_, Claim<'_>>,
        target: Target<'_>,
    ) -> Result<Transfer> {
        // SAFETY: the caller's contract.
        unsafe { background::submit(self, checked, sides, target) }
    }
}

struct MoverSteps<'a> {
    mover: &'a MoverCore,
    /// It is tried first.
    ring: Option<RingWay>,
    way: Way,
    bytes: usize,
    fallback_reason: Option<&'static str>,
}

impl Steps for MoverSteps<'_> {
    fn bytes(&self) -> usize {
        self.bytes
    }

    fn fallback_reason(&self) -> Option<&'static str> {
        self.fallback_reason
    }

    fn staging(&self) -> Option<&Staging> {
        if let Way::Staged(staged) = &self.way { Some(&staged.staging) } else { None }
    }

    unsafe fn run(
        &self,
        copy: &Located<'_>,
        on: Executor<'_>,
        graph_owners: Option<&[Arc<Keeper>]>,
    ) -> Result<Route> {
        let mover = self.mover;
        // SAFETY: the caller's contract.
        unsafe {
            if let Some(owners) = graph_owners {
                return self.enter_graph(copy, on, owners.to_vec());
            }
            if let Some(ring) = &self.ring
                && let Some(route) = copy_through_ring(mover, ring, copy, on)?
            {
                return Ok(route);
            }
            match &self.way {
                Way::Split(shares) => split::copy_in_shares(mover, shares, copy, on),
                Way::Kernel { launch, fallback } => {
                    match mover.launches(on.stream).copy(launch, copy)? {
                        Some(route) => Ok(route),
                        // No part of a copy overlaps another, so repeating some does no harm.
                        None => {
                            mover.count_fallback(NO_DESCRIPTORS);
                            let call = fallback.expect("the user's pairs need no descriptors");
                            DriverCalls::new(on, call.method, copy).send(copy, call.takes_boxes)
                        }
                    }
                }
                Way::Strided(width) => mover.launches(on.stream).strided(
                    copy.pieces(),
                    *width,
                    copy.checked.shape.entries(),
                ),
                Way::Nodes(_) => unreachable!("only a graph takes nodes"),
                Way::Staged(staged) => staging::stage(mover, staged, copy, on),
            }
        }
    }
}

impl MoverSteps<'_> {
    /// Adds nodes to the graph, which takes no fence, and makes it an owner of the memory.
    ///
    /// # Safety
    ///
    /// As for [`Steps::run`].
    unsafe fn enter_graph(
        &self,
        copy: &Located<'_>,
        on: Executor<'_>,
        mut owners: Vec<Arc<Keeper>>,
    ) -> Result<Route> {
        let (mover, stream) = (self.mover, on.stream);
        let needs_table = matches!(self.way, Way::Kernel { .. }) && copy.table.is_none();
        let prepare = || {
            Table::prepare(
                copy,
                CopySize::of(copy, mover.device.max_pitch()),
                &mover.device,
                &mover.limits(),
            )
        };
        let prepared = needs_table.then(prepare).transpose()?.flatten();
        owners.extend(prepared.as_ref().map(|prepared| prepared.memory.tracker().share()));
        let table = Table::of(copy).or_else(|| prepared.as_ref()?.table.downcast_ref());
        let nodes = match (&self.way, table) {
            (Way::Nodes(call) | Way::Kernel { fallback: Some(call), .. }, None) => {
                graph::keep_alive(stream, owners)?;
                // SAFETY: the graph keeps the memory alive, and the caller vouches for the rest.
                return unsafe {
                    DriverCalls::new(on, call.method, copy).send(copy, call.takes_boxes)
                };
            }
            (Way::Kernel { launch, .. }, Some(table)) => {
                let (job, bases) = (&mut Job::of_spans(launch), table.bases(copy));
                if !table.fill(job, copy, bases) {
                    // The mover's own memory is reused long before the graph has run for the last time.
                    let bases = self.mover.device.upload(&Vec::from_iter(bases.words()))?;
                    job.bases_at = bases.address_of(0);
                    owners.push(bases.tracker().share());
                }
                graph::keep_alive(stream, owners)?;
                // SAFETY: the graph keeps the bases and the kernel alive, and the caller vouches for the rest.
                unsafe { mover.launches(stream).kernel.launch(stream, launch, job) }.map(|()| 1)?
            }
            (Way::Strided(width), _) => {
                graph::keep_alive(stream, owners)?;
                // SAFETY: as above.
                unsafe {
                    mover.launches(stream).kernel.launch_strided(
                        stream,
                        copy.pieces(),
                        *width,
                        copy.checked.shape.entries(),
                    )
                }?
            }
            _ => unreachable!("routing lets nothing else into a graph"),
        };
        Ok(Route::new(Method::Kernel, nodes))
    }
}
