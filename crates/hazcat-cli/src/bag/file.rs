//! One file of a bag, in whichever format its first bytes show.

use std::{
    collections::BTreeMap,
    fs::File,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use tempfile::NamedTempFile;

use super::{channel::Channel, mcap_file, sqlite_file, unpack};

/// What a file has.
pub struct Listing {
    /// Each with its number in the file, and how many messages it has.
    pub channels: Vec<(i64, Channel, u64)>,
    /// The times of the first message and the last.
    pub span: Option<[u64; 2]>,
    /// Whether the file ends before its writer finished it.
    pub is_cut: bool,
}

/// The channels to read, by their numbers in the file, each with the time from which to read it.
pub struct Wanted(pub BTreeMap<i64, u64>);

impl Wanted {
    pub fn has(&self, channel: i64, time: u64) -> bool {
        self.0.get(&channel).is_some_and(|&from| from <= time)
    }
}

/// A file's messages in time order.
pub trait Cursor {
    fn next_time(&mut self) -> Result<Option<u64>>;

    /// The channel and the data of the message whose time was just given.
    fn take(&mut self) -> Result<(i64, &[u8])>;
}

/// It is not kept open, since a bag may have thousands.
pub struct BagFile {
    pub path: PathBuf,
    /// `None` for sqlite3.
    mcap: Option<mcap_file::Contents>,
    pub is_compressed: bool,
}

/// A file that is open, and unpacked if it has to be.
struct Opened {
    file: File,
    unpacked: Option<NamedTempFile>,
    is_whole: bool,
}

/// Enough for the mark of a tar file.
fn head(file: &File) -> Result<Vec<u8>> {
    let mut head = vec![0; 512];
    let len = file.read_at(&mut head, 0)?;
    head.truncate(len);
    Ok(head)
}

impl Opened {
    fn new(path: &Path) -> Result<Self> {
        ensure!(path.metadata()?.is_file(), "it is not a regular file; save it as one first");
        let file = File::open(path)?;
        if !head(&file)?.starts_with(&unpack::ZSTD_MAGIC) {
            return Ok(Self { file, unpacked: None, is_whole: true });
        }
        let (unpacked, is_whole) = unpack::file(&file)?;
        Ok(Self { file: unpacked.reopen()?, unpacked: Some(unpacked), is_whole })
    }

    fn database(&self, path: &Path) -> Result<rusqlite::Connection> {
        sqlite_file::open(self.unpacked.as_ref().map_or(path, NamedTempFile::path))
    }
}

impl BagFile {
    pub fn open(path: &Path) -> Result<(Self, Listing)> {
        let opened = Opened::new(path)?;
        let head = head(&opened.file)?;
        let (mcap, mut listing) = if head.starts_with(mcap::MAGIC) {
            let contents = mcap_file::Contents::read(&opened.file)?;
            let listing = contents.listing()?;
            (Some(contents), listing)
        } else if head.starts_with(sqlite_file::MAGIC) {
            (None, sqlite_file::listing(&opened.database(path)?)?)
        } else {
            ensure!(opened.is_whole, "its compression is damaged from the start");
            bail!(refusal(&head));
        };
        listing.is_cut |= !opened.is_whole;
        Ok((Self { path: path.into(), mcap, is_compressed: opened.unpacked.is_some() }, listing))
    }

    pub fn format(&self) -> &'static str {
        if self.mcap.is_some() { "mcap" } else { "sqlite3" }
    }

    pub fn messages(&self, wanted: Wanted) -> Result<Box<dyn Cursor + '_>> {
        // An unpacked file loses its name here, and goes when it is closed.
        let opened = Opened::new(&self.path)?;
        Ok(match &self.mcap {
            Some(contents) => Box::new(mcap_file::Messages::new(opened.file, contents, wanted)),
            None => Box::new(sqlite_file::Messages::new(opened.database(&self.path)?, wanted)),
        })
    }
}

/// Names a format that is not played, with the way to one that is.
fn refusal(head: &[u8]) -> String {
    let archives: [(usize, &[u8], &str); 6] = [
        (0, b"\x1f\x8b", "gzip"),
        (0, b"PK\x03\x04", "zip"),
        (0, b"\xfd7zXZ", "xz"),
        (0, b"BZh", "bzip2"),
        (0, b"\x04\x22\x4d\x18", "lz4"),
        (257, b"ustar", "tar"),
    ];
    let has = |at: usize, mark: &[u8]| head.get(at..).is_some_and(|it| it.starts_with(mark));
    match archives.iter().find(|(at, mark, _)| has(*at, mark)) {
        Some((.., format)) => format!("it is a {format} file; unpack it first"),
        None if has(0, b"#ROSBAG") => "it is a ROS 1 bag; convert it with \
            `rosbags-convert --src FILE --dst DIRECTORY`, from `pip install rosbags`"
            .into(),
        None if has(0, b"version https://git-lfs") => {
            "it is only a pointer of Git LFS; fetch the file with `git lfs pull`".into()
        }
        None => "it is not an MCAP file, nor an sqlite3 one".into(),
    }
}
