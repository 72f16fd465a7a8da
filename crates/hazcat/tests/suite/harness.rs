//! Real processes for tests.
//!
//! A test declares its roles before it does anything else. To start one, it runs its own binary
//! again for that one test, and the child, on reaching the declaration, plays the role and exits.
//! Parent and child talk in lines, over a socket that is the child's standard input. A child ends
//! when its parent does.

use std::{
    cell::Cell,
    env,
    fmt::Display,
    fs,
    io::{self, BufRead, BufReader, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{self, Command, ExitStatus, Stdio},
    sync::mpsc,
    thread::{self, Scope, ScopedJoinHandle},
    time::{Duration, Instant},
};

use hazcat::{Kind, Loan, Node, Publisher, Subscriber, conformance::Subject};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};

/// Longer than anything takes that works. It only keeps a broken test from hanging.
pub const TIMEOUT: Duration = Duration::from_secs(60);

const ROLE: &str = "HAZCAT_TEST_ROLE";

/// One test's directory, and its roles.
pub struct World {
    directory: PathBuf,
    _cleanup: Option<tempfile::TempDir>,
    /// The role that this process is to play, if it is a child.
    playing: Option<usize>,
    declared: Cell<usize>,
}

impl World {
    pub fn new() -> Self {
        let playing = env::var(ROLE).ok().map(|role| role.parse().unwrap());
        let cleanup = playing.is_none().then(|| tempfile::tempdir().unwrap());
        let directory = match &cleanup {
            Some(temporary) => temporary.path().join("hazcat"),
            None => env::var_os("HAZCAT_DIR").unwrap().into(),
        };
        Self { directory, _cleanup: cleanup, playing, declared: Cell::new(0) }
    }

    /// It does not exist until a node has started. Its parent is the test's own.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn node(&self, name: &str) -> Node {
        Node::builder(name).directory(&self.directory).build().unwrap()
    }

    /// Declares what a child does, given its line to the parent.
    pub fn role(&self, play: impl FnOnce(&mut Line)) -> Role<'_> {
        let index = self.declared.replace(self.declared.get() + 1);
        if self.playing == Some(index) {
            let socket = io::stdin().as_fd().try_clone_to_owned().unwrap();
            play(&mut Line(BufReader::new(socket.into())));
            process::exit(0);
        }
        Role { world: self, index, test: thread::current().name().unwrap().into() }
    }
}

pub struct Role<'a> {
    world: &'a World,
    index: usize,
    test: String,
}

impl Role<'_> {
    pub fn spawn(&self) -> Child {
        self.spawn_with(|_| {})
    }

    /// `prepare` may change the child's environment, user or limits. The child is killed when the
    /// calling thread ends.
    pub fn spawn_with(&self, prepare: impl FnOnce(&mut Command)) -> Child {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(TIMEOUT)).unwrap();
        let mut command = Command::new("/proc/self/exe");
        command
            .args([&self.test, "--exact", "--include-ignored", "--nocapture"])
            .env(ROLE, self.index.to_string())
            .env("HAZCAT_DIR", &self.world.directory)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null());
        // SAFETY: the closure makes one system call, and touches no memory.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        prepare(&mut command);
        Child { process: command.spawn().unwrap(), line: Line(BufReader::new(ours)) }
    }
}

pub struct Line(BufReader<UnixStream>);

impl Line {
    pub fn say(&mut self, words: impl Display) {
        self.0.get_mut().write_all(format!("{words}\n").as_bytes()).unwrap();
    }

    pub fn hear(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(self.0.read_line(&mut line).unwrap(), 0, "the other process has ended");
        line.trim_end().into()
    }

    #[track_caller]
    pub fn expect(&mut self, words: &str) {
        assert_eq!(self.hear(), words);
    }
}

/// A running role. It is killed when this is dropped.
pub struct Child {
    process: process::Child,
    pub line: Line,
}

impl Child {
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    /// Sends SIGSTOP, and waits until every thread has stopped.
    pub fn stop(&self) {
        self.signal(Signal::STOP);
        eventually("the child stops", || {
            fs::read_dir(format!("/proc/{}/task", self.id())).unwrap().all(|task| {
                let status = fs::read_to_string(task.unwrap().path().join("status"));
                status.is_ok_and(|status| status.contains("State:\tT"))
            })
        });
    }

    /// Sends SIGKILL, and waits until it is dead.
    pub fn kill(self) {}

    pub fn wait(mut self) -> ExitStatus {
        eventually("the child exits", || self.process.try_wait().unwrap().is_some());
        self.process.wait().unwrap()
    }

    /// Waits for the role to end without a panic.
    #[track_caller]
    pub fn finish(self) {
        let status = self.wait();
        assert!(status.success(), "the child ended with {status}");
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Runs a wait whose time-out is [`TIMEOUT`], and fails if it lasted that long. A wait looks once
/// more when its time is up, so its result does not show whether it was woken.
#[track_caller]
pub fn in_time<T>(wait: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let outcome = wait();
    assert!(start.elapsed() < TIMEOUT, "nothing ended the wait before its time-out");
    outcome
}

/// Starts a thread, and waits until it sleeps in `work` or has finished.
pub fn spawn_until_asleep<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> ScopedJoinHandle<'scope, T> {
    let (tell, told) = mpsc::channel();
    let thread = scope.spawn(move || {
        tell.send(fs::canonicalize("/proc/thread-self/status").unwrap()).unwrap();
        work()
    });
    let status = told.recv().unwrap();
    eventually("the thread sleeps", || {
        thread.is_finished() || fs::read_to_string(&status).is_ok_and(|s| s.contains("State:\tS"))
    });
    thread
}

#[track_caller]
pub fn next<T: Kind + ?Sized, D>(subscriber: &mut Subscriber<T, D>) -> Loan<T, D> {
    in_time(|| subscriber.recv_timeout(TIMEOUT)).unwrap().expect("no message came")
}

/// Bytes that differ for each seed, and are never zero.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|index| ((index + 31 * seed) % 251) as u8 + 1).collect()
}

#[track_caller]
pub fn send<S: Subject>(subject: &S, publisher: &mut Publisher<[u8], S::Domain>, bytes: &[u8]) {
    let mut loan = publisher.loan_slice(bytes.len()).unwrap();
    subject.write(&mut loan, bytes);
    publisher.publish(loan).unwrap();
}

#[track_caller]
pub fn send_number(publisher: &mut Publisher<u64>, number: u64) {
    let mut loan = publisher.loan().unwrap();
    *loan = number;
    publisher.publish(loan).unwrap();
}

/// A file of the public test data, which is not part of the repository.
pub fn data_file(name: &str) -> PathBuf {
    PathBuf::from(env::var_os("HAZCAT_DATA").expect("cargo sets HAZCAT_DATA")).join(name)
}
