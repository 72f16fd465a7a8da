//! A directory for each test, the command as a child, and the messages that tests share.

use std::{
    env, fs,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
    vec::IntoIter,
};

use hazcat::{
    DataType, Encoding, Image, ImageInfo, Kind, Loan, LoanMut, Message, Node, PointCloud2,
    PointCloud2Info, PointField, Publisher, Subscriber,
};
use rustix::process::{
    Pid, Resource, Rlimit, Signal, getrlimit, kill_process, set_parent_process_death_signal,
    setrlimit,
};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

/// Longer than anything takes that works.
pub const TIMEOUT: Duration = Duration::from_secs(30);
pub const HAZCAT: &str = env!("CARGO_BIN_EXE_hazcat");
pub const STAMP: i64 = 1_700_000_000_000_000_007;

pub struct World {
    root: TempDir,
    pub node: Node,
}

impl World {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let node = Node::builder("test").directory(root.path().join("hazcat")).build().unwrap();
        Self { root, node }
    }

    /// Where the command finds a file of this name.
    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env("HAZCAT_DIR", self.node.directory()).current_dir(&self.root);
        // SAFETY: the closure makes only system calls, and touches no memory.
        unsafe {
            command.pre_exec(|| {
                // Whoever runs the tests in the background may have had these ignored.
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                libc::signal(libc::SIGHUP, libc::SIG_DFL);
                Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
            })
        };
        command
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = self.program(HAZCAT);
        command.args(words.split(' '));
        command
    }

    pub fn start(&self, words: &str) -> Run {
        Run::start(&mut self.command(words))
    }

    /// The output of a command that succeeds.
    #[track_caller]
    pub fn run(&self, words: &str) -> String {
        self.start(words).finish(0).out
    }

    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        self.start(&format!("{words} --json")).finish(0).json()
    }

    pub fn publisher<T: Kind + ?Sized>(&self, topic: &str) -> Publisher<T> {
        self.node.publisher(topic).build().unwrap()
    }

    /// It gives its one message to whoever comes.
    pub fn latched<T: Kind + ?Sized>(&self, topic: &str) -> Publisher<T> {
        self.node.publisher(topic).history(1).build().unwrap()
    }

    pub fn subscriber<T: Kind + ?Sized>(&self, topic: &str) -> Subscriber<T> {
        self.node.subscriber(topic).depth(4096).hold_limit(4096).build().unwrap()
    }

    pub fn await_endpoints(&self, topic: &str, count: usize) {
        let mut watcher = self.node.watch().unwrap();
        eventually("they join", || watcher.survey().unwrap().endpoints(topic).count() == count);
    }
}

pub fn limited(command: Command, resource: Resource, limit: u64) -> Command {
    with_limit(command, resource, Rlimit { current: Some(limit), maximum: Some(limit) })
}

/// With a limit on open files that it may lift itself.
pub fn softly_limited(command: Command, files: u64) -> Command {
    let limit = Rlimit { current: Some(files), ..getrlimit(Resource::Nofile) };
    with_limit(command, Resource::Nofile, limit)
}

fn with_limit(mut command: Command, resource: Resource, limit: Rlimit) -> Command {
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(move || Ok(setrlimit(resource, limit)?)) };
    command
}

/// A child, which is killed when this is dropped.
pub struct Run {
    child: Child,
    files: [NamedTempFile; 2],
}

pub struct Outcome {
    pub out: String,
    pub err: String,
}

