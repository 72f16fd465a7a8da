//! How a publisher learns that its subscribers have read a message and gone back to sleep.
//!
//! Neither goes through the transport that is measured. Each subscriber writes a byte to a named
//! pipe, and the kernel tells whether its thread sleeps.

use std::fs::File;
use std::io::{Read, Write};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{CWD, Mode, mkfifoat};
use rustix::io::Errno;

use crate::env::Env;
use crate::os::MainThread;
use crate::transport::Topic;

/// Either end of a topic's pipe.
pub struct Receipts(File);

impl Receipts {
    pub fn open(env: &Env, topic: &Topic) -> Result<Self> {
        let path = env.directory.join(format!("{}_receipts", topic.name));
        match mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error).context(format!("cannot make {path:?}; check TMPDIR")),
        }
        // With both rights, opening waits for no other end.
        Ok(Self(File::options().read(true).write(true).open(path)?))
    }

    pub fn send(&mut self) -> Result<()> {
        Ok(self.0.write_all(&[0])?)
    }
}

/// The publisher's view of its subscribers. It spins while it waits, so its core stays awake.
pub struct Sleepers {
    receipts: Receipts,
    threads: Vec<MainThread>,
}

impl Sleepers {
    pub fn open(env: &Env, topic: &Topic, processes: &[i32]) -> Result<Self> {
        let threads = processes.iter().map(|&id| MainThread::of(id)).collect::<Result<_>>()?;
        Ok(Self { receipts: Receipts::open(env, topic)?, threads })
    }

    /// Waits for one receipt from each.
    pub fn await_receipts(&mut self) -> Result<()> {
        let (pipe, mut missing) = (&mut self.receipts.0, self.threads.len());
        while missing > 0 {
            let mut readable = [PollFd::new(pipe, PollFlags::IN)];
            if poll(&mut readable, Some(&Timespec::default()))? > 0 {
                missing -= pipe.read(&mut [0; 64][..missing.min(64)])?;
            }
        }
        Ok(())
    }

    pub fn await_sleep(&self) -> Result<()> {
        for thread in &self.threads {
            while !thread.is_asleep()? {}
        }
        Ok(())
    }
}
