//! Nodes that meet in other directories. They are found in the kernel's list of sockets, which
//! shows every user's, and none of them is contacted.

use std::{
    collections::BTreeMap,
    fs,
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use hazcat::Survey;
use rustix::process::geteuid;

use super::{Level, Report};
use crate::{output::plural, topics::topics};

pub fn check(ours: &Path, survey: &Survey, topic: Option<&str>, report: &mut Report) {
    let is_whole_here = topics(survey, true).iter().any(|it| {
        Some(it.name) == topic && !it.publishers.is_empty() && !it.subscribers.is_empty()
    });
    let identity = |path: &Path| path.metadata().map(|found| (found.dev(), found.ino())).ok();
    for (path, mut nodes) in living_nodes() {
        let is_usual = path == ours || path.to_string_lossy().starts_with("/tmp/hazcat-");
        let unseen = nodes.extract_if(.., |node| is_usual && is_unseen(&path, node)).count();
        if unseen > 0 && !is_whole_here {
            let message = format!(
                "{path:?} is another directory for {}, as in a container, or under systemd's \
                 PrivateTmp or DynamicUser",
                plural(unseen as u64, "node")
            );
            let cure = "give every process a HAZCAT_DIR that all can see, such as /run/hazcat";
            report.add(Level::Warning, "private-directory", message, cure);
        }
        let Ok(found) = path.metadata() else { continue };
        if identity(&path) == identity(ours) || nodes.is_empty() {
            continue;
        }
        let (owner, us) = (found.uid(), geteuid().as_raw());
        let (check, whose, cure) = if owner == us {
            let cure = "give every process the same HAZCAT_DIR".to_owned();
            ("other-directory", String::new(), cure)
        } else {
            let cure = "run all as one user, or give both a HAZCAT_DIR with a group that has them \
                and mode 2770";
            ("other-user", format!(", which is user {owner}'s and not user {us}'s"), cure.into())
        };
        let count = plural(nodes.len() as u64, "node");
        match topic.map(|topic| (topic, has_topic(&path, &nodes, topic))) {
            Some((topic, Some(true))) => {
                let level = if is_whole_here { Level::Warning } else { Level::Problem };
                report.add(level, check, format!("{topic} is in use in {path:?}{whose}"), cure);
            }
            Some((_, Some(false))) => {}
            Some(_) if is_whole_here => {}
            _ => report.add(Level::Warning, check, format!("{path:?}{whose} has {count}"), cure),
        }
    }
}

/// The identities of the nodes in each directory.
fn living_nodes() -> BTreeMap<PathBuf, Vec<String>> {
    let sockets = fs::read("/proc/net/unix").unwrap_or_default();
    let mut directories = BTreeMap::<_, Vec<_>>::new();
    for line in String::from_utf8_lossy(&sockets).lines() {
        // A node's socket listens, is of type SOCK_SEQPACKET, and was bound as NODE.new.
        let is_listening = line.split_whitespace().skip(3).take(2).eq(["00010000", "0005"]);
        let path = line.find('/').and_then(|start| line[start..].strip_suffix(".new"));
        if let Some((directory, node)) = path.and_then(|path| path.rsplit_once('/'))
            && is_listening
            && node.len() == 16
            // A path that is too long for a socket is bound through a descriptor.
            && !directory.starts_with("/proc/")
        {
            directories.entry(directory.into()).or_default().push(node.into());
        }
    }
    directories
}

/// Whether a living node's socket is not where that node made it, since it has other mounts.
fn is_unseen(directory: &Path, node: &str) -> bool {
    // In the order in which it has these names.
    ["new", "sock"]
        .iter()
        .all(|ending| matches!(directory.join(format!("{node}.{ending}")).try_exists(), Ok(false)))
}

/// `None` if this user may not look.
fn has_topic(directory: &Path, nodes: &[String], topic: &str) -> Option<bool> {
    match fs::read_dir(directory.join(topic.replace('/', "@"))) {
        Ok(files) => Some(files.flatten().any(|file| {
            nodes.iter().any(|node| file.file_name().to_string_lossy().starts_with(node))
        })),
        Err(error) => (error.kind() != ErrorKind::PermissionDenied).then_some(false),
    }
}