impl Outcome {
    /// The messages in the report of `play --json`, if it got so far.
    pub fn played(&self) -> usize {
        if self.out.is_empty() { 0 } else { self.json()["messages"].as_u64().unwrap() as usize }
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

impl Run {
    pub fn start(command: &mut Command) -> Self {
        let files = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdout(files[0].reopen().unwrap()).stderr(files[1].reopen().unwrap());
        Self { child: command.stdin(Stdio::null()).spawn().unwrap(), files }
    }

    /// With a standard output that nobody reads.
    pub fn start_blocked(command: &mut Command) -> Self {
        let files = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let run = Self { child: command.stdout(Stdio::piped()).spawn().unwrap(), files };
        eventually("its pipe is full", || {
            let waits_in = fs::read_to_string(format!("/proc/{}/syscall", run.child.id())).unwrap();
            waits_in.starts_with(&format!("{} 0x1 ", libc::SYS_write))
        });
        run
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn so_far(&self) -> Outcome {
        let [out, err] = self.files.each_ref().map(|file| fs::read_to_string(file).unwrap());
        Outcome { out, err }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Returns when every thread has stopped.
    pub fn stop(&self) {
        self.signal(Signal::STOP);
        eventually("it stops", || {
            fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap().all(|task| {
                let status = fs::read_to_string(task.unwrap().path().join("status"));
                status.is_ok_and(|status| status.contains("State:\tT"))
            })
        });
    }

    /// The most memory that it has had, in KiB.
    pub fn peak_memory(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim().trim_end_matches(" kB").parse().unwrap()
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("it exits", || self.has_ended());
        self.child.wait().unwrap()
    }

    #[track_caller]
    pub fn finish(mut self, code: i32) -> Outcome {
        let (status, outcome) = (self.wait(), self.so_far());
        assert_eq!(status.code(), Some(code), "{status}\n{}\n{}", outcome.out, outcome.err);
        outcome
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let said = fs::read_to_string(&self.files[1]).unwrap_or_default();
            eprintln!("Child {} said:\n{said}", self.child.id());
        }
    }
}

#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "timed out waiting until {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

/// With one space between words, so that a table's widths do not matter.
pub fn squeezed(text: &str) -> String {
    let line = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n";
    text.lines().map(line).collect()
}

#[track_caller]
pub fn next<T: Kind + ?Sized, D>(input: &mut Subscriber<T, D>) -> Loan<T, D> {
    input.recv_timeout(TIMEOUT).unwrap().expect("no message came")
}

/// The next `count` messages, which are all that there are.
#[track_caller]
pub fn take<T: Kind + ?Sized>(input: &mut Subscriber<T>, count: usize) -> IntoIter<Loan<T>> {
    let all: Vec<_> = (0..count).map(|_| next(input)).collect();
    assert!(input.try_recv().unwrap().is_none(), "there are more than {count}");
    all.into_iter()
}

/// A file of the public test data, which is not part of the repository.
pub fn data_file(name: &str) -> PathBuf {
    let data = PathBuf::from(env::var_os("HAZCAT_DATA").expect("cargo sets HAZCAT_DATA"));
    data.join(name).canonicalize().expect("set HAZCAT_DATA to the test data's directory")
}

#[derive(Clone, Copy, Debug, PartialEq, Message)]
#[repr(C)]
pub struct Wheel(pub i16, pub [u8; 2]);

/// Its `yaw` lies otherwise in CDR than here, and several of its names are not ROS's.
#[derive(Clone, Copy, Debug, PartialEq, Message)]
#[message(name = "acme/Pose")]
#[repr(C)]
pub struct Pose {
    pub header: u32,
    pub wheels: [Wheel; 2],
    pub _pad: [u8; 4],
    pub yaw: f64,
    pub grid: [[f32; 2]; 2],
}

pub const POSE: Pose = Pose {
    header: 9,
    wheels: [Wheel(-1, [2, 3]), Wheel(4, [5, 6])],
    _pad: [0; 4],
    yaw: 0.25,
    grid: [[1.5, 2.5], [3.5, 0.1]],
};

pub fn publish<T: Kind + ?Sized>(out: &mut Publisher<T>, mut loan: LoanMut<T>) {
    loan.header_mut().set_stamp(STAMP);
    loan.header_mut().set_frame_id("base").unwrap();
    out.publish(loan).unwrap();
}

pub fn send<T: Message>(out: &mut Publisher<T>, value: T) {
    let mut loan = out.loan().unwrap();
    *loan = value;
    publish(out, loan);
}

pub fn send_body<T: Kind<Element: Copy> + ?Sized>(
    out: &mut Publisher<T>,
    info: T::Info,
    body: &[T::Element],
) {
    let mut loan = out.loan_sized(info, body.len()).unwrap();
    loan.data_mut().copy_from_slice(body);
    publish(out, loan);
}

/// Three by two pixels in rows of 16 bytes, which count up from zero.
pub fn send_image(out: &mut Publisher<Image>) {
    send_body(out, ImageInfo::new(3, 2, Encoding::RGB8).with_step(16), &Vec::from_iter(0..32));
}

/// Two points of five bytes: 1.5 on ring 7, and -2 on ring 8.
pub fn send_cloud(out: &mut Publisher<PointCloud2>) {
    let fields = [PointField::new("x", 0, DataType::F32), PointField::new("ring", 4, DataType::U8)];
    let body = [&1.5f32.to_ne_bytes()[..], &[7], &(-2f32).to_ne_bytes(), &[8]].concat();
    send_body(out, PointCloud2Info::new(2, 5, fields), &body);
}
