//! The thread that waits for a device, so that nobody else has to.
//!
//! Fences of different streams pass in any order and a driver can block on only one, so the thread
//! polls them: busily while work is fresh, then between naps. With nothing pending it sleeps.

use std::{
    sync::{
        Arc, Once,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use super::{Domain, Fence};
use crate::{Result, os};

/// How long after the last job came or went the thread polls without a nap.
const SPIN: Duration = Duration::from_millis(2);
/// How long it stays awake with nothing pending, since waking costs more than a small kernel.
const LINGER: Duration = Duration::from_micros(100);

/// A domain whose work is asynchronous, with the thread that completes it.
#[derive(Clone)]
pub(crate) struct Device {
    pub(crate) domain: Arc<dyn Domain>,
    pub(crate) completer: Arc<Completer>,
}

/// The thread ends once this is dropped and its jobs are done.
pub(crate) struct Completer(Sender<Job>);

struct Job {
    fences: Vec<Box<dyn Fence>>,
    outcome: Result<()>,
    then: Box<dyn FnOnce(Result<()>) + Send>,
}

impl Completer {
    pub(crate) fn start() -> Result<Self> {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(|| {
            // SAFETY: the handler lives as long as the program, and touches only atomics.
            unsafe { libc::atexit(stop_before_exit) };
        });
        let (jobs, inbox) = mpsc::channel();
        os::thread::spawn("hazcat-fences", move || run(&inbox))?;
        Ok(Self(jobs))
    }

    /// Calls `then` on the thread when every fence has passed or failed, with the first failure.
    pub(crate) fn after(
        &self,
        fences: Vec<Box<dyn Fence>>,
        then: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        // The thread runs for as long as this sender lives.
        let _ = self.0.send(Job { fences, outcome: Ok(()), then: Box::new(then) });
    }
}

impl Job {
    fn is_done(&mut self) -> bool {
        self.fences.retain_mut(|fence| match fence.poll() {
            Ok(passed) => !passed,
            Err(error) => {
                if self.outcome.is_ok() {
                    self.outcome = Err(error);
                }
                false
            }
        });
        self.fences.is_empty()
    }
}

fn run(inbox: &Receiver<Job>) {
    let mut jobs: Vec<Job> = Vec::new();
    // Declared after `jobs`, so that it acts before they are dropped.
    let _guard = os::thread::MustFinish::new();
    let mut last_change = Instant::now();
    loop {
        let quiet = last_change.elapsed();
        let before = jobs.len();
        if jobs.is_empty() && quiet > LINGER {
            let Ok(job) = inbox.recv() else { return };
            jobs.push(job);
        } else if quiet > SPIN {
            // A nap adds at most a sixteenth to the wait, up to a millisecond.
            let nap = (quiet / 16).min(Duration::from_millis(1));
            match inbox.recv_timeout(nap) {
                Ok(job) => jobs.push(job),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => thread::sleep(nap),
            }
        } else {
            thread::yield_now();
        }
        jobs.extend(inbox.try_iter());
        let mut changed = jobs.len() > before;

        unless_exiting(|| {
            for job in jobs.extract_if(.., Job::is_done) {
                (job.then)(job.outcome);
                changed = true;
            }
        });
        if changed {
            last_change = Instant::now();
        }
    }
}

static EXITING: AtomicBool = AtomicBool::new(false);
static AT_WORK: AtomicUsize = AtomicUsize::new(0);

/// Runs work that calls a driver from a background thread, or parks the thread for good.
pub(crate) fn unless_exiting(work: impl FnOnce()) {
    // SeqCst: with `stop_before_exit`, either it sees us at work or we see it.
    AT_WORK.fetch_add(1, SeqCst);
    if EXITING.load(SeqCst) {
        AT_WORK.fetch_sub(1, SeqCst);
        loop {
            thread::park();
        }
    }
    work();
    AT_WORK.fetch_sub(1, SeqCst);
}

/// Keeps background threads out of a driver that `exit` is about to tear down.
extern "C" fn stop_before_exit() {
    EXITING.store(true, SeqCst);
    // Bounded, because a call may be stuck behind a kernel, or its thread lost in a fork.
    let start = Instant::now();
    while AT_WORK.load(SeqCst) > 0 && start.elapsed() < Duration::from_secs(1) {
        thread::sleep(Duration::from_micros(100));
    }
}

/// The jobs of a completer that has no thread, so that a test decides when they run.
#[cfg(test)]
pub(crate) struct Backlog(Receiver<Job>, Vec<Job>);

#[cfg(test)]
impl Backlog {
    pub(crate) fn new() -> (Completer, Self) {
        let (jobs, inbox) = mpsc::channel();
        (Completer(jobs), Self(inbox, Vec::new()))
    }

    /// Runs the jobs whose fences have passed, and returns whether there were any.
    pub(crate) fn complete(&mut self) -> bool {
        self.1.extend(self.0.try_iter());
        self.1.extract_if(.., Job::is_done).map(|job| (job.then)(job.outcome)).count() > 0
    }
}
