//! A node's journal: the file from which watchers learn what has changed, without asking the node.
//!
//! It starts with its generation, in 8 bytes. Each record after that is its length in 4, and a
//! [`Record`] in postcard's format. Numbers are little-endian, and readers skip records that they do
//! not know. The node appends to the file, or replaces it with a shorter one of the next generation.
//!
//! The node holds a lock on the file. When it dies the kernel drops that lock, and tells every
//! watcher of the directory that the file was closed. So a watcher needs no connection to any node.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufReader, Read, Seek, SeekFrom},
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::Path,
    sync::Arc,
};

use rustix::{
    fs::{FlockOperation, OFlags, flock},
    io::Errno,
};
use serde::{Deserialize, Serialize};

use super::directory::Directory;
use crate::{
    Result,
    attributes::Attributes,
    os::fork::Uninherited,
    wire::{self, Greeting, Registration},
};

/// A journal is replaced when it has grown to twice its first length, and by this much more.
const SLACK: usize = 64 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Record {
    /// The first of every journal.
    Node {
        version: u32,
        name: String,
        ros_domain: Option<u32>,
    },
    Attribute {
        key: String,
        value: Option<String>,
    },
    /// The encoded registration follows, to the end of the record.
    Added,
    Removed(u64),
}

impl Record {
    fn encode(&self, rest: &[u8]) -> Vec<u8> {
        let start = wire::encode(self);
        [&((start.len() + rest.len()) as u32).to_le_bytes()[..], &start, rest].concat()
    }
}

/// The writing side.
pub(super) struct Journal {
    directory: Directory,
    node: u64,
    first: Record,
    attributes: Arc<Attributes>,
    endpoints: BTreeMap<u64, Arc<Registration>>,
    /// `None` while the node is not in the directory.
    file: Option<Uninherited>,
    has_withdrawn: bool,
    generation: u64,
    /// How many more bytes may be appended, or `None` if the file lacks a record.
    room: Option<usize>,
}

impl Journal {
    pub(super) fn new(directory: Directory, greeting: &Greeting, ros_domain: Option<u32>) -> Self {
        let Greeting { version, node, name } = greeting.clone();
        let (attributes, endpoints) = <_>::default();
        let first = Record::Node { version, name, ros_domain };
        Self {
            directory,
            node,
            first,
            attributes,
            endpoints,
            file: None,
            has_withdrawn: false,
            generation: 0,
            room: None,
        }
    }

    /// Writes the file anew, with only what still holds.
    fn rewrite(&mut self) -> Result<()> {
        self.generation += 1;
        let mut bytes = [&self.generation.to_le_bytes()[..], &self.first.encode(&[])].concat();
        for (key, value) in &*self.attributes {
            let record = Record::Attribute { key: key.clone(), value: Some(value.clone()) };
            bytes.extend(record.encode(&[]));
        }
        for endpoint in self.endpoints.values() {
            bytes.extend(Record::Added.encode(&endpoint.encode()));
        }
        self.room = None;
        // The old one is closed only now, so that the name never stands for an unlocked file.
        self.file = Some(self.directory.replace_journal(self.node, |draft| create(draft, &bytes))?);
        self.room = Some(bytes.len() + SLACK);
        Ok(())
    }

    /// Writes the file if it is missing or lacks a record.
    pub(super) fn restore(&mut self) -> Result<()> {
        let is_whole = self.room.is_some() && self.directory.journal_path(self.node).exists();
        if self.has_withdrawn || is_whole { Ok(()) } else { self.rewrite() }
    }

    pub(super) fn withdraw(&mut self) {
        self.has_withdrawn = true;
        if self.file.is_some() {
            let _ = fs::remove_file(self.directory.journal_path(self.node));
            self.file = None;
        }
    }

    pub(super) fn add(&mut self, endpoint: &Arc<Registration>) -> Result<()> {
        self.endpoints.insert(endpoint.id, endpoint.clone());
        self.append(&Record::Added.encode(&endpoint.encode()))
    }

    pub(super) fn remove(&mut self, endpoint: u64) -> Result<()> {
        let removed = self.endpoints.remove(&endpoint);
        removed.map_or(Ok(()), |_| self.append(&Record::Removed(endpoint).encode(&[])))
    }

    pub(super) fn attributes(&self) -> &Arc<Attributes> {
        &self.attributes
    }

