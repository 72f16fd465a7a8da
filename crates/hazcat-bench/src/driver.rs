//! The driver's side of the worker processes.
//!
//! Every wait for a worker ends at a time-out, at its death or at Ctrl-C. Dropping the [`Workers`]
//! ends the workers and removes their files, and the kernel kills them if the driver dies first.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Child};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};
use tempfile::TempDir;

use crate::env::iceoryx_prefix;
use crate::os;
use crate::protocol::{AnyPart, Command, Outcome, Reply, Round};
use crate::transport::Contender;

/// How long idle workers get to exit by themselves.
const GRACE: Duration = Duration::from_secs(5);

// Relaxed throughout: the flag announces no other data.
static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Turns the signals that ask a program to end into an error, so that clean-up runs.
fn catch_interrupts() {
    extern "C" fn note(_: libc::c_int) {
        INTERRUPTED.store(true, Relaxed);
    }
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler only stores to an atomic, which is async-signal-safe.
        unsafe { libc::signal(signal, note as *const () as libc::sighandler_t) };
    }
}

fn worker_command(program: &Path, directory: &Path) -> process::Command {
    let mut command = process::Command::new(program);
    command.arg("worker").arg(directory);
    command
}

struct Worker {
    name: String,
    child: Child,
    socket: BufReader<UnixStream>,
}

impl Worker {
    fn reply(&mut self) -> Result<Outcome> {
        let mut line = String::new();
        let length = self.socket.read_line(&mut line).unwrap_or(0);
        ensure!(length > 0, "it died; anything that it printed is above");
        serde_json::from_str::<Reply>(&line)?.map_err(|error| anyhow!(error))
    }

    /// Does not reap it, so that its process group's id stays reserved.
    fn has_exited(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = rustix::process::waitid(WaitId::Pid(Pid::from_child(&self.child)), options);
        !matches!(status, Ok(None))
    }
}

/// One contender's endpoints, open in some of the workers.
pub struct Session {
    id: usize,
    pub label: String,
    workers: Vec<usize>,
}

impl Session {
    /// Splits off the parts from `at` on, so that they can run at another time than the rest.
    pub fn split_off(&mut self, at: usize) -> Self {
        Self { id: self.id, label: self.label.clone(), workers: self.workers.split_off(at) }
    }
}

/// Worker processes, and the temporary directory in which they meet.
pub struct Workers {
    processes: Vec<Worker>,
    /// The index of the first process that has the released library, if any has.
    first_released: usize,
    directory: TempDir,
    timeout: Duration,
    sessions: usize,
    /// Whether some command is unanswered, in which case workers may never exit by themselves.
    busy: bool,
}

impl Workers {
    /// Starts this program once for each name. A command may take up to `timeout`.
    pub fn start(names: impl IntoIterator<Item: ToString>, timeout: Duration) -> Result<Self> {
        Self::start_program(&std::env::current_exe()?, names, timeout)
    }

    /// The same for another build of this program.
    pub fn start_program(
        program: &Path,
        names: impl IntoIterator<Item: ToString>,
        timeout: Duration,
    ) -> Result<Self> {
        catch_interrupts();
        let directory = tempfile::Builder::new().prefix("hazcat-bench-").tempdir();
        let directory = directory.context("cannot make a temporary directory; check TMPDIR")?;
        let mut workers = Self {
            processes: Vec::new(),
            first_released: 0,
            directory,
            timeout,
            sessions: 0,
            busy: false,
        };
        for name in names {
            workers.add(&name.to_string(), worker_command(program, workers.directory()))?;
        }
        Ok(workers)
    }

    /// Starts `program` once for each worker so far, to play the parts of [`Contender::Released`].
    pub fn add_released(&mut self, program: &Path) -> Result<()> {
        // Their own directory keeps the two libraries' nodes from seeing each other.
        let directory = self.directory().join("r");
        std::fs::create_dir(&directory).with_context(|| format!("cannot create {directory:?}"))?;
        self.first_released = self.processes.len();
        for at in 0..self.first_released {
            let name = format!("released {}", self.processes[at].name);
            self.add(&name, worker_command(program, &directory))?;
        }
        Ok(())
    }

