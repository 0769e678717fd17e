//! The mover's router: one function gives a copy's route, and the route through the ring that is tried before it.

use super::first::{MoverRoute, first_route};
use super::limits::MoverLimits;
use super::ring::RingRoute;
use crate::Result;
use crate::copy::route::{
    DriverRoute, RoutingFacts, Workload, choose_driver_route, fallback_reason,
};
#[cfg(feature = "convert")]
use crate::engine::convert::converting_route;
use crate::engine::copy::EngineCopy;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Choice {
    /// If the ring has no room when the copy runs, `route` takes over.
    pub ring: Option<RingRoute>,
    pub route: MoverRoute,
    pub work: Workload,
}

/// A module of kernels that a mover can do without, if it does not load.
#[derive(Clone, Copy)]
pub(crate) enum LazyKernels {
    Strided,
    #[cfg(feature = "convert")]
    Converting,
}

/// The copy must have passed [`admit`](crate::copy::route::admit). A converting copy must have been restated.
pub(crate) fn choose_route(
    copy: &EngineCopy<'_>,
    on: &RoutingFacts<'_>,
    limits: &MoverLimits,
) -> Result<Choice> {
    let size = copy.size(on.max_pitch);
    #[cfg(feature = "convert")]
    if let Some(rescaled) = copy.rescaled() {
        let route = converting_route(copy, size, rescaled, on, limits)?;
        let work = Workload {
            bytes: rescaled.source_bytes(size.bytes as u64) as usize,
            fallback_reason: None,
        };
        return Ok(Choice {
            ring: RingRoute::instead_of(&route, copy, size, on, limits)?,
            route,
            work,
        });
    }
    let Some(route) = first_route(copy, size, on, limits)? else {
        let DriverRoute { call, work } = choose_driver_route(copy, on)?;
        return Ok(Choice { ring: None, route: MoverRoute::Driver(call), work });
    };
    let fallback_reason = match route {
        MoverRoute::Staged(staged) if staged.launch.is_none() => {
            fallback_reason(copy.validated.feature, staged.method, on)
        }
        _ => None,
    };
    let ring = RingRoute::instead_of(&route, copy, size, on, limits)?;
    Ok(Choice { ring, route, work: Workload { bytes: size.bytes, fallback_reason } })
}

impl Choice {
    #[cfg_attr(not(feature = "convert"), expect(unused_variables))]
    pub fn module_needed(&self, copy: &EngineCopy<'_>) -> Option<LazyKernels> {
        // The converting kernels take every layout themselves.
        #[cfg(feature = "convert")]
        if copy.rescaled().is_some_and(|rescaled| rescaled.kernel_width().is_some()) {
            return Some(LazyKernels::Converting);
        }
        let needs_strided = self.route.needs_strided_kernels()
            || self.ring.is_some_and(|ring| ring.needs_strided_kernels());
        needs_strided.then_some(LazyKernels::Strided)
    }
}
