//! What a good run prints and writes.

use crate::harness::{Run, Sandbox, assert_within, filtered_twice, scene};

fn filters_the_scene_twice(device: &str, copies_per_frame: u32) {
    for (width, height, frames) in [(161, 97, 20), (2, 3, 300), (1, 1, 1)] {
        let sandbox = Sandbox::new();
        let args = format!("--device {device} --size {width}x{height} --frames {frames} --json");
        sandbox.run(&args).assert_report(device, frames, copies_per_frame);
        assert_within(0, &sandbox.image("pipeline.png"), &filtered_twice(&scene(width, height)));
    }
}

#[test]
fn the_cpu_needs_no_copy() {
    filters_the_scene_twice("cpu", 0);
}

#[test]
fn a_simulated_device_needs_two_copies() {
    filters_the_scene_twice("sim", 2);
}

#[test]
fn a_server_needs_two_copies() {
    filters_the_scene_twice("served", 2);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_through_the_server_gives_the_very_same_picture() {
    let [served, direct] = ["served", "cuda"].map(|device| {
        let sandbox = Sandbox::new();
        let mut command =
            sandbox.command_with_gpu(&format!("--device {device} --size 1283x721 --json"));
        let outcome = Run::start(&mut command).finish();
        outcome.assert_report(device, 100, 2);
        assert!(!outcome.stderr.contains("no GPU"), "{outcome:#?}");
        sandbox.image("pipeline.png")
    });
    assert_within(0, &served, &direct);
}

#[test]
fn without_a_gpu_it_takes_the_cpu_and_says_so() {
    let outcome = Sandbox::new().run("--size 16x16");
    assert!(outcome.status.success(), "{outcome:#?}");
    assert!(outcome.stderr.contains("running on the CPU"), "{outcome:#?}");
    for text in
        ["cpu", "100, 0 missed", "copies per frame  0", "p99", "Hazcat's share", "pipeline.png"]
    {
        assert!(outcome.stdout.contains(text), "no {text:?} in {outcome:#?}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_is_the_default_and_needs_two_copies() {
    for (width, height) in [(1283, 721), (2, 3), (1, 1)] {
        let sandbox = Sandbox::new();
        let mut command = sandbox.command_with_gpu(&format!("--size {width}x{height} --json"));
        Run::start(&mut command).finish().assert_report("cuda", 100, 2);
        assert_within(2, &sandbox.image("pipeline.png"), &filtered_twice(&scene(width, height)));
    }
}
