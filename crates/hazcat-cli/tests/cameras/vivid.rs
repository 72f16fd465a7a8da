//! The test cameras, their picture, and the command that publishes them.

use std::{
    fs,
    process::{Child, Command},
};

use hazcat::{ImageInfo, Plane};
use hazcat_v4l2::{Camera, Event, Mode};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::harness::{TIMEOUT, World, eventually};

/// These two take any memory. The second has the multi-planar API.
pub const SCATTERED: [&str; 2] = ["/dev/video0", "/dev/video1"];
/// These two need contiguous memory.
pub const CONTIGUOUS: [&str; 2] = ["/dev/video2", "/dev/video3"];
pub const TOPIC: &str = "/camera/image";

/// The 75% colour bars of ITU-R BT.601, as Y, Cb and Cr.
const BARS: [[u8; 3]; 8] = [
    [180, 128, 128],
    [162, 44, 142],
    [131, 156, 44],
    [112, 72, 58],
    [84, 184, 198],
    [65, 100, 212],
    [35, 212, 114],
    [16, 128, 128],
];

/// Checks the middle of each bar in the last rows. The driver writes text over the first.
#[track_caller]
pub fn assert_bars(info: &ImageInfo, body: &[u8]) {
    let planes = Vec::from_iter(info.planes());
    let row = |plane: Plane, y: u32| &body[plane.offset as usize + (y * plane.step) as usize..];
    for y in [info.height - 4, info.height - 1] {
        for (bar, expected) in BARS.iter().enumerate() {
            let x = (info.width as usize * (2 * bar + 1) / 16) & !1;
            let first = row(planes[0], y);
            let found = match info.encoding.name() {
                "yuyv" => [first[2 * x], first[2 * x + 1], first[2 * x + 3]],
                "nv12" => [first[x], row(planes[1], y / 2)[x], row(planes[1], y / 2)[x + 1]],
                other => panic!("{other} was not asked for"),
            };
            let is_near = found.iter().zip(expected).all(|(a, b)| a.abs_diff(*b) <= 2);
            assert!(is_near, "bar {bar} of row {y} is {found:?} in {info:?}");
        }
    }
}

/// Takes a camera's first event.
pub fn mode(camera: &mut Camera) -> Mode {
    match camera.next_event(TIMEOUT).unwrap() {
        Some(Event::Started { mode, .. }) => mode,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
pub fn capture(camera: &mut Camera, frames: usize) {
    for _ in 0..frames {
        let event = camera.next_event(TIMEOUT).unwrap();
        assert!(matches!(event, Some(Event::Published { .. })), "{event:?}");
    }
}

/// `hazcat camera`, which is killed when this is dropped.
pub struct Run(Child, NamedTempFile);

impl Run {
    pub fn start(world: &World, words: &str) -> Self {
        let file = NamedTempFile::new().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_hazcat"));
        command.arg("camera").args(words.split_whitespace()).env("HAZCAT_DIR", world.directory());
        let [out, err] = [(); 2].map(|()| file.as_file().try_clone().unwrap());
        Self(command.stdout(out).stderr(err).spawn().unwrap(), file)
    }

    /// Both of its outputs so far.
    pub fn said(&self) -> String {
        fs::read_to_string(&self.1).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    #[track_caller]
    pub fn finish(mut self, code: i32) -> String {
        eventually("it exits", || self.0.try_wait().unwrap().is_some());
        assert_eq!(self.0.wait().unwrap().code(), Some(code));
        self.said()
    }

    /// Ends it as Ctrl-C does. Returns all that it said, and how many it published, copied and dropped.
    pub fn interrupt(self) -> (String, [u64; 3]) {
        self.signal(Signal::INT);
        let said = self.finish(0);
        let words = said.lines().last().unwrap().split(' ');
        let counts = Vec::from_iter(words.filter_map(|word| word.parse().ok()));
        (said, counts.try_into().unwrap())
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
        if std::thread::panicking() {
            eprintln!("The camera said:\n{}", self.said());
        }
    }
}
