//! How much more memory this process can take before the kernel kills something for it.

use std::{fs, path::Path};

/// Where one version of control groups keeps its accounts of memory.
struct Accounts {
    /// Its name in `/proc/self/cgroup`.
    controller: &'static str,
    root: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The lines of `memory.stat` that count cached files, which the kernel would give up.
    caches: [&'static str; 2],
}

const VERSIONS: [Accounts; 2] = [
    Accounts {
        controller: "",
        root: "/sys/fs/cgroup",
        limit: "memory.max",
        usage: "memory.current",
        caches: ["inactive_file", "active_file"],
    },
    Accounts {
        controller: "memory",
        root: "/sys/fs/cgroup/memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        caches: ["total_inactive_file", "total_active_file"],
    },
];

/// The least that is left, in bytes, on the machine and in each control group above this process.
/// Swap does not count. `None` if nothing can be read.
pub(super) fn headroom() -> Option<usize> {
    let machine = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let machine = field(&machine, "MemAvailable:").map(|kib| kib.saturating_mul(1024));
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let groups = groups.lines().filter_map(|line| {
        let (controller, path) = line.split_once(':')?.1.split_once(":/")?;
        let accounts = VERSIONS.iter().find(|version| version.controller == controller)?;
        // A container may see its own group at the root, whatever the path says.
        Path::new(path).ancestors().filter_map(|group| accounts.room(group)).min()
    });
    groups.chain(machine).min()
}

impl Accounts {
    fn room(&self, group: &Path) -> Option<usize> {
        let read = |name| fs::read_to_string(Path::new(self.root).join(group).join(name)).ok();
        let number = |name| read(name)?.trim().parse::<usize>().ok();
        let (limit, usage, stat) = (number(self.limit)?, number(self.usage)?, read("memory.stat")?);
        let caches = self.caches.iter().filter_map(|name| field(&stat, name));
        Some(limit.saturating_sub(caches.fold(usage, usize::saturating_sub)))
    }
}

/// The number on the line that starts with the word `name`.
fn field(text: &str, name: &str) -> Option<usize> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|word| *word == name).and(words.next())?.parse().ok()
    })
}
