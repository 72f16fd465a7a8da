//! The driver's handle on a peer's process.

use std::{
    fmt::Debug,
    fs, io,
    marker::PhantomData,
    net::Shutdown,
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::Path,
    process::{self, Child},
    thread,
    time::{Duration, Instant},
};

use serde::{Serialize, de::DeserializeOwned};

use crate::{channel::Channel, memory::DomainName, roles::Role};

/// Longer than anything takes that works. It only keeps a broken scenario from hanging.
const TIMEOUT: Duration = Duration::from_secs(30);

#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// The commands of one role.
pub trait Command: Debug + Serialize {
    type Answer: DeserializeOwned;
}

/// One side of a scenario: which build its peers are, and which domain they use.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub program: &'a Path,
    pub domain: DomainName,
    pub directory: &'a Path,
}

impl Side<'_> {
    /// Starts a peer, and waits until it has built its endpoints.
    #[track_caller]
    pub fn spawn<C: Command>(self, role: Role) -> Peer<C> {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(TIMEOUT)).unwrap();
        let process = process::Command::new(self.program)
            .arg("peer")
            .env("HAZCAT_DIR", self.directory)
            .stdin(OwnedFd::from(theirs))
            .spawn()
            .unwrap();
        let mut peer = Peer {
            process: Process(process),
            is_killed: false,
            channel: Channel(ours),
            name: format!("{} as {role:?}", self.program.display()),
            command: "its start".into(),
            commands: PhantomData,
        };
        let case = thread::current().name().unwrap_or_default().to_owned();
        peer.channel.send(&(case, role, self.domain)).unwrap();
        peer.receive::<()>();
        peer
    }
}

/// A running peer. Dropping it ends it normally, and checks that it succeeded.
pub struct Peer<C> {
    process: Process,
    is_killed: bool,
    channel: Channel,
    /// These two describe the peer and its latest command in failures.
    name: String,
    command: String,
    commands: PhantomData<C>,
}

impl<C: Command> Peer<C> {
    /// Runs a command to its end.
    #[track_caller]
    pub fn run(&mut self, command: C) -> C::Answer {
        self.start(command);
        self.finish()
    }

    /// Returns once the peer has begun the command.
    #[track_caller]
    pub fn start(&mut self, command: C) {
        self.command = format!("{command:?}");
        self.channel.send(&command).unwrap();
        self.receive()
    }

    /// Waits for the end of the command that was started.
    #[track_caller]
    pub fn finish(&mut self) -> C::Answer {
        self.receive()
    }

    /// Waits until every thread of the peer sleeps. Its command must not have ended by then.
    #[track_caller]
    pub fn wait_until_blocked(&mut self) {
        let threads = format!("/proc/{}/task", self.process.0.id());
        eventually(&format!("{} sleeps in {}", self.name, self.command), || {
            assert_eq!(self.process.0.try_wait().unwrap(), None, "{} has ended", self.name);
            fs::read_dir(&threads).unwrap().all(|thread| {
                let status = thread.and_then(|it| fs::read_to_string(it.path().join("status")));
                status.is_ok_and(|status| status.contains("State:\tS"))
            })
        });
        self.channel.0.set_nonblocking(true).unwrap();
        let answer = self.channel.receive::<C::Answer>();
        let is_blocked = answer.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        assert!(is_blocked, "{} did not wait in {}", self.name, self.command);
        self.channel.0.set_nonblocking(false).unwrap();
    }

    /// Sends SIGKILL, and waits until it is dead.
    pub fn kill(mut self) {
        self.is_killed = true;
    }

    #[track_caller]
    fn receive<T: DeserializeOwned>(&mut self) -> T {
        match self.channel.receive() {
            Ok(value) => value,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                panic!("{} hangs in {}", self.name, self.command)
            }
            Err(error) => panic!("{} failed in {}: {error}", self.name, self.command),
        }
    }
}

/// Owns a peer's process, so that no failure leaves it running.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl<C> Drop for Peer<C> {
    fn drop(&mut self) {
        if self.is_killed || thread::panicking() {
            return;
        }
        self.channel.0.shutdown(Shutdown::Write).unwrap();
        let process = &mut self.process.0;
        eventually(&format!("{} exits", self.name), || process.try_wait().unwrap().is_some());
        let status = process.wait().unwrap();
        assert!(status.success(), "{} ended with {status}", self.name);
    }
}
