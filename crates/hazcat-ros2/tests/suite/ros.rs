//! A network for each test, and the ROS nodes and bridges in it.

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    net::Shutdown,
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus},
    thread,
};

use rustix::process::{Pid, Signal, geteuid, kill_process, set_parent_process_death_signal};
use serde_json::{Value, json};

use crate::harness::{TIMEOUT, World, eventually};

const INSIDE: &str = "HAZCAT_TEST_NETWORK";

/// Sets up new namespaces, and then runs its arguments.
pub const SET_UP: &str = r#"ip link set lo up && mount -t tmpfs tmpfs /dev/shm && exec "$@""#;

pub const INT32: &str = "std_msgs/msg/Int32";
pub const IMAGE: &str = "sensor_msgs/msg/Image";

/// Runs the calling test again, in a process with a network and a `/dev/shm` of its own, and there
/// calls `test`.
pub fn isolated(test: impl FnOnce(&World)) {
    isolated_with(|_, _| {}, test);
}

/// Like [`isolated`], with rmw_hazcat as ROS's middleware.
pub fn on_rmw_hazcat(test: impl FnOnce(&World)) {
    let prepare = |command: &mut Command, folder: &Path| {
        let library = env::current_exe().unwrap().with_file_name("librmw_hazcat.so");
        // The second name is for a ROS that has no loader, and is linked to Fast DDS itself.
        for name in ["librmw_hazcat.so", "librmw_fastrtps_cpp.so"] {
            std::os::unix::fs::symlink(&library, folder.join(name)).unwrap();
        }
        let libraries = format!("{}:{}", folder.display(), env::var("LD_LIBRARY_PATH").unwrap());
        command.env("LD_LIBRARY_PATH", libraries).env("RMW_IMPLEMENTATION", "rmw_hazcat");
    };
    isolated_with(prepare, test);
}

/// `prepare` is given the process's command, and a folder that lasts as long.
fn isolated_with(prepare: impl FnOnce(&mut Command, &Path), test: impl FnOnce(&World)) {
    if env::var_os(INSIDE).is_some() {
        let world = World::new();
        // SAFETY: the process runs this one test, and has started no other thread that could read.
        unsafe { env::set_var("HAZCAT_DIR", world.directory()) };
        return test(&world);
    }
    let logs = tempfile::tempdir().unwrap();
    let mut command = Command::new("unshare");
    prepare(&mut command, logs.path());
    let output = command
        .args((!geteuid().is_root()).then_some("--map-root-user"))
        .args(["--net", "--mount", "sh", "-c", SET_UP, "-"])
        .arg(env::current_exe().unwrap())
        .args([thread::current().name().unwrap(), "--exact", "--include-ignored", "--nocapture"])
        .envs([(INSIDE, "1"), ("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST")])
        .env("ROS_LOG_DIR", logs.path())
        .output()
        .unwrap();
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && out.contains(" 1 passed"), "{}\n{out}{err}", output.status);
}

pub fn r2r_node(name: &str) -> r2r::Node {
    r2r::Node::create(r2r::Context::create().unwrap(), name, "").unwrap()
}

/// A child that is killed when this is dropped, or its parent dies.
pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        // SAFETY: the closure makes one system call, and touches no memory.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        Self(command.spawn().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process exits", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// An rclpy node. A QoS is text that may have the words `best_effort`, `latched`, `deep` and `brief`.
pub struct Peer {
    pub process: Process,
    line: BufReader<UnixStream>,
}

impl Peer {
    pub fn start() -> Self {
        Self::start_with(|_| {})
    }

