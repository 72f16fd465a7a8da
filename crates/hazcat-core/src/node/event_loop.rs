//! A node's background thread. It makes links and notices deaths; no message passes through it,
//! and it sleeps while nothing happens.

use std::{
    mem::MaybeUninit,
    os::fd::{OwnedFd, RawFd},
    sync::{
        Arc, Mutex, MutexGuard, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use rustix::{event::epoll, io::fcntl_dupfd_cloexec};

use super::router::{BELL, LISTENER, Router, WATCH};
use crate::{
    Result,
    os::{
        self,
        event::{Deadline, Event},
        lock,
    },
    recv::NodeThread,
    wire::Connection,
};

/// How long to let a removal finish before putting files back, so that `rm -r` does not fail.
const SETTLE: Duration = Duration::from_millis(50);

/// The last descriptor under the usual `ulimit -n`.
const LAST_DESCRIPTOR: RawFd = 1023;

/// Keeps the thread running. It is not joined, since the last to let go may be the thread itself.
pub(crate) struct EventLoop(Arc<Shared>);

struct Shared {
    board: Mutex<Router>,
    /// Bells to ring at set times. Not under `board`, which a subscriber must not have to wait for.
    alarms: Mutex<Vec<(Instant, Weak<OwnedFd>)>>,
    event: Event,
    /// Relaxed: the event is rung after it is set, and the system calls order the two.
    stop: AtomicBool,
}

impl EventLoop {
    pub(crate) fn start(board: Router) -> Result<Self> {
        let (epoll, event) = (board.epoll.clone(), board.event.clone());
        // Linux doubles a process's table of descriptors as it fills. Once there is a second thread,
        // each doubling waits out an RCU grace period, which takes as long as dozens of links. So
        // the table is widened here in one step. Under a lower limit this fails, and does no harm.
        drop(fcntl_dupfd_cloexec(&epoll, LAST_DESCRIPTOR));
        let shared = Arc::new(Shared {
            board: Mutex::new(board),
            alarms: <_>::default(),
            event,
            stop: false.into(),
        });
        let event_loop = Self(shared.clone());
        os::thread::spawn("hazcat-node", move || shared.run(&epoll))?;
        Ok(event_loop)
    }

    pub(crate) fn router(&self) -> MutexGuard<'_, Router> {
        lock(&self.0.board)
    }
}

impl Drop for EventLoop {
    fn drop(&mut self) {
        self.0.stop.store(true, Relaxed);
        self.0.event.notify();
    }
}

impl NodeThread for EventLoop {
    fn catch_up(&self, connection: &Connection) {
        self.router().serve(connection.token);
    }

    fn catch_up_all(&self) {
        self.router().serve_all();
    }

    fn notify_at(&self, time: Instant, event: &Event) {
        lock(&self.0.alarms).push((time, Arc::downgrade(&event.0)));
        self.0.event.notify();
    }
}

impl Shared {
    fn run(&self, epoll: &OwnedFd) {
        let mut next = None;
        let mut events = [MaybeUninit::uninit(); 64];
        while !self.stop.load(Relaxed) {
            // It fails only when the process is stopped and continued.
            let ready = epoll::wait(epoll, &mut events, Deadline(next).timespec().as_ref());
            for event in ready.map_or(&mut [][..], |(ready, _)| ready) {
                let mut board = lock(&self.board);
                match event.data.u64() {
                    BELL => {
                        self.event.clear();
                        if !board.is_flushed() {
                            board.retry_soon();
                        }
                    }
                    LISTENER => board.accept(),
                    WATCH => {
                        board.watch.drain();
                        board.repair_in(SETTLE);
                    }
                    token => board.serve(token),
                }
            }
            next = self.run_timers();
        }
    }

    /// Does what is due, and returns when more will be.
    fn run_timers(&self) -> Option<Instant> {
        let now = Instant::now();
        let is_due = |time: Option<Instant>| time.is_some_and(|time| time <= now);
        let mut board = lock(&self.board);
        if is_due(board.retry_at) {
            board.retry();
        }
        if is_due(board.repair_at) {
            board.repair();
        }
        let mut alarms = lock(&self.alarms);
        for (_, event) in alarms.extract_if(.., |(time, _)| *time <= now) {
            event.upgrade().into_iter().for_each(|fd| Event(fd).notify());
        }
        alarms.iter().map(|(time, _)| *time).chain(board.retry_at).chain(board.repair_at).min()
    }
}
