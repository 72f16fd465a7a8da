//! Starts the example in a directory of its own, and checks what it leaves there.

use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::{env, ffi::OsStr, fs, thread, time::Duration};

use hazcat_examples::{Shape, filter, scene};
use image::RgbImage;
use rustix::process::Pid;
use serde_json::Value;
use tempfile::TempDir;

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// A working directory, with a Hazcat directory inside.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn image(&self, name: impl AsRef<Path>) -> RgbImage {
        let png = fs::read(self.path(name)).unwrap();
        image::load_from_memory_with_format(&png, image::ImageFormat::Png).unwrap().into_rgb8()
    }

    /// The example with these arguments, split at spaces, and with every GPU hidden from it.
    pub fn command(&self, args: &str) -> Command {
        let mut command = self.command_with_gpu(args);
        command.env("CUDA_VISIBLE_DEVICES", "");
        command
    }

    pub fn command_with_gpu(&self, args: &str) -> Command {
        self.example("pipeline", args)
    }

    /// Any of the examples, which may use a GPU.
    pub fn example(&self, name: &str, args: &str) -> Command {
        let test = env::current_exe().unwrap();
        let example = test.parent().unwrap().with_file_name("examples").join(name);
        assert!(example.exists(), "no {example:?}: run `cargo build --example {name}`");
        let mut command = Command::new(example);
        command.args(args.split_whitespace());
        command.current_dir(self.0.path()).env("HAZCAT_DIR", self.path("hazcat"));
        command
    }

    pub fn start(&self, args: &str) -> Run {
        Run::start(&mut self.command(args))
    }

    pub fn run(&self, args: &str) -> Outcome {
        self.start(args).finish()
    }

    /// One frame of `file` through the CPU filters.
    pub fn filter_file(&self, file: impl AsRef<OsStr>) -> RgbImage {
        let mut command = self.command("--device cpu --frames 1 --json --image");
        Run::start(command.arg(file)).finish().assert_report("cpu", 1, 0);
        self.image("pipeline.png")
    }
}

/// A running example, in a process group of its own as a shell would put it.
pub struct Run {
    child: Child,
    lines: Receiver<String>,
    stderr: String,
}

impl Run {
    pub fn start(command: &mut Command) -> Self {
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // SAFETY: the closure makes one system call.
        unsafe {
            command.pre_exec(|| {
                // A shell has the tests ignore it if they run as a background job.
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                Ok(())
            })
        };
        let mut child = command.process_group(0).spawn().unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || stderr.lines().try_for_each(|line| sender.send(line.unwrap())));
        Self { child, lines, stderr: String::new() }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// The process that the launcher started for `role`.
    pub fn role(&self, role: &str) -> Pid {
        let parent = format!("\nPPid:\t{}\n", self.child.id());
        let is_role = |process: &Path| -> io::Result<bool> {
            Ok(fs::read_to_string(process.join("status"))?.contains(&parent)
                && fs::read_to_string(process.join("cmdline"))?.split('\0').nth(1) == Some(role))
        };
        let mut processes = fs::read_dir("/proc").unwrap().flatten();
        let found = processes.find(|process| is_role(&process.path()).unwrap_or(false));
        let name = found.unwrap_or_else(|| panic!("{role} is not running")).file_name();
        Pid::from_raw(name.to_str().unwrap().parse().unwrap()).unwrap()
    }

    /// Waits until stderr has shown `text`.
    pub fn after(mut self, text: &str) -> Self {
        while !self.stderr.contains(text) {
            assert!(self.read_line(), "ended without saying {text:?}:\n{}", self.stderr);
        }
        self
    }

    /// Waits for the end of stderr. Every role holds it open, so an orphan fails the test.
    pub fn finish(mut self) -> Outcome {
        while self.read_line() {}
        let mut stdout = String::new();
        self.child.stdout.take().unwrap().read_to_string(&mut stdout).unwrap();
        Outcome { status: self.child.wait().unwrap(), stdout, stderr: self.stderr.clone() }
    }

    fn read_line(&mut self) -> bool {
        match self.lines.recv_timeout(PATIENCE) {
            Ok(line) => self.stderr.extend([&line, "\n"]),
            Err(RecvTimeoutError::Disconnected) => return false,
            Err(RecvTimeoutError::Timeout) => panic!("a process hangs after:\n{}", self.stderr),
        }
        true
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Stdout is exactly one JSON object, which tells of a run that missed nothing.
    #[track_caller]
    pub fn assert_report(&self, device: &str, frames: u32, copies_per_frame: u32) {
        assert!(self.status.success(), "{self:#?}");
        let report: Value = serde_json::from_str(&self.stdout).unwrap();
        assert_eq!(report.as_object().unwrap().len(), 5, "{report}");
        assert_eq!(report["device"], device, "{report}");
        assert_eq!(report["frames"], frames, "{report}");
        assert_eq!(report["missed"], 0, "{report}");
        assert_eq!(report["copies_per_frame"], f64::from(copies_per_frame), "{report}");
        let [p50, p99] = ["p50", "p99"].map(|key| report["latency_us"][key].as_f64().unwrap());
        assert!(0.0 < p50 && p50 <= p99, "{report}");
        let share = report["latency_us"]["hazcat_p50"].as_f64();
        assert_eq!(share.is_some_and(|it| 0.0 < it && it <= p50), device == "cpu", "{report}");
    }

    /// An orderly failure whose message has all of `words`.
    #[track_caller]
    pub fn assert_error(&self, words: &[&str]) {
        assert!(matches!(self.status.code(), Some(1 | 2)), "{self:#?}");
        assert!(self.stdout.is_empty() && !self.stderr.contains("panicked"), "{self:#?}");
        assert!(words.iter().all(|word| self.stderr.contains(word)), "{words:?}: {self:#?}");
    }
}

pub fn scene(width: u32, height: u32) -> RgbImage {
    RgbImage::from_raw(width, height, scene::generate(width, height)).unwrap()
}

pub fn filtered_twice(image: &RgbImage) -> RgbImage {
    let shape = Shape::packed(image.width(), image.height());
    let (mut once, mut twice) = (image.clone(), image.clone());
    filter::cpu(image, &mut once, &shape);
    filter::cpu(&once, &mut twice, &shape);
    twice
}

#[track_caller]
pub fn assert_within(levels: u8, got: &RgbImage, expected: &RgbImage) {
    assert_eq!(got.dimensions(), expected.dimensions());
    let worst = got.iter().zip(expected.iter()).map(|(a, b)| a.abs_diff(*b)).max().unwrap();
    assert!(worst <= levels, "the images differ by {worst} levels");
}