    /// The index of the process that is worker `at` for `contender`.
    pub fn index_for(&self, contender: Contender, at: usize) -> usize {
        if contender == Contender::Released { self.first_released + at } else { at }
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// A worker's process id, which stays its own until all are dropped, even if it dies.
    pub fn process_id(&self, worker: usize) -> i32 {
        Pid::from_child(&self.processes[worker].child).as_raw_pid()
    }

    /// Adds a program that speaks the workers' protocol, and returns its index.
    pub fn add(&mut self, name: &str, mut command: process::Command) -> Result<usize> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(self.timeout))?;
        ours.set_write_timeout(Some(self.timeout))?;
        // Its own process group keeps Ctrl-C for the driver, and lets us end its children too.
        command.stdin(OwnedFd::from(theirs)).stdout(io::stderr()).process_group(0);
        // A worker whose driver dies before this call finds its socket closed, and exits.
        let die_with_driver =
            || Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?);
        // SAFETY: `die_with_driver` makes one system call and neither allocates nor locks.
        let child = unsafe { command.pre_exec(die_with_driver) }.spawn();
        let child = child.with_context(|| format!("cannot start {:?}", command.get_program()))?;
        self.processes.push(Worker { name: name.to_owned(), child, socket: BufReader::new(ours) });
        Ok(self.processes.len() - 1)
    }

    /// Gives each listed worker its part. `parts` gets a prefix for topic names that no other
    /// session has.
    pub fn open<I>(&mut self, label: &str, parts: impl FnOnce(&str) -> I) -> Result<Session>
    where
        I: IntoIterator<Item = (usize, AnyPart)>,
    {
        self.sessions += 1;
        let session = self.sessions;
        let parts = parts(&format!("s{session}")).into_iter();
        let commands: Vec<_> =
            parts.map(|(at, part)| (at, Command::Open { session, part })).collect();
        self.ask(&commands).with_context(|| format!("cannot set up {label}"))?;
        let workers = commands.iter().map(|(at, _)| *at).collect();
        Ok(Session { id: session, label: label.to_owned(), workers })
    }

    /// Like [`open`](Self::open), in the workers that have this contender's library.
    pub fn open_as<I>(
        &mut self,
        contender: Contender,
        parts: impl FnOnce(&str) -> I,
    ) -> Result<Session>
    where
        I: IntoIterator<Item = (usize, AnyPart)>,
    {
        let first = self.index_for(contender, 0);
        self.open(contender.name(), |prefix| {
            parts(prefix).into_iter().map(move |(at, part)| (first + at, part))
        })
    }

    /// Runs one round. The outcomes are in the order of the session's parts.
    pub fn run(&mut self, session: &Session, count: u64, whole: bool) -> Result<Vec<Outcome>> {
        let round = Round { count, whole, start: os::now() };
        let command = |&at| (at, Command::Run { session: session.id, round });
        let commands: Vec<_> = session.workers.iter().map(command).collect();
        self.ask(&commands).with_context(|| format!("a round of {} failed", session.label))
    }

    /// Gives every worker the same command.
    pub fn ask_all(&mut self, command: impl Fn() -> Command) -> Result<Vec<Outcome>> {
        self.ask(&(0..self.processes.len()).map(|at| (at, command())).collect::<Vec<_>>())
    }

    /// Like [`alternate`], with endpoints that `open` makes anew for each round.
    ///
    /// What a cache line costs between two cores depends on its physical address, by as much as
    /// 40%. Endpoints that stayed open would keep their luck for the whole run.
    pub fn alternate_afresh<C, R>(
        &mut self,
        rounds: u64,
        mut open: impl FnMut(&mut Self) -> Result<Vec<C>>,
        mut turn: impl FnMut(&mut Self, &C) -> Result<R>,
    ) -> Result<Vec<Vec<R>>> {
        let mut results = Vec::new();
        for round in 0..rounds {
            take_turns(&open(self)?, round, &mut results, |contender| turn(self, contender))?;
            self.ask_all(|| Command::CloseAll)?;
        }
        Ok(results)
    }

    fn ask(&mut self, commands: &[(usize, Command)]) -> Result<Vec<Outcome>> {
        self.busy = true;
        // Last first: a receiver is then ready before its sender starts.
        for (at, command) in commands.iter().rev() {
            let worker = &mut self.processes[*at];
            let line = serde_json::to_string(command)? + "\n";
            let sent = worker.socket.get_mut().write_all(line.as_bytes());
            sent.with_context(|| format!("worker {:?} is gone", worker.name))?;
        }
        let deadline = Instant::now() + self.timeout;
        let mut outcomes: Vec<_> = commands.iter().map(|_| Outcome::default()).collect();
        let mut pending: Vec<_> = commands.iter().map(|(at, _)| *at).zip(&mut outcomes).collect();
        while !pending.is_empty() {
            let workers: Vec<_> = pending.iter().map(|(at, _)| &self.processes[*at]).collect();
            let (at, outcome) = pending.remove(self.first_to_answer(&workers, deadline)?);
            let worker = &mut self.processes[at];
            *outcome = worker.reply().with_context(|| format!("in worker {:?}", worker.name))?;
        }
        self.busy = false;
        Ok(outcomes)
    }

    fn first_to_answer(&self, workers: &[&Worker], deadline: Instant) -> Result<usize> {
        let sockets = workers.iter().map(|worker| worker.socket.get_ref());
        let mut fds: Vec<_> = sockets.map(|socket| PollFd::new(socket, PollFlags::IN)).collect();
        while Instant::now() < deadline {
            ensure!(!INTERRUPTED.load(Relaxed), "interrupted");
            // A signal ends the poll at once, unless it came just before it.
            match poll(&mut fds, Some(&Timespec { tv_sec: 1, tv_nsec: 0 })) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
            if let Some(index) = fds.iter().position(|fd| !fd.revents().is_empty()) {
                return Ok(index);
            }
        }
        let names: Vec<_> = workers.iter().map(|worker| &worker.name).collect();
        bail!(
            "no answer from {names:?} within {:?}; if the rounds are just long, raise --timeout",
            self.timeout
        )
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        if !self.busy {
            for worker in &self.processes {
                let _ = worker.socket.get_ref().shutdown(std::net::Shutdown::Write);
            }
            let deadline = Instant::now() + GRACE;
            while !self.processes.iter().all(Worker::has_exited) && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(2));
            }
        }
        for worker in &self.processes {
            let _ =
                rustix::process::kill_process_group(Pid::from_child(&worker.child), Signal::KILL);
        }
        let mut leftovers = vec![iceoryx_prefix(self.directory.path())];
        for worker in &mut self.processes {
            let _ = worker.child.wait();
            // The CUDA driver leaves this behind a process that has shared events, as PyTorch does.
            let user = rustix::process::getuid().as_raw();
            leftovers.push(format!("cuda.shm.{user:x}.{:x}.", worker.child.id()).into());
        }
        for entry in std::fs::read_dir("/dev/shm").into_iter().flatten().flatten() {
            if leftovers
                .iter()
                .any(|prefix| entry.file_name().as_encoded_bytes().starts_with(prefix))
            {
                let _ = std::fs::remove_file(entry.path());
            }
        }
    }
}

/// Lets `contenders` take turns for `rounds` rounds, and returns each one's results by round.
pub fn alternate<C, R>(
    contenders: &[C],
    rounds: u64,
    mut turn: impl FnMut(&C) -> Result<R>,
) -> Result<Vec<Vec<R>>> {
    let mut results = Vec::new();
    (0..rounds).try_for_each(|round| take_turns(contenders, round, &mut results, &mut turn))?;
    Ok(results)
}

/// Every other round goes backwards, so that nobody always runs first or after the same rival.
fn take_turns<C, R>(
    contenders: &[C],
    round: u64,
    results: &mut Vec<Vec<R>>,
    mut turn: impl FnMut(&C) -> Result<R>,
) -> Result<()> {
    results.resize_with(contenders.len(), Vec::new);
    let mut order: Vec<_> = contenders.iter().zip(results).collect();
    if round % 2 == 1 {
        order.reverse();
    }
    for (contender, results) in order {
        results.push(turn(contender)?);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_go_back_and_forth() {
        let mut clock = 0..;
        let times = alternate(&["a", "b", "c"], 3, |_| clock.next().context("time is up"));
        assert_eq!(times.unwrap(), [[0, 5, 6], [1, 4, 7], [2, 3, 8]]);
    }
}
