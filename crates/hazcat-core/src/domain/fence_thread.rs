//! The thread that waits for a device, so that nobody else has to.
//!
//! Fences of different streams pass in any order and a driver can block on only one, so the thread
//! polls them: busily while work is fresh, then between naps. With nothing pending it sleeps.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{
            AtomicBool,
            Ordering::{Acquire, Release},
        },
    },
    thread::{self, Thread},
    time::{Duration, Instant},
};

use super::{Domain, Fence, exit::unless_exiting};
use crate::{
    Result,
    os::{self, lock, thread::MustFinish},
};

/// How long after the last job came or went the thread polls without a nap.
const SPIN: Duration = Duration::from_millis(2);
/// How long it stays awake with nothing pending, since waking costs more than a small kernel.
const LINGER: Duration = Duration::from_micros(100);

/// A domain whose work is asynchronous, with the thread that completes it.
#[derive(Clone)]
pub(crate) struct Device {
    pub(crate) domain: Arc<dyn Domain>,
    pub(crate) fence_thread: Arc<FenceThread>,
}

/// The thread ends once this is dropped and its jobs are done.
pub(crate) struct FenceThread {
    jobs: Arc<Jobs>,
    /// `None` only in tests that decide for themselves when jobs run.
    thread: Option<Thread>,
}

#[derive(Default)]
struct Jobs {
    /// Apart from `polled`, so that adding one never waits for a driver.
    added: Mutex<Vec<Job>>,
    polled: Mutex<Vec<Job>>,
    abandoned: AtomicBool,
}

struct Job {
    fences: Vec<Box<dyn Fence>>,
    outcome: Result<()>,
    then: Box<dyn FnOnce(Result<()>) + Send>,
}

impl FenceThread {
    pub(crate) fn start() -> Result<Self> {
        let jobs = Arc::<Jobs>::default();
        let theirs = jobs.clone();
        let thread = os::thread::spawn("hazcat-fences", move || theirs.run())?;
        Ok(Self { jobs, thread: Some(thread) })
    }

    /// Calls `then`, later, when every fence has passed or failed, with the first failure.
    pub(crate) fn after(
        &self,
        fences: Vec<Box<dyn Fence>>,
        then: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        lock(&self.jobs.added).push(Job { fences, outcome: Ok(()), then: Box::new(then) });
        self.thread.iter().for_each(Thread::unpark);
    }

    /// Like `after`, but calls `then` at once if the work is over, and so wakes no thread.
    pub(crate) fn now_or_after(
        &self,
        mut fences: Vec<Box<dyn Fence>>,
        then: impl FnOnce() + Send + 'static,
    ) {
        fences.retain_mut(|fence| matches!(fence.poll(), Ok(false)));
        if fences.is_empty() { then() } else { self.after(fences, |_| then()) }
    }

    /// Does the thread's work once, unless it is at it: waking it takes longer than a small copy.
    /// The caller holds no lock.
    pub(crate) fn help(&self) {
        if let Some(mut polled) =
            self.thread.as_ref().and_then(|_| self.jobs.polled.try_lock().ok())
        {
            self.jobs.round(&mut polled);
        }
    }
}

impl Drop for FenceThread {
    fn drop(&mut self) {
        // Release: pairs with `Jobs::run`.
        self.jobs.abandoned.store(true, Release);
        self.thread.iter().for_each(Thread::unpark);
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

impl Jobs {
    /// Polls every job once, and returns whether any came or went.
    fn round(&self, polled: &mut Vec<Job>) -> bool {
        let _guard = MustFinish::new();
        let before = polled.len();
        polled.append(&mut lock(&self.added));
        let came = polled.len() > before;
        polled.extract_if(.., Job::is_done).map(|job| (job.then)(job.outcome)).count() > 0 || came
    }

    fn run(&self) {
        let mut last_change = Instant::now();
        loop {
            // Acquire: pairs with `FenceThread::drop`, so this round sees the last job to be added.
            let abandoned = self.abandoned.load(Acquire);
            let (changed, idle) = unless_exiting(|| {
                let mut polled = lock(&self.polled);
                (self.round(&mut polled), polled.is_empty())
            });
            let quiet = last_change.elapsed();
            if changed {
                last_change = Instant::now();
            } else if idle && abandoned {
                return;
            } else if idle && quiet > LINGER {
                thread::park();
                last_change = Instant::now();
            } else {
                pause(quiet);
            }
        }
    }
}

/// Passes the time between two polls of a wait that has lasted so long.
pub(crate) fn pause(waited: Duration) {
    if waited > SPIN {
        // A nap adds under 1% to the wait, and at most a millisecond, plus the timer slack.
        thread::park_timeout((waited / 128).min(Duration::from_millis(1)));
    } else {
        thread::yield_now();
    }
}

/// The jobs of a fence_thread that has no thread, so that a test decides when they run.
#[cfg(test)]
pub(crate) struct Backlog(Arc<Jobs>);

#[cfg(test)]
impl Backlog {
    pub(crate) fn new() -> (FenceThread, Self) {
        let jobs = Arc::<Jobs>::default();
        (FenceThread { jobs: jobs.clone(), thread: None }, Self(jobs))
    }

    /// Runs the jobs whose fences have passed, and returns whether any came or went.
    pub(crate) fn complete(&mut self) -> bool {
        self.0.round(&mut lock(&self.0.polled))
    }
}
