//! The pipeline against OpenCV itself, on a photograph.

use std::path::PathBuf;
use std::{env, process::Command};

use crate::harness::{Run, Sandbox, assert_within};

fn matches_opencv(device: &str, copies_per_frame: u32) {
    let data = PathBuf::from(env::var_os("HAZCAT_DATA").expect("cargo sets HAZCAT_DATA"));
    let aloe = data.join("aloe.png").canonicalize().unwrap_or_else(|error| {
        panic!("no aloe.png in {data:?} ({error}): set HAZCAT_DATA to its directory")
    });

    let sandbox = Sandbox::new();
    let python = env::var_os("HAZCAT_PYTHON").unwrap_or("python3".into());
    let status = Command::new(&python)
        .args(["-c", include_str!("opencv_twice.py")])
        .args([&aloe, &sandbox.path("opencv.png")])
        .status();
    assert!(
        status.is_ok_and(|status| status.success()),
        "{python:?} failed: set HAZCAT_PYTHON to a Python with examples/tests/requirements.txt"
    );

    let mut command = sandbox.command_with_gpu(&format!("--device {device} --frames 2 --json"));
    let outcome = Run::start(command.arg("--image").arg(aloe)).finish();
    outcome.assert_report(device, 2, copies_per_frame);
    assert_within(2, &sandbox.image("pipeline.png"), &sandbox.image("opencv.png"));
}

#[test]
#[ignore = "needs aloe.png and OpenCV"]
fn data_cpu_matches_opencv() {
    matches_opencv("cpu", 0);
}

#[test]
#[ignore = "needs aloe.png and OpenCV"]
fn data_sim_matches_opencv() {
    matches_opencv("sim", 2);
}

#[test]
#[ignore = "needs a GPU, aloe.png and OpenCV"]
fn gpu_matches_opencv() {
    matches_opencv("cuda", 2);
}
