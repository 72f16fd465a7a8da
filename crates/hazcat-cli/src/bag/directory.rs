//! A bag's directory, with rosbag2's `metadata.yaml`.

use std::{
    collections::BTreeSet,
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::output::notice;

pub const METADATA: &str = "metadata.yaml";

/// The files that some paths stand for, each once.
pub fn files(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        let directory = match path.parent().filter(|_| path.ends_with(METADATA)) {
            Some(parent) => Path::new(".").join(parent),
            None if path.is_dir() => path.clone(),
            None => {
                files.push(path.clone());
                continue;
            }
        };
        files.extend(files_in(&directory).with_context(|| format!("cannot read {path:?}"))?);
    }
    let mut seen = BTreeSet::new();
    files.retain(|path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())));
    Ok(files)
}

fn files_in(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut found = BTreeSet::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let stem = name.trim_end_matches(".zstd");
        // macOS leaves hidden files beside the real ones.
        if !name.starts_with('.') && (stem.ends_with(".mcap") || stem.ends_with(".db3")) {
            found.insert(path);
        }
    }
    // Playing a compressed bag, rosbag2 leaves the unpacked files beside the others.
    let is_leftover = |path: &&PathBuf| found.contains(&path.with_added_extension("zstd"));
    let found: Vec<_> = found.iter().filter(|path| !is_leftover(path)).cloned().collect();
    // A recorder that was killed has written none.
    let listed = directory.join(METADATA).exists().then(|| listed(directory));
    let listed = listed.transpose().unwrap_or_else(|error| {
        notice(format_args!(
            "reading every file in {directory:?}, since its {METADATA} is damaged: {error}"
        ));
        None
    });
    let Some(listed) = listed.filter(|listed| !listed.is_empty()) else {
        ensure!(!found.is_empty(), "it has no .mcap or .db3 file; name the directory of one bag");
        return Ok(found);
    };
    for path in &listed {
        ensure!(path.exists(), "{path:?} is missing; to do without it, name the other files");
    }
    for path in found.iter().filter(|path| !listed.contains(path)) {
        notice(format_args!(
            "{path:?} is left out, since {METADATA} does not list it; name it too"
        ));
    }
    Ok(listed)
}

fn listed(directory: &Path) -> Result<Vec<PathBuf>> {
    #[derive(Deserialize)]
    struct Metadata {
        rosbag2_bagfile_information: Information,
    }
    #[derive(Deserialize)]
    struct Information {
        relative_file_paths: Vec<PathBuf>,
    }
    let text = fs::read_to_string(directory.join(METADATA))?;
    let metadata: Metadata = serde_norway::from_str(text.trim_start_matches('\u{feff}'))?;
    // Before version 4 each starts with the directory's own name.
    let paths = metadata.rosbag2_bagfile_information.relative_file_paths;
    Ok(paths.iter().filter_map(|path| path.file_name()).map(|name| directory.join(name)).collect())
}

/// What `metadata.yaml` says of a file.
#[derive(Default)]
pub struct FileEntry {
    pub name: String,
    pub span: Option<[u64; 2]>,
    pub messages: u64,
}

/// What it says of a topic.
pub struct TopicEntry {
    pub name: String,
    pub ros_type: String,
    pub hash: String,
    pub qos: String,
    pub messages: u64,
}

/// Writes version 8, which Humble reads too. A reader never sees a part of it.
pub fn write(directory: &Path, files: &[FileEntry], topics: &[TopicEntry]) -> Result<()> {
    let timed = |span: Option<[u64; 2]>, mut entry: Value| {
        let [first, last] = span.unwrap_or_default();
        entry["starting_time"] = json!({ "nanoseconds_since_epoch": first });
        entry["duration"] = json!({ "nanoseconds": last - first });
        entry
    };
    let file =
        |it: &FileEntry| timed(it.span, json!({ "path": it.name, "message_count": it.messages }));
    let topic = |it: &TopicEntry| {
        let metadata = json!({
            "name": it.name,
            "type": it.ros_type,
            "serialization_format": "cdr",
            "offered_qos_profiles": it.qos,
            "type_description_hash": it.hash,
        });
        json!({ "topic_metadata": metadata, "message_count": it.messages })
    };
    let times = || files.iter().filter_map(|it| it.span).flatten();
    let information = json!({
        "version": 8,
        "storage_identifier": "mcap",
        "message_count": files.iter().map(|it| it.messages).sum::<u64>(),
        "topics_with_message_count": Value::from_iter(topics.iter().map(topic)),
        "compression_format": "",
        "compression_mode": "",
        "relative_file_paths": Value::from_iter(files.iter().map(|it| &*it.name)),
        "files": Value::from_iter(files.iter().map(file)),
        "custom_data": null,
        "ros_distro": "",
    });
    let information = timed(times().min().zip(times().max()).map(Into::into), information);
    let text = serde_norway::to_string(&json!({ "rosbag2_bagfile_information": information }))?;
    let (new, path) = (directory.join(".metadata.new"), directory.join(METADATA));
    let written = fs::File::create(&new).and_then(|mut file| file.write_all(text.as_bytes()));
    written.and_then(|()| fs::rename(new, &path)).with_context(|| format!("cannot write {path:?}"))
}
