//! Asks Linux how much memory this process can still touch.
//!
//! Linux grants a mapping that it cannot back, and answers the page fault that finds no memory by killing a process.
//! So a large allocation asks first.

use std::fs;
use std::path::Path;

/// Where one version of cgroups keeps the figures of its memory controller.
struct Controller {
    /// Its name in `/proc/self/cgroup`, which version 2 leaves empty.
    name: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The rows of `memory.stat` that count as usage, but that the kernel would reclaim for us.
    reclaimable: &'static [&'static str],
}

const CONTROLLERS: [Controller; 2] = [
    Controller {
        name: "",
        limit: "memory.max",
        usage: "memory.current",
        reclaimable: &["active_file", "inactive_file", "slab_reclaimable"],
    },
    Controller {
        name: "memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        reclaimable: &["total_active_file", "total_inactive_file"],
    },
];

/// The least that the system and each enclosing cgroup have left, or `None` if none of them says. `root` holds `proc`
/// and `sys`.
pub(super) fn available_bytes(root: &Path) -> Option<usize> {
    let read = |path: &str| fs::read_to_string(root.join(path)).unwrap_or_default();
    let mut amounts =
        Vec::from_iter(sum_of_rows(&read("proc/meminfo"), &["MemAvailable:"]).map(|kib| kib << 10));
    for line in read("proc/self/cgroup").lines() {
        let [_, name, group] = Vec::from_iter(line.splitn(3, ':'))[..] else { continue };
        let Some(controller) = CONTROLLERS.iter().find(|controller| controller.name == name) else {
            continue;
        };
        let mount = root.join("sys/fs/cgroup").join(name);
        // A container often has its own group at the mount point, which is the last of these.
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        amounts.extend(groups.filter_map(|group| controller.room_in(&mount.join(group))));
    }
    amounts.into_iter().min()
}

impl Controller {
    /// It is `None` for a group that has no limit, or that is not visible.
    fn room_in(&self, group: &Path) -> Option<usize> {
        let read = |name| fs::read_to_string(group.join(name)).ok();
        let limit: usize = read(self.limit)?.trim().parse().ok()?;
        let usage: usize = read(self.usage)?.trim().parse().ok()?;
        let reclaimable = read("memory.stat").and_then(|stat| sum_of_rows(&stat, self.reclaimable));
        Some(limit.saturating_sub(usage.saturating_sub(reclaimable.unwrap_or(0))))
    }
}

/// Adds up the number that follows each of these names in one of the kernel's reports.
pub(super) fn sum_of_rows(report: &str, names: &[&str]) -> Option<usize> {
    let value = |line: &str| {
        line.split_whitespace().skip_while(|word| !names.contains(word)).nth(1)?.parse().ok()
    };
    report.lines().filter_map(value).reduce(|sum: usize, value| sum + value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn available_with(files: &[(&str, &str)]) -> Option<usize> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        available_bytes(root.path())
    }

    #[test]
    fn the_tightest_of_the_system_and_the_enclosing_cgroups_decides() {
        let system = ("proc/meminfo", "MemTotal: 900 kB\nMemFree: 1 kB\nMemAvailable: 8 kB\n");
        assert_eq!((available_with(&[]), available_with(&[system])), (None, Some(8192)));
        let version_2 = [
            system,
            ("proc/self/cgroup", "0::/pod/server\n"),
            ("sys/fs/cgroup/pod/server/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/server/memory.current", "100\n"),
            ("sys/fs/cgroup/pod/memory.max", "5000\n"),
            ("sys/fs/cgroup/pod/memory.current", "4000\n"),
            ("sys/fs/cgroup/pod/memory.stat", "anon 3700\ninactive_file 200\nactive_file 100\n"),
        ];
        assert_eq!(available_with(&version_2), Some(1300));
        let version_1_in_a_container = [
            system,
            ("proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "1000\n"),
        ];
        assert_eq!(available_with(&version_1_in_a_container), Some(2000));
    }
}
