//! Three network namespaces as three machines, each with its own Hazcat directory. A cable joins
//! each pair, and none leads anywhere else.

use std::{
    ffi::OsStr,
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use rustix::process::{Signal, geteuid, set_parent_process_death_signal};

/// The namespaces last until its input ends.
const SET_UP: &str = r#"mount -t tmpfs tmpfs /run
for m in 0 1 2; do ip netns add m$m; ip -n m$m link set lo up; done
for pair in "0 1" "0 2" "1 2"; do
    set -- $pair
    ip -n m$1 link add to$2 type veth peer name to$1 netns m$2
    ip -n m$1 address add 10.$1.$2.1$1/24 dev to$2; ip -n m$1 link set to$2 up
    ip -n m$2 address add 10.$1.$2.1$2/24 dev to$1; ip -n m$2 link set to$1 up
done
echo ready; exec cat"#;

pub struct Machines {
    holder: Child,
    root: tempfile::TempDir,
}

/// Where the machine `from` reaches the machine `of`.
pub fn address(of: usize, from: usize) -> String {
    format!("10.{}.{}.1{of}", of.min(from), of.max(from))
}

impl Machines {
    pub fn new() -> Self {
        let mut holder = Command::new("unshare");
        holder.args((!geteuid().is_root()).then_some("--map-root-user"));
        holder.args(["--net", "--mount", "sh", "-ec", SET_UP]);
        let mut holder = holder.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let ready = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        assert!(ready.is_some(), "cannot make network namespaces");
        Self { holder, root: tempfile::tempdir().unwrap() }
    }

    /// Where commands run.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    pub fn directory(&self, machine: usize) -> PathBuf {
        self.root().join(format!("hazcat{machine}"))
    }

    pub fn command(&self, machine: usize, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        if !geteuid().is_root() {
            command.args(["--user", "--preserve-credentials"]);
        }
        command.args(["--net", "--mount", "--target", &self.holder.id().to_string()]);
        command.arg(format!("--wd={}", self.root().display()));
        command.args(["ip", "netns", "exec", &format!("m{machine}")]).arg(program);
        command.env("HAZCAT_DIR", self.directory(machine)).env_remove("ROS_DOMAIN_ID");
        // SAFETY: the closure makes one system call, and touches no memory.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        command
    }

    /// Runs a line of shell on a machine, and returns what it prints.
    #[track_caller]
    pub fn shell(&self, machine: usize, script: &str) -> String {
        let output = self.command(machine, "sh").args(["-ec", script]).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Limits what a machine sends to another, as in `100mbit`.
    pub fn limit(&self, from: usize, to: usize, rate: &str) {
        let queue = format!("tbf rate {rate} burst 32kb latency 50ms");
        self.shell(from, &format!("tc qdisc replace dev to{to} root {queue}"));
    }
}

impl Drop for Machines {
    fn drop(&mut self) {
        let _ = self.holder.kill();
        let _ = self.holder.wait();
    }
}
