//! The thread that waits for a device, so that nobody else has to.
//!
//! Fences of different streams pass in any order and a driver can block on only one. So the thread
//! looks at all of them, whenever one wakes it or [its pace](super::pace) says so.

use std::{
    hint, mem,
    path::Path,
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicU8, AtomicUsize,
            Ordering::{Acquire, Relaxed, Release, SeqCst},
            fence,
        },
    },
    thread::{self, Thread},
    time::Duration,
};

use super::{
    Domain, Fence,
    pace::{self, Forecast, Pace, Watcher},
};
use crate::{
    Result,
    handoff::{Combiner, Mailbox, Worker},
    os::{
        self, Lock,
        event::{Deadline, Epoll, Poller},
        exit,
        thread::{MustFinish, Purpose},
    },
};

/// A domain whose work is asynchronous, with the thread that notices its end.
#[derive(Clone)]
pub(crate) struct Device {
    pub(crate) domain: Arc<dyn Domain>,
    pub(crate) fence_thread: Arc<FenceThread>,
    /// That of its node.
    pub(crate) directory: Arc<Path>,
}

/// The thread ends once this is dropped and its jobs are done.
pub(crate) struct FenceThread {
    pub(crate) jobs: Arc<Jobs>,
    /// Where the thread sleeps. `None` only in tests that decide for themselves when jobs run.
    pub(crate) poller: Option<Arc<Poller>>,
}

#[derive(Default)]
pub(crate) struct Jobs {
    added: Mailbox<Job>,
    /// Locked by whoever polls. Only the fence thread ever waits for that, and lends its priority
    /// meanwhile to the thread that helps.
    polled: Lock<Vec<Job>>,
    /// How many jobs somebody waits for. Relaxed: it only tells whether helping is worth a try.
    awaited: AtomicUsize,
    /// Set with each new job, and cleared by the thread before it looks at the jobs. An empty `added`
    /// would not tell, since a thread that helps may have taken them.
    has_news: AtomicBool,
    /// `AWAKE`, `NAPPING` or `ASLEEP`.
    rest: AtomicU8,
    must_stop: AtomicBool,
    /// Once the thread has stopped, whoever adds a job must see it through.
    has_stopped: AtomicBool,
    after_stop: Combiner,
}

const AWAKE: u8 = 0;
/// It wakes soon by itself.
const NAPPING: u8 = 1;
const ASLEEP: u8 = 2;

/// What is known of work that somebody waits for.
pub(crate) struct Awaited {
    pub(crate) forecast: Arc<Forecast>,
    /// Called when the thread begins to spin for it, to wake those who wait.
    pub(crate) when_due: Option<Box<dyn FnOnce() + Send>>,
}

struct Job {
    fences: Vec<Box<dyn Fence>>,
    outcome: Result<()>,
    then: Box<dyn FnOnce(Result<()>) + Send>,
    awaited: Option<Awaited>,
    pace: Pace,
    /// Whether each of its fences wakes the thread.
    will_wake: bool,
}

impl Device {
    /// Runs a job that calls the driver, and may take long, off the caller's thread.
    pub(crate) fn run_slow(&self, worker: &Worker, job: impl FnOnce() + Send + 'static) {
        if self.fence_thread.poller.is_some() { worker.run(job) } else { job() }
    }
}

impl FenceThread {
    pub(crate) fn start() -> Result<Self> {
        let (jobs, poller) = (Arc::<Jobs>::default(), Poller::new()?);
        let to_stop = (Arc::downgrade(&jobs), Arc::downgrade(&poller));
        let stop = move |_: &Thread| {
            if let Some((jobs, poller)) = to_stop.0.upgrade().zip(to_stop.1.upgrade()) {
                jobs.stop(&poller);
            }
        };
        let to_run = (jobs.clone(), poller.clone());
        os::thread::spawn("hazcat-fences", Purpose::Fences, stop, move || to_run.0.run(&to_run.1))?;
        Ok(Self { jobs, poller: Some(poller) })
    }

    /// Calls `then`, later, when every fence has passed or failed, with the first failure. Unless
    /// the work is `awaited`, that may be a millisecond late. The caller holds no lock.
    pub(crate) fn after(
        &self,
        fences: Vec<Box<dyn Fence>>,
        awaited: Option<Awaited>,
        then: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        let pace = awaited.as_ref().map_or_else(Pace::unhurried, |it| Pace::new(&it.forecast));
        // Work that only frees memory can wait for the end of a nap.
        let wakes_from = if awaited.is_some() { NAPPING } else { ASLEEP };
        self.jobs.awaited.fetch_add(awaited.is_some().into(), Relaxed);
        let (outcome, then) = (Ok(()), Box::new(then));
        self.jobs.added.push(Job { fences, outcome, then, awaited, pace, will_wake: false });
        // Release: pairs with the swap in `Jobs::run`, so that the round after it finds the job.
        self.jobs.has_news.swap(true, Release);
        // SeqCst: pairs with the fences in `Jobs::run` and `Jobs::rest`. Either the thread sees this
        // job before it stops or sleeps, or we see that it does.
        fence(SeqCst);
        if self.jobs.has_stopped.load(SeqCst) {
            self.jobs.finish_all();
        } else if let Some(poller) = &self.poller
            && self.jobs.rest.load(Relaxed) >= wakes_from
        {
            poller.notify();
        }
    }

