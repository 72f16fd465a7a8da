//! `hazcat link` across a veth, beside a bare Zenoh program and Fast DDS. Run it with `scripts/ros`.
//!
//! A camera offers 1080p RGB at 30 Hz. A frame's time runs from when it is filled to when a viewer on
//! the other machine has its pixels in one piece. The contenders take turns.

#[allow(dead_code, reason = "it is shared with the tests")]
#[path = "../../tests/suite/machines.rs"]
mod machines;
mod roles;

use std::{
    env, fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use self::machines::{Machines, address};

const ROUNDS: usize = 7;
/// Messages that are passed over, and those that are then timed.
const WARM_UP: u64 = 30;
const FRAMES: u64 = 120;
const TWISTS: u64 = 2000;

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn start(command: &mut Command) -> Result<Running> {
    Ok(Running(command.stdout(Stdio::piped()).spawn()?))
}

#[derive(Default)]
struct Tally {
    milliseconds: Vec<f64>,
    offered: u64,
}

impl Tally {
    /// Adds `count` messages from a receiver, which prints each one's number and nanoseconds.
    fn read(&mut self, receiver: &mut Running, count: u64) -> Result<()> {
        let (lines, (sender, taken)) =
            (receiver.0.stdout.take().context("no pipe")?, mpsc::channel());
        thread::spawn(move || BufReader::new(lines).lines().try_for_each(|line| sender.send(line)));
        let mut first = None;
        while let Ok(line) = taken.recv_timeout(Duration::from_secs(10)) {
            let line = line?;
            let (number, time) = line.split_once(' ').context("a receiver has failed")?;
            let number = number.parse::<u64>()?;
            match (number - *first.get_or_insert(number)).checked_sub(WARM_UP) {
                Some(timed) if timed >= count => break,
                Some(_) => self.milliseconds.push(time.parse::<f64>()? / 1e6),
                None => {}
            }
        }
        self.offered += count;
        self.milliseconds.sort_by(f64::total_cmp);
        Ok(())
    }

    fn at(&self, percent: usize) -> f64 {
        let rank = (self.milliseconds.len() * percent).div_ceil(100);
        self.milliseconds.get(rank.wrapping_sub(1)).copied().unwrap_or(f64::NAN)
    }

    fn print(&self, name: &str) {
        let (p50, p99, got) = (self.at(50), self.at(99), self.milliseconds.len());
        println!("{name:<28} p50 {p50:7.2} ms  p99 {p99:7.2} ms  {got} of {}", self.offered);
    }
}

fn links(machines: &Machines) -> Result<[Running; 2]> {
    let link = |machine, side| {
        let mut link = machines.command(machine, env!("CARGO_BIN_EXE_hazcat"));
        link.args(["link", "--insecure", side, &format!("tcp/{}:7447", address(0, 1))]);
        start(link.stderr(Stdio::null()))
    };
    Ok([link(0, "--listen")?, link(1, "--connect")?])
}

fn role(machines: &Machines, machine: usize, role: &str) -> Result<Running> {
    start(machines.command(machine, env::current_exe()?).args(["role", role]).stderr(Stdio::null()))
}

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/link").join(name)
}

fn compile_fast_dds(program: &Path) -> Result<()> {
    let mut compiler = Command::new("c++");
    compiler.args(["-std=c++17", "-O2", "-o"]).arg(program).arg(source("fast_dds.cpp"));
    for ros in
        env::split_paths(&env::var_os("AMENT_PREFIX_PATH").context("run this with scripts/ros")?)
    {
        for folder in fs::read_dir(ros.join("include")).into_iter().flatten() {
            compiler.arg("-isystem").arg(folder?.path());
        }
        compiler.arg("-L").arg(ros.join("lib"));
    }
    let libraries = ["-lrcl", "-lrmw", "-lrcutils", "-lsensor_msgs__rosidl_typesupport_cpp"];
    ensure!(compiler.args(libraries).arg("-Wl,--allow-shlib-undefined").status()?.success());
    Ok(())
}

fn round(contender: &str, fast_dds: &Path, tally: &mut Tally) -> Result<()> {
    let machines = Machines::new();
    let dds = |machine, role| {
        // DDS uses only the interfaces that are running when it starts.
        machines.shell(
            machine,
            "while ip link | grep -qE 'NO-CARRIER|to.*state (DOWN|UNKNOWN)'; do sleep 0.05; done",
        );
        let mut command = machines.command(machine, fast_dds);
        command.env("FASTRTPS_DEFAULT_PROFILES_FILE", source("fast_dds.xml"));
        command.env("ROS_AUTOMATIC_DISCOVERY_RANGE", "SUBNET").env("ROS_LOG_DIR", machines.root());
        // So that no frame's memory is fetched from the kernel anew.
        command.env(
            "GLIBC_TUNABLES",
            "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=1073741824",
        );
        start(command.arg(role))
    };
    let (_links, _camera, mut viewer) = match contender {
        "hazcat link" => {
            (Some(links(&machines)?), role(&machines, 0, "camera")?, role(&machines, 1, "viewer")?)
        }
        "bare Zenoh" => {
            (None, role(&machines, 0, "zenoh-camera")?, role(&machines, 1, "zenoh-viewer")?)
        }
        _ => (None, dds(0, "camera")?, dds(1, "viewer")?),
    };
    tally.read(&mut viewer, FRAMES)
}

fn main() -> Result<()> {
    if let [_, first, name] = &Vec::from_iter(env::args())[..]
        && first == "role"
    {
        return roles::run(name);
    }
    let scratch = tempfile::tempdir()?;
    let fast_dds = scratch.path().join("fast_dds");
    compile_fast_dds(&fast_dds)?;
    let contenders = ["hazcat link", "bare Zenoh", "tuned Fast DDS"];
    let mut tallies = contenders.map(|_| Tally::default());
    for _ in 0..ROUNDS {
        for (contender, tally) in contenders.iter().zip(&mut tallies) {
            round(contender, &fast_dds, tally)?;
        }
    }
    for (contender, tally) in contenders.iter().zip(&tallies) {
        tally.print(contender);
        println!("{:<28} hazcat link takes {:.2} of that", "", tallies[0].at(50) / tally.at(50));
    }

    let (machines, [mut twists, mut frames]) = (Machines::new(), <[Tally; 2]>::default());
    machines.limit(0, 1, "100mbit");
    let _senders = (links(&machines)?, role(&machines, 0, "camera")?, role(&machines, 0, "pilot")?);
    let (mut viewer, mut base) = (role(&machines, 1, "viewer")?, role(&machines, 1, "base")?);
    twists.read(&mut base, TWISTS)?;
    frames.read(&mut viewer, TWISTS * 3 / 10)?;
    twists.print("100 Mbit/s, Twist at 100 Hz");
    frames.print("100 Mbit/s, the video");
    Ok(())
}
