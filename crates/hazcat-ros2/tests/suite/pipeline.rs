//! The example, as its own docs say to run it.

use std::{env, fs, path::Path, process::Command};

use hazcat::Copies;
use hazcat_examples::{Shape, filter, scene};

use crate::{
    harness::World,
    ros::{Process, isolated},
};

const SIZE: (u32, u32) = (320, 240);

fn example(arguments: &str) -> Command {
    let test = env::current_exe().unwrap();
    let example = test.parent().unwrap().with_file_name("examples").join("ros_pipeline");
    assert!(example.exists(), "no {example:?}: run `cargo build -p hazcat-ros2 --examples`");
    let mut command = Command::new(example);
    command.args(arguments.split_whitespace());
    command
}

/// Returns how far the viewer's picture is from the CPU's at most.
fn run(world: &World, device: &str, mut viewer: Command) -> u8 {
    let _nodes = [
        format!("camera --width {} --height {}", SIZE.0, SIZE.1),
        format!("filter {device} --ros-args -r __node:=filter1 -r input:=raw -r output:=once"),
        format!("filter {device} --ros-args -r __node:=filter2 -r input:=once -r output:=twice"),
    ]
    .map(|arguments| Process::spawn(&mut example(&arguments)));
    let file = world.directory().with_file_name("twice.ppm");
    assert!(Process::spawn(viewer.arg(&file)).wait().success());

    let survey = world.node("test").survey().unwrap();
    let copies = |topic, count: fn(&Copies) -> u64| -> u64 {
        survey.endpoints(topic).map(|(_, endpoint)| count(&endpoint.copies)).sum()
    };
    assert!(copies("raw", |it| it.uploads) > 0 && copies("twice", |it| it.downloads) > 0);
    assert_eq!((survey.endpoints("once").count(), copies("once", Copies::total)), (2, 0));

    let mut expected = scene::generate(SIZE.0, SIZE.1);
    for _ in 0..2 {
        filter::cpu(&expected.clone(), &mut expected, &Shape::packed(SIZE.0, SIZE.1));
    }
    let saved = fs::read(file).unwrap();
    let pixels = saved.strip_prefix(format!("P6 {} {} 255\n", SIZE.0, SIZE.1).as_bytes()).unwrap();
    assert_eq!(pixels.len(), expected.len());
    pixels.iter().zip(expected).map(|(got, expected)| got.abs_diff(expected)).max().unwrap()
}

#[test]
fn an_rclpy_viewer_sees_the_picture_of_two_simulated_filters() {
    let mut viewer = Command::new("python3");
    viewer.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/ros_pipeline/viewer.py"));
    isolated(|world| assert_eq!(run(world, "--sim", viewer), 0));
}

#[test]
fn an_r2r_viewer_sees_the_picture_of_two_simulated_filters() {
    isolated(|world| assert_eq!(run(world, "--sim", example("viewer")), 0));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn gpu_an_r2r_viewer_sees_the_picture_of_two_cuda_filters() {
    // The GPU rounds differently, once in each filter.
    isolated(|world| assert!(run(world, "", example("viewer")) <= 2));
}