    /// Like `after`, for work that is not awaited. It calls `then` at once if the work is over.
    pub(crate) fn now_or_after(
        &self,
        mut fences: Vec<Box<dyn Fence>>,
        then: impl FnOnce() + Send + 'static,
    ) {
        fences.retain_mut(|fence| matches!(fence.poll(), Ok(false)));
        if fences.is_empty() { then() } else { self.after(fences, None, |_| then()) }
    }

    /// Does the thread's work once, unless it is at it: waking it takes longer than a small copy.
    /// The caller holds no lock.
    pub(crate) fn help(&self) {
        if self.poller.is_some()
            && let Some(mut polled) = self.jobs.polled.try_lock()
            && !self.jobs.must_stop.load(SeqCst)
        {
            self.jobs.poll(&mut polled, None);
        }
    }

    /// Whether somebody waits for any of its work.
    pub(crate) fn is_awaited(&self) -> bool {
        self.jobs.awaited.load(Relaxed) > 0
    }
}

impl Drop for FenceThread {
    fn drop(&mut self) {
        if let Some(poller) = &self.poller {
            self.jobs.stop(poller);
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

    /// How long the thread may sleep for its sake, unless that is until it is woken.
    fn pause(&mut self) -> Option<Duration> {
        let pause = Some(self.pace.pause()).filter(|_| !self.will_wake);
        if pause == Some(Duration::ZERO)
            && let Some(when_due) = self.awaited.as_mut().and_then(|it| it.when_due.take())
        {
            when_due();
        }
        pause
    }
}

/// What one look at every job found.
pub(crate) struct Round {
    /// Whether any job came or went.
    #[cfg_attr(not(test), expect(dead_code, reason = "the model asks"))]
    pub(crate) has_changed: bool,
    is_idle: bool,
    /// How long to sleep before the next, unless that is until the thread is woken.
    pause: Option<Duration>,
}

impl Jobs {
    fn stop(&self, poller: &Poller) {
        // SeqCst: stronger than needed, since the wake-up orders it before the thread's next look.
        self.must_stop.store(true, SeqCst);
        poller.notify();
    }

    /// Polls every job once. Their fences will wake a thread that sleeps on `epoll`, if they can.
    fn poll(&self, polled: &mut Vec<Job>, epoll: Option<&Epoll>) -> Round {
        let _guard = MustFinish::new();
        let before = polled.len();
        polled.extend(std::iter::from_fn(|| self.added.pop()));
        let (count, mut watcher) = (polled.len(), Watcher::new(epoll));
        for job in polled.iter_mut() {
            job.will_wake = job.fences.iter_mut().all(|fence| watcher.watch(&mut **fence));
        }
        for Job { outcome, then, awaited, pace, .. } in polled.extract_if(.., Job::is_done) {
            then(outcome);
            if let Some(awaited) = awaited {
                pace.end(&awaited.forecast);
                self.awaited.fetch_sub(1, Relaxed);
            }
        }
        // Awaited work sorts first, and so sets the pause. Other work is looked at along with it.
        let pauses =
            polled.iter_mut().filter_map(|job| Some((job.awaited.is_none(), job.pause()?)));
        let pause = pauses.min().map(|(_, pause)| pause);
        let has_changed = count > before || count > polled.len();
        Round { has_changed, is_idle: polled.is_empty(), pause }
    }

    /// `None` if the process is exiting.
    pub(crate) fn round(&self, epoll: Option<&Epoll>) -> Option<Round> {
        let _entered = exit::enter_driver()?;
        Some(self.poll(&mut self.polled.lock(), epoll))
    }

    fn run(self: Arc<Self>, poller: &Poller) {
        pace::make_naps_exact();
        loop {
            // Acquire: pairs with the swap in `FenceThread::after`.
            self.has_news.swap(false, Acquire);
            // Even dropping the jobs may call the driver, which `exit` is tearing down.
            let Some(round) = self.round(Some(&poller.epoll)) else { return mem::forget(self) };
            match round.pause {
                _ if round.is_idle && self.must_stop.load(SeqCst) => break,
                Some(Duration::ZERO) => hint::spin_loop(),
                pause => self.rest(poller, pause),
            }
        }
        // Under the lock, or a job that `help` is running could wait for that very lock in `after`.
        let polled = self.polled.lock();
        self.has_stopped.store(true, SeqCst);
        drop(polled);
        // SeqCst: pairs with the fence in `FenceThread::after`.
        fence(SeqCst);
        self.finish_all();
    }

    /// Sleeps for `pause`, unless a job has come.
    fn rest(&self, poller: &Poller, pause: Option<Duration>) {
        self.rest.store(if pause.is_some() { NAPPING } else { ASLEEP }, Relaxed);
        // SeqCst: pairs with the fence in `FenceThread::after`.
        fence(SeqCst);
        if !self.has_news.load(Relaxed) {
            // If it fails, the thread only looks again sooner.
            let _ = poller.epoll.wait(pause.map_or(Deadline::NEVER, Deadline::after));
        }
        self.rest.store(AWAKE, Relaxed);
    }

    /// Polls until no job is left, unless another thread is doing so.
    fn finish_all(&self) {
        if self.after_stop.request() {
            self.after_stop.serve(|| {
                let mut pace = Pace::unhurried();
                while self.round(None).is_some_and(|round| !round.is_idle || !self.added.is_empty())
                {
                    thread::sleep(pace.pause());
                }
            });
        }
    }
}