    /// After an error the attributes are as before.
    pub(super) fn set_attribute(&mut self, key: &str, value: Option<&str>) -> Result<()> {
        let mut attributes = Attributes::clone(&self.attributes);
        let old = match value {
            Some(value) => attributes.insert(key.into(), value.into()),
            None => attributes.remove(key),
        };
        if old.as_deref() == value {
            return Ok(());
        }
        crate::attributes::check_node(&attributes)?;
        let before = std::mem::replace(&mut self.attributes, Arc::new(attributes));
        let record = Record::Attribute { key: key.into(), value: value.map(String::from) };
        self.append(&record.encode(&[])).inspect_err(|_| self.attributes = before)
    }

    /// The record is of a change that has been made here already.
    fn append(&mut self, record: &[u8]) -> Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        let room = self.room.and_then(|room| room.checked_sub(record.len()));
        self.room = room.filter(|_| rustix::io::write(file, record) == Ok(record.len()));
        if self.room.is_some() { Ok(()) } else { self.rewrite() }
    }
}

fn create(path: &Path, mut bytes: &[u8]) -> io::Result<Uninherited> {
    let flags = OFlags::CREATE | OFlags::EXCL | OFlags::WRONLY | OFlags::APPEND | OFlags::CLOEXEC;
    let file = Uninherited::open(|| Ok(rustix::fs::open(path, flags, 0o600.into())?))?;
    match flock(&file, FlockOperation::NonBlockingLockExclusive) {
        // A sweep has taken it for a dead node's, and is about to remove it.
        Err(Errno::WOULDBLOCK) => return Err(io::ErrorKind::NotFound.into()),
        locked => locked?,
    }
    while !bytes.is_empty() {
        bytes = &bytes[rustix::io::retry_on_intr(|| rustix::io::write(&file, bytes))?..];
    }
    Ok(file)
}

/// How far a reader has come. The default is before any generation.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Cursor {
    generation: u64,
    offset: u64,
}

/// What is found under a journal's name.
pub(crate) enum Found {
    Nothing,
    /// Its node has died.
    Abandoned,
    Live(File),
}

pub(crate) fn open(path: &Path) -> io::Result<Found> {
    // A node that keeps replacing its journal must not hold us up.
    for _ in 0..16 {
        // Nor must a pipe in its place.
        let file = match rustix::fs::open(path, OFlags::NONBLOCK | OFlags::CLOEXEC, 0.into()) {
            Err(Errno::NOENT) => return Ok(Found::Nothing),
            opened => File::from(opened?),
        };
        match flock(file.as_fd(), FlockOperation::NonBlockingLockShared) {
            Err(Errno::WOULDBLOCK) => return Ok(Found::Live(file)),
            locked => locked?,
        }
        // One without a name was closed since it had been replaced.
        if file.metadata()?.nlink() > 0 {
            return Ok(Found::Abandoned);
        }
    }
    Err(io::ErrorKind::WouldBlock.into())
}

/// Gives `take` each whole record after the cursor, with the bytes that follow it within its length.
/// If the journal has been replaced, that is all of the new one, from its [`Record::Node`] on.
pub(crate) fn read(
    mut file: File,
    cursor: &mut Cursor,
    mut take: impl FnMut(Record, &[u8]),
) -> io::Result<()> {
    let mut read_all = || -> io::Result<()> {
        let mut generation = [0; 8];
        file.read_exact(&mut generation)?;
        if cursor.generation != u64::from_le_bytes(generation) {
            *cursor = Cursor { generation: u64::from_le_bytes(generation), offset: 8 };
        }
        file.seek(SeekFrom::Start(cursor.offset))?;
        let (mut file, mut bytes) = (BufReader::with_capacity(32 << 10, &file), Vec::new());
        loop {
            let mut len = [0; 4];
            file.read_exact(&mut len)?;
            match u32::from_le_bytes(len) as usize {
                len @ 1..=wire::MAX_PACKET => bytes.resize(len, 0),
                // It is damaged from here on.
                _ => return Ok(()),
            }
            file.read_exact(&mut bytes)?;
            cursor.offset += 4 + bytes.len() as u64;
            if let Ok((record, rest)) = wire::decode_start(&bytes) {
                take(record, rest);
            }
        }
    };
    match read_all() {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
        outcome => outcome,
    }
}
