//! Decides from a machine's facts how a kernel can do an atomic safely. Nothing here calls the driver.

use std::fmt;

#[cfg(feature = "serde")]
use serde::{Deserialize, Serialize};

use super::facts::{AtomicFacts, DeviceFacts, Link};
use super::terms::{AtomicOperand, AtomicOperation};
use crate::{Error, Result};

/// The first compute capability with atomics of system scope.
const SYSTEM_SCOPE: (u32, u32) = (6, 0);

/// Where the word of an atomic lives.
///
/// ```
/// # use cuda_attr::*;
/// # let device = Driver::simulated(Default::default())?.device(0)?;
/// let facts = device.driver().atomic_facts()?;
/// let plan = |place| facts.plan(AtomicOperation::IntegerAdd, AtomicOperand::U32, place, &[0]);
/// assert_eq!(plan(Residence::Device(0))?.strategy(), Strategy::Native);
/// assert_eq!(plan(Residence::MappedHost)?.strategy(), Strategy::HostFallback);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(Serialize, Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Residence {
    /// In the memory of the device with this ordinal: the kernel's own, or a peer. Only GPUs use
    /// it.
    Device(usize),
    /// In pinned host memory, which the host uses too.
    MappedHost,
    /// In managed memory, which the host uses too.
    Managed,
    /// In ordinary heap or stack memory, which the host uses too.
    SystemAllocated,
}

/// How a kernel can carry out an atomic without losing updates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(Serialize, Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Strategy {
    /// Use the instruction.
    Native,
    /// Use a loop around compare-and-swap.
    CasLoop,
    /// It is safe, because the page moves to whoever uses it; contention is slow. See
    /// [`AtomicPlan::needs_cas_loop`].
    PageMigration,
    /// The driver is too old to say. Treat it as unsafe.
    Unknown,
    /// No kernel can do it safely. Leave it to the host, or move the word.
    HostFallback,
}

impl Strategy {
    /// Whether a kernel may go ahead.
    pub fn is_safe_on_gpu(self) -> bool {
        matches!(self, Self::Native | Self::CasLoop | Self::PageMigration)
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Native => "native",
            Self::CasLoop => "CAS loop",
            Self::PageMigration => "page migration",
            Self::Unknown => "unknown",
            Self::HostFallback => "host fallback",
        })
    }
}

/// A strategy, and why. It prints both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AtomicPlan {
    strategy: Strategy,
    needs_cas_loop: bool,
    device: usize,
    reason: &'static str,
}

impl AtomicPlan {
    /// What to do.
    pub fn strategy(&self) -> Strategy {
        self.strategy
    }

    /// Whether the kernel must loop around compare-and-swap. It must under [`Strategy::CasLoop`],
    /// and under [`Strategy::PageMigration`] where the GPU has no instruction.
    pub fn needs_cas_loop(&self) -> bool {
        self.needs_cas_loop
    }

    /// The ordinal of the device that decided the answer.
    pub fn device(&self) -> usize {
        self.device
    }

    /// Why, in words that may change from one release to the next.
    pub fn reason(&self) -> &'static str {
        self.reason
    }
}

impl fmt::Display for AtomicPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let looped = self.needs_cas_loop && self.strategy != Strategy::CasLoop;
        let with = if looped { " with a CAS loop" } else { "" };
        write!(f, "{}{with} (device {}: {})", self.strategy, self.device, self.reason)
    }
}

impl AtomicFacts {
    /// Decides how kernels on `devices`, which share one word, can apply `operation` to it. The
    /// answer is the weakest of theirs. It assumes system scope, unless one device works alone on
    /// its own memory.
    ///
    /// ```
    /// # use cuda_attr::{AtomicOperand, AtomicOperation, Driver, Residence, Strategy};
    /// # let driver = Driver::simulated(Default::default())?;
    /// let facts = driver.atomic_facts()?; // an H100 on PCIe
    /// let plan = |place| facts.plan(AtomicOperation::FloatAdd, AtomicOperand::F32, place, &[0]);
    /// assert_eq!(plan(Residence::MappedHost)?.strategy(), Strategy::HostFallback);
    /// assert_eq!(plan(Residence::Managed)?.strategy(), Strategy::PageMigration);
    /// # Ok::<(), cuda_attr::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::WrongOperand`], [`Error::NoSuchDevice`], or [`Error::TooSmall`] for no devices.
    pub fn plan(
        &self,
        operation: AtomicOperation,
        operand: AtomicOperand,
        residence: Residence,
        devices: &[usize],
    ) -> Result<AtomicPlan> {
        if !operand.suits(operation) {
            return Err(Error::WrongOperand { operation, operand });
        }
        let count = self.devices.len();
        let owner = if let Residence::Device(owner) = residence { Some(owner) } else { None };
        if let Some(&ordinal) = devices.iter().chain(&owner).find(|&&ordinal| ordinal >= count) {
            return Err(Error::NoSuchDevice { ordinal, count });
        }
        let alone = devices.iter().all(|&device| Some(device) == owner);
        let plans = devices.iter().map(|&device| {
            Question { facts: &self.devices[device], device, operation, operand }
                .answer(residence, alone)
        });
        // The strategies are declared from the strongest to the weakest.
        let weakest =
            plans.clone().rev().max_by_key(|plan| (plan.strategy as u8, plan.needs_cas_loop));
        let weakest =
            weakest.ok_or(Error::TooSmall { what: "the number of devices", found: 0, min: 1 })?;
        let needs_cas_loop =
            weakest.strategy.is_safe_on_gpu() && plans.clone().any(|plan| plan.needs_cas_loop);
        Ok(AtomicPlan { needs_cas_loop, ..weakest })
    }
}

