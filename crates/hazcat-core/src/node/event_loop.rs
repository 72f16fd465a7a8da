//! A node's background thread. It makes links and notices deaths; no message passes through it,
//! and it sleeps while nothing happens.

use std::{
    mem::MaybeUninit,
    os::fd::RawFd,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::Thread,
    time::{Duration, Instant},
};

use rustix::{event::epoll, io::fcntl_dupfd_cloexec};

use super::router::{EVENT, INOTIFY, LISTENER, Router};
use crate::{
    Result,
    handoff::{Job, Mailbox, NodeThread},
    os::{
        Lock,
        event::Deadline,
        fork::PerProcess,
        thread::{self, Purpose},
    },
};

/// How long changes of other nodes gather after watchers have been told of some. When many nodes
/// start together, each watcher then wakes for batches, and not for every endpoint of every node.
const GATHER: Duration = Duration::from_millis(25);

/// The last descriptor under the usual `ulimit -n`.
const LAST_DESCRIPTOR: RawFd = 1023;

static RUNNING: PerProcess<Lock<Vec<Weak<Shared>>>> = PerProcess::new();

/// Wakes every call that waits on an endpoint of this process, so that it notices a shutdown.
pub(crate) fn wake_all_endpoints() {
    let running = RUNNING.get().lock().clone();
    running.iter().filter_map(Weak::upgrade).for_each(|shared| shared.router.wake_endpoints());
}

/// Keeps the thread running. Dropping it does not wait, since the thread itself may drop it.
pub(crate) struct EventLoop(Arc<Shared>);

struct Shared {
    router: Router,
    /// Each with its time, or with none if it waits for the node to catch up.
    jobs: Mailbox<(Option<Instant>, Job)>,
    /// Relaxed: the thread is woken after it is set, and the system calls order the two.
    must_stop: AtomicBool,
}

impl EventLoop {
    pub(super) fn start(router: Router) -> Result<Self> {
        // Linux doubles a process's table of descriptors as it fills. Once there is a second thread,
        // each doubling waits out an RCU grace period, which takes as long as dozens of links. So
        // the table is widened here in one step. Under a lower limit this fails, and does no harm.
        drop(fcntl_dupfd_cloexec(&router.epoll, LAST_DESCRIPTOR));
        let shared = Arc::new(Shared { router, jobs: <_>::default(), must_stop: false.into() });
        let (to_run, to_stop) = (shared.clone(), Arc::downgrade(&shared));
        let stop = move |_: &Thread| _ = to_stop.upgrade().map(|shared| shared.stop());
        thread::spawn("hazcat-node", Purpose::Node, stop, move || to_run.run())?;
        let mut running = RUNNING.get().lock();
        running.retain(|other| other.strong_count() > 0);
        running.push(Arc::downgrade(&shared));
        Ok(Self(shared))
    }

    pub(crate) fn router(&self) -> &Router {
        &self.0.router
    }
}

impl Drop for EventLoop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl NodeThread for EventLoop {
    fn run_at(&self, time: Instant, job: Job) {
        self.0.jobs.push((Some(time), job));
        self.0.router.event.notify();
    }

    fn run_when_caught_up(&self, job: Job) {
        self.0.jobs.push((None, job));
        self.0.router.event.notify();
    }
}

impl Shared {
    fn stop(&self) {
        self.must_stop.store(true, Relaxed);
        self.router.event.notify();
    }

    fn run(&self) {
        let (router, mut jobs, mut next) = (&self.router, Vec::new(), None);
        let (mut events, mut gather_until) = ([MaybeUninit::uninit(); 64], None);
        router.thread.get_or_init(|| std::thread::current().id());
        while !self.must_stop.load(Relaxed) {
            // It fails only when the process is stopped and continued.
            let ready = epoll::wait(&router.epoll, &mut events, Deadline(next).timespec().as_ref());
            for event in ready.map_or(&mut [][..], |(ready, _)| ready) {
                match event.data.u64() {
                    EVENT => {
                        router.event.clear();
                        router.serve_handed_over();
                    }
                    LISTENER => router.accept(),
                    INOTIFY if router.read_file_events() => {
                        gather_until = Some(Instant::now() + GATHER);
                    }
                    INOTIFY => router.await_file_events(),
                    token => router.serve(token),
                }
            }
            if gather_until.take_if(|time| *time <= Instant::now()).is_some() {
                router.await_file_events();
            }
            next = self.run_due(&mut jobs).into_iter().chain(gather_until).min();
        }
        router.shut_down();
    }

    /// Does what is due, and returns when more will be.
    fn run_due(&self, jobs: &mut Vec<(Option<Instant>, Job)>) -> Option<Instant> {
        let (router, now) = (&self.router, Instant::now());
        let timers = *router.timers.lock();
        if timers.retry_at.is_some_and(|time| time <= now) {
            router.retry();
        }
        if timers.repair_at.is_some_and(|time| time <= now) {
            router.repair();
        }
        jobs.extend(std::iter::from_fn(|| self.jobs.pop()));
        if jobs.iter().any(|(time, _)| time.is_none()) {
            router.serve_all();
        }
        let due = jobs.extract_if(.., |(time, _)| time.is_none_or(|time| time <= now));
        due.for_each(|(_, job)| job());
        let timers = *router.timers.lock();
        jobs.iter()
            .filter_map(|(time, _)| *time)
            .chain(timers.retry_at)
            .chain(timers.repair_at)
            .min()
    }
}
