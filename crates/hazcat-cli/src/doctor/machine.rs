//! The kernel, this process's limits, the directory and the GPUs.

use std::{os::unix::fs::MetadataExt, path::Path};

use anyhow::Result;
use hazcat::{
    Domain,
    cuda::{Cuda, Mapped, Pinned},
};
use rustix::process::{Resource, geteuid, getrlimit};

use super::{Level, Report};
use crate::output;

/// Each peer, endpoint and segment takes descriptors. The usual limit serves a modest robot.
const FILES: u64 = 1024;

pub fn limits(report: &mut Report) {
    let kernel = rustix::system::uname().release().to_string_lossy().into_owned();
    let numbers: Vec<u32> = kernel.split(['.', '-']).map_while(|it| it.parse().ok()).collect();
    let versions = format!("hazcat {} on Linux {kernel}", env!("CARGO_PKG_VERSION"));
    match numbers[..] < [5, 1][..] {
        true => report.add(Level::Problem, "kernel", versions, "use Linux 5.1 or later"),
        false => report.ok("kernel", versions),
    }
    match getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) {
        files @ FILES.. => report.ok("limits", format!("a process may open {files} files")),
        files => {
            let message =
                format!("a process may open only {files} files, and each peer takes some");
            report.add(Level::Warning, "limits", message, format!("run `ulimit -n {FILES}`"));
        }
    }
    let sizes = [
        (Resource::Fsize, "files, and so the segments of pools, are", "-f"),
        (Resource::As, "address space, of which pools reserve much, is", "-v"),
    ];
    for (resource, what, flag) in sizes {
        if let Some(limit) = getrlimit(resource).current {
            let message = format!("{what} limited to {}", output::bytes(limit as f64));
            report.add(Level::Warning, "limits", message, format!("run `ulimit {flag} unlimited`"));
        }
    }
}

pub fn directory(path: &Path, report: &mut Report) -> Result<()> {
    let found = path.metadata()?;
    let (us, owner, mode) = (geteuid().as_raw(), found.uid(), found.mode() & 0o7777);
    let message =
        format!("user {us} can use {path:?}, which has owner {owner} and mode {mode:04o}");
    if mode & 0o002 == 0 {
        report.ok("directory", message);
    } else {
        let cure = "any user can publish there; give it a group of those who may, and mode 2770";
        report.add(Level::Warning, "directory", message, cure);
    }
    Ok(())
}

pub fn gpus(report: &mut Report) {
    let mut count = 0;
    for ordinal in 0.. {
        let gpu = match Cuda::open(ordinal) {
            Ok(gpu) => gpu,
            // A GPU that cannot share its memory may still use the host's in place.
            Err(error) if Pinned::open(ordinal).is_ok() => {
                report.add_error(Level::Warning, "gpu", &error, "use `Pinned`");
                continue;
            }
            Err(error) if count == 0 && ordinal == 0 => {
                return report.add_error(Level::Warning, "gpu", &error, "use the host domain");
            }
            Err(_) => return,
        };
        count += 1;
        let name = gpu.stream().context().name().unwrap_or_default();
        let memory = if gpu.id().is_host() { "the host's" } else { "its own" };
        let id = output::domain(gpu.id());
        report.ok("gpu", format!("GPU {ordinal} is {name} ({id}), and shares {memory} memory"));
        let optional = [
            ("Pinned", Pinned::new(gpu.stream().clone()).err()),
            ("Mapped", Mapped::new(gpu.stream().clone()).err()),
        ];
        for (domain, error) in optional {
            match error {
                None => report.ok("gpu", format!("GPU {ordinal} has the {domain} domain")),
                Some(error) => {
                    let message = format!("GPU {ordinal} has no {domain} domain: {error}");
                    report.add(Level::Warning, "gpu", message, "use the Cuda domain in its place");
                }
            }
        }
        if !gpu.features().registers_read_only {
            let message = format!(
                "GPU {ordinal} cannot register read-only memory, so it uploads slowly from \
                 publishers that are sealed, as all of the first release are"
            );
            let cure = "build those with this release, and without `sealed`";
            report.add(Level::Warning, "gpu", message, cure);
        }
    }
}
