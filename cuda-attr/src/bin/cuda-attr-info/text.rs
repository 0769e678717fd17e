//! The report as text, within 100 columns.

use cuda_attr::{
    AtomicOperand, AtomicOperation, DeviceFacts, Feature, Link, Method, Residence, Strategy,
};

use crate::check::{Checks, Promise};
use crate::report::{Report, StrategyRow};

const WIDTH: usize = 100;

struct Page {
    text: String,
    bold: bool,
}

impl Page {
    fn heading(&mut self, heading: &str) {
        let gap = if self.text.is_empty() { "" } else { "\n" };
        let (on, off) = if self.bold { ("\x1b[1m", "\x1b[0m") } else { ("", "") };
        self.text += &format!("{gap}{on}{}{off}\n", wrap(heading, "").trim_end());
    }

    fn line(&mut self, line: impl AsRef<str>) {
        self.text += &format!("  {}\n", line.as_ref().trim_end());
    }
}

/// Breaks text at spaces, and within a word that is longer than a line.
pub fn wrap(text: &str, indent: &str) -> String {
    let room = WIDTH - indent.len();
    let mut lines: Vec<Vec<char>> = Vec::new();
    for word in text.split_whitespace() {
        for piece in word.chars().collect::<Vec<_>>().chunks(room) {
            match lines.last_mut().filter(|line| line.len() + 1 + piece.len() <= room) {
                Some(line) => line.extend([' '].iter().chain(piece)),
                None => lines.push(piece.to_vec()),
            }
        }
    }
    lines.into_iter().map(|line| format!("{indent}{}\n", String::from_iter(line))).collect()
}

pub fn render(report: &Report, bold: bool) -> String {
    let mut page = Page { text: String::new(), bold };
    if let Some(driver) = &report.driver {
        let note =
            if driver.simulated { " (simulated: its GPUs and links are invented)" } else { "" };
        page.heading(&format!("Driver: CUDA {}{note}", driver.version));
        features(&mut page, report);
    }
    for (ordinal, facts) in report.facts.devices.iter().enumerate() {
        device(&mut page, report, ordinal, facts);
    }
    peers(&mut page, &report.facts.devices);
    report.checks.iter().for_each(|results| checks(&mut page, results));
    page.text
}

fn features(page: &mut Page, report: &Report) {
    let route = |method| match method {
        None => "too old".to_owned(),
        Some(Method::Nothing) => "yes".to_owned(),
        Some(method) => method.to_string(),
    };
    page.line(format!("{:<28}{:<7}{:<24}Policy::Compatible", "feature", "needs", "Policy::Native"));
    for row in report.features.iter().filter(|row| row.feature != Feature::Baseline) {
        let (native, compatible) = (route(row.native), route(row.compatible));
        page.line(format!("{:<28}{:<7}{native:<24}{compatible}", row.feature, row.requires));
    }
}

fn letter(row: &StrategyRow) -> char {
    match row.strategy {
        Strategy::Native => 'N',
        Strategy::CasLoop => 'C',
        Strategy::PageMigration if row.needs_cas_loop => 'm',
        Strategy::PageMigration => 'M',
        Strategy::HostFallback => '-',
        _ => '?',
    }
}

fn device(page: &mut Page, report: &Report, ordinal: usize, facts: &DeviceFacts) {
    let (major, minor) = facts.compute_capability;
    page.heading(&format!("Device {ordinal}: {}, compute capability {major}.{minor}", facts.name));
    let residences = [
        Residence::Device(ordinal),
        Residence::MappedHost,
        Residence::Managed,
        Residence::SystemAllocated,
    ];
    page.line(format!(
        "{:<18}{:<14}{:<14}{:<14}{:<14}host link",
        "atomic", "device", "mapped", "managed", "system"
    ));
    for &operation in AtomicOperation::ALL {
        let cell = |residence, &operand: &AtomicOperand| {
            let wanted = (ordinal, residence, operation, operand);
            let mut rows = report.strategies.iter();
            rows.find(|row| (row.device, row.residence, row.operation, row.operand) == wanted)
                .map_or('.', letter)
        };
        let cells = residences.map(|residence| {
            AtomicOperand::ALL.iter().map(|operand| cell(residence, operand)).collect::<String>()
        });
        let mask = match &facts.host {
            Link::Table(table) => table.get(operation).unwrap_or_default().to_string(),
            link => summary(link).to_owned(),
        };
        let mask = mask.replace("scalar_", "").replace("vector_", "").replace("reduction", "red.");
        page.line(format!("{operation:<18}{}  {mask:.24}", cells.join("  ")));
    }
    let operands: Vec<_> = AtomicOperand::ALL.iter().map(ToString::to_string).collect();
    page.line(format!("Each cell has a letter for each of {}.", operands.join(" ")));
    page.line(
        "N native, C CAS loop, M page migration, m the same with a CAS loop, - host fallback, ? \
         unknown",
    );
}

fn summary(link: &Link) -> &'static str {
    match link {
        Link::Unreachable => "no access",
        Link::Native => "native",
        Link::Table(table) => {
            match table.iter().filter(|(_, capabilities)| !capabilities.is_empty()).count() {
                0 => "none",
                count if count == AtomicOperation::ALL.len() => "native",
                _ => "partial",
            }
        }
        _ => "unknown",
    }
}

fn peers(page: &mut Page, devices: &[DeviceFacts]) {
    if devices.is_empty() {
        return;
    }
    page.heading("Peer atomics, from each row's device to each column's memory");
    if devices.len() == 1 {
        return page.line("There is one device.");
    }
    for columns in Vec::from_iter(0..devices.len()).chunks(8) {
        page.line(columns.iter().fold(" ".repeat(6), |line, to| format!("{line}{to:<11}")));
        for (from, facts) in devices.iter().enumerate() {
            let cell = |to: usize| if to == from { "." } else { summary(&facts.peers[to]) };
            page.line(
                columns
                    .iter()
                    .fold(format!("{from:<6}"), |line, &to| format!("{line}{:<11}", cell(to))),
            );
        }
    }
}

fn checks(page: &mut Page, checks: &Checks) {
    page.heading(&format!("Self-test of device {}", checks.device));
    for row in &checks.copies {
        page.line(format!(
            "{:<6}{:<34}{}",
            if row.passed { "ok" } else { "FAIL" },
            row.name,
            row.route.as_deref().unwrap_or("")
        ));
        page.text += &wrap(row.error.as_deref().unwrap_or(""), "        ");
    }
    page.line(match checks.during_api_call {
        Promise::Broken => {
            "The driver BREAKS DURING_API_CALL: it read a pageable source after the call had \
             returned."
        }
        Promise::Kept => {
            "The driver kept DURING_API_CALL for a 1 MiB pageable source behind a busy stream."
        }
        Promise::NotOffered => "This driver has no DURING_API_CALL to test.",
    });
    page.line(match checks.safe_upload_holds {
        true => "The safe upload holds: a slice that was overwritten on return arrived intact.",
        false => "The safe upload FAILED: a slice that was overwritten on return arrived changed.",
    });
}
