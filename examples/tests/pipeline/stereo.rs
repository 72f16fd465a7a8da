//! The `stereo` example, against what is known of its scene.

use std::fs;

use crate::harness::{Run, Sandbox};

const WIDTH: f32 = 160.0;
const ARGS: &str = "--width 160 --frames 9";
/// The milliseconds of the frames that neither camera loses: the right loses 3 and 7, the left 6.
const PAIRED: [u32; 6] = [0, 33, 66, 133, 166, 266];

/// The depth along a ray from the left camera, in frame 8. The sky has none.
fn truth(right: f32, down: f32) -> Option<f32> {
    let panels =
        [(-0.35..0.05, -0.42..0.3, 1.5), (0.3..0.85, -0.2..0.5, 2.0), (-9.0..9.0, -0.5..9.0, 3.0)];
    let mut hits = panels.into_iter();
    hits.find(|(x, y, z)| x.contains(&(right * z)) && y.contains(&(down * z))).map(|hit| hit.2)
}

fn numbers(line: &str) -> Vec<u32> {
    line.split(' ').filter_map(|word| word.parse().ok()).collect()
}

fn check(sandbox: &Sandbox, runs: impl IntoIterator<Item = Run>, place: &str, copies: u32) {
    let stdout = String::from_iter(runs.into_iter().map(|run| {
        let outcome = run.finish();
        assert!(outcome.status.success(), "{outcome:#?}");
        outcome.stdout
    }));
    let lines = |role| stdout.lines().filter(move |line| line.starts_with(role));
    let (sizes, stamps): (Vec<_>, Vec<_>) =
        lines("viewer:").map(numbers).map(|numbers| (numbers[0], numbers[1])).unzip();
    assert_eq!(stamps, PAIRED, "{stdout}");
    // Frames of different moments would match nowhere, and the sky and the margins never do.
    assert!(sizes.iter().all(|size| (8_000..14_000).contains(size)), "{stdout}");
    assert!(sizes[5] > sizes[0], "the rising panel adds points: {stdout}");

    let summary = lines("depth:").next().unwrap();
    let downloaded = 16 * sizes.iter().sum::<u32>();
    assert!(summary.contains(place), "{summary}");
    assert_eq!(numbers(summary), [6, 3, copies * 12, copies * downloaded], "{summary}");

    let ply = fs::read_to_string(sandbox.path("stereo.ply")).unwrap();
    let (header, points) = ply.split_once("end_header\n").unwrap();
    assert!(header.contains(&format!("element vertex {}\n", sizes[5])));
    assert_eq!(points.lines().count(), sizes[5] as usize);
    let mut correct = Vec::new();
    for point in points.lines() {
        let values = Vec::from_iter(point.split(' ').map(|value| value.parse::<f32>().unwrap()));
        let [x, y, z, _grey] = values[..] else { panic!("{point:?} is not a point") };
        let pixel = [x, y].map(|metres| metres / z * WIDTH);
        assert!(pixel.iter().all(|at| (at - at.round()).abs() < 0.01), "{point} is on no ray");
        correct.extend(truth(x / z, y / z).filter(|depth| (z / depth - 1.0).abs() < 0.03));
    }
    // The rest are where a window straddles an edge.
    let share = correct.len() as f32 / sizes[5] as f32;
    assert!(share > 0.9, "only {share} of the points are within 3% of their depth");
    for depth in [1.5, 2.0, 3.0] {
        assert!(correct.iter().filter(|&&z| z == depth).count() > 1000, "little at {depth} m");
    }
}

fn launch(device: &str, place: &str, copies: u32) {
    let sandbox = Sandbox::new();
    let run = Run::start(&mut sandbox.example("stereo", &format!("{ARGS} --device {device}")));
    check(&sandbox, [run], place, copies);
}

#[test]
fn without_a_gpu_the_cpu_finds_the_depths_and_nothing_is_copied() {
    let sandbox = Sandbox::new();
    let start = |role| {
        let mut command = sandbox.example("stereo", &format!("{role} {ARGS}"));
        Run::start(command.env("CUDA_VISIBLE_DEVICES", ""))
    };
    check(&sandbox, ["viewer", "depth", "right", "left"].map(start), "the CPU", 0);
}

#[test]
fn a_simulated_device_gets_only_paired_frames_and_returns_only_points() {
    launch("sim", "a simulated device", 1);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_cuda_gets_only_paired_frames_and_returns_only_points() {
    launch("cuda", "the GPU", 1);
}

#[test]
fn frames_that_do_not_suit_the_calibration_are_refused() {
    let sandbox = Sandbox::new();
    let start = |args| Run::start(&mut sandbox.example("stereo", args));
    let _others = ["left --width 64", "right --width 80", "viewer"].map(start);
    start("depth --device cpu").finish().assert_error(&["calibration", "width: 80"]);
}
