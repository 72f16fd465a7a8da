//! Starting and ending: by hand, side by side, and by signal.

use std::{fs, os::unix::process::ExitStatusExt};

use rustix::process::{Signal, kill_process, kill_process_group};

use crate::harness::{Run, Sandbox, assert_within, filtered_twice, scene};

const ROLES: [&str; 4] = ["camera", "filter1", "filter2", "sink"];
const ENDLESS: &str = "--size 24x16 --frames 4000000000";
const UNDER_WAY: &str = "sink: timing";

/// Starts each role once the one before has its endpoints, and returns them in the order of `ROLES`.
fn by_hand(order: [usize; 4], start: impl Fn(&str) -> Run) -> [Run; 4] {
    let mut runs = order.map(|i| (i, start(ROLES[i]).after(&format!("{}: ", ROLES[i]))));
    runs.sort_by_key(|(i, _)| *i);
    runs.map(|(_, run)| run)
}

fn works_in_any_order(device: &str, copies_per_frame: u32, levels: u8) {
    for order in [[3, 2, 1, 0], [0, 1, 2, 3], [2, 0, 3, 1], [1, 3, 0, 2]] {
        let sandbox = Sandbox::new();
        let [camera, first, second, sink] = by_hand(order, |role| {
            let flags = match role {
                "camera" => "--size 40x30 --frames 5",
                "sink" => "--json --out by-hand.png",
                _ => &format!("--device {device}"),
            };
            Run::start(&mut sandbox.command_with_gpu(&format!("{role} {flags}")))
        });
        sink.finish().assert_report(device, 5, copies_per_frame);
        for outcome in [camera, first, second].map(Run::finish) {
            assert!(outcome.status.success() && outcome.stdout.is_empty(), "{outcome:#?}");
        }
        assert_within(levels, &sandbox.image("by-hand.png"), &filtered_twice(&scene(40, 30)));
    }
}

#[test]
fn roles_start_in_any_order_on_the_cpu() {
    works_in_any_order("cpu", 0, 0);
}

#[test]
fn roles_start_in_any_order_on_a_simulated_device() {
    works_in_any_order("sim", 2, 0);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_roles_start_in_any_order() {
    works_in_any_order("cuda", 2, 2);
}

#[test]
fn the_filters_can_run_on_different_devices() {
    let sandbox = Sandbox::new();
    let [_camera, _first, _second, sink] = by_hand([3, 2, 1, 0], |role| {
        let device = if role == "filter1" { "sim" } else { "cpu" };
        sandbox.start(&format!("{role} --device {device} --size 40x30 --frames 5 --json"))
    });
    sink.finish().assert_report("sim+cpu", 5, 2);
}

#[test]
fn two_runs_at_once_do_not_mix() {
    let sandbox = Sandbox::new();
    let _other = sandbox.start(&format!("{ENDLESS} --device sim")).after(UNDER_WAY);
    sandbox.run("--size 40x30 --frames 20 --device cpu --json").assert_report("cpu", 20, 0);
    assert_within(0, &sandbox.image("pipeline.png"), &filtered_twice(&scene(40, 30)));
}

#[test]
fn a_role_started_twice_is_noticed() {
    let sandbox = Sandbox::new();
    let _cameras = [(); 2].map(|()| sandbox.start("camera --size 8x8").after("camera: "));
    sandbox.run("filter1 --device cpu").assert_error(&["running twice", "NAMESPACE"]);
}

#[test]
fn a_crashed_role_ends_the_run() {
    let sandbox = Sandbox::new();
    for role in ROLES {
        let run = sandbox.start(&format!("{ENDLESS} --device sim")).after(UNDER_WAY);
        kill_process(run.role(role), Signal::KILL).unwrap();
        run.finish().assert_error(&["pipeline: error", "failed"]);
    }
    assert!(!sandbox.path("pipeline.png").exists());
    sandbox.run("--size 8x8 --device sim --json").assert_report("sim", 100, 2);
}

#[test]
fn roles_started_by_hand_leave_when_one_crashes() {
    for victim in 0..4 {
        let sandbox = Sandbox::new();
        let start = |role: &str| sandbox.start(&format!("{role} {ENDLESS} --device cpu"));
        let [camera, first, second, sink] = by_hand([0, 1, 2, 3], start);
        let runs = [camera, first, second, sink.after(UNDER_WAY)];
        kill_process(runs[victim].pid(), Signal::KILL).unwrap();
        let [camera, _, _, sink] = runs.map(Run::finish);
        assert!(!camera.status.success() && !sink.status.success(), "{camera:#?} {sink:#?}");
    }
}

#[test]
fn ctrl_c_ends_every_role() {
    let sandbox = Sandbox::new();
    let run = sandbox.start(&format!("{ENDLESS} --device cpu")).after(UNDER_WAY);
    kill_process_group(run.pid(), Signal::INT).unwrap();
    let outcome = run.finish();
    assert!(!outcome.status.success() && outcome.stdout.is_empty(), "{outcome:#?}");
}

#[test]
fn a_killed_launcher_leaves_no_orphan() {
    let sandbox = Sandbox::new();
    let run = sandbox.start(&format!("{ENDLESS} --device cpu")).after(UNDER_WAY);
    kill_process(run.pid(), Signal::KILL).unwrap();
    assert_eq!(run.finish().status.signal(), Some(Signal::KILL.as_raw()));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_only_the_filters_load_cuda() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command_with_gpu(&format!("{ENDLESS} --device cuda"));
    let run = Run::start(&mut command).after(UNDER_WAY);
    let loaded = ROLES.map(|role| {
        let maps = format!("/proc/{}/maps", run.role(role).as_raw_nonzero());
        fs::read_to_string(maps).unwrap().contains("libcuda")
    });
    assert_eq!(loaded, [false, true, true, false], "libcuda in {ROLES:?}");
}
