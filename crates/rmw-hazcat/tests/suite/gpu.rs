//! An rclpy camera, two CUDA filters and an rclpy viewer.

use std::fs;

use hazcat::{Image, Node, cuda::Cuda};
use hazcat_examples::{Shape, filter, scene};

use crate::{
    harness::{Line, World, next},
    launch::{Running, python},
};

/// Smooths one frame. Once the viewer has it, this says its uploads and downloads.
fn smooth_one_frame(line: &mut Line) {
    let (node, gpu) = (Node::new("filter").unwrap(), Cuda::open(0).unwrap());
    let kernel = filter::Gpu::new(gpu.stream()).unwrap();
    let mut input = node.subscriber::<Image>(&line.hear()).domain(&gpu).build().unwrap();
    let mut output = node.publisher::<Image>(&line.hear()).domain(&gpu).build().unwrap();
    line.say("ready");
    let frame = next(&mut input);
    let mut smooth = output.loan_with(frame.info().clone()).unwrap();
    let shape = Shape::packed(frame.info().width, frame.info().height);
    assert!(shape.fits(frame.len().min(smooth.len())));
    // SAFETY: `shape` fits both loans, and the kernel is on their domain's stream.
    unsafe { kernel.launch(&frame, &mut smooth, &shape) }.unwrap();
    output.publish(smooth).unwrap();
    line.expect("seen");
    let [taken, sent] = [input.status().copies, output.status().copies];
    line.say(format!(
        "{} up, {} down",
        taken.uploads + sent.uploads,
        taken.downloads + sent.downloads
    ));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn gpu_an_rclpy_camera_feeds_two_cuda_filters_with_one_upload_and_one_download() {
    let world = World::new();
    let role = world.role(smooth_one_frame);
    let filters = [["/raw", "/once"], ["/once", "/twice"]].map(|topics| {
        let mut filter = role.spawn();
        topics.iter().for_each(|topic| filter.line.say(topic));
        filter.line.expect("ready");
        filter
    });
    let mut expected = scene::generate(320, 240);
    fs::write(world.directory().with_file_name("raw"), &expected).unwrap();
    Running::start(&mut python("native.camera_and_viewer_of_files", world.directory(), true))
        .finish();
    for (mut filter, copies) in filters.into_iter().zip(["1 up, 0 down", "0 up, 1 down"]) {
        filter.line.say("seen");
        filter.line.expect(copies);
        filter.finish();
    }

    for _ in 0..2 {
        filter::cpu(&expected.clone(), &mut expected, &Shape::packed(320, 240));
    }
    let seen = fs::read(world.directory().with_file_name("twice")).unwrap();
    assert_eq!(seen.len(), expected.len());
    // The GPU rounds differently, once in each filter.
    assert!(seen.iter().zip(expected).all(|(seen, expected)| seen.abs_diff(expected) <= 2));
}
