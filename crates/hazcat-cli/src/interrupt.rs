//! Ctrl-C, and waits that it ends.

use std::{
    fmt, fs,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    flag, low_level,
};

/// The error that makes the process die of a signal, once everything has been dropped. That is how
/// a shell knows to leave its loop, and to say nothing of a closed pipe.
#[derive(Debug)]
pub struct Signalled(pub i32);

impl Signalled {
    pub fn die(&self) {
        let _ = low_level::emulate_default_handler(self.0);
    }
}

impl fmt::Display for Signalled {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "signal {}", self.0)
    }
}

impl std::error::Error for Signalled {}

/// After this long another signal ends the process at once. Sooner ones are echoes of the first:
/// `timeout` sends two.
const GRACE: Duration = Duration::from_secs(1);

/// Whether the process was started to ignore a signal, as `nohup` does.
fn is_ignored(signal: i32) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:\t"));
    mask.and_then(|mask| u64::from_str_radix(mask, 16).ok())
        .is_some_and(|it| it >> (signal - 1) & 1 == 1)
}

/// Catches SIGINT, SIGTERM and SIGHUP, so that a command can finish its work.
pub struct Interrupt {
    signal: Arc<AtomicUsize>,
    /// Readable from the first signal on.
    bell: UnixStream,
}

impl Interrupt {
    pub fn catch() -> Result<Self> {
        let (signal, (bell, rope)) = (Arc::<AtomicUsize>::default(), UnixStream::pair()?);
        let is_overdue = Arc::<AtomicBool>::default();
        for number in [SIGINT, SIGTERM].into_iter().chain((!is_ignored(SIGHUP)).then_some(SIGHUP)) {
            flag::register_conditional_default(number, is_overdue.clone())?;
            flag::register_usize(number, signal.clone(), number as usize)?;
            low_level::pipe::register(number, rope.try_clone()?)?;
        }
        let twin = Self { signal: signal.clone(), bell: bell.try_clone()? };
        thread::Builder::new().spawn(move || {
            let _ = twin.sleep_until(Instant::now(), f64::INFINITY);
            thread::sleep(GRACE);
            is_overdue.store(true, SeqCst);
        })?;
        Ok(Self { signal, bell })
    }

    pub fn has_come(&self) -> bool {
        self.check().is_err()
    }

    pub fn check(&self) -> Result<(), Signalled> {
        match self.signal.load(SeqCst) {
            0 => Ok(()),
            number => Err(Signalled(number as i32)),
        }
    }

    /// Waits for a signal, the deadline or one of `fds`, and tells which of those are readable.
    pub fn wait<'a>(
        &'a self,
        fds: impl IntoIterator<Item = BorrowedFd<'a>>,
        deadline: Option<Instant>,
    ) -> Result<Vec<bool>> {
        let fds = [self.bell.as_fd()].into_iter().chain(fds);
        let mut fds: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let left = deadline.map(|end| end.saturating_duration_since(Instant::now()));
        match poll(&mut fds, left.map(Timespec::try_from).transpose()?.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(fds[1..].iter().map(|fd| !fd.revents().is_empty()).collect())
    }

    /// Sleeps until so many `seconds` after `start`, which may be never.
    pub fn sleep_until(&self, start: Instant, seconds: f64) -> Result<()> {
        let after = Duration::try_from_secs_f64(seconds).ok();
        let deadline = after.and_then(|after| start.checked_add(after));
        while !self.has_come() && deadline.is_none_or(|end| Instant::now() < end) {
            self.wait([], deadline)?;
        }
        Ok(self.check()?)
    }
}