    pub fn start_with(prepare: impl FnOnce(&mut Command)) -> Self {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(TIMEOUT)).unwrap();
        let mut command = Command::new("python3");
        command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/suite/peer.py"));
        command.stdin(OwnedFd::from(theirs.try_clone().unwrap())).stdout(OwnedFd::from(theirs));
        prepare(&mut command);
        Self { process: Process::spawn(&mut command), line: BufReader::new(ours) }
    }

    #[track_caller]
    pub fn ask(&mut self, command: Value) -> Value {
        self.line.get_mut().write_all(format!("{command}\n").as_bytes()).unwrap();
        let mut answer = String::new();
        self.line.read_line(&mut answer).unwrap_or_else(|_| panic!("no answer to {}", command[0]));
        serde_json::from_str(&answer).unwrap_or_else(|_| panic!("the peer said {answer:?}"))
    }

    pub fn advertise(&mut self, topic: &str, ros_type: &str, qos: &str) {
        self.ask(json!(["advertise", topic, ros_type, qos]));
    }

    pub fn subscribe(&mut self, topic: &str, ros_type: &str, qos: &str) {
        self.ask(json!(["subscribe", topic, ros_type, qos]));
    }

    pub fn publish(&mut self, topic: &str, fields: &Value) {
        self.ask(json!(["publish", topic, fields]));
    }

    pub fn publish_number(&mut self, topic: &str, number: i32) {
        self.publish(topic, &json!({"data": number}));
    }

    #[track_caller]
    pub fn next(&mut self, topic: &str) -> Value {
        self.ask(json!(["next", topic]))
    }

    #[track_caller]
    pub fn next_number(&mut self, topic: &str) -> i32 {
        self.next(topic)["data"].as_i64().unwrap() as i32
    }

    /// Waits until its publisher is paired with so many subscriptions.
    #[track_caller]
    pub fn await_matches(&mut self, topic: &str, count: usize) {
        eventually("the peer is matched", || self.ask(json!(["matched", topic])) == count);
    }

    /// Waits until it knows of so many publishers, and returns their types and QoS.
    #[track_caller]
    pub fn await_publishers(&mut self, topic: &str, count: usize) -> Value {
        let mut found = Value::Null;
        eventually("the peer sees the publishers", || {
            found = self.ask(json!(["publishers_of", topic]));
            found.as_array().unwrap().len() == count
        });
        found
    }

    /// Tells the others that it goes, which a kill would not.
    pub fn leave(mut self) {
        self.ask(json!(["leave"]));
        self.line.get_ref().shutdown(Shutdown::Both).unwrap();
        assert!(self.process.wait().success());
    }
}

/// A file that takes a process's standard error.
pub struct Log(tempfile::NamedTempFile);

impl Log {
    pub fn new() -> Self {
        Self(tempfile::NamedTempFile::new().unwrap())
    }

    pub fn attach(&self, command: &mut Command) {
        command.stderr(self.0.reopen().unwrap());
    }

    pub fn lines_with(&self, words: &str) -> Vec<String> {
        let text = fs::read_to_string(&self.0).unwrap();
        text.lines().filter(|line| line.contains(words)).map(String::from).collect()
    }

    /// Waits for a line with these words.
    #[track_caller]
    pub fn await_line(&self, words: &str) -> String {
        eventually(words, || !self.lines_with(words).is_empty());
        self.lines_with(words).remove(0)
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.lines_with("").join("\n"));
        }
    }
}

pub struct Bridge {
    pub process: Process,
    pub log: Log,
}

impl Bridge {
    pub fn command(arguments: &[&str]) -> Command {
        let mut command = Command::new(PathBuf::from(env!("CARGO_BIN_EXE_hazcat-ros2")));
        command.args(arguments);
        command
    }

    pub fn start(arguments: &[&str]) -> Self {
        Self::spawn(&mut Self::command(arguments))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let log = Log::new();
        log.attach(command);
        let process = Process::spawn(command);
        log.await_line("bridging the nodes in");
        Self { process, log }
    }
}

pub fn send<T: hazcat::Message>(publisher: &mut hazcat::Publisher<T>, value: T) {
    let mut loan = publisher.loan().unwrap();
    *loan = value;
    publisher.publish(loan).unwrap();
}

/// A program that `cargo test` has built in the default workspace.
pub fn program(path: &str) -> Command {
    let program = env::current_exe().unwrap().parent().unwrap().with_file_name(path);
    assert!(program.exists(), "no {program:?}: first run `cargo build --bins --examples`");
    Command::new(program)
}
