//! Classifies the memory on one side of a copy, which decides who can move it.

use crate::order::{MemoryFacts, Tracked, Tracker};
use crate::{Device, MemoryKind};

/// Where one side of a copy lives, as seen from the stream's device. It decides who can move it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    /// The device's own memory.
    Device,
    /// Host memory that the device reaches over its link. Parts may be device memory.
    Pinned,
    /// Ordinary host memory.
    Pageable,
    /// Memory of which some part may be pageable.
    PartlyPageable,
    /// A CUDA array.
    Array,
    /// Anything else, such as managed memory, another context's memory, or a mixture. No kernel of ours may touch it.
    Other,
}

impl Placement {
    #[inline(always)]
    pub fn of_kind(kind: MemoryKind) -> Self {
        match kind {
            MemoryKind::Device => Self::Device,
            MemoryKind::Pinned => Self::Pinned,
            MemoryKind::Pageable => Self::Pageable,
            MemoryKind::Managed => Self::Other,
        }
    }

    #[inline(always)]
    pub fn of(buffer: &impl Tracked, device: &Device) -> Self {
        let Tracker { facts, device: owner, .. } = buffer.tracker();
        let MemoryFacts { kind, foreign, in_other_context, .. } = facts;
        // Host memory that we pinned is mapped in every context.
        let is_portable = *kind != MemoryKind::Device && !foreign;
        let is_here = || owner.as_raw() == device.as_raw() && !in_other_context;
        if is_portable || is_here() { Self::of_kind(*kind) } else { Self::Other }
    }

    pub fn of_all(buffers: &[impl Tracked], device: &Device) -> Self {
        let mix = |a: Self, b: Self| match (a, b) {
            _ if a == b => a,
            _ if a.may_be_pageable() || b.may_be_pageable() => Self::PartlyPageable,
            (Self::Device, Self::Pinned) | (Self::Pinned, Self::Device) => Self::Pinned,
            _ => Self::Other,
        };
        buffers.iter().map(|buffer| Self::of(buffer, device)).reduce(mix).unwrap_or(Self::Other)
    }

    #[inline(always)]
    pub fn may_be_pageable(self) -> bool {
        matches!(self, Self::Pageable | Self::PartlyPageable)
    }
}

#[cfg(test)]
mod tests {
    use super::Placement::{self, *};
    use crate::order::Tracker;
    use crate::{Driver, MemoryKind, Result, sim};

    #[test]
    fn only_memory_that_the_device_reaches_is_placed_for_a_kernel() {
        // In unit tests, a device's locks work only inside the model checker.
        shuttle::check_random(|| check_placements().unwrap(), 1);
    }

    fn check_placements() -> Result<()> {
        let driver = Driver::simulated(sim::Config::default().devices(2))?;
        let (here, there) = (driver.device(0)?, driver.device(1)?);
        let tracker = |device, kind, foreign, in_other_context| {
            let mut tracker = Tracker::new(device, kind);
            (tracker.facts.foreign, tracker.facts.in_other_context) = (foreign, in_other_context);
            tracker
        };
        let table = [
            (tracker(&here, MemoryKind::Device, true, false), Device),
            (tracker(&here, MemoryKind::Device, true, true), Other),
            (tracker(&there, MemoryKind::Device, false, false), Other),
            (tracker(&there, MemoryKind::Pinned, false, false), Pinned),
            (tracker(&there, MemoryKind::Pinned, true, false), Other),
            (tracker(&here, MemoryKind::Pageable, false, false), Pageable),
        ];
        table
            .iter()
            .for_each(|(tracker, expected)| assert_eq!(Placement::of(tracker, &here), *expected));
        let mixtures =
            [([0, 0], Device), ([0, 3], Pinned), ([0, 1], Other), ([3, 5], PartlyPageable)];
        for (indices, expected) in mixtures {
            assert_eq!(Placement::of_all(&indices.map(|index| &table[index].0), &here), expected);
        }
        Ok(())
    }
}
