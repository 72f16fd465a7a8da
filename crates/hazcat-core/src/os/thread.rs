//! Hazcat's own threads: starting them, scheduling them, and joining them.

use std::{
    io,
    mem::{self, MaybeUninit},
    os::unix::thread::JoinHandleExt,
    process, ptr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, JoinHandle, Thread},
    time::Duration,
};

use super::{
    Lock,
    event::Deadline,
    fork::{Origin, PerProcess},
    lock,
};
use crate::{Result, error::During};

static THREADS: PerProcess<Lock<Vec<Arc<Entry>>>> = PerProcess::new();
static SCHEDULING: PerProcess<Lock<Scheduling>> = PerProcess::new();

/// What a thread is for. A shutdown ends threads in this order, since each needs those after it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Purpose {
    Service,
    Fences,
    /// It grows a pool, for which a download may be waiting, and then ends by itself.
    Growth,
    Node,
    Device,
    /// It ends by itself, when its work is done.
    Work,
}

struct Entry {
    name: &'static str,
    purpose: Purpose,
    origin: Origin,
    /// Asks the thread to end.
    stop: Box<dyn Fn(&Thread) + Send + Sync>,
    /// `None` until the thread has started, and again once someone joins it.
    handle: Mutex<Option<JoinHandle<()>>>,
    /// Set under the lock of `handle`, so that whoever has that lock and sees it unset knows that
    /// the thread exists. Without the lock it is a hint, and so relaxed.
    has_ended: AtomicBool,
}

/// How Hazcat's threads are scheduled. `None` leaves what a thread inherited from its starter.
#[derive(Clone, Default)]
pub(crate) struct Scheduling {
    /// Under `SCHED_FIFO`, or zero for the normal scheduler.
    pub(crate) priority: Option<u8>,
    pub(crate) cores: Option<libc::cpu_set_t>,
}

impl Scheduling {
    /// # Safety
    ///
    /// The thread exists, and does not end during the call.
    unsafe fn apply(&self, thread: libc::pthread_t) -> io::Result<()> {
        let check = |code| if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) };
        if let Some(cores) = &self.cores {
            // SAFETY: the caller vouches for the thread, and the set has that size.
            check(unsafe { libc::pthread_setaffinity_np(thread, size_of_val(cores), cores) })?;
        }
        if let Some(priority) = self.priority {
            let policy = if priority == 0 { libc::SCHED_OTHER } else { libc::SCHED_FIFO };
            // SAFETY: the struct is all integers.
            let mut parameters: libc::sched_param = unsafe { mem::zeroed() };
            parameters.sched_priority = priority.into();
            // SAFETY: the caller vouches for the thread, and the parameters outlive the call.
            check(unsafe { libc::pthread_setschedparam(thread, policy, &parameters) })?;
        }
        Ok(())
    }

    fn apply_here(&self) -> io::Result<()> {
        // SAFETY: it is the calling thread.
        unsafe { self.apply(libc::pthread_self()) }
    }

    /// Applies these settings to all running and future threads. After an error nothing has changed.
    pub(crate) fn set(self) -> io::Result<()> {
        // On a thread of its own first, so that a refusal shows even while Hazcat has none.
        let trial = self.clone();
        let trial = thread::Builder::new().spawn(move || trial.apply_here())?;
        trial.join().expect("system calls do not panic")?;
        let mut current = SCHEDULING.get().lock();
        current.priority = self.priority.or(current.priority);
        current.cores = self.cores.or(current.cores);
        drop(current);
        entries().iter().for_each(|entry| entry.reschedule());
        Ok(())
    }
}

impl Entry {
    fn reschedule(&self) {
        if let Some(handle) = &*lock(&self.handle)
            && !self.has_ended.load(Relaxed)
        {
            let scheduling = SCHEDULING.get().lock().clone();
            // SAFETY: the thread cannot end while we have the lock. The settings have passed their
            // trial, and if the right to them was lost since, it runs on as it is.
            let _ = unsafe { scheduling.apply(handle.as_pthread_t()) };
        }
    }
}

