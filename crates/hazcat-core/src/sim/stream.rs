//! A stream of the simulated device: a thread that runs closures in order.

use std::{
    fmt,
    os::fd::{AsFd, BorrowedFd},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, Condvar, Mutex, PoisonError,
        atomic::Ordering::Relaxed,
        mpsc::{self, Sender},
    },
    thread::{self, Thread},
};

use super::Chip;
use crate::{
    Error, Result,
    domain::{Fence, Stream},
    os::{self, event::Event, lock, thread::Purpose},
};

/// A queue of work on a [`Sim`](super::Sim). Kernels are closures, and run after the call returns.
#[derive(Clone)]
pub struct SimStream(Arc<Queue>);

struct Queue {
    /// The sender, until a shutdown, with the number of jobs that it has sent.
    jobs: Arc<Mutex<(Option<Sender<Job>>, u64)>>,
    progress: Arc<Progress>,
}

type Job = Box<dyn FnOnce() + Send>;

struct Progress {
    chip: Arc<Chip>,
    counts: Mutex<Counts>,
    changed: Condvar,
    /// What wakes those who wait for its fences.
    event: Event,
}

#[derive(Default)]
struct Counts {
    /// Jobs that ran, or that a fault skipped.
    finished: u64,
    succeeded: u64,
    /// The nearest point at which to notify the event.
    awaited: Option<u64>,
}

/// The point after a stream's first so many jobs.
struct Point(Arc<Progress>, u64);

impl SimStream {
    pub(super) fn start(chip: &Arc<Chip>) -> Result<Self> {
        let (sender, jobs) = mpsc::channel::<Job>();
        let progress = Arc::new(Progress {
            chip: chip.clone(),
            counts: <_>::default(),
            changed: <_>::default(),
            event: Event::new()?,
        });
        let queue =
            Queue { jobs: Arc::new(Mutex::new((Some(sender), 0))), progress: progress.clone() };
        let to_stop = Arc::downgrade(&queue.jobs);
        let stop = move |_: &Thread| _ = to_stop.upgrade().map(|jobs| lock(&jobs).0.take());
        os::thread::spawn("hazcat-sim", Purpose::Device, stop, move || {
            for job in jobs {
                let chip = &progress.chip;
                if chip.check().is_ok() && catch_unwind(AssertUnwindSafe(job)).is_err() {
                    chip.faulted.store(true, Relaxed);
                }
                let mut counts = lock(&progress.counts);
                counts.finished += 1;
                counts.succeeded += u64::from(chip.check().is_ok());
                let finished = counts.finished;
                let is_awaited = counts.awaited.take_if(|point| *point <= finished).is_some();
                drop(counts);
                progress.changed.notify_all();
                if is_awaited {
                    progress.event.notify();
                }
            }
        })?;
        Ok(Self(Arc::new(queue)))
    }

    /// Queues work that touches no loan. Work that blocks holds up the stream.
    pub fn run(&self, work: impl FnOnce() + Send + 'static) -> Result<()> {
        let chip = &self.0.progress.chip;
        chip.check()?;
        let delay = chip.settings.delay;
        self.push(Box::new(move || {
            thread::sleep(delay);
            work();
        }))
    }

    /// Waits for all work queued so far.
    pub fn synchronize(&self) -> Result<()> {
        self.point().wait()
    }

    /// Makes later work on this stream wait for all that is queued on `other` now.
    pub(crate) fn follow(&self, other: &Self) {
        if !self.is(other) {
            let (point, chip) = (other.point(), self.0.progress.chip.clone());
            // After a shutdown there is no later work.
            let _ = self
                .push(Box::new(move || _ = chip.faulted.fetch_or(point.wait().is_err(), Relaxed)));
        }
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(super) fn fence(&self) -> Box<dyn Fence> {
        Box::new(self.point())
    }

    fn push(&self, job: Job) -> Result<()> {
        let (sender, sent) = &mut *lock(&self.0.jobs);
        sender.as_ref().and_then(|sender| sender.send(job).ok()).ok_or(Error::ShutDown)?;
        *sent += 1;
        Ok(())
    }

    fn point(&self) -> Point {
        Point(self.0.progress.clone(), lock(&self.0.jobs).1)
    }
}

impl Stream for SimStream {
    fn fence(&self) -> Box<dyn Fence> {
        self.fence()
    }
}

impl fmt::Debug for SimStream {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("SimStream").field(&self.0.progress.chip.id).finish()
    }
}

impl Point {
    fn wait(mut self) -> Result<()> {
        let reached = self.0.changed.wait_while(lock(&self.0.counts), |now| now.finished < self.1);
        drop(reached.unwrap_or_else(PoisonError::into_inner));
        self.poll().map(drop)
    }
}

impl Fence for Point {
    fn poll(&mut self) -> Result<bool> {
        let counts = lock(&self.0.counts);
        if counts.finished >= self.1 && counts.succeeded < self.1 {
            self.0.chip.check()?;
        }
        Ok(counts.finished >= self.1)
    }

    fn descriptor(&mut self) -> Option<BorrowedFd<'_>> {
        let counts = &mut *lock(&self.0.counts);
        if counts.finished < self.1 {
            counts.awaited = Some(counts.awaited.map_or(self.1, |other| other.min(self.1)));
        }
        Some(self.0.event.as_fd())
    }
}
