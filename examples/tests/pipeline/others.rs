//! The examples `service`, `tiles` and `control`, which check their own results.

use crate::harness::{Run, Sandbox};

/// Runs an example to a good end, at which it has said all of `lines`.
#[track_caller]
fn check(name: &str, args: &str, has_gpu: bool, lines: &[&str]) {
    let sandbox = Sandbox::new();
    let mut command = sandbox.example(name, args);
    command.envs((!has_gpu).then_some(("CUDA_VISIBLE_DEVICES", "")));
    let outcome = Run::start(&mut command).finish();
    assert!(outcome.status.success(), "{outcome:#?}");
    assert!(lines.iter().all(|line| outcome.stdout.contains(line)), "{lines:?}: {outcome:#?}");
}

const AT_REST: &str = "100 outputs, all correct, and the plant is at rest";

#[test]
fn service_answers_every_client() {
    let lines = [1, 2, 3].map(|index| format!("client{index}: 200 calls, all answered correctly"));
    check("service", "--calls 200", false, &lines.each_ref().map(String::as_str));
}

#[test]
fn tiles_makes_whole_frames_with_any_team() {
    check("tiles", "--frames 3", false, &["gpu1: working on the CPU", "3 frames, all correct"]);
    check("tiles", "--frames 1 --cpu-workers 0 --gpu-workers 0", false, &["1 frames, all correct"]);
}

#[test]
fn control_steadies_the_plant() {
    check("control", "--knocks 2", false, &["a thread computes", " 0 samples overrun", AT_REST]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_tiles_shares_frames_with_the_cpu() {
    let lines = ["gpu1: working on the GPU", "gpu2: working on the GPU", "5 frames, all correct"];
    check("tiles", "--frames 5 --gpu-workers 2", true, &lines);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_control_steadies_the_plant_with_either_input() {
    check("control", "--knocks 2 --device pinned", true, &["with pinned input", AT_REST]);
    check("control", "--knocks 2", true, &["with mapped input", AT_REST]);
}