/// One device's part of a question.
struct Question<'a> {
    facts: &'a DeviceFacts,
    device: usize,
    operation: AtomicOperation,
    operand: AtomicOperand,
}

impl Question<'_> {
    fn answer(&self, residence: Residence, alone: bool) -> AtomicPlan {
        let facts = self.facts;
        if !self.has_instruction() && !self.swap().has_instruction() {
            return self.no("the GPU has no instruction for it, and no compare-and-swap that wide");
        }
        if !alone && facts.compute_capability < SYSTEM_SCOPE {
            return self.no("atomics of system scope need compute capability 6.0");
        }
        match residence {
            Residence::Device(owner) if owner == self.device && self.has_instruction() => {
                self.plan(Strategy::Native, "the GPU has the instruction, and owns the memory")
            }
            Residence::Device(owner) if owner == self.device => self
                .plan(Strategy::CasLoop, "the GPU owns the memory, but has no instruction for it"),
            Residence::Device(owner) => self.over(facts.peers.get(owner).unwrap_or(&Link::Unknown)),
            Residence::MappedHost => self.over(&facts.host),
            Residence::Managed if facts.concurrent_managed_access => {
                self.migrating("a managed page moves to the processor that uses it")
            }
            Residence::Managed => self.no("the device has no concurrent managed access"),
            Residence::SystemAllocated if !facts.pageable_memory_access => {
                self.no("the device cannot reach system-allocated memory")
            }
            Residence::SystemAllocated if facts.uses_host_page_tables => self.over(&facts.host),
            Residence::SystemAllocated => self.migrating(
                "the page moves to the processor that uses it, unless a file or hugetlbfs backs it",
            ),
        }
    }

    fn over(&self, link: &Link) -> AtomicPlan {
        match (self.is_native_on(link), self.swap().is_native_on(link)) {
            _ if *link == Link::Unreachable => self.no("the device cannot reach that memory"),
            (Some(true), _) => self.plan(Strategy::Native, "the GPU and the link both support it"),
            (_, Some(true)) => self.plan(
                Strategy::CasLoop,
                "it is not native, but compare-and-swap is, at that width",
            ),
            (Some(false), Some(false)) => self.no("neither it nor compare-and-swap is native on \
                                                   the link, so a CAS loop loses updates too"),
            _ => self.plan(
                Strategy::Unknown,
                "not every atomic is native on the link; CUDA 13.0 can say which are",
            ),
        }
    }

    /// `None` is unknown.
    fn is_native_on(&self, link: &Link) -> Option<bool> {
        let needs = self.operand.link_needs(self.operation);
        match link {
            _ if !self.has_instruction() => Some(false),
            Link::Unknown => None,
            Link::Unreachable => Some(false),
            Link::Native => Some(needs.is_some()),
            Link::Table(table) => {
                table.get(self.operation).map(|has| needs.is_some_and(|needs| has.contains(needs)))
            }
        }
    }

    /// The same question about the compare-and-swap of a loop.
    fn swap(&self) -> Self {
        let operand = self.operand.swapped();
        Self { operation: AtomicOperation::CompareAndSwap, operand, ..*self }
    }

    fn has_instruction(&self) -> bool {
        let since = self.operand.instruction_since(self.operation);
        since.is_some_and(|since| self.facts.compute_capability >= since)
    }

    fn plan(&self, strategy: Strategy, reason: &'static str) -> AtomicPlan {
        let needs_cas_loop = strategy == Strategy::CasLoop;
        AtomicPlan { strategy, needs_cas_loop, device: self.device, reason }
    }

    fn migrating(&self, reason: &'static str) -> AtomicPlan {
        let needs_cas_loop = !self.has_instruction();
        AtomicPlan { needs_cas_loop, ..self.plan(Strategy::PageMigration, reason) }
    }

    fn no(&self, reason: &'static str) -> AtomicPlan {
        self.plan(Strategy::HostFallback, reason)
    }
}
