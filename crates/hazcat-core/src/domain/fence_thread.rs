//! The thread that waits for a device, so that nobody else has to.
//!
//! Fences of different streams pass in any order and a driver can block on only one, so the thread
//! polls them: busily while work is fresh, then between naps. With nothing pending it sleeps.

use std::{
    mem,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst, fence},
    },
    thread::{self, Thread},
    time::{Duration, Instant},
};

use super::{Domain, Fence};
use crate::{
    Result,
    handoff::{Combiner, Mailbox, Worker},
    os::{
        self, exit, lock,
        thread::{MustFinish, Purpose},
        try_lock,
    },
};

/// How long after the last job came or went the thread polls without a nap.
const SPIN: Duration = Duration::from_millis(2);
/// How long it stays awake with nothing pending, since waking costs more than a small kernel.
const LINGER: Duration = Duration::from_micros(100);

/// A domain whose work is asynchronous, with the thread that notices its end.
#[derive(Clone)]
pub(crate) struct Device {
    pub(crate) domain: Arc<dyn Domain>,
    pub(crate) fence_thread: Arc<FenceThread>,
}

/// The thread ends once this is dropped and its jobs are done.
pub(crate) struct FenceThread {
    pub(crate) jobs: Arc<Jobs>,
    /// `None` only in tests that decide for themselves when jobs run.
    pub(crate) thread: Option<Thread>,
}

#[derive(Default)]
pub(crate) struct Jobs {
    added: Mailbox<Job>,
    /// Locked by whoever polls. Only the fence thread ever waits for that.
    polled: Mutex<Vec<Job>>,
    must_stop: AtomicBool,
    /// Once the thread has stopped, whoever adds a job must see it through.
    has_stopped: AtomicBool,
    after_stop: Combiner,
}

struct Job {
    fences: Vec<Box<dyn Fence>>,
    outcome: Result<()>,
    then: Box<dyn FnOnce(Result<()>) + Send>,
}

impl Device {
    /// Runs a job that calls the driver, and may take long, off the caller's thread.
    pub(crate) fn run_slow(&self, worker: &Worker, job: impl FnOnce() + Send + 'static) {
        if self.fence_thread.thread.is_some() { worker.run(job) } else { job() }
    }
}

impl FenceThread {
    pub(crate) fn start() -> Result<Self> {
        let jobs = Arc::<Jobs>::default();
        let (to_run, to_stop) = (jobs.clone(), Arc::downgrade(&jobs));
        let stop = move |thread: &Thread| _ = to_stop.upgrade().map(|jobs| jobs.stop(thread));
        let thread = os::thread::spawn("hazcat-fences", Purpose::Fences, stop, || to_run.run())?;
        Ok(Self { jobs, thread: Some(thread) })
    }

    /// Calls `then`, later, when every fence has passed or failed, with the first failure. The
    /// caller holds no lock.
    pub(crate) fn after(
        &self,
        fences: Vec<Box<dyn Fence>>,
        then: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        self.jobs.added.push(Job { fences, outcome: Ok(()), then: Box::new(then) });
        // SeqCst: pairs with the fence in `Jobs::run`. Either the thread sees this job before it
        // stops, or we see that it has stopped.
        fence(SeqCst);
        if self.jobs.has_stopped.load(SeqCst) {
            self.jobs.finish_all();
        } else if let Some(thread) = &self.thread {
            thread.unpark();
        }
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
        if self.thread.is_some()
            && let Some(mut polled) = try_lock(&self.jobs.polled)
            && !self.jobs.must_stop.load(SeqCst)
        {
            self.jobs.poll(&mut polled);
        }
    }
}

impl Drop for FenceThread {
    fn drop(&mut self) {
        if let Some(thread) = &self.thread {
            self.jobs.stop(thread);
        }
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

/// What one look at every job found.
pub(crate) struct Round {
    /// Whether any job came or went.
    pub(crate) has_changed: bool,
    is_idle: bool,
}

impl Jobs {
    fn stop(&self, thread: &Thread) {
        // SeqCst: stronger than needed, since `unpark` orders it before the thread's next look.
        self.must_stop.store(true, SeqCst);
        thread.unpark();
    }

    /// Polls every job once, and returns whether any came or went.
    fn poll(&self, polled: &mut Vec<Job>) -> bool {
        let _guard = MustFinish::new();
        let before = polled.len();
        polled.extend(std::iter::from_fn(|| self.added.pop()));
        let came = polled.len() > before;
        polled.extract_if(.., Job::is_done).map(|job| (job.then)(job.outcome)).count() > 0 || came
    }

    /// `None` if the process is exiting.
    pub(crate) fn round(&self) -> Option<Round> {
        let _entered = exit::enter_driver()?;
        let mut polled = lock(&self.polled);
        let has_changed = self.poll(&mut polled);
        Some(Round { has_changed, is_idle: polled.is_empty() })
    }

    fn run(self: Arc<Self>) {
        let mut last_change = Instant::now();
        loop {
            // Even dropping the jobs may call the driver, which `exit` is tearing down.
            let Some(Round { has_changed, is_idle }) = self.round() else {
                return mem::forget(self);
            };
            let quiet = last_change.elapsed();
            if has_changed {
                last_change = Instant::now();
            } else if is_idle && self.must_stop.load(SeqCst) {
                break;
            } else if is_idle && quiet > LINGER {
                thread::park();
                last_change = Instant::now();
            } else {
                pause(quiet);
            }
        }
        // Under the lock, or a job that `help` is running could wait for that very lock in `after`.
        let polled = lock(&self.polled);
        self.has_stopped.store(true, SeqCst);
        drop(polled);
        // SeqCst: pairs with the fence in `FenceThread::after`.
        fence(SeqCst);
        self.finish_all();
    }

    /// Polls until no job is left, unless another thread is doing so.
    fn finish_all(&self) {
        if self.after_stop.request() {
            self.after_stop.serve(|| {
                let start = Instant::now();
                while self.round().is_some_and(|round| !round.is_idle) {
                    pause(start.elapsed());
                }
            });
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
