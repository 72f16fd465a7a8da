//! What the storm's processes know of each other without Hazcat: a file in which each notes how far
//! it has come, and the bytes that every message must have.

use std::{fs::File, os::unix::fs::FileExt, path::Path, sync::LazyLock};

use fastrand::Rng;

/// The longest body.
pub const LONGEST: usize = 256 * 1024;
/// How many endpoints one process may have in turn. Each has an account.
pub const LIVES: u64 = 8;

/// The words of an account.
#[derive(Clone, Copy)]
pub enum Column {
    /// Messages that `publish` has been called for.
    Attempted,
    /// Messages that are known to be in the ring.
    Confirmed,
    /// The process's [`Stage`], in its first account.
    Stage,
}
const COLUMNS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// It has no node yet.
    Starting,
    Joining,
    Working,
    Leaving,
}

pub struct Ledger(File);

impl Ledger {
    pub fn beside(directory: &Path) -> Self {
        let path = directory.with_file_name("ledger");
        Self(
            File::options().read(true).write(true).create(true).truncate(false).open(path).unwrap(),
        )
    }

    fn offset(account: u64, column: Column) -> u64 {
        (account * COLUMNS as u64 + column as u64) * 8
    }

    pub fn set(&self, account: u64, column: Column, value: u64) {
        self.0.write_all_at(&value.to_ne_bytes(), Self::offset(account, column)).unwrap();
    }

    pub fn get(&self, account: u64, column: Column) -> u64 {
        let mut word = [0; 8];
        // What lies past the end of the file is zero.
        let _ = self.0.read_at(&mut word, Self::offset(account, column)).unwrap();
        u64::from_ne_bytes(word)
    }

    pub fn accounts(&self) -> u64 {
        self.0.metadata().unwrap().len().div_ceil(8 * COLUMNS as u64)
    }

    pub fn set_stage(&self, process: u64, stage: Stage) {
        self.set(process * LIVES, Column::Stage, stage as u64);
    }

    pub fn stage(&self, process: u64) -> Stage {
        let stages = [Stage::Starting, Stage::Joining, Stage::Working, Stage::Leaving];
        stages[self.get(process * LIVES, Column::Stage) as usize]
    }
}

/// A message's body: a piece of fixed noise, chosen by a hash of its identity and length. A reader
/// compares every byte, which is stricter than a checksum, and quick in a debug build.
pub fn body(account: u64, sequence: u64, len: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut noise = vec![0; 2 * LONGEST];
        Rng::with_seed(0).fill(&mut noise);
        noise
    });
    let start = Rng::with_seed(account << 44 ^ sequence << 20 ^ len as u64).usize(..LONGEST);
    &NOISE[start..][..len]
}
