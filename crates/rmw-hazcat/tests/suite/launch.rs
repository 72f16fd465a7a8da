//! Starting ROS programs on this build of the middleware, or on Fast DDS.

use std::{
    env,
    ffi::OsStr,
    fs,
    os::unix::{fs::symlink, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command},
};

use rustix::process::{Signal, geteuid, set_parent_process_death_signal};

/// Sets up new namespaces, and then runs its arguments.
const SET_UP: &str = r#"ip link set lo up multicast on && ip route add 224.0.0.0/4 dev lo &&
    mount -t tmpfs tmpfs /dev/shm && exec "$@""#;

/// Whose headers and libraries the C++ programs use.
const PACKAGES: [&str; 5] =
    ["builtin_interfaces", "sensor_msgs", "std_msgs", "std_srvs", "test_msgs"];

pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn library() -> PathBuf {
    env::current_exe().unwrap().with_file_name("librmw_hazcat.so")
}

fn prefixes() -> Vec<PathBuf> {
    env::split_paths(&env::var_os("AMENT_PREFIX_PATH").expect("run this with `scripts/ros`"))
        .collect()
}

/// A library of the ROS that is sourced.
pub fn installed(name: &str) -> PathBuf {
    prefixes().iter().map(|prefix| prefix.join("lib").join(name)).find(|it| it.exists()).unwrap()
}

/// A command that runs in a network of its own, with `directory` as Hazcat's. The directory above
/// that takes its other files.
pub fn command(program: impl AsRef<OsStr>, directory: &Path, is_hazcat: bool) -> Command {
    let (scratch, libraries) =
        (directory.parent().unwrap(), env::var_os("LD_LIBRARY_PATH").unwrap());
    let mut command = Command::new("unshare");
    command
        .args((!geteuid().is_root()).then_some("--map-root-user"))
        .args(["--net", "--mount", "sh", "-c", SET_UP, "-"])
        .arg(program)
        .envs([("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST"), ("PYTHONDONTWRITEBYTECODE", "1")])
        .envs([("HAZCAT_DIR", directory), ("ROS_LOG_DIR", scratch)])
        .env("FAST_DDS_LIBRARY_PATH", &libraries);
    if is_hazcat {
        // The second name is for a ROS that has no loader, and is linked to Fast DDS itself.
        let folder = scratch.join("lib");
        if fs::create_dir(&folder).is_ok() {
            for name in ["librmw_hazcat.so", "librmw_fastrtps_cpp.so"] {
                symlink(library(), folder.join(name)).unwrap();
            }
        }
        let libraries = env::join_paths([folder].into_iter().chain(env::split_paths(&libraries)));
        command.env("LD_LIBRARY_PATH", libraries.unwrap()).env("RMW_IMPLEMENTATION", "rmw_hazcat");
    }
    // SAFETY: the closure makes one system call, and touches no memory.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    command
}

/// Runs a function of `tests/python`, such as `qos.deadlines`.
pub fn python(function: &str, directory: &Path, is_hazcat: bool) -> Command {
    let mut command = command("python3", directory, is_hazcat);
    command.arg(source("tests/python/run.py")).arg(function);
    command
}

/// Compiles a C++ program of this crate, into the directory `out`.
pub fn compile(path: &str, out: &Path, flags: &[&str]) -> PathBuf {
    let program = out.join(Path::new(path).file_stem().unwrap());
    let mut compiler = Command::new("c++");
    compiler.args(["-std=c++17", "-Wall", "-Wextra", "-Werror", "-pthread", "-o"]).arg(&program);
    compiler.arg(source(path)).args(flags).arg("-Wl,--as-needed,--allow-shlib-undefined");
    for prefix in prefixes() {
        for folder in fs::read_dir(prefix.join("include")).into_iter().flatten() {
            compiler.arg("-isystem").arg(folder.unwrap().path());
        }
        compiler.arg("-L").arg(prefix.join("lib"));
    }
    let kinds = ["generator_c", "typesupport_c", "typesupport_cpp"];
    compiler.args(
        PACKAGES.iter().flat_map(|package| kinds.map(|it| format!("-l{package}__rosidl_{it}"))),
    );
    compiler.args(
        ["rcl", "rmw_implementation", "rmw", "rosidl_runtime_c", "rcutils", "dl"]
            .map(|it| format!("-l{it}")),
    );
    assert!(compiler.status().unwrap().success(), "{path} does not compile");
    program
}

/// Runs a command to its end, and returns what it printed.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{}\n{out}{err}", output.status);
    out.into()
}

/// A child that is killed when this is dropped.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    /// Every program here ends by itself if it has waited too long.
    #[track_caller]
    pub fn finish(mut self) {
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
