//! What the tool finds. These types are its JSON, so their field names are permanent.

use cuda_attr::{
    AtomicFacts, AtomicOperand, AtomicOperation, Driver, Feature, Method, Policy, Residence,
    Result, Strategy,
};
use serde::Serialize;

use crate::check::{self, Checks};

#[derive(Default, Serialize)]
pub struct Report {
    pub driver: Option<DriverRow>,
    pub features: Vec<FeatureRow>,
    pub facts: AtomicFacts,
    pub strategies: Vec<StrategyRow>,
    pub checks: Vec<Checks>,
    /// What stopped the report.
    pub error: Option<String>,
}

#[derive(Serialize)]
pub struct DriverRow {
    pub version: String,
    pub simulated: bool,
}

#[derive(Serialize)]
pub struct FeatureRow {
    pub feature: Feature,
    pub requires: String,
    pub supported: bool,
    /// The method under each policy, or `None` for an error.
    pub native: Option<Method>,
    pub compatible: Option<Method>,
}

#[derive(Serialize)]
pub struct StrategyRow {
    pub device: usize,
    pub residence: Residence,
    pub operation: AtomicOperation,
    pub operand: AtomicOperand,
    pub strategy: Strategy,
    pub needs_cas_loop: bool,
    pub reason: &'static str,
}

impl Report {
    pub fn gather(driver: Result<Driver>, check: bool) -> Self {
        let mut report = Self::default();
        report.error = driver
            .and_then(|found| report.fill(&found, check))
            .err()
            .map(|found| found.to_string());
        report
    }

    pub fn checks_passed(&self) -> bool {
        self.checks.iter().all(Checks::passed)
    }

    fn fill(&mut self, driver: &Driver, check: bool) -> Result<()> {
        let (version, simulated) = (driver.version().to_string(), driver.simulator().is_some());
        self.driver = Some(DriverRow { version, simulated });
        self.features.extend(Feature::ALL.iter().map(|&feature| FeatureRow {
            feature,
            requires: feature.required_version().to_string(),
            supported: driver.supports(feature),
            native: Policy::Native.method(driver, feature).ok(),
            compatible: Policy::Compatible.method(driver, feature).ok(),
        }));

        self.facts = driver.atomic_facts()?;
        let count = self.facts.devices.len();
        for device in 0..count {
            let on_host = [Residence::MappedHost, Residence::Managed, Residence::SystemAllocated];
            for residence in (0..count).map(Residence::Device).chain(on_host) {
                self.add_strategies(device, residence);
            }
            if check {
                self.checks.push(check::run(&driver.device(device)?)?);
            }
        }
        Ok(())
    }

    fn add_strategies(&mut self, device: usize, residence: Residence) {
        for &operation in AtomicOperation::ALL {
            for &operand in AtomicOperand::ALL {
                // The only error left is a pair that makes no sense.
                if let Ok(plan) = self.facts.plan(operation, operand, residence, &[device]) {
                    self.strategies.push(StrategyRow {
                        device,
                        residence,
                        operation,
                        operand,
                        strategy: plan.strategy(),
                        needs_cas_loop: plan.needs_cas_loop(),
                        reason: plan.reason(),
                    });
                }
            }
        }
    }
}