fn entries() -> Vec<Arc<Entry>> {
    THREADS.get().lock().clone()
}

fn forget(entry: &Arc<Entry>) {
    THREADS.get().lock().retain(|other| !Arc::ptr_eq(other, entry));
}

/// Joins the threads that have ended, which frees their stacks.
fn join_ended() {
    for entry in entries().iter().filter(|entry| entry.has_ended.load(Relaxed)) {
        let handle = lock(&entry.handle).take();
        if let Some(handle) = handle {
            // A panic would have aborted the process.
            let _ = handle.join();
            forget(entry);
        }
    }
}

/// Starts a thread that `stop` can ask to end.
///
/// All its signals are blocked, so that the application's handlers run on the application's threads
/// and interrupt its calls.
pub(crate) fn spawn(
    name: &'static str,
    purpose: Purpose,
    stop: impl Fn(&Thread) + Send + Sync + 'static,
    work: impl FnOnce() + Send + 'static,
) -> Result<Thread> {
    let (handle, has_ended) = <_>::default();
    let (origin, stop) = (Origin::here(), Box::new(stop));
    let entry = Arc::new(Entry { name, purpose, origin, stop, handle, has_ended });
    THREADS.get().lock().push(entry.clone());
    let own = entry.clone();
    let run = move || {
        let _guard = MustFinish::new();
        work();
        // Before it counts as ended itself, so that no two threads join each other.
        join_ended();
        let _handle = lock(&own.handle);
        own.has_ended.store(true, Relaxed);
    };
    let started = with_signals_blocked(|| thread::Builder::new().name(name.into()).spawn(run));
    let handle = started.inspect_err(|_| forget(&entry)).during("start a thread")?;
    let thread = handle.thread().clone();
    *lock(&entry.handle) = Some(handle);
    entry.reschedule();
    Ok(thread)
}

fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    let mut all = MaybeUninit::uninit();
    let mut before = MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises `all` before it is read, and `before` is only written.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let outcome = work();
    // SAFETY: the call above filled `before`; it fails only for an unknown first argument.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    outcome
}

/// Gives up a real-time priority that this thread merely inherited, for work that nobody waits for.
pub(crate) fn drop_inherited_priority() {
    let is_inherited = SCHEDULING.get().lock().priority.is_none();
    if is_inherited {
        // Lowering a priority needs no right.
        let _ = Scheduling { priority: Some(0), cores: None }.apply_here();
    }
}

/// Ends and joins the threads of all that has been shut down. At the deadline, it names one that
/// still runs.
pub(crate) fn stop_and_join(deadline: Deadline) -> Result<(), &'static str> {
    loop {
        join_ended();
        let mut left = entries();
        let ends_by_itself =
            |entry: &Entry| matches!(entry.purpose, Purpose::Growth | Purpose::Work);
        left.retain(|entry| entry.origin.check().is_err() || ends_by_itself(entry));
        let Some(first) = left.iter().min_by_key(|entry| entry.purpose) else { return Ok(()) };
        for entry in left.iter().filter(|entry| entry.purpose == first.purpose) {
            let thread = lock(&entry.handle).as_ref().map(|handle| handle.thread().clone());
            if let Some(thread) = thread {
                (entry.stop)(&thread);
            }
        }
        if deadline.passed() {
            return Err(first.name);
        }
        thread::sleep(Duration::from_micros(200));
    }
}

/// Aborts the process if a panic unwinds through it.
///
/// Only a user's own domain or logger can cause one. Unwinding would free memory that a device is
/// using, or leave a node deaf, whereas a death is something that peers recover from.
pub(crate) struct MustFinish {
    was_unwinding: bool,
}

impl MustFinish {
    pub(crate) fn new() -> Self {
        Self { was_unwinding: thread::panicking() }
    }
}

impl Drop for MustFinish {
    fn drop(&mut self) {
        if thread::panicking() && !self.was_unwinding {
            process::abort();
        }
    }
}
