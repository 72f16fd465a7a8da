//! Subscriber processes that the driver starts, stops and kills while a round runs.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitIdStatus, kill_process, waitid};

use super::subscriber::Part;
use crate::driver::Workers;
use crate::os;
use crate::protocol::AnyPart;

/// What happened to visitors before the round ended.
#[derive(Default)]
pub struct Counts {
    pub joins: u32,
    pub stops: u32,
    pub kills: u32,
}

pub struct Visitors {
    /// That of the publisher's worker.
    pub directory: PathBuf,
    pub cpu: usize,
    pub timeout: Duration,
}

impl Visitors {
    /// Runs `round`, and meanwhile so many visitors at a time. None is left when it returns.
    pub fn during<R>(
        &self,
        at_once: usize,
        round: impl FnOnce() -> Result<R>,
    ) -> Result<(R, Counts)> {
        // Relaxed throughout: the flag announces no other data.
        let over = AtomicBool::new(false);
        let is_running = || !over.load(Relaxed);
        let one_after_another = || {
            // A process inherits its CPU from the thread that starts it.
            os::pinned(self.cpu, || {
                let mut counts = Counts::default();
                while is_running() {
                    self.visit(&mut counts, is_running)?;
                }
                Ok(counts)
            })
        };
        thread::scope(|scope| {
            let threads: Vec<_> = (0..at_once).map(|_| scope.spawn(one_after_another)).collect();
            let result = round();
            over.store(true, Relaxed);
            let (result, mut sum) = (result?, Counts::default());
            for thread in threads {
                let counts =
                    thread.join().map_err(|_| anyhow!("a visitor's thread panicked"))??;
                sum.joins += counts.joins;
                sum.stops += counts.stops;
                sum.kills += counts.kills;
            }
            Ok((result, sum))
        })
    }

    /// The whole life of one visitor.
    fn visit(&self, counts: &mut Counts, is_running: impl Fn() -> bool) -> Result<()> {
        let mut visitor = Workers::start(["visitor"], self.timeout)?;
        let process = Pid::from_raw(visitor.process_id(0)).context("a visitor has no id")?;
        // So that it subscribes at any point of the busy thread's cycle.
        pause();
        let part = AnyPart::new(Part::Visitor { directory: self.directory.clone() });
        let session = visitor.open("a visitor", |_| [(0, part)])?;
        while visitor.run(&session, 0, false)?[0].samples[0] == 0.0 {
            if !is_running() {
                return Ok(());
            }
        }
        counts.joins += u32::from(is_running());
        pause();
        // This fails if a message has been wrong since.
        visitor.run(&session, 0, false)?;

        ensure!(signal(process, Signal::STOP)?.stopped(), "a visitor died before it was stopped");
        counts.stops += u32::from(is_running());
        pause();
        if fastrand::bool() {
            kill_process(process, Signal::CONT)?;
            pause();
            visitor.run(&session, 0, false)?;
        }
        ensure!(signal(process, Signal::KILL)?.killed(), "a visitor ended before it was killed");
        counts.kills += u32::from(is_running());
        Ok(())
    }
}

/// Sleeps for a random time, of up to about one cycle of the busy thread.
fn pause() {
    thread::sleep(Duration::from_micros(fastrand::u64(..25_000)));
}

/// Stops or kills a child, and waits for the effect. Its [`Workers`] reap it later.
fn signal(child: Pid, signal: Signal) -> Result<WaitIdStatus> {
    kill_process(child, signal)?;
    let mut options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    options.set(WaitIdOptions::STOPPED, signal == Signal::STOP);
    waitid(WaitId::Pid(child), options)?.context("the kernel reports nothing of a visitor")
}
