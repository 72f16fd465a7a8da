//! C++ programs on rcl and on rmw.h itself, and the library as a file.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use crate::{
    harness::World,
    launch::{Running, command, compile, installed, library, python, run},
};

fn functions(library: &Path) -> BTreeSet<String> {
    let symbols = run(Command::new("nm").args(["--dynamic", "--defined-only"]).arg(library));
    symbols.split_whitespace().filter(|it| it.starts_with("rmw_")).map(String::from).collect()
}

fn compiled(world: &World, path: &str) -> std::path::PathBuf {
    compile(path, world.directory().parent().unwrap(), &[])
}

#[test]
fn it_exports_every_function_that_fast_dds_does() {
    let (ours, theirs) = (functions(&library()), functions(&installed("librmw_fastrtps_cpp.so")));
    assert!(theirs.len() > 85);
    assert_eq!(Vec::from_iter(theirs.difference(&ours)), [""; 0]);
}

#[test]
fn cpp_exchanges_every_type_with_rclpy() {
    let world = World::new();
    let program = compiled(&world, "tests/cpp/types.cpp");
    let echo = Running::start(&mut command(program, world.directory(), true));
    run(&mut python("topics.with_cpp", world.directory(), true));
    echo.finish();
}

#[test]
fn every_function_gives_its_documented_result_for_bad_arguments_and_failed_allocations() {
    let world = World::new();
    run(&mut command(compiled(&world, "tests/cpp/arguments.cpp"), world.directory(), true));
}

#[test]
fn loans_sequences_guards_and_listeners_work() {
    let world = World::new();
    run(&mut command(compiled(&world, "tests/cpp/features.cpp"), world.directory(), true));
}

#[test]
fn a_thousand_contexts_and_unloading_the_library_leak_nothing() {
    let world = World::new();
    let program = compiled(&world, "tests/cpp/lifetime.cpp");
    let mut valgrind = command("valgrind", world.directory(), true);
    // It does not know that a peek at a socket fills in the descriptors.
    valgrind.args(["--leak-check=full", "--undef-value-errors=no", "--log-fd=1"]);
    valgrind.args(["--errors-for-leak-kinds=definite,indirect", "--error-exitcode=9"]);
    let report = run(valgrind.arg(program).arg(library()).arg("1000"));
    // What a process keeps for good is less than a block for each round.
    let summary = report.lines().find(|line| line.contains("in use at exit")).unwrap();
    let blocks = summary.split(' ').nth_back(1).unwrap();
    assert!(blocks.parse::<u32>().is_ok_and(|blocks| blocks < 50), "{summary}");
    assert_eq!(fs::read_dir(world.directory()).unwrap().count(), 0);
}

#[test]
fn another_release_and_enforced_security_are_refused_with_their_cures() {
    let world = World::new();
    let refusal = |settings: &[(&str, &str)]| {
        let output = python("graph.idle_process", world.directory(), true)
            .envs(settings.iter().copied())
            .output();
        String::from_utf8(output.unwrap().stderr).unwrap()
    };
    assert!(refusal(&[("ROS_DISTRO", "foxy")]).contains("build it again for that"));
    let keys = world.directory().with_file_name("keys");
    fs::create_dir_all(keys.join("enclaves")).unwrap();
    let security = [
        ("ROS_SECURITY_ENABLE", "true"),
        ("ROS_SECURITY_STRATEGY", "Enforce"),
        ("ROS_SECURITY_KEYSTORE", keys.to_str().unwrap()),
    ];
    assert!(refusal(&security).contains("has no SROS2"));
}
