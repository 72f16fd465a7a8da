//! Polling latency in C++, on the installed shared library, beside Rust's.
//!
//! Two pinned processes pass a message back and forth. Each writes and reads one byte of it, and
//! checks an image's width. A round's result is half its median round trip, and the languages take
//! turns.

use std::{
    env,
    path::Path,
    process::{Command, Stdio},
    time::Instant,
};

use hazcat::{Encoding, Image, ImageInfo, Kind, Node};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const ROUNDS: usize = 41;
// ping.cpp has the same.
const WARM_UP: usize = 20_000;
const BATCHES: usize = 500;
const BATCH: usize = 50;

fn ping<T: Kind<Element = u8> + ?Sized>(
    (info, size): (T::Info, usize),
    is_right: impl Fn(&T::Info) -> bool,
    is_first: bool,
) -> Result {
    let node = Node::new("rust")?;
    let mut input = node.subscriber::<T>(if is_first { "/pong" } else { "/ping" }).build()?;
    let mut output = node.publisher::<T>(if is_first { "/ping" } else { "/pong" }).build()?;
    while output.subscriber_count() == 0 {}
    let mut take = || -> Result<u8> {
        loop {
            if let Some(message) = input.try_recv()? {
                assert!(is_right(message.info()));
                return Ok(message.data()[0]);
            }
        }
    };
    let mut trips = |count: usize| -> Result {
        for byte in (0..count).map(|trip| trip as u8) {
            let sent = if is_first { byte } else { take()? };
            let mut draft = output.loan_sized(info.clone(), size)?;
            draft.data_mut()[0] = sent;
            output.publish(draft)?;
            assert!(!is_first || take()? == byte);
        }
        Ok(())
    };
    trips(WARM_UP)?;
    let batch = |_| {
        let start = Instant::now();
        trips(BATCH).map(|()| start.elapsed().as_nanos() as f64 / BATCH as f64 / 2.0)
    };
    print!("{}", median((0..BATCHES).map(batch).collect::<Result<_>>()?));
    Ok(())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn succeed(command: &mut Command) -> Result {
    if command.stdout(Stdio::null()).status()?.success() {
        Ok(())
    } else {
        Err(format!("{command:?} failed").into())
    }
}

fn build_cpp(scratch: &Path) -> Result {
    let (source, build) = (Path::new(env!("CARGO_MANIFEST_DIR")), scratch.join("build"));
    let target = format!("-DHAZCAT_CARGO_TARGET_DIR={}", source.join("../../target").display());
    let cmake = || Command::new("cmake");
    succeed(
        cmake()
            .arg("-S")
            .arg(source)
            .arg("-B")
            .arg(&build)
            .args([&target, "-DCMAKE_INSTALL_LIBDIR=lib"]),
    )?;
    succeed(cmake().arg("--build").arg(&build))?;
    succeed(cmake().arg("--install").arg(&build).arg("--prefix").arg(scratch))?;
    let flags =
        ["-std=c++17", "-O2", "-Iinclude", "-Llib", "-lhazcat", "-Wl,-rpath,$ORIGIN/lib", "-oping"];
    succeed(
        Command::new("c++")
            .current_dir(scratch)
            .arg(source.join("benches/latency/ping.cpp"))
            .args(flags),
    )
}

fn round(program: &Path, kind: &str, size: usize) -> Result<f64> {
    let (directory, allowed) = (tempfile::tempdir()?, sched_getaffinity(None)?);
    let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
    let mut start = |role| -> Result<_> {
        let mut one = CpuSet::new();
        one.set(cores.next().ok_or("this needs two cores")?);
        sched_setaffinity(None, &one)?;
        let mut command = Command::new(program);
        command.args([kind, &size.to_string(), role]).env("HAZCAT_DIR", directory.path());
        Ok(command.stdout(Stdio::piped()).spawn()?)
    };
    let (first, second) = (start("first")?, start("second")?);
    sched_setaffinity(None, &allowed)?;
    second.wait_with_output()?;
    Ok(String::from_utf8(first.wait_with_output()?.stdout)?.parse()?)
}

fn main() -> Result {
    if let [_, kind, size, role] = &Vec::from_iter(env::args())[..] {
        let (size, is_first) = (size.parse()?, role == "first");
        let image = ImageInfo::new(64, size as u32 / 64, Encoding::MONO8);
        return match &**kind {
            "image" => ping::<Image>((image, size), |info| info.width == 64, is_first),
            _ => ping::<[u8]>(((), size), |()| true, is_first),
        };
    }
    let scratch = tempfile::tempdir()?;
    build_cpp(scratch.path())?;
    let programs = [env::current_exe()?, scratch.path().join("ping")];
    println!("{:<18}{:>10}{:>10}{:>8}", "", "Rust, ns", "C++, ns", "ratio");
    for (kind, size) in [("bytes", 64), ("bytes", 24 << 20), ("image", 64), ("image", 24 << 20)] {
        let both = |_| Ok([round(&programs[0], kind, size)?, round(&programs[1], kind, size)?]);
        let rounds = (0..ROUNDS).map(both).collect::<Result<Vec<_>>>()?;
        let of = |value: fn(&[f64; 2]) -> f64| median(rounds.iter().map(value).collect());
        let (rust, cpp, ratio) = (of(|it| it[0]), of(|it| it[1]), of(|it| it[1] / it[0]));
        println!("{kind} {size:>10} B{rust:>10.0}{cpp:>10.0}{ratio:>8.2}");
    }
    Ok(())
}
